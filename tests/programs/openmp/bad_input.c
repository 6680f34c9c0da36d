// Mistakes in a program. Each must end it with a message that gives the cause and the place.
// @flags -g
#include "check.h"
#include <unistd.h>

static int samples[64];

static void extends_a_mapping(void) {
#pragma omp target enter data map(to : samples[0 : 16])
  // @case extends_a_mapping
  // @fails samples
  // @fails extend | overlap
  // @fails {line+1}
#pragma omp target map(tofrom : samples[8 : 32])
  samples[8] = 1;
}

static void absent_in_a_region(void) {
  // @case absent_in_a_region
  // @fails samples
  // @fails present
  // @fails {line+1}
#pragma omp target map(present, to : samples)
  samples[0] = 1;
}

static void absent_in_an_update(void) {
  // @case absent_in_an_update
  // @fails samples
  // @fails present
  // @fails {line+1}
#pragma omp target update from(present : samples)
}

static void negative_length(void) {
  int *values = samples;
  volatile int count = -4;
  // @case negative_length
  // @fails values
  // @fails {line+1}
#pragma omp target enter data map(to : values[0 : count])
}

static void no_memory(void) {
  int *values = samples;
  // @case no_memory
  // @fails values
  // @fails out of memory | out of device memory
  // @fails {line+1}
#pragma omp target enter data map(alloc : values[0 : 1L << 42])
}

static void no_such_device(void) {
  // @case no_such_device
  // @fails 42
  // @fails {line+1}
#pragma omp target device(42)
  samples[0] = 1;
}

static void crash(void) {
  volatile uintptr_t nowhere = 16;
  // @case crash
  // @fails segmentation fault | illegal
  // @fails {line+1}
#pragma omp target teams distribute parallel for
  for (int i = 0; i < 64; i++) *(volatile int *)nowhere = i;
}

static void unmapped_host_address(void) {
  struct { int *values; } holder = {calloc(64, sizeof(int))};
  // @case unmapped_host_address
  // @skip host cuda-unified: it can reach every host address
  // @fails host | illegal
  // @fails {line+1}
#pragma omp target map(to : holder)
  holder.values[3] = 1;
}

static void trap(void) {
  // @case trap
  // @fails {line+1}
#pragma omp target
  __builtin_trap();
}

static void region_exits(void) {
  // @case region_exits
  // @skip host cuda: only on emu does the region have a process to end
  // @fails {line+1}
#pragma omp target
  {
#if !defined(__NVPTX__) && !defined(__AMDGPU__)
    _exit(0);
#endif
  }
}

static void strided_update(void) {
  static int grid[8][8];
#pragma omp target enter data map(to : grid)
  // @case strided_update
  // @skip clang19 clang22 icx clang19-sm90: only -fiopenmp leaves out the descriptor
  // @fails -fopenmp
#pragma omp target update from(grid[0 : 8][3 : 1])
}

// @case bad_setting
// @skip host cuda: the setting is for emu
// @env FERRY_EMU_DEVICES=many
// @fails FERRY_EMU_DEVICES
static void bad_setting(void) {
#pragma omp target
  samples[0] = 1;
}

int main(int argc, char **argv) {
  CASE(extends_a_mapping);
  CASE(absent_in_a_region);
  CASE(absent_in_an_update);
  CASE(negative_length);
  CASE(no_memory);
  CASE(no_such_device);
  CASE(crash);
  CASE(unmapped_host_address);
  CASE(trap);
  CASE(region_exits);
  CASE(strided_update);
  CASE(bad_setting);
  return 0;
}
