/* What an observer adds to a region that takes about 50 us. Run it under `ferry run`, then under `ferry profile`.
 *
 * The kernel spins for a fixed time, so that all the rest is the runtime's. The figure is the median of many batches.
 */
#include <x86intrin.h>

#include "applications/timing.h"

enum { BATCH = 20, BATCHES = 400, N = 1024 };
static double a[N], b[N];

static double region_time(unsigned long ticks) {
  double seconds[BATCHES];
  for (int batch = 0; batch < BATCHES; batch++) {
    double start = omp_get_wtime();
    for (int i = 0; i < BATCH; i++) {
#pragma omp target map(to : a) map(tofrom : b)
      for (unsigned long end = __rdtsc() + ticks; __rdtsc() < end;) b[0] += a[0];
    }
    seconds[batch] = (omp_get_wtime() - start) / BATCH;
  }
  qsort(seconds, BATCHES, sizeof *seconds, by_value);
  return seconds[BATCHES / 2];
}

int main(void) {
  double start = omp_get_wtime(), first = __rdtsc();
  while (omp_get_wtime() < start + 0.02) {}
  unsigned long ticks = (__rdtsc() - first) / (omp_get_wtime() - start) * 50e-6;
  a[0] = 1;
  printf("mapped_50us %.2f\n", region_time(ticks) * 1e6);
#pragma omp target data map(to : a, b)
  printf("resident_50us %.2f\nresident_empty %.2f\n", region_time(ticks) * 1e6, region_time(0) * 1e6);
}
