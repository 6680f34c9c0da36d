// Prints a rank's default device. Checks that no other has started, and that no thread leaves the rank's CPUs.
#include "device.h"
#include <sched.h>

static cpu_set_t allowed;

static long strays(int thread) {
  cpu_set_t own;
  if (sched_getaffinity(thread, sizeof own, &own)) return 0;
  CPU_OR(&own, &own, &allowed);
  return !CPU_EQUAL(&own, &allowed);
}

static long children(int thread) {
  char path[64];
  long count = 0;
  DIR *all = opendir("/proc");
  for (struct dirent *one; (one = readdir(all));) {
    snprintf(path, sizeof path, "/proc/%d/status", atoi(one->d_name));
    count += number_in(path, "PPid:") == thread;
  }
  closedir(all);
  return count;
}

static void *own_device(void *number) {
  int *result = number;
#pragma omp target map(from : result[0 : 1])
  *result = omp_get_device_num();
  return NULL;
}

int main(void) {
  static double a[1 << 20];
  sched_getaffinity(0, sizeof allowed, &allowed);
  if (getenv("CHOICE")) omp_set_default_device(atoi(getenv("CHOICE")));
  int device = omp_get_default_device(), here = -1, in_a_task = -1, in_a_thread = device;
  own_device(&here);
#pragma omp target map(from : in_a_task) nowait
  in_a_task = omp_get_device_num();
#pragma omp taskwait
  pthread_t other;
  if (!getenv("CHOICE")) pthread_create(&other, NULL, own_device, &in_a_thread), pthread_join(other, NULL);
  CHECK(here == device && in_a_task == device && in_a_thread == device);

#pragma omp target parallel for num_threads(3) map(a)
  for (int i = 0; i < 1 << 20; i++) a[i] = i;
  int coprocessor = process_of(device);
  CHECK(children(getpid()) == (coprocessor != getpid()));
  CHECK(!over_threads(getpid(), strays) && !over_threads(coprocessor, strays));
  printf("rank %s: device %d\n", getenv("OMPI_COMM_WORLD_RANK") ?: "-", device);
  return failures;
}
