/* MPI from device code, on device buffers. Link with `ferry cc --calls mpi`.
 *
 *   MPI_Comm world = MPI_COMM_WORLD;
 *   MPI_Datatype real = MPI_DOUBLE;
 *   #pragma omp target map(halo[0:n])
 *   MPI_Recv(halo, n, real, left, 0, world, MPI_STATUS_IGNORE);
 *
 * Handles are the host's, and come in variables: in Open MPI their names stand for objects that a device lacks.
 * Under OpenMP the six functions keep their names. CUDA and HIP call them as ferry_MPI_Send and so on.
 */
#ifndef FERRY_EMISSARY_MPI_H
#define FERRY_EMISSARY_MPI_H

#include <ferry/emissary.h>
#include <mpi.h>

#define FERRY_MPI_FUNCTIONS_(X) \
  X(Send, (const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm), \
    data, count, type, to, tag, comm) \
  X(Recv, (void *data, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm, MPI_Status *status), \
    data, count, type, from, tag, comm, status) \
  X(Allreduce, (const void *from, void *to, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm), \
    from, to, count, type, op, comm) \
  X(Reduce, (const void *from, void *to, int count, MPI_Datatype type, MPI_Op op, int root, MPI_Comm comm), \
    from, to, count, type, op, root, comm) \
  X(Bcast, (void *data, int count, MPI_Datatype type, int root, MPI_Comm comm), data, count, type, root, comm) \
  X(Barrier, (MPI_Comm comm), comm)

#define FERRY_MPI_CALL_(name, parameters, ...) \
  FERRY_RPC_INLINE_ int ferry_MPI_##name parameters { \
    return (int)_emissary_exec(_PACK_EMIS_IDS(EMIS_ID_MPI, _MPI_##name##_idx), __VA_ARGS__); \
  }
#define FERRY_MPI_VARIANT_(name, parameters, ...) \
  static inline int MPI_##name parameters { return ferry_MPI_##name(__VA_ARGS__); }

FERRY_MPI_FUNCTIONS_(FERRY_MPI_CALL_)

#ifdef _OPENMP
#pragma omp begin declare variant match(device = {kind(nohost)})
FERRY_MPI_FUNCTIONS_(FERRY_MPI_VARIANT_)
#pragma omp end declare variant
#endif

#endif
