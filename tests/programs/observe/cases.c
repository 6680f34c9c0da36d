// The programs that are profiled, recorded and watched by a tool. Tests find a construct by the word in its comment.
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../openmp/check.h"

enum { N = 16384, STEPS = 10 };
static int table[N], state[N], result[N];

// --- Profiles

static void wasteful(void) {
  ramp(table, N, 0);
  for (int step = 0; step < STEPS; step++) {
#pragma omp target teams distribute parallel for map(tofrom : state) // wasteful
    for (int i = 0; i < N; i++) state[i] += table[i] + 1;
  }
  for (int step = 0; step < STEPS; step++) {
    void *scratch = omp_target_alloc(1 << 20, 0); // scratch
    omp_target_free(scratch, 0);
  }
#pragma omp target data map(to : state)
  for (int step = 0; step < STEPS; step++) {
#pragma omp target update from(state) // refetch
  }
}

// Each copy brings something new. The last one brings the same bytes, to undo what the kernel did.
static void frugal(void) {
  ramp(table, N, 0);
#pragma omp target data map(to : table) map(alloc : state, result)
  for (int step = 0; step < STEPS; step++) {
    ramp(state, N, step);
#pragma omp target update to(state) // send
#pragma omp target teams distribute parallel for // compute
    for (int i = 0; i < N; i++) result[i] = state[i] + table[i]++;
#pragma omp target update from(result)
#pragma omp target update to(table)
  }
}

static void *work(void *unused) {
  int own[256] = {0};
  for (int step = 0; step < 50; step++) {
#pragma omp target device(0) map(tofrom : own) // threaded
    own[step]++;
  }
  CHECK(own[49] == 1);
  return unused;
}

static void threads(void) {
  pthread_t others[3];
  for (int i = 0; i < 3; i++) pthread_create(&others[i], 0, work, 0);
  for (int i = 0; i < 3; i++) pthread_join(others[i], 0);
}

static void forks(void) {
  work(0);
  if (fork() == 0) exit(0);
  wait(0);
  work(0);
}

static void killed(void) {
  work(0);
  raise(SIGTERM);
}

// --- Events

struct List {
  int count, *values;
};

static void constructs(void) {
  int in[100] = {1}, out[200], both[300] = {0}, own[400] = {2};
#pragma omp target teams distribute parallel for num_teams(3) map(to : in) map(from : out) map(tofrom : both)
  for (int i = 0; i < 200; i++) out[i] = both[i] += in[0];
#pragma omp target enter data map(to : in) map(alloc : out)
#pragma omp target update to(in[10 : 20], out)
#pragma omp target update from(in, out[0 : 5])
#pragma omp target nowait
  out[0] = in[0] + 1;
#pragma omp taskwait
#pragma omp target exit data map(release : in) map(from : out)
#pragma omp target data map(tofrom : both)
#pragma omp target firstprivate(own)
  both[0] = own[0];
  CHECK(out[0] == 2 && both[0] == 2);
  int host = omp_get_initial_device(), *memory = omp_target_alloc(400, 0);
  omp_target_memcpy(memory, in, 400, 0, 0, 0, host);
  omp_target_memcpy(out, memory, 400, 0, 0, host, 0);
  omp_target_free(memory, 0);
}

// Runtimes are free to do these in different ways.
static void pointers(void) {
  struct List list = {N, table};
  ramp(table, N, 0);
#pragma omp target map(tofrom : list, list.values[0 : N])
  list.values[1] = list.count;
  CHECK(list.values == table && table[1] == N && table[2] == 2);
  void *memory = omp_target_alloc(sizeof state, 0);
  omp_target_associate_ptr(state, memory, sizeof state, 0, 0);
  omp_target_disassociate_ptr(state, 0);
  omp_target_free(memory, 0);
}

// --- Recordings

#pragma omp declare target
int scale = 1;
static int next_ticket(void) {
  static int ticket;
  return ++ticket;
}
#pragma omp end declare target

// The kernel reaches its data in every way that there is. `table` holds pairs that look like addresses of `emu`.
static void reaches(void) {
  static int unused[1 << 20];
  int own[300] = {5}, *memory = omp_target_alloc(N * sizeof(int), 0), *part = state;
  struct List list = {N, table};
  long sum = 0;
  ramp(table, N, 1);
  ramp(state, N, 7);
  omp_target_memcpy(memory, state, sizeof state, 0, 0, 0, omp_get_initial_device());
#pragma omp target data map(to : list, list.values[0 : N], unused)
  for (int step = 0; step < 3; step++) {
    scale += step;
#pragma omp target update to(scale)
#pragma omp target map(tofrom : part[4000 : 100], sum) firstprivate(own) is_device_ptr(memory) // reaches
    {
      for (int i = 0; i < list.count; i++) sum += list.values[i] * scale + memory[i]++;
      part[4050] += own[0] * next_ticket() + step;
    }
  }
  CHECK(state[4050] == 4057 + 5 * 6 + 3);
}

// Pointers in memory, one of them to before its section, and one that the kernel stores.
static void linked(void) {
  struct List list = {N, table}, made = {0};
  ramp(table, N, 0);
#pragma omp target device(1) map(to : list) map(tofrom : list.values[5000 : 10], made)
  made.count = list.values[5003]++, made.values = &list.values[5001];
  CHECK(made.count == 5003);
}

static void grids(void) {
  int teams = 0;
  double sum = 0;
#pragma omp target teams distribute parallel for map(from : result) // squares
  for (int i = 0; i < N; i++) result[i] = i * i;
#pragma omp target teams distribute parallel for reduction(+ : sum) // rounds
  for (int i = 1; i < N; i++) sum += i == 1 ? 1 : 1e-17;
#pragma omp target teams map(from : teams) // counts
  teams = omp_get_num_teams();
}

static void crashes(void) {
  int *nowhere = 0;
#pragma omp target is_device_ptr(nowhere)
  *(volatile int *)nowhere = 1;
}

static void flat(void) {
  ramp(table, N, 0);
#pragma omp target teams distribute parallel for map(to : table) map(from : result)
  for (int i = 0; i < N; i++) result[i] = 2 * table[i];
}

int __tgt_activate_record_replay(int64_t, uint64_t, void *, _Bool, _Bool, uint64_t *) __attribute__((weak));

static void activates(void) {
  uint64_t offset;
  work(0);
  CHECK(__tgt_activate_record_replay(0, 0, 0, 1, 1, &offset) == 0);
  flat();
}

static void odd_name(void);

int main(int argc, char **argv) {
  CASE(wasteful);
  CASE(frugal);
  CASE(threads);
  CASE(forks);
  CASE(killed);
  CASE(constructs);
  CASE(pointers);
  CASE(reaches);
  CASE(linked);
  CASE(grids);
  CASE(crashes);
  CASE(flat);
  CASE(activates);
  CASE(odd_name);
  return argc > 1 ? atoi(argv[1]) : 0;
}

#line 1 "odd \"name\"\033[2J\n.c"
static void odd_name(void) {
#pragma omp target map(tofrom : state[0 : 1])
  state[0]++;
}
