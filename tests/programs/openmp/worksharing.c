// Every schedule runs every iteration once, for all loop types and for awkward trip counts.
// @skip cuda: it tests the CPU devices' OpenMP runtime; on a GPU that is the compiler's own
// @case defaults
// @case settings
// @env OMP_SCHEDULE=static,2
// @env OMP_NUM_TEAMS=3
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#define MOST 1003
#define PRAGMA(...) _Pragma(#__VA_ARGS__)

static int hits[MOST];

static void check(const char *what, int trips, long last) {
  for (int i = 0; i < MOST; i++) {
    if (hits[i] != (i < trips)) {
      printf("%s: iteration %d of %d ran %d times\n", what, i, trips, hits[i]);
      exit(1);
    }
    hits[i] = 0;
  }
  if (trips > 0 && last != trips - 1) {
    printf("%s: the last of %d iterations was %ld\n", what, trips, last);
    exit(1);
  }
}

#define LOOP(type, ...) \
  { \
    long last = -1; \
    PRAGMA(omp target __VA_ARGS__ map(hits, last) lastprivate(last)) \
    for (type i = 0; i < (type)trips; i++) { \
      __atomic_fetch_add(&hits[i], 1, __ATOMIC_RELAXED); \
      last = i; \
    } \
    check(#type " " #__VA_ARGS__, trips, last); \
  }

#define SCHEDULES(type, ...) \
  LOOP(type, __VA_ARGS__) \
  LOOP(type, __VA_ARGS__ schedule(static, 1)) \
  LOOP(type, __VA_ARGS__ schedule(static, 7)) \
  LOOP(type, __VA_ARGS__ schedule(dynamic, 3)) \
  LOOP(type, __VA_ARGS__ schedule(guided)) \
  LOOP(type, __VA_ARGS__ schedule(runtime))

static void all_schedules(int trips) {
  SCHEDULES(int, parallel for num_threads(5))
  SCHEDULES(unsigned long, parallel for num_threads(3))
  SCHEDULES(unsigned, teams distribute parallel for)
  SCHEDULES(long, teams distribute parallel for num_teams(1))
  // icx -fiopenmp runs past the end of a team's chunk, and takes `last` from the wrong team.
#ifndef __INTEL_LLVM_COMPILER
  SCHEDULES(int, teams distribute parallel for num_teams(5) dist_schedule(static, 16))
  LOOP(int, teams distribute parallel for num_teams(5) dist_schedule(static, 16))
#endif
  SCHEDULES(int, teams distribute parallel for num_teams(5))
  LOOP(int, teams distribute)
  LOOP(long, teams distribute num_teams(7) dist_schedule(static, 3))
  LOOP(int, teams distribute parallel for simd num_teams(3) thread_limit(256))
}

// Fast threads run many loops ahead of slow ones.
static void loops_without_barriers(int trips) {
  long sum = 0;
#pragma omp target parallel num_threads(4) reduction(+ : sum)
  for (int round = 0; round < 200; round++) {
#pragma omp for schedule(dynamic) nowait
    for (int i = trips; i > 0; i -= 2) sum += i;
#pragma omp for schedule(guided, 2) nowait
    for (int i = trips - 1; i > 0; i -= 2) sum += i;
  }
  if (sum != 100L * trips * (trips + 1)) {
    printf("nowait loops of %d gave %ld\n", trips, sum);
    exit(1);
  }
}

// The first team ends after the one that has the last iteration.
static void slow_first_team(void) {
  long last = -1;
#pragma omp target teams distribute parallel for num_teams(2) schedule(dynamic) map(hits, last) lastprivate(last)
  for (int i = 0; i < 4; i++) {
    for (double start = omp_get_wtime(); i == 0 && omp_get_wtime() < start + 0.02;) {}
    hits[i]++;
    last = i;
  }
  check("a slow first team", 4, last);
}

int main(void) {
  slow_first_team();
  const int trips[] = {0, 1, 2, 3, 16, 17, MOST};
  for (int i = 0; i < 7; i++) {
    all_schedules(trips[i]);
    loops_without_barriers(trips[i]);
  }
  return 0;
}
