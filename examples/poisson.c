/* Solves -laplace(u) = f on the unit square by conjugate gradients, on the default device.
 *
 *   ferry cc -O2 examples/poisson.c -lm -o poisson && ./poisson [points a side]
 *
 * The vectors are mapped once. Each step then moves only two dot products back to the host.
 */
#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The solution that f is made from. It is zero on the boundary. */
static double exact(double x, double y) { return x * (1 - x) * y * (1 - y) * exp(x); }
static double source(double x, double y) {
  return exp(x) * x * ((x + 3) * y * (1 - y) + 2 * (1 - x));
}

/* q = A p on the inner points. Returns p . q. */
static double apply(int n, const double *p, double *q) {
  double sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum)
  for (int i = 1; i < n - 1; i++)
    for (int k = i * n + 1; k < (i + 1) * n - 1; k++) {
      q[k] = 4 * p[k] - p[k - 1] - p[k + 1] - p[k - n] - p[k + n];
      sum += p[k] * q[k];
    }
  return sum;
}

/* Moves u along p and the residual r along q. Returns r . r. */
static double advance(int cells, double alpha, const double *p, const double *q, double *u, double *r) {
  double sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum)
  for (int k = 0; k < cells; k++) {
    u[k] += alpha * p[k];
    r[k] -= alpha * q[k];
    sum += r[k] * r[k];
  }
  return sum;
}

static void turn(int cells, double beta, const double *r, double *p) {
#pragma omp target teams distribute parallel for
  for (int k = 0; k < cells; k++) p[k] = r[k] + beta * p[k];
}

/* Takes u = 0 and the right-hand side in r. Returns the number of steps. */
static int solve(int n, double *u, double *r) {
  int cells = n * n, steps = 0;
  double *p = calloc(cells, sizeof *p), *q = calloc(cells, sizeof *q);
#pragma omp target data map(tofrom : u[0 : cells]) map(to : r[0 : cells], p[0 : cells], q[0 : cells])
  {
    double rr = advance(cells, 0, p, q, u, r), goal = rr * 1e-20, beta = 0;
    for (; rr > goal && steps < 10 * n; steps++) {
      turn(cells, beta, r, p);
      double next = advance(cells, rr / apply(n, p, q), p, q, u, r);
      beta = next / rr;
      rr = next;
    }
  }
  free(p), free(q);
  return steps;
}

static void introduce(void) {
  printf("the host is process %d\n", getpid());
#pragma omp target
  {
#if defined(__NVPTX__) || defined(__AMDGPU__)
    printf("device %d is a GPU\n", omp_get_device_num());
#else
    printf("device %d is process %d\n", omp_get_device_num(), getpid());
#endif
  }
}

int main(int argc, char **argv) {
  int n = argc > 1 ? atoi(argv[1]) : 128;
  if (n < 8 || n > 4096) return fputs("give 8 to 4096 points a side\n", stderr), 2;
  introduce();

  double h = 1.0 / (n - 1), *u = calloc(n * n, sizeof *u), *r = calloc(n * n, sizeof *r);
  for (int i = 1; i < n - 1; i++)
    for (int j = 1; j < n - 1; j++) r[i * n + j] = h * h * source(i * h, j * h);

  double start = omp_get_wtime();
  int steps = solve(n, u, r);
  double seconds = omp_get_wtime() - start, error = 0;
  for (int k = 0; k < n * n; k++) error = fmax(error, fabs(u[k] - exact(k / n * h, k % n * h)));
  printf("%d x %d points: %d steps in %.1f ms, largest error %.1e\n", n, n, steps, seconds * 1e3, error);
  free(u), free(r);
  return !(error < h * h);
}
