// Two ranks, which call MPI from inside their regions.
#include "check.h"
#include <ferry/emissary_mpi.h>
#include <omp.h>

enum { WIDTH = 20000, ROWS = 4, STEPS = 5 };

/* Each step gives a rank the other's edge row, and adds it to its own. */
static void halos(int rank, MPI_Comm world) {
  static double rows[2][WIDTH];
  MPI_Datatype real = MPI_DOUBLE;
  MPI_Status status;
  for (int i = 0; i < WIDTH; i++) rows[0][i] = rank * i;
#pragma omp target map(rows) map(from : status)
  for (int step = 0; step < STEPS; step++) {
    if (rank == 0) MPI_Send(rows[0], WIDTH, real, 1, step, world);
    MPI_Recv(rows[1], WIDTH, real, !rank, MPI_ANY_TAG, world, step ? &status : MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(rows[0], WIDTH, real, 0, step, world);
    MPI_Send(NULL, WIDTH, real, MPI_PROC_NULL, 0, world);
    for (int i = 0; i < WIDTH; i++) rows[0][i] += rows[1][i];
  }
  for (int i = 0; i < WIDTH; i++) CHECK(rows[0][i] == i << (STEPS - 1));
  CHECK(status.MPI_SOURCE == !rank && status.MPI_TAG == STEPS - 1);
}

/* A datatype with gaps, into the stack; and a message shorter than its buffer. */
static void columns(int rank, MPI_Comm world) {
  MPI_Datatype column, integer = MPI_INT;
  MPI_Type_vector(ROWS, 1, 3, MPI_INT, &column), MPI_Type_commit(&column);
  int wrong = 0;
#pragma omp target map(wrong)
  {
    int grid[ROWS][3];
    for (int i = 0; i < 3 * ROWS; i++) grid[i / 3][i % 3] = 100 * rank + i;
    if (rank == 0) MPI_Send(&grid[0][2], 1, column, 1, 0, world), MPI_Send(grid, 1, integer, 1, 0, world);
    else MPI_Recv(grid, 1, column, 0, 0, world, MPI_STATUS_IGNORE);
    for (int i = 0; rank && i < 3 * ROWS; i++) wrong += grid[i / 3][i % 3] != (i % 3 ? 100 + i : i + 2);
    if (rank) MPI_Recv(grid, 3, integer, 0, 0, world, MPI_STATUS_IGNORE), wrong += grid[0][0] || grid[0][1] != 101;
  }
  CHECK(!wrong);
}

/* Rank 0 makes them in a region, and rank 1 on its host. */
static void collectives(int rank, MPI_Comm world) {
  MPI_Datatype integer = MPI_INT;
  MPI_Op sum = MPI_SUM;
  int got[4] = {0, rank + 1, 0, rank ? 77 : 0};
#pragma omp target map(got) if (rank == 0)
  {
    int own = 10 + rank;
    MPI_Allreduce(&own, &got[0], 1, integer, sum, world);
    MPI_Allreduce(MPI_IN_PLACE, &got[1], 1, integer, sum, world);
    MPI_Reduce(&own, rank ? &got[2] : NULL, 1, integer, sum, 1, world);
    MPI_Bcast(&got[3], 1, integer, 1, world);
    MPI_Barrier(world);
  }
  CHECK(got[0] == 21 && got[1] == 3 && got[2] == 21 * rank && got[3] == 77);
}

/* Rank 1 answers only after the second thread's send, and by then the first is waiting for it. */
static void blocked(int rank, MPI_Comm world) {
  MPI_Datatype integer = MPI_INT;
  int got = 0, is_receiving = 0;
  if (rank == 1) {
    MPI_Recv(&got, 1, MPI_INT, 0, 0, world, MPI_STATUS_IGNORE), MPI_Send(&got, 1, MPI_INT, 0, 0, world);
  } else {
#pragma omp target parallel num_threads(2) map(got, is_receiving)
    if (omp_get_thread_num() == 0) {
      __atomic_store_n(&is_receiving, 1, __ATOMIC_RELAXED);
      MPI_Recv(&got, 1, integer, 1, 0, world, MPI_STATUS_IGNORE);
    } else {
      while (!__atomic_load_n(&is_receiving, __ATOMIC_RELAXED)) continue;
      for (int i = 0; i < 100; i++) ferry_printf("");
      MPI_Send(&(int){5}, 1, integer, 1, 0, world);
    }
  }
  CHECK(got == 5);
}

int main(int argc, char **argv) {
  int level = MPI_THREAD_SINGLE, rank;
  CASE("multiple") level = MPI_THREAD_MULTIPLE;
  MPI_Init_thread(&argc, &argv, level, &level);
  MPI_Comm world = MPI_COMM_WORLD;
  MPI_Comm_rank(world, &rank);
  CASE("mistakes") {
    MPI_Datatype real = MPI_DOUBLE;
#pragma omp target
    {
      double value = 0;
      MPI_Send(&value, -1, real, 0, 0, world), MPI_Send(NULL, 1, real, 0, 0, world), MPI_Barrier((MPI_Comm)64);
      _emissary_exec(_PACK_EMIS_IDS(EMIS_ID_MPI, _MPI_Bcast_idx), &value);
    }
  }
  CASE("thread") {
#pragma omp parallel num_threads(2)
    if (omp_get_thread_num() == 1) {
#pragma omp target
      MPI_Barrier(world);
    }
  }
  halos(rank, world), columns(rank, world), collectives(rank, world);
  CASE("multiple") blocked(rank, world);
  CASE("single") if (!strcmp(getenv("FERRY_DEVICE"), "emu")) blocked(rank, world);
  printf("rank %d agrees\n", rank);
  MPI_Finalize();
}
