// The loader hands over each copy by itself, and the driver still sees one batch.
#include "../cuda-stand-in/counts.h"

enum { N = 128 };
static int a[N], b[N], c[N], x[N], y[N], z[N];

static void mix(void) {
  ramp(a, N, 1), ramp(b, N, 2), ramp(c, N, 3), ramp(x, N, 4), ramp(y, N, 5), ramp(z, N, 6);
#pragma omp target teams distribute parallel for map(to : a, b, c) map(tofrom : x, y, z)
  for (int i = 0; i < N; i++) x[i] += a[i] - b[i], y[i] += c[i] - b[i], z[i]++;
  CHECK(is_ramp(x, N, 3) && is_ramp(y, N, 6) && is_ramp(z, N, 7));
}

int main(void) {
  CHECK_COST(mix, .uploads = 1, .downloads = 1, .kernels = 1, .waits = 1);
  return failures != 0;
}
