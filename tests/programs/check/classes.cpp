// Mapping bugs in C++, and correct twins.
#include "cases.h"
#include <complex>
#include <omp.h>
#include <vector>

// @bug vector_mapped_whole unmapped values
CASE(vector_mapped_whole) {
  std::vector<double> values(100);
#pragma omp target map(tofrom : values) // @mapped
  for (int i = 0; i < 100; i++) values[i] = i; // @access
}

struct Field {
  int n;
  float *cells;
  explicit Field(int n) : n(n), cells(new float[n]()) {}
  ~Field() { delete[] cells; }
};

// @bug longer_than_new out-of-bounds field.cells
CASE(longer_than_new) {
  Field field(10 * one);
#pragma omp target enter data map(to : field.cells[0 : 11]) // @mapped @access
}

// @bug vector_changed stale-on-device data
CASE(vector_changed) {
  std::vector<std::complex<double>> waves(300 * one);
  std::complex<double> *data = waves.data();
  double sum = 0;
#pragma omp target data map(to : data[0 : 300]) // @mapped
  {
    waves[150] = {0.1, 0.3};
#pragma omp target map(tofrom : sum)
    for (int i = 0; i < 300; i++) sum += data[i].real(); // @access
  }
  sink = sum;
}

#pragma omp declare mapper(Field field) map(field, field.cells[0 : field.n])

// @right mapper_and_lambda
CASE(mapper_and_lambda) {
  Field field(3000 * one);
  float step = 2;
  auto advance = [step](float value) { return value + step; };
#pragma omp target data map(tofrom : field)
  for (int round = 0; round < 3; round++) {
#pragma omp target teams distribute parallel for
    for (int i = 0; i < field.n; i++) field.cells[i] = advance(field.cells[i]);
    EXPECT(field.n == 3000 && field.cells);
  }
  EXPECT(field.cells[2999] == 6);
}

#pragma omp declare target
struct Side {
  int limit, rounds;
  Side() : limit(omp_is_initial_device() ? 100 : 7), rounds(0) {}
};
Side side;
#pragma omp end declare target

// @right constructed_by_each_side
CASE(constructed_by_each_side) {
  int limit = 0;
  for (int round = 0; round < 3; round++) {
#pragma omp target map(from : limit)
    limit = side.limit;
    EXPECT(limit == 7 && *(volatile int *)&side.limit == 100);
  }
}

// @bug changed_after_construction stale-on-device side
CASE(changed_after_construction) {
  int rounds = 0;
  side.rounds = 5 * one;
#pragma omp target map(from : rounds)
  rounds = side.rounds; // @access
  sink = rounds;
}
