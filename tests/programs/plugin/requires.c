// clang 18 announces a file's needs by a call, ahead of its images. This does as it does.
#pragma omp requires unified_shared_memory
#include "../openmp/check.h"

void __tgt_register_requires(long flags);
__attribute__((constructor(0))) static void announce(void) { __tgt_register_requires(8); }

int main(void) {
  int initial = 1, shared = 1, apart = 1;
#pragma omp target map(from : initial) map(to : shared) map(close, to : apart)
  initial = omp_is_initial_device(), shared = apart = 2;
  CHECK(!initial && shared == 2 && apart == 1);
  return failures != 0;
}
