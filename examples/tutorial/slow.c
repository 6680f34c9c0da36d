/* buggy.c, made right: the kernel reads `velocity`, so that goes to the device too. */
#include <stdio.h>

enum { N = 100000, STEPS = 2000 };
static double stiffness[N], position[N], velocity[N];

static double energy(void) {
  double sum = 0;
  for (int i = 0; i < N; i++) sum += velocity[i] * velocity[i] + stiffness[i] * position[i] * position[i];
  return sum / (2 * N);
}

int main(void) {
  for (int i = 0; i < N; i++) stiffness[i] = 1 + i % 5, position[i] = 1, velocity[i] = 1;
  for (int step = 1; step <= STEPS; step++) {
#pragma omp target teams distribute parallel for map(tofrom : position, velocity)
    for (int i = 0; i < N; i++) {
      velocity[i] -= 0.001 * stiffness[i] * position[i];
      position[i] += 0.001 * velocity[i];
    }
    if (step % 1000 == 0) printf("step %d: energy %.2f\n", step, energy());
  }
}
