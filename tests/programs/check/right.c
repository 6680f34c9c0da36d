/* Correct programs that look like wrong ones. */
#include "cases.h"
#include <omp.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

static void add_one(double *values, int n) {
#pragma omp target teams distribute parallel for
  for (int i = 0; i < n; i++) values[i] += 1;
}

// @right scratch
CASE(scratch) {
  int n = 5003 * one;
  double *work = doubles(n), sum = 0;
#pragma omp target map(alloc : work[0 : n]) map(tofrom : sum)
  {
    for (int i = 0; i < n; i += 2) work[i] = 1;
    for (int i = 0; i < n; i += 2) sum += work[i];
  }
  EXPECT(sum == 2502);
}

// @right scratch_on_both_sides
CASE(scratch_on_both_sides) {
  int n = 3000 * one;
  double *work = doubles(n), sum = 0;
#pragma omp target data map(alloc : work[0 : n])
  for (int round = 0; round < 4; round++) {
#pragma omp target map(tofrom : sum)
    for (int i = 0; i < n; i++) work[i] = -1, sum += work[i / 2];
    for (int i = 0; i < n; i++) work[i] = i;
    for (int i = 0; i < n; i++) sum += work[i];
  }
  sink = sum;
}

// @right neighbours
CASE(neighbours) {
  struct { char before, mapped[5], after; } packed = {1, {2}, 3};
  char *mapped = packed.mapped;
#pragma omp target data map(tofrom : mapped[0 : 5])
  for (int round = 0; round < 3; round++) {
#pragma omp target
    for (int i = 0; i < 5; i++) mapped[i]++;
    packed.before += packed.after++;
  }
  EXPECT(packed.before == 13 && packed.mapped[0] == 5);
}

// @right locals_that_share_a_place
CASE(locals_that_share_a_place) {
  {
    double small[3] = {0};
#pragma omp target map(tofrom : small[0 : 3 * one])
    small[2] = 1;
    sink = small[2];
  }
  double large[300] = {0};
#pragma omp target map(tofrom : large[1 : 299 * one])
  large[299] = 1;
  sink = large[299];
}

// @right attached_by_hand
CASE(attached_by_hand) {
  double *values = doubles(10);
  struct { double *values; } holder = {values};
#pragma omp target data map(to : holder) map(tofrom : values[0 : 10])
  {
#pragma omp target
    holder.values = values, holder.values[0] = 5;
    EXPECT(holder.values == values);
  }
  EXPECT(values[0] == 5);
}

// @right halves
CASE(halves) {
  int n = 40001 * one, half = n / 2 + 3;
  unsigned char *bytes = calloc(n, 1);
#pragma omp target data map(to : bytes[0 : n])
  {
    for (int round = 0; round < 20; round++) {
#pragma omp target teams distribute parallel for
      for (int i = 0; i < half; i++) bytes[i] += i;
      for (int i = half; i < n; i++) bytes[i] += i;
    }
#pragma omp target update from(bytes[0 : half])
  }
  for (int i = 0; i < n; i++) EXPECT(bytes[i] == (unsigned char)(20 * i));
}

// @right members_owned_by_each_side
CASE(members_owned_by_each_side) {
  int n = 2000 * one;
  struct { float x, y; } *points = calloc(n, sizeof *points);
  float *out = calloc(n, sizeof *out);
#pragma omp target data map(to : points[0 : n]) map(from : out[0 : n])
  for (int round = 1; round < 4; round++) {
    for (int i = 0; i < n; i++) points[i].y += round;
#pragma omp target
    for (int i = 0; i < n; i++) out[i] = points[i].x * 3 + 1;
  }
  EXPECT(out[n - 1] == 1);
}

// @right padding_and_bit_fields
CASE(padding_and_bit_fields) {
  struct Cell { char kind; double value; unsigned live : 1, age : 5; } cells[9], copies[9];
  int n = 9 * one;
#pragma omp target data map(alloc : cells) map(from : copies)
  {
#pragma omp target
    for (int i = 0; i < n; i++) cells[i].kind = 1, cells[i].value = i, cells[i].live = 1, cells[i].age = i;
#pragma omp target
    for (int i = 0; i < n; i++) copies[i] = cells[n - 1 - i];
  }
  EXPECT(copies[0].age == 8);
}

// @right written_by_libraries
CASE(written_by_libraries) {
  char text[64], first;
  int number = 42 * one;
#pragma omp target data map(alloc : text)
  for (int round = 0; round < 2; round++) {
    text[0] = 'x';
#pragma omp target map(from : first)
    sprintf(text, "%d", number + round * 10), first = text[0];
    EXPECT(first == '4' + round);
  }
}

// @right every_byte_value
CASE(every_byte_value) {
  unsigned char bytes[2048];
  int sum = 0;
#pragma omp target map(alloc : bytes) map(tofrom : sum)
  {
    for (int i = 0; i < 2048; i++) ((volatile unsigned char *)bytes)[i] = i / 8;
    for (int i = 0; i < 2048; i++) sum += ((volatile unsigned char *)bytes)[i];
  }
  EXPECT(sum == 8 * 255 * 128);
}

