// Devices that die under a running program. The tests look for the lines that end in a label.
#include "device.h"
#include <sys/mman.h>

__attribute__((noinline)) static void store(volatile int *p) {
  *p = 1; // the store
}

static void crash(void) {
  int *volatile nowhere = NULL;
  printf("before\n");
#pragma omp target firstprivate(nowhere) // the region that crashes
  {
    printf("inside\n");
    store(nowhere); // the call
    printf("after\n");
  }
}

static void crash_in_a_team(void) {
  uintptr_t nowhere = 8;
#pragma omp target // the region with a team
#pragma omp parallel num_threads(4)
  if (omp_get_thread_num()) store((int *)nowhere);
}

static void *stay_busy(void *started) {
  for (;; *(volatile int *)started = 1) {
#pragma omp target
    usleep(1000);
  }
}

static void crash_beside_other_regions(void) {
  static volatile int started[4];
  pthread_t other;
  for (int i = 0; i < 4; i++) pthread_create(&other, NULL, stay_busy, (void *)&started[i]);
  for (int i = 0; i < 4; i++)
    while (!started[i]) usleep(1000);
  crash();
}

__attribute__((noinline)) static int descend(volatile int *above) {
  volatile int here[100] = {*above};
  return *above ? descend(here) + here[1] : 0;
}

static void overflow(void) {
  int depth = 1;
#pragma omp target map(depth)
  depth = descend(&depth);
}

static void abort_in_a_region(void) {
#pragma omp target
  abort();
}

static void nothing_comes_back(void) {
  enum { N = 1 << 18 };
  int *a = mmap(NULL, N * sizeof *a, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), status;
  ramp(a, N, 0);
  if (!fork()) {
#pragma omp target map(a[0 : N - 8], a[N - 8 : 8])
    ramp(a, N, 5), raise(SIGKILL);
  }
  CHECK(wait(&status) > 0 && WIFEXITED(status) && WEXITSTATUS(status) == 1 && is_ramp(a, N, 0));
}

static void *kill_soon(void *process) {
  usleep(getenv("DELAY") ? atoi(getenv("DELAY")) : 20000);
  printf("killed at %f\n", omp_get_wtime());
  kill((intptr_t)process, SIGKILL);
  return NULL;
}

static void doom_the_device(void) {
  pthread_t killer;
  pthread_create(&killer, NULL, kill_soon, (void *)(intptr_t)process_of(0));
}

static void killed_in_a_region(void) {
  doom_the_device();
#pragma omp target // the region that waits
  pause();
}

static void killed_in_a_transfer(void) {
  enum { N = 4 << 20 };
  static int a[N];
#pragma omp target enter data map(to : a)
  doom_the_device();
  for (;;) {
#pragma omp target update to(a) // the transfer
  }
}

static void killed_at_any_point(void) {
  static int a[1 << 16];
  doom_the_device();
  for (int n = 1;; n = n * 5 % 65521) {
    ramp(a, n, 0);
#pragma omp target teams distribute parallel for map(a[0 : n])
    for (int i = 0; i < n; i++) a[i] += 3;
    if (!is_ramp(a, n, 3)) exit(2);
  }
}

// Writes over the start of every mapping that this process shares.
static void scribble_here(unsigned pattern) {
  char line[512], access[8];
  unsigned *begin, *end, state = pattern;
  FILE *maps = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, maps))
    if (sscanf(line, "%p-%p %7s", (void **)&begin, (void **)&end, access) == 3 && !strcmp(access, "rw-s"))
      for (long i = pattern % 2 ? 0 : 64; i < end - begin && i < 1 << 20; i++)
        begin[i] = pattern < 2 ? -pattern : (state = state * 1664525 + 1013904223) >> pattern % 32;
  fclose(maps);
}

static void scribble(void) {
  static int a[1000];
  unsigned pattern = atoi(getenv("PATTERN"));
#pragma omp target enter data map(to : a)
  for (int round = 0; round < 3; round++) {
#pragma omp target map(always, tofrom : a)
    scribble_here(pattern);
    square(round);
  }
}

static void pools_are_given_back(void) {
  char *bytes = calloc(60 << 20, 1);
  for (int mib = 1; mib <= 60; mib += 1 + mib / 2) {
#pragma omp target map(alloc : bytes[0 : mib << 20])
    bytes[0] = 1;
  }
  void *most = omp_target_alloc(62 << 20, 0);
  CHECK(most && !omp_target_alloc(8 << 20, 0));
  omp_target_free(most, 0);
  CHECK(square(3) == 9);
}

static void out_of_memory(void) {
  static char tiny[16], small[1 << 20], middle[8 << 20], large[32 << 20], excess[40 << 20];
#pragma omp target enter data map(alloc : tiny, small, large, middle)
#pragma omp target enter data map(alloc : excess) // the mapping that does not fit
}

int main(int argc, char **argv) {
  CASE(crash);
  CASE(crash_in_a_team);
  CASE(crash_beside_other_regions);
  CASE(overflow);
  CASE(abort_in_a_region);
  CASE(nothing_comes_back);
  CASE(killed_in_a_region);
  CASE(killed_in_a_transfer);
  CASE(killed_at_any_point);
  CASE(scribble);
  CASE(pools_are_given_back);
  CASE(out_of_memory);
  return 2;
}
