/* A program of many cases, of which its argument chooses one. tests/tests/check reads the comments:
 * `@bug CASE KIND VARIABLE`, `@note CASE KIND VARIABLE` or `@right CASE` starts a case, and the lines that its
 * report must name end in `@access` and `@mapped`. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef FERRY_TARGET
#define CASE(name) __attribute__((unused)) static inline void name(void)
#else
#define CASE(name)                                                                                                     \
  static void name(void);                                                                                              \
  __attribute__((constructor)) static void list_##name(void) { cases[case_count++] = (Case){#name, name}; }            \
  static void name(void)
#endif
#define EXPECT(condition) ((condition) ? (void)0 : (printf("line %d is wrong\n", __LINE__), exit(3)))

typedef struct { const char *name; void (*run)(void); } Case;
static Case cases[100];
static int case_count;

/* The optimiser must know neither the sizes nor that the results go unused. */
static volatile int one = 1;
static volatile double sink;

static inline double *doubles(int n) {
  double *values = (double *)malloc(n * sizeof *values);
  for (int i = 0; i < n; i++) values[i] = i;
  return values;
}

#ifndef FERRY_TARGET
int main(int argc, char **argv) {
  for (int i = 0; i < case_count; i++)
    if (argc == 2 && !strcmp(argv[1], cases[i].name)) return cases[i].run(), 0;
  return puts("there is no such case"), 2;
}
#endif
