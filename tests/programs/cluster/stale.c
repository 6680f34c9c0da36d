// Odd ranks forget to fetch a result.
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  int *a = calloc(1000, sizeof *a), rank = atoi(getenv("OMPI_COMM_WORLD_RANK"));
#pragma omp target enter data map(to : a[0 : 1000])
#pragma omp target
  for (int i = 0; i < 1000; i++) a[i] = i;
#pragma omp target update from(a[0 : 1000]) if (rank % 2 == 0)
  printf("%d\n", a[999]);
#pragma omp target exit data map(release : a[0 : 1000])
}
