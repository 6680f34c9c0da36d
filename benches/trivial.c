/* One region and nothing else. Given "peak_memory", prints the peak resident MiB of the host plus
 * the device's process, if it has one. Pages that they share count twice. */
#include <omp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static double peak_mib(int pid) {
  char line[256];
  double kib = 0;
  snprintf(line, sizeof line, "/proc/%d/status", pid);
  FILE *status = fopen(line, "r");
  while (status && fgets(line, sizeof line, status) && sscanf(line, "VmHWM: %lf", &kib) != 1) {}
  return kib / 1024;
}

int main(int argc, char **argv) {
  int on_host = 1, pid = getpid();
#pragma omp target map(tofrom : on_host, pid)
  {
    on_host = omp_is_initial_device();
#if defined(__clang__) && !defined(__NVPTX__) && !defined(__AMDGPU__)
    pid = getpid();
#else
    pid += 0; /* Every compilation of a region must use the same variables. */
#endif
  }
  if (argc > 1 && !strcmp(argv[1], "peak_memory"))
    printf("peak_memory %.1f\n", peak_mib(getpid()) + (pid == getpid() ? 0 : peak_mib(pid)));
  return on_host;
}
