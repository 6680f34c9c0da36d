/* HDF5 from device code, on device buffers. Link with `ferry cc --calls hdf5`.
 *
 *   hid_t real = H5T_NATIVE_DOUBLE;
 *   #pragma omp target map(to: field[0:n])
 *   H5Dwrite(dataset, real, H5S_ALL, H5S_ALL, H5P_DEFAULT, field);
 *
 * The host opens the datasets, and passes ids in variables: H5T_NATIVE_DOUBLE and its like call the library.
 * Under OpenMP, H5Dwrite and H5Dread keep their names. CUDA and HIP call them as ferry_H5Dwrite and ferry_H5Dread.
 */
#ifndef FERRY_EMISSARY_HDF5_H
#define FERRY_EMISSARY_HDF5_H

#include <ferry/emissary.h>
#include <hdf5.h>

#define FERRY_HDF5_CALL_(name, ...) (herr_t) _emissary_exec(_PACK_EMIS_IDS(EMIS_ID_HDF5, _##name##_idx), __VA_ARGS__)

FERRY_RPC_INLINE_ herr_t ferry_H5Dwrite(hid_t set, hid_t type, hid_t memory, hid_t file, hid_t plist,
                                        const void *data) {
  return FERRY_HDF5_CALL_(H5Dwrite, set, type, memory, file, plist, data);
}

FERRY_RPC_INLINE_ herr_t ferry_H5Dread(hid_t set, hid_t type, hid_t memory, hid_t file, hid_t plist, void *data) {
  return FERRY_HDF5_CALL_(H5Dread, set, type, memory, file, plist, data);
}

/* `start` and `count` have an entry for each of the dataset's dimensions. `data` holds the block with no gaps. */
FERRY_RPC_INLINE_ herr_t ferry_H5Dwrite_hyperslab(hid_t set, hid_t type, const hsize_t *start, const hsize_t *count,
                                                  const void *data) {
  return FERRY_HDF5_CALL_(H5Dwrite_hyperslab, set, type, start, count, data);
}

FERRY_RPC_INLINE_ herr_t ferry_H5Dread_hyperslab(hid_t set, hid_t type, const hsize_t *start, const hsize_t *count,
                                                 void *data) {
  return FERRY_HDF5_CALL_(H5Dread_hyperslab, set, type, start, count, data);
}

#ifdef _OPENMP
#pragma omp begin declare variant match(device = {kind(nohost)})
static inline herr_t H5Dwrite(hid_t set, hid_t type, hid_t memory, hid_t file, hid_t plist, const void *data) {
  return ferry_H5Dwrite(set, type, memory, file, plist, data);
}
static inline herr_t H5Dread(hid_t set, hid_t type, hid_t memory, hid_t file, hid_t plist, void *data) {
  return ferry_H5Dread(set, type, memory, file, plist, data);
}
#pragma omp end declare variant
#endif

#endif
