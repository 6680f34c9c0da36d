/* Mapping bugs, one to a case. */
#include "cases.h"
#include <omp.h>
#include <unistd.h>

// @bug pointer_not_mapped unmapped values
CASE(pointer_not_mapped) {
  double *values = doubles(100);
#pragma omp target teams distribute parallel for
  for (int i = 0; i < 100; i++) values[i] *= 2; // @access
}

typedef struct { int rows, *columns; double *weights; } Matrix;
typedef struct { long id; Matrix matrix; } Model;

// @bug one_member_of_two unmapped model.matrix.weights
CASE(one_member_of_two) {
  int columns[9] = {0};
  Model model = {1, {9, columns, doubles(9)}};
  double sum = 0;
#pragma omp target map(to : model, model.matrix.columns[0 : 9]) map(tofrom : sum) // @mapped
  for (int i = 0; i < model.matrix.rows; i++) sum += model.matrix.columns[i] * model.matrix.weights[i]; // @access
  sink = sum;
}

// @bug rows_not_mapped unmapped rows[2]
CASE(rows_not_mapped) {
  double **rows = malloc(3 * sizeof *rows);
  for (int i = 0; i < 3; i++) rows[i] = doubles(5);
#pragma omp target map(to : rows[0 : 3]) // @mapped
  rows[2][1] = 7; // @access
}

// @bug copy_from_host unmapped source
CASE(copy_from_host) {
  double *source = doubles(500), copy[500];
  int bytes = sizeof copy * one;
#pragma omp target map(from : copy)
  memcpy(copy, source, bytes); // @access
}

// @bug one_byte_past out-of-bounds text
CASE(one_byte_past) {
  char *text = calloc(64, 1);
  int n = 13 * one;
#pragma omp target map(tofrom : text[0 : n]) // @mapped
  text[n] = 0; // @access
}

// @bug read_past_odd_size out-of-bounds counts
CASE(read_past_odd_size) {
  int counts[40] = {0}, n = 7 * one, sum = 0;
#pragma omp target map(to : counts[0 : n]) map(tofrom : sum) // @mapped
  for (int i = 0; i <= n; i++) sum += counts[i]; // @access
  sink = sum;
}

// @bug halo_before_section out-of-bounds u
CASE(halo_before_section) {
  int n = 1001 * one;
  double *u = doubles(n), *v = doubles(n);
#pragma omp target teams distribute parallel for num_teams(4) map(to : u[1 : n - 1]) map(tofrom : v[0 : n]) // @mapped
  for (int i = 1; i < n; i++) v[i] = u[i] - u[i - 1]; // @access
}

// @bug far_past out-of-bounds grid
CASE(far_past) {
  double *grid = doubles(100000);
  int far = 90000 * one;
#pragma omp target map(tofrom : grid[0 : 300]) // @mapped
  grid[far] = 1; // @access
}

// @bug far_before out-of-bounds grid
CASE(far_before) {
  double *grid = doubles(100000);
  int first = one;
#pragma omp target map(tofrom : grid[90000 : 300]) // @mapped
  grid[first] = 1; // @access
}

// @bug fill_too_long out-of-bounds flags
CASE(fill_too_long) {
  char flags[300];
  int n = 201 * one;
#pragma omp target map(from : flags[0 : 200]) // @mapped
  memset(flags, 1, n); // @access
}

// @bug library_writes_past out-of-bounds label
CASE(library_writes_past) {
  char label[40];
  int number = 123456 * one;
#pragma omp target map(from : label[0 : 6]) // @mapped
  sprintf(label, "%d", number);
}

// @bug clause_counts_bytes out-of-bounds values
CASE(clause_counts_bytes) {
  double *values = doubles(33);
#pragma omp target map(to : values[0 : 34 * one]) // @mapped @access
  values[0] = 1;
}

static float table[10];

// @bug clause_longer_than_static out-of-bounds p
CASE(clause_longer_than_static) {
  float *p = table;
#pragma omp target enter data map(to : p[4 : 7 * one]) // @mapped @access
}

// @bug clause_longer_than_local out-of-bounds p
CASE(clause_longer_than_local) {
  int local[25] = {0}, *p = local + 5, first;
#pragma omp target map(to : p[0 : 21 * one]) map(from : first) // @mapped @access
  first = p[0];
  sink = first;
}

// @bug past_allocation out-of-bounds buffer
CASE(past_allocation) {
  short *buffer = omp_target_alloc(10, 0); // @mapped
#pragma omp target is_device_ptr(buffer)
  buffer[5] = 1; // @access
}

