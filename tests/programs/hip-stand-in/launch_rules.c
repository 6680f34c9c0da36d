// What is particular to launches and images on AMD's GPUs.
// @flags -g
#define DRIVER "libamdhip64.so.7"
#include "../cuda-stand-in/counts.h"

static void loop(long trips) {
#pragma omp target teams distribute parallel for
  for (long i = 0; i < trips; i++) __asm__ volatile("");
}

static int launched(long blocks, long threads) { return count("blocks") == blocks && count("threads") == threads; }

// @case geometry
static void geometry(void) {
  loop(4096);
  CHECK(launched(64, 64));
  loop(1 << 20);
  CHECK(launched(4 * 110, 256) && count("stack_limit") == 16 << 10);
}

// @case the_heap_has_the_size_asked
// @env LIBOMPTARGET_HEAP_SIZE=200m
static void the_heap_has_the_size_asked(void) {
  loop(1);
  CHECK(count("device_bytes") >> 20 == 200);
}

static int x[128], y[128];

static void mix(void) {
  ramp(x, 128, 1), ramp(y, 128, 2);
#pragma omp target teams distribute parallel for map(to : x) map(y)
  for (int i = 0; i < 128; i++) y[i] += x[i] - i;
  CHECK(is_ramp(y, 128, 3));
}

// @case small_maps
static void small_maps(void) { CHECK_COST(mix, .uploads = 1, .downloads = 1, .kernels = 1, .waits = 1, .syncs = 1); }

// @case too_much_shared_memory
// @env LIBOMPTARGET_SHARED_MEMORY_SIZE=65k
// @fails 66560 bytes of dynamic shared memory
static void too_much_shared_memory(void) { loop(1); }

// @case no_image_for_the_gpu
// @env STAND_IN_GFX=gfx942:sramecc+:xnack-
// @fails x86_64 and gfx90a
// @fails --offload-arch=gfx942
static void no_image_for_the_gpu(void) { loop(1); }

static void other_variables_on_the_gpu(void) {
  int only_on_the_host = 0;
  // @case other_variables_on_the_gpu
  // @fails #if
  // @fails {line+1}
#pragma omp target map(only_on_the_host)
  {
#ifndef __AMDGPU__
    only_on_the_host++;
#endif
  }
}

int main(int argc, char **argv) {
  CASE(geometry);
  CASE(the_heap_has_the_size_asked);
  CASE(small_maps);
  CASE(too_much_shared_memory);
  CASE(no_image_for_the_gpu);
  CASE(other_variables_on_the_gpu);
  return 2;
}
