// Regions of the Intel interface, to be profiled and recorded.
#include <ferry/region.h>

enum { N = 16384 };

FERRY_REGION(add, in(int, n), inout_array(int, table, n), inout_array(int, state, n), inout(long, sum)) { // add
  for (int i = 0; i < n; i++) *sum += state[i] += table[i];
}

int main(void) {
  static int table[N], state[N];
  long sum = 0;
  for (int i = 0; i < N; i++) table[i] = 1;
  for (int step = 0; step < 10; step++) add(NULL, N, table, state, &sum);
  return sum != 55L * N;
}