#pragma omp begin declare target
static int twice(int value) { return 2 * value; }
int (*operations[])(int) = {twice, abs};
int counts[4] = {1, 2, 3, 4};
#pragma omp end declare target

// @right tables_and_function_pointers
CASE(tables_and_function_pointers) {
  int out[12], n = 12 * one;
  counts[2] = 30;
#pragma omp target update to(counts[2 : 1])
#pragma omp target map(from : out)
  for (int i = 0; i < n; i++) switch (i % 6) {
    case 0: out[i] = operations[i / 6](-i); break;
    case 1: out[i] = counts[i % 4]; break;
    case 2: out[i] = out[i - 1] + counts[2]; break;
    case 3: out[i] = out[i - 2] * 7; break;
    case 4: out[i] = 99 / i; break;
    default: out[i] = out[i - 1] ^ i;
    }
  EXPECT(out[6] == 6 && out[8] == 34 && out[9] == 28 && out[11] == 2);
}

// @right input_and_output
CASE(input_and_output) {
  int n = 50000 * one, bytes = n * sizeof(double);
  double *field = doubles(n), *input = doubles(n);
  FILE *file = tmpfile();
#pragma omp target data map(tofrom : field[0 : n]) map(to : input[0 : n])
  for (int way = 0; way < 4; way++) {
    add_one(field, n);
    rewind(file);
    EXPECT(way % 2 ? write(fileno(file), input, bytes) == bytes : fwrite(input, 1, bytes, file) == bytes);
    fflush(file), rewind(file), lseek(fileno(file), 0, SEEK_SET);
    struct iovec whole = {field, bytes};
    EXPECT(bytes == (way == 0   ? fread(field, 1, bytes, file)
                     : way == 1 ? read(fileno(file), field, bytes)
                     : way == 2 ? pread(fileno(file), field, bytes, 0)
                                : readv(fileno(file), &whole, 1)));
    EXPECT(field[n / 2] == n / 2);
#pragma omp target update to(field[0 : n])
  }
}

// @right freed_while_mapped
CASE(freed_while_mapped) {
  for (int n = 5000; n < 1000000; n *= 100) {
    double *values = doubles(n), *on_device;
#pragma omp target enter data map(to : values[0 : n])
    add_one(values, n);
    on_device = omp_get_mapped_ptr(values, 0);
    double *volatile gone = values;
    free(values);
#pragma omp target is_device_ptr(on_device)
    on_device[0] += on_device[1];
    values = gone;
#pragma omp target exit data map(delete : values[0 : n])
    free(doubles(n));
  }
}

static sigjmp_buf recovery;
static void recover(int signal) { siglongjmp(recovery, signal); }

static void *read_with_signals_blocked(void *values) {
  sigset_t all;
  sigfillset(&all), pthread_sigmask(SIG_BLOCK, &all, NULL);
  sink = ((double *)values)[70000];
  return NULL;
}

// @right own_handlers_threads_and_children
CASE(own_handlers_threads_and_children) {
  double *values = doubles(100000);
  volatile char *nowhere = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
#pragma omp target data map(tofrom : values[0 : 100000])
  {
    add_one(values, 1000);
    signal(SIGSEGV, recover);
    if (!sigsetjmp(recovery, 1)) EXPECT(values[30000] == 30000), sink = *nowhere, EXPECT(0);
    pthread_t thread;
    pthread_create(&thread, NULL, read_with_signals_blocked, values), pthread_join(thread, NULL);
    int status;
    if (!fork()) _exit(values[90000] != 90000);
    EXPECT(wait(&status) > 0 && status == 0);
  }
}

// @right threads_share_an_array
CASE(threads_share_an_array) {
  int part = 3001 * one;
  double *values = doubles(8 * part);
#pragma omp target data map(to : values[0 : 8 * part])
#pragma omp parallel for num_threads(8)
  for (int thread = 0; thread < 8; thread++)
    for (int round = 0; round < 20; round++) {
      double *own = values + thread * part;
      add_one(own, part);
#pragma omp target update from(own[0 : part])
      for (int i = 0; i < part; i++) own[i] -= 1;
#pragma omp target update to(own[0 : part])
    }
  EXPECT(values[5 * part] == 5 * part);
}

// @right many_mappings
CASE(many_mappings) {
  int n = 100000, sum = 0;
  int **rows = malloc(n * sizeof *rows);
#pragma omp target enter data map(alloc : rows[0 : n])
  for (int i = 0; i < n; i++) {
    rows[i] = calloc(3, sizeof(int)), rows[i][2] = 1;
#pragma omp target enter data map(to : rows[i][0 : 3])
  }
#pragma omp target teams distribute parallel for reduction(+ : sum)
  for (int i = 0; i < n; i++) sum += rows[i][2];
  for (int i = 0; i < n; i++) {
#pragma omp target exit data map(release : rows[i][0 : 3])
  }
#pragma omp target exit data map(delete : rows[0 : n])
  EXPECT(sum == n);
}
