/* What the programs in this folder ask about a device's process. */
#define _GNU_SOURCE
#include "../openmp/check.h"
#include <dirent.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static inline int process_of(int device) {
  int process = 0;
#pragma omp target map(from : process) device(device)
  process = getpid();
  return process;
}

static inline int square(int x) {
#pragma omp target map(x)
  x *= x;
  return x;
}

/* The number after `key` in a file such as /proc/PID/status, or -1. */
static inline long number_in(const char *path, const char *key) {
  char line[512];
  long number = -1;
  FILE *file = fopen(path, "r");
  while (file && fgets(line, sizeof line, file))
    if (!strncmp(line, key, strlen(key))) number = atol(line + strlen(key));
  if (file) fclose(file);
  return number;
}

static inline long status_of(int process, const char *key) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/status", process);
  return number_in(path, key);
}

/* The sum of `measure` over a process's threads. */
static inline long over_threads(int process, long (*measure)(int thread)) {
  char path[64];
  long sum = 0;
  snprintf(path, sizeof path, "/proc/%d/task", process);
  DIR *threads = opendir(path);
  for (struct dirent *one; (one = readdir(threads));)
    if (atoi(one->d_name)) sum += measure(atoi(one->d_name));
  closedir(threads);
  return sum;
}
