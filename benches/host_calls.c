/* What a call from device code to the host costs. Prints go to standard output, and the figures to standard error.
 *
 *   ferry cc -O2 benches/host_calls.c -o host_calls && ferry run --device emu -- ./host_calls >/dev/null
 */
#include <ferry/emissary.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { CALLS = 5000, REGIONS = 1000, ROUNDS = 40, BYTES = 1 << 20, TOUCHES = 20 };

#define ECHO _PACK_EMIS_IDS(EMIS_ID_RESERVE, 1)
#define TOUCH _PACK_EMIS_IDS(EMIS_ID_RESERVE, 2)

/* The best of some rounds, for each of `count` operations. */
#define MEASURE(name, count, ...) \
  do { \
    double best = 1e9; \
    for (int round = 0; round < ROUNDS; round++) { \
      double start = omp_get_wtime(); \
      __VA_ARGS__; \
      double took = omp_get_wtime() - start; \
      if (took < best) best = took; \
    } \
    fprintf(stderr, "%-44s %10.3f us\n", name, 1e6 * best / (count)); \
  } while (0)

static emis_return_t serve(char *data, emisArgBuf_t *call, emis_argptr_t *args[]) {
  (void)data;
  if (call->emisfnid == 1) return (emis_return_t)args[0] + 1;
  unsigned char *bytes = ferry_emissary_borrow(call, args[0], (size_t)args[1], FERRY_READS | FERRY_WRITES);
  return bytes ? ++bytes[0] : 0;
}

static unsigned char global[BYTES];
#pragma omp declare target(global)

static void round_trips(void) {
#pragma omp target
  for (emis_return_t i = 0; i < CALLS;) i = _emissary_exec(ECHO, i);
}

static void prints(void) {
#pragma omp target
  for (int i = 0; i < CALLS; i++) ferry_printf("step %d of %s\n", i, "many");
}

static void crowded_prints(void) {
#pragma omp target teams distribute parallel for
  for (int i = 0; i < CALLS; i++) ferry_printf("step %d of %s\n", i, "many");
}

static void regions(int calls) {
  for (int i = 0; i < REGIONS; i++) {
#pragma omp target
    if (calls) _emissary_exec(ECHO, 0);
  }
}

static void touch(unsigned char *mapped, size_t len) {
#pragma omp target
  for (int i = 0; i < TOUCHES; i++) _emissary_exec(TOUCH, mapped ? mapped : global, len);
}

int main(void) {
  unsigned char *mapped = malloc(BYTES);
  ferry_emissary_register(EMIS_ID_RESERVE, serve);
#pragma omp target enter data map(alloc : mapped[0 : BYTES])
  MEASURE("round trip", CALLS, round_trips());
  MEASURE("short print", CALLS, prints());
  MEASURE("short print, from all threads", CALLS, crowded_prints());
  MEASURE("the host's own printf", CALLS, for (int i = 0; i < CALLS; i++) printf("step %d of %s\n", i, "many"));
  MEASURE("region with no call", REGIONS, regions(0));
  MEASURE("region with one call", REGIONS, regions(1));
  MEASURE("1 MiB of mapped data, both ways", TOUCHES, touch(mapped, BYTES));
  MEASURE("1 MiB of a global, both ways", TOUCHES, touch(NULL, BYTES));
  MEASURE("8 bytes of a global, both ways", TOUCHES, touch(NULL, 8));
}
