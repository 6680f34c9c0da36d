// Many threads, regions and mappings. The second argument says how many; each case prints its time and memory.
#include "device.h"
#include <time.h>

enum { THREADS = 64, DEVICES = 4, SLACK_KIB = 2048 };
static long size;
static int shared[256];

// The memory of the program and of its devices. Device memory counts in both.
static long kib_in_use(void) {
  long kib = status_of(getpid(), "VmRSS:");
  for (int device = 0; device < omp_get_num_devices(); device++)
    if (process_of(device) != getpid()) kib += status_of(process_of(device), "VmRSS:");
  return kib;
}

static void report(double start, long kib) { printf("%.3f s, %ld KiB\n", omp_get_wtime() - start, kib); }

static void one_round(int thread, int round) {
  int device = (thread + round) % DEVICES, n = 1 + round * 37 % 500, own[500], sum = 0;
  ramp(own, n, round);
#pragma omp target data map(own[0 : n]) device(device) if (round % 3 == 0)
#pragma omp target teams distribute parallel for map(own[0 : n]) map(to : shared) reduction(+ : sum) device(device)
  for (int i = 0; i < n; i++) own[i] += thread, sum += shared[i % 256] - i % 256;
  CHECK(is_ramp(own, n, round + thread) && sum == 7 * n);
}

static void *take_part(void *thread) {
  for (int round = 0; round < size / THREADS; round++) one_round((intptr_t)thread, round);
  return NULL;
}

static void threads(void) {
  pthread_t all[THREADS];
  double start = omp_get_wtime();
  ramp(shared, 256, 7);
  for (intptr_t i = 0; i < THREADS; i++) pthread_create(&all[i], NULL, take_part, (void *)i);
  for (int i = 0; i < THREADS; i++) pthread_join(all[i], NULL);
  for (int device = 0; device < DEVICES; device++) CHECK(!omp_target_is_present(shared, device));
  report(start, kib_in_use());
}

static void regions(void) {
  static int a[2000];
  long total = 0, early = 0;
  double start = omp_get_wtime();
  for (long i = 0; i < size; i++) {
    int *part = a + i * 7 % 1000, n = 1 + i % 97;
#pragma omp target map(total, part[0 : n])
    total += i, part[n - 1]++;
    if (i == size / 10) early = kib_in_use();
  }
  long touched = 0;
  for (int i = 0; i < 2000; i++) touched += a[i];
  CHECK(total == size * (size - 1) / 2 && touched == size && kib_in_use() < early + SLACK_KIB);
  report(start, kib_in_use());
}

static void mappings(void) {
  long(*cells)[4] = calloc(size, sizeof *cells), first = 0;
  double start = omp_get_wtime();
  for (int pass = 1; pass <= 3; pass++) {
    for (long step = 0; step < size; step++) {
      long i = step * 1000003 % size, *cell = cells[i];
      cell[0] = i;
#pragma omp target enter data map(to : cell[0 : 3])
    }
    for (long i = 0; i < size; i += 16) {
      long *cell = cells[i];
#pragma omp target
      cell[1] = cell[0] * pass;
    }
    // The first pass leaves the lists of what is free.
    if (pass <= 2) first = kib_in_use();
    CHECK(kib_in_use() < first + first / 10 + SLACK_KIB);
    for (long i = 0, wrong = 0; i < size && !wrong; i++) {
      long *cell = cells[i];
#pragma omp target exit data map(from : cell[0 : 3])
      CHECK(!(wrong = cell[1] != (i % 16 ? 0 : i * pass) || present(cell)));
    }
  }
  report(start, first);
}

// Allocations that each go to the back end, freed in an order that leaves many holes.
static void large_blocks(void) {
  void **blocks = calloc(size, sizeof *blocks);
  double start = omp_get_wtime();
  for (int pass = 0; pass < 2; pass++) {
    for (long i = 0; i < size; i++) CHECK(blocks[i] = omp_target_alloc((130 + i * 7 % 100) << 10, 0));
    for (long i = 0; i < size; i++) omp_target_free(blocks[i * 1000003 % size], 0);
  }
  report(start, kib_in_use());
}

static long wakings(int thread) {
  if (thread == gettid()) return 0;
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/schedstat", thread);
  return status_of(thread, "voluntary_ctxt_switches:") + status_of(thread, "nonvoluntary_ctxt_switches:") +
         number_in(path, "");
}

// Ends once no other thread has run for a while.
static void idle(void) {
  static double a[1 << 20];
#pragma omp target teams distribute parallel for map(a)
  for (int i = 0; i < 1 << 20; i++) a[i] = i;
  int processes[] = {getpid(), process_of(0), status_of(process_of(0), "PPid:")};
  int count = processes[0] == processes[1] ? 1 : 3;
  for (long before = -1;; usleep(250000)) {
    long now = 0;
    for (int i = 0; i < count; i++) now += over_threads(processes[i], wakings);
    if (now == before) return;
    before = now;
  }
}

int main(int argc, char **argv) {
  size = argc > 2 ? atol(argv[2]) : 10000;
  CASE(threads);
  CASE(regions);
  CASE(mappings);
  CASE(large_blocks);
  CASE(idle);
  return 2;
}
