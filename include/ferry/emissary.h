/* Device code calls the host by family and function number. For C11 and C++11, with OpenMP, CUDA or HIP.
 *
 *   #pragma omp target
 *   {
 *     ferry_printf("%s has %d\n", name, count);
 *     total = _emissary_exec(_PACK_EMIS_IDS(EMIS_ID_RESERVE, 1), "text", 2.5, pointer);
 *   }
 *
 * A call takes up to MAXVARGS integers, floating-point numbers, pointers and strings, and returns 64 bits. Each
 * `char *` is a string; cast it to `void *` to pass the address alone. A call that the host refuses returns
 * FERRY_EMISSARY_REFUSED, and its launch fails. <ferry/emissary_mpi.h> and <ferry/emissary_hdf5.h> have those families.
 */
#ifndef FERRY_EMISSARY_H
#define FERRY_EMISSARY_H

typedef enum {
  EMIS_ID_INVALID, EMIS_ID_FORTRT, EMIS_ID_PRINT, EMIS_ID_MPI, EMIS_ID_HDF5, EMIS_ID_RESERVE,
} offload_emis_id_t;

typedef enum { _print_INVALID, _printf_idx, _fprintf_idx, _ockl_asan_report_idx } offload_emis_print_t;

typedef enum {
  _FortranAio_INVALID, _FortranAioBeginExternalListOutput_idx, _FortranAioOutputAscii_idx,
  _FortranAioOutputInteger32_idx, _FortranAioEndIoStatement_idx, _FortranAioOutputInteger8_idx,
  _FortranAioOutputInteger16_idx, _FortranAioOutputInteger64_idx, _FortranAioOutputReal32_idx,
  _FortranAioOutputReal64_idx, _FortranAioOutputComplex32_idx, _FortranAioOutputComplex64_idx,
  _FortranAioOutputLogical_idx, _FortranAAbort_idx, _FortranAStopStatementText_idx,
  _FortranAioBeginExternalFormattedOutput_idx, _FortranAStopStatement_idx,
  /* Ferry's own: a whole array, and a specifier such as ADVANCE= by its name and value. */
  _FortranAioOutputDescriptor_idx, _FortranAioSpecifier_idx,
} offload_emis_fortrt_idx;

typedef enum {
  _MPI_INVALID, _MPI_Send_idx, _MPI_Recv_idx, _MPI_Allreduce_idx, _MPI_Reduce_idx, _MPI_Bcast_idx, _MPI_Barrier_idx,
} offload_emis_mpi_t;

typedef enum {
  _HDF5_INVALID, _H5Dwrite_idx, _H5Dread_idx, _H5Dwrite_hyperslab_idx, _H5Dread_hyperslab_idx,
} offload_emis_hdf5_t;

/* The arguments that follow the id. Each key is a type number << 16 | a width in bits; the values are aligned to their
 * sizes. A string's value is its 32-bit length with the NUL, and its bytes are in `strptr`. */
typedef struct {
  unsigned int DataLen, NumArgs, emisid, emisfnid;
  unsigned long long data_not_used;
  char *keyptr, *argptr, *strptr;
} emisArgBuf_t;

typedef unsigned long long emis_return_t;
typedef unsigned long long emis_argptr_t;
typedef emis_return_t emisfn_t(void *, ...);

#define MAXVARGS 32
#define FERRY_EMISSARY_REFUSED (~0ull)
#define _PACK_EMIS_IDS(family, function) ((unsigned long long)(family) << 32 | (unsigned long long)(function))

#include <ferry/emissary_client.h>

/* emis_return_t _emissary_exec(unsigned long long id, ...) is a macro in C and a template in C++. */

#define ferry_printf(...) ferry_int_(_emissary_exec(_PACK_EMIS_IDS(EMIS_ID_PRINT, _printf_idx), __VA_ARGS__))
/* The stream is one that is open on the host. A GPU has no `stdout` or `stderr`, but any device has these two. */
#define ferry_fprintf(...) ferry_int_(_emissary_exec(_PACK_EMIS_IDS(EMIS_ID_PRINT, _fprintf_idx), __VA_ARGS__))
#define FERRY_STDOUT ((void *)2)
#define FERRY_STDERR ((void *)3)

/* The host's side. Link with -lferry-api, as `ferry cc` does. */
#ifndef __CUDACC_RTC__

#ifdef __cplusplus
extern "C" {
#endif

/* Each `args[i]` is the argument itself, in 64 bits: an integer, a double's bits, a device address, or the host's copy
 * of a string. `call->emisfnid` is the function. A family's handler runs on one thread at a time. */
typedef emis_return_t ferry_emissary_handler(char *data, emisArgBuf_t *call, emis_argptr_t *args[]);

/* For EMIS_ID_RESERVE, or any other family up to 63. It replaces the one before, and returns 0 or -1. */
int ferry_emissary_register(unsigned family, ferry_emissary_handler *handler);

enum { FERRY_READS = 1, FERRY_WRITES = 2, FERRY_WRITES_SOME = 4 };

/* The host's view of a device buffer, until the call ends. Without FERRY_READS its bytes are not defined; with
 * FERRY_WRITES all of them go back, and with FERRY_WRITES_SOME only those that change, which can be slow. Null means
 * that there is no such buffer, and that the call has been refused. */
void *ferry_emissary_borrow(emisArgBuf_t *call, const void *device_address, size_t len, unsigned access);
/* A handler returns the result of one of these two to report the caller's mistake, or to wait without holding up other
 * calls. `next` gives the result or defers again. */
emis_return_t ferry_emissary_refuse(emisArgBuf_t *call, const char *why);
emis_return_t ferry_emissary_defer(emisArgBuf_t *call, emis_return_t (*next)(emisArgBuf_t *, void *), void *state);

static inline double ferry_emissary_double(const emis_argptr_t *argument) {
  double value;
  __builtin_memcpy(&value, &argument, sizeof value);
  return value;
}

#ifdef __cplusplus
}
#endif

#endif
#endif