// @bug copy_past_allocation out-of-bounds buffer
CASE(copy_past_allocation) {
  void *buffer = omp_target_alloc(10, 0); // @mapped
  sink = omp_target_memcpy(buffer, doubles(2), 11, 0, 0, 0, omp_get_initial_device()); // @access
}

// @bug reduction_from uninitialized sum
CASE(reduction_from) {
  double sum = 0;
#pragma omp target map(from : sum) // @mapped
  sum += 1; // @access
  sink = sum;
}

// @bug last_element_unwritten uninitialized work
CASE(last_element_unwritten) {
  int n = 3000 * one, sum = 0, *work = calloc(n, sizeof *work);
#pragma omp target data map(alloc : work[0 : n]) // @mapped
  {
#pragma omp target teams distribute parallel for
    for (int i = 0; i < n - 1; i++) work[i] = i;
#pragma omp target teams distribute parallel for reduction(+ : sum)
    for (int i = 0; i < n; i++) sum += work[i]; // @access
  }
  sink = sum;
}

// @bug update_too_short uninitialized bytes
CASE(update_too_short) {
  char bytes[11] = "0123456789", last;
#pragma omp target enter data map(alloc : bytes) // @mapped
#pragma omp target update to(bytes[0 : 10])
#pragma omp target map(from : last)
  last = bytes[10]; // @access
  sink = last;
}

// @bug allocation_never_filled uninitialized buffer
CASE(allocation_never_filled) {
  float *buffer = omp_target_alloc(400, 0), first; // @mapped
#pragma omp target is_device_ptr(buffer) map(from : first)
  first = buffer[0]; // @access
  sink = first;
}

int steps = 10;
double weights[2000];
#pragma omp declare target(steps, weights)

// @bug global_not_updated stale-on-device steps
CASE(global_not_updated) {
  int seen;
  steps = 20;
#pragma omp target map(from : seen)
  seen = steps; // @access
  sink = seen;
}

// @bug global_not_fetched stale-on-host weights
CASE(global_not_fetched) {
#pragma omp target teams distribute parallel for
  for (int i = 0; i < 2000; i++) weights[i] = 0.5;
  sink = weights[1000 * one]; // @access
}

// @bug changed_late stale-on-device forces
CASE(changed_late) {
  int n = 70001 * one;
  double *forces = doubles(n), sum = 0;
#pragma omp target data map(to : forces[0 : n]) // @mapped
  for (int step = 0; step < 40; step++) {
    if (step == 37) forces[n / 3] = -1;
#pragma omp target teams distribute parallel for reduction(+ : sum)
    for (int i = 0; i < n; i++) sum += forces[i]; // @access
  }
  sink = sum;
}

// @bug changed_every_step stale-on-device time
CASE(changed_every_step) {
  double time = 0, seen;
#pragma omp target data map(to : time) // @mapped
  for (int step = 0; step < 6; step++, time += 0.1) {
#pragma omp target map(to : time) map(from : seen)
    seen = time; // @access
    sink = seen;
  }
}

// @bug member_changed stale-on-device model
CASE(member_changed) {
  Model model = {1};
  long id;
#pragma omp target enter data map(to : model) // @mapped
  model.id = 2;
#pragma omp target map(from : id)
  id = model.id; // @access
  sink = id;
}

// @bug changed_behind_pointer stale-on-device matrix.weights
CASE(changed_behind_pointer) {
  Matrix matrix = {5, NULL, doubles(5)};
  double last;
#pragma omp target enter data map(to : matrix)
#pragma omp target enter data map(to : matrix.weights[0 : 5]) // @mapped
  matrix.weights[4] = 0;
#pragma omp target map(from : last)
  last = matrix.weights[4]; // @access
  sink = last;
}

// @bug new_array_old_mapping stale-on-device values
CASE(new_array_old_mapping) {
  for (int round = 0; round < 2; round++) {
    double *values = doubles(50), last;
    values[49] = round;
#pragma omp target enter data map(to : values[0 : 50]) // @mapped
#pragma omp target map(from : last)
    last = values[49]; // @access
    sink = last;
    free(values);
  }
}

// @bug many_threads stale-on-device own
CASE(many_threads) {
#pragma omp parallel num_threads(8)
  for (int round = 0; round < 5; round++) {
    double *own = doubles(777), sum = 0;
#pragma omp target data map(to : own[0 : 777]) // @mapped
    {
      own[776] = -1;
#pragma omp target map(tofrom : sum)
      for (int i = 0; i < 777; i++) sum += own[i]; // @access
    }
    sink = sum;
    free(own);
  }
}

