// Where a region runs, and what it can tell about that.
// @flags -pthread
#include "check.h"
#include <pthread.h>
#include <unistd.h>

int resident = 1;
#pragma omp declare target(resident)

static int runs_on_the_host(void) {
  int initial = -1;
#pragma omp target map(from : initial)
  initial = omp_is_initial_device();
  return initial;
}

static int process_of(int device) {
  int pid = 0;
#pragma omp target device(device) map(from : pid)
  {
#if !defined(__NVPTX__) && !defined(__AMDGPU__)
    pid = getpid();
#else
    pid = -1;
#endif
  }
  return pid;
}

// @case numbers
static void numbers(void) {
  int count = omp_get_num_devices();
  CHECK(count >= 1 && omp_get_initial_device() == count && omp_get_device_num() == count);
  CHECK(omp_is_initial_device() && !runs_on_the_host());
  for (int device = 0; device < count; device++) {
    int number = -1, from_a_worker = -1;
#pragma omp target device(device) map(from : number)
    number = omp_get_device_num();
#pragma omp target parallel num_threads(2) device(device) map(from : from_a_worker)
    if (omp_get_thread_num() == omp_get_num_threads() - 1) from_a_worker = omp_get_device_num();
    CHECK(number == device && from_a_worker == device);
  }
}

// @case own_process
// @skip host cuda: only emu has a process of its own
// @env FERRY_EMU_DEVICES=2
static void own_process(void) {
  CHECK(process_of(0) > 0 && process_of(0) != getpid());
  for (int device = 1; device < omp_get_num_devices(); device++) CHECK(process_of(device) != process_of(0));
}

// @case same_process
// @skip emu cuda: only host runs in the program's process
static void same_process(void) { CHECK(process_of(0) == getpid()); }

static void *first_use(void *unused) {
  CHECK(!runs_on_the_host());
  return unused;
}

// @case outlives_the_thread_that_started_it
static void outlives_the_thread_that_started_it(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, first_use, NULL), pthread_join(thread, NULL);
  usleep(50000);
  CHECK(!runs_on_the_host());
}

// @case output_order
// @stdout host 0, device 0
// @stdout host 1, device 1
// @stdout host 2, device 2
// @stdout end
static void output_order(void) {
  for (int i = 0; i < 3; i++) {
    printf("host %d, ", i);
#pragma omp target
    printf("device %d", i);
    printf("\n");
  }
  printf("end\n");
}

// @case several
// @env FERRY_EMU_DEVICES=3
// @skip cuda: the setting is for the CPU devices
static void several(void) {
  enum { N = 100000 };
  static int a[N];
  CHECK(omp_get_num_devices() == 3);
  numbers();
  for (int d = 0; d < 3; d++) {
    ramp(a, N, d);
#pragma omp target enter data map(to : a) device(d)
    CHECK(d == 2 || !omp_target_is_present(a, d + 1));
#pragma omp target device(d) nowait depend(out : a[d])
    resident += d;
  }
#pragma omp taskwait
  CHECK(!omp_target_memcpy(omp_get_mapped_ptr(a, 2), omp_get_mapped_ptr(a, 1), sizeof a, 0, 0, 2, 1));
  for (int d = 0; d < 3; d++) {
    omp_set_default_device(d);
#pragma omp target exit data map(from : a)
#pragma omp target update from(resident)
    CHECK(is_ramp(a, N, d != 0) && resident == 1 + d);
  }
}

// @case default_from_the_environment
// @env FERRY_EMU_DEVICES=2
// @env OMP_DEFAULT_DEVICE=1
// @skip icx icx-intel: Intel's OpenMP runtime reports device 0 all the same, also without Ferry
// @skip cuda: the setting is for the CPU devices
static void default_from_the_environment(void) {
  int number = -1;
#pragma omp target map(from : number)
  number = omp_get_device_num();
  CHECK(number == 1);
}

// @case offload_disabled
// @env OMP_TARGET_OFFLOAD=disabled
static void offload_disabled(void) {
  int x = 1;
#pragma omp target data map(to : x)
#pragma omp target map(to : x)
  x = 2;
  CHECK(runs_on_the_host() == 1 && omp_get_num_devices() == 0 && x == 2);
}

// @case offload_mandatory
// @env OMP_TARGET_OFFLOAD=MANDATORY
static void offload_mandatory(void) { CHECK(!runs_on_the_host()); }

int main(int argc, char **argv) {
  CASE(numbers);
  CASE(own_process);
  CASE(same_process);
  CASE(outlives_the_thread_that_started_it);
  CASE(output_order);
  CASE(several);
  CASE(default_from_the_environment);
  CASE(offload_disabled);
  CASE(offload_mandatory);
  return 2;
}
