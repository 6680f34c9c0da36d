// Writes a dataset from a region into the file that the argument names, and reads it back.
#include "check.h"
#include <ferry/emissary_hdf5.h>

int main(int argc, char **argv) {
  hsize_t shape[2] = {3, 4};
  hid_t file = H5Fcreate(argv[argc - 1], H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT), integer = H5T_NATIVE_INT;
  hid_t space = H5Screate_simple(2, shape, NULL);
  hid_t set = H5Dcreate2(file, "grid", H5T_STD_I32LE, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
  int grid[12], part[4], failed = 0;
  CASE("mistakes") {
    hid_t text = H5Tcopy(H5T_C_S1);
    H5Tset_size(text, H5T_VARIABLE);
#pragma omp target map(alloc : grid)
    {
      const hsize_t start[2] = {2, 3}, count[2] = {2, 2};
      H5Dwrite(12345, integer, H5S_ALL, H5S_ALL, H5P_DEFAULT, grid);
      H5Dwrite(set, text, H5S_ALL, H5S_ALL, H5P_DEFAULT, grid);
      H5Dread(set, integer, H5S_ALL, H5S_ALL, H5P_DEFAULT, NULL);
      ferry_H5Dwrite_hyperslab(set, integer, start, count, grid);
    }
  }
#pragma omp target map(from : grid, part) map(failed)
  {
    const hsize_t start[2] = {1, 1}, count[2] = {2, 2}, corner[2] = {0, 0};
    const int block[4] = {-1, -2, -3, -4};
    for (int i = 0; i < 12; i++) grid[i] = i * i;
    failed |= H5Dwrite(set, integer, H5S_ALL, H5S_ALL, H5P_DEFAULT, grid);
    failed |= ferry_H5Dwrite_hyperslab(set, integer, start, count, block);
    failed |= ferry_H5Dread_hyperslab(set, integer, corner, count, part);
    failed |= H5Dread(set, integer, H5S_ALL, H5S_ALL, H5P_DEFAULT, grid);
  }
  CHECK(!failed && grid[5] == -1 && grid[10] == -4 && grid[11] == 121);
  CHECK(part[0] == 0 && part[1] == 1 && part[2] == 16 && part[3] == -1);
  H5Dclose(set), H5Sclose(space), H5Fclose(file);
}
