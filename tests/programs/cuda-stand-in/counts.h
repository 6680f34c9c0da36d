/* Reads the stand-in driver's counters. tests/cuda-stand-in/driver.h lists them. */
#ifndef COUNTS_H
#define COUNTS_H
#include "../openmp/check.h"
#include <dlfcn.h>

#ifndef DRIVER
#define DRIVER "libcuda.so.1"
#endif

static inline long count(const char *name) {
  void *driver = dlopen(DRIVER, RTLD_LAZY);
  return ((long (*)(const char *))dlsym(driver, "stand_in_count"))(name);
}

typedef struct { long uploads, downloads, kernels, waits, syncs, allocations; } Cost;

static inline Cost cost_since(Cost then) {
  return (Cost){count("uploads") - then.uploads, count("downloads") - then.downloads,
                count("kernels") - then.kernels, count("waits") - then.waits,
                count("syncs") - then.syncs,     count("allocations") - then.allocations};
}

/* What the driver sees of one call of `work` after the first two. */
static inline Cost steady_cost(void (*work)(void)) {
  work(), work();
  Cost before = cost_since((Cost){0});
  work();
  Cost cost = cost_since(before);
  fprintf(stderr, "%ld up, %ld down, %ld kernels, %ld waits, %ld syncs, %ld allocations\n",
          cost.uploads, cost.downloads, cost.kernels, cost.waits, cost.syncs, cost.allocations);
  CHECK(count("pageable") == 0);
  return cost;
}

/* The members in their order; those left out are 0. */
#define CHECK_COST(work, ...) \
  CHECK(!memcmp((Cost[]){steady_cost(work)}, (Cost[]){{__VA_ARGS__}}, sizeof(Cost)))
#endif
