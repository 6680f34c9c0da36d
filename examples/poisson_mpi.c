/* Solves -laplace(u) = f on the unit square by conjugate gradients, with a strip of rows on each rank's device.
 *
 *   ferry cc -O2 examples/poisson_mpi.c $(pkg-config --cflags --libs mpi-c) -lm -o poisson_mpi
 *   FERRY_EMU_DEVICES=4 mpirun -n 4 ./poisson_mpi [points a side]
 *
 * No line of it chooses a device: each rank's default device is already its own. A step moves only the strip's two
 * edge rows and two dot products.
 */
#include <math.h>
#include <mpi.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

/* The solution that f is made from. It is zero on the boundary. */
static double exact(double x, double y) { return x * (1 - x) * y * (1 - y) * exp(x); }
static double source(double x, double y) { return exp(x) * x * ((x + 3) * y * (1 - y) + 2 * (1 - x)); }

/* A vector holds this rank's rows of n points, between a halo row above and one below. */
static int n, rows, above, below;

static double over_ranks(double value, MPI_Op how) {
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, how, MPI_COMM_WORLD);
  return value;
}

/* Sends one row of p to a neighbour, and takes the other neighbour's into a halo. */
static void shift(double *edge, int to, double *halo, int from) {
#pragma omp target update from(edge[0 : n]) if (to != MPI_PROC_NULL)
  MPI_Sendrecv(edge, n, MPI_DOUBLE, to, 0, halo, n, MPI_DOUBLE, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
#pragma omp target update to(halo[0 : n]) if (from != MPI_PROC_NULL)
}

/* q = A p. Returns p . q. */
static double apply(double *p, double *q) {
  shift(p + n, above, p + (rows + 1) * n, below);
  shift(p + rows * n, below, p, above);
  double sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum)
  for (int i = 1; i <= rows; i++)
    for (int k = i * n + 1; k < (i + 1) * n - 1; k++) {
      q[k] = 4 * p[k] - p[k - 1] - p[k + 1] - p[k - n] - p[k + n];
      sum += p[k] * q[k];
    }
  return over_ranks(sum, MPI_SUM);
}

/* Moves u along p and the residual r along q. Returns r . r. */
static double advance(double alpha, const double *p, const double *q, double *u, double *r) {
  double sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum)
  for (int k = n; k < (rows + 1) * n; k++) {
    u[k] += alpha * p[k];
    r[k] -= alpha * q[k];
    sum += r[k] * r[k];
  }
  return over_ranks(sum, MPI_SUM);
}

/* Takes u = 0 and the right-hand side in r. Returns the number of steps. */
static int solve(double *u, double *r) {
  int cells = (rows + 2) * n, steps = 0;
  double *p = calloc(cells, sizeof *p), *q = calloc(cells, sizeof *q);
#pragma omp target data map(tofrom : u[0 : cells]) map(to : r[0 : cells], p[0 : cells], q[0 : cells])
  {
    double rr = advance(0, p, q, u, r), goal = rr * 1e-20, beta = 0;
    for (; rr > goal && steps < 10 * n; steps++) {
#pragma omp target teams distribute parallel for
      for (int k = n; k < (rows + 1) * n; k++) p[k] = r[k] + beta * p[k];
      double next = advance(rr / apply(p, q), p, q, u, r);
      beta = next / rr;
      rr = next;
    }
  }
  free(p), free(q);
  return steps;
}

int main(int argc, char **argv) {
  int rank, ranks, device = -1, provided;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  n = argc > 1 ? atoi(argv[1]) : 128;
  if (n < ranks + 2 || n > 16384) {
    if (rank == 0) fprintf(stderr, "give %d to 16384 points a side\n", ranks + 2);
    return MPI_Finalize(), 2;
  }
  /* The strip's upper halo is this row of the square. */
  int first = (long)(n - 2) * rank / ranks;
  rows = (long)(n - 2) * (rank + 1) / ranks - first;
  above = rank > 0 ? rank - 1 : MPI_PROC_NULL;
  below = rank < ranks - 1 ? rank + 1 : MPI_PROC_NULL;
#pragma omp target map(from : device)
  device = omp_get_device_num();
  printf("rank %d has %d rows on device %d\n", rank, rows, device);

  double h = 1.0 / (n - 1), *u = calloc((rows + 2) * n, sizeof *u), *r = calloc((rows + 2) * n, sizeof *r);
  for (int i = 1; i <= rows; i++)
    for (int j = 1; j < n - 1; j++) r[i * n + j] = h * h * source((first + i) * h, j * h);

  double start = MPI_Wtime();
  int steps = solve(u, r);
  double seconds = MPI_Wtime() - start, error = 0;
  for (int k = n; k < (rows + 1) * n; k++) error = fmax(error, fabs(u[k] - exact((first + k / n) * h, k % n * h)));
  error = over_ranks(error, MPI_MAX);
  if (rank == 0) printf("%d x %d points: %d steps in %.1f ms, largest error %.1e\n", n, n, steps, seconds * 1e3, error);
  free(u), free(r);
  MPI_Finalize();
  return !(error < h * h);
}