// @bug scalar_not_fetched stale-on-host residual
CASE(scalar_not_fetched) {
  double residual = 1;
#pragma omp target data map(tofrom : residual) // @mapped
  {
#pragma omp target map(tofrom : residual)
    residual /= 2;
    sink = residual; // @access
  }
}

// @bug first_element_after_the_loop stale-on-host field
CASE(first_element_after_the_loop) {
  int n = 20000 * one;
  double *field = doubles(n);
#pragma omp target data map(tofrom : field[0 : n]) // @mapped
  {
    for (int step = 0; step < 50 * one; step++) {
#pragma omp target teams distribute parallel for
      for (int i = 0; i < n; i++) field[i] += 1;
    }
    sink = field[0]; // @access
  }
}

// @bug local_in_every_tenth_step stale-on-host sums
CASE(local_in_every_tenth_step) {
  double sums[20] = {0};
#pragma omp target data map(tofrom : sums) // @mapped
  for (int step = 1; step < 50 * one; step++) {
#pragma omp target
    sums[3] += step;
    if (step % 10 == 0) sink = sums[3]; // @access
  }
}

#pragma omp declare target
__attribute__((aligned(16))) float odd_table[5] = {1}, next_table[5] = {2};
#pragma omp end declare target

// @bug past_a_global out-of-bounds odd_table
CASE(past_a_global) {
  int n = 5 * one;
#pragma omp target
  for (int i = 0; i <= n; i++) odd_table[i] = next_table[0]; // @access
}

// @bug half_fetched stale-on-host field
CASE(half_fetched) {
  int n = 9001 * one;
  double *field = doubles(n), sum = 0;
#pragma omp target data map(tofrom : field[0 : n]) // @mapped
  {
#pragma omp target teams distribute parallel for
    for (int i = 0; i < n; i++) field[i] += 1;
#pragma omp target update from(field[0 : n / 2])
    for (int i = 0; i < n; i++) sum += field[i]; // @access
  }
  sink = sum;
}

// @bug written_to_file stale-on-host field
CASE(written_to_file) {
  double *field = doubles(20000);
  FILE *file = tmpfile();
#pragma omp target data map(tofrom : field[0 : 20000]) // @mapped
  {
#pragma omp target
    for (int i = 0; i < 20000; i++) field[i] = -1;
    EXPECT(write(fileno(file), field, 20000 * sizeof *field) == 20000 * sizeof *field); // @access
  }
}

// @bug device_address_in_data_region device-pointer-on-host values
CASE(device_address_in_data_region) {
  double *values = doubles(10);
#pragma omp target enter data map(to : values[0 : 10]) // @mapped
#pragma omp target data use_device_ptr(values)
  sink = values[3]; // @access
}

// @bug device_address_to_memcpy device-pointer-on-host buffer
CASE(device_address_to_memcpy) {
  void *buffer = omp_target_alloc(800, 0); // @mapped
  memcpy(buffer, doubles(100), 800 * one); // @access
  sink = 0;
}

// @bug freed_and_replaced use-after-free old
CASE(freed_and_replaced) {
  int *old = omp_target_alloc(64, 0); // @mapped
  omp_target_free(old, 0);
  int *fresh = omp_target_alloc(64, 0);
#pragma omp target is_device_ptr(old, fresh)
  old[1] = fresh[1] = 1; // @access
  omp_target_free(fresh, 0);
}

// @bug member_unmapped_early use-after-free matrix.weights
CASE(member_unmapped_early) {
  Matrix matrix = {5, NULL, doubles(5)};
#pragma omp target enter data map(to : matrix)
#pragma omp target enter data map(to : matrix.weights[0 : 5]) // @mapped
#pragma omp target exit data map(release : matrix.weights[0 : 5])
#pragma omp target
  matrix.weights[0] = 1; // @access
}

// @note result_dropped dropped-writes result
CASE(result_dropped) {
  double *result = doubles(10);
#pragma omp target map(to : result[0 : 10]) // @mapped
  result[3] = -1;
}

// @note half_written unwritten-copy result
CASE(half_written) {
  double *result = doubles(10);
#pragma omp target map(from : result[0 : 10]) // @mapped
  result[0] = -1;
}

// @note entered_in_loop piling-up values
CASE(entered_in_loop) {
  for (int step = 0; step < 20; step++) {
    double *values = doubles(10);
#pragma omp target enter data map(to : values[0 : 10]) // @mapped
  }
}

// @note never_exited left-at-exit values
CASE(never_exited) {
  double *values = doubles(10);
#pragma omp target enter data map(to : values[0 : 10]) // @mapped
}
