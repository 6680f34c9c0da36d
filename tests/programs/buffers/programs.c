// Building, loading and launching. The same sources serve every device.
// @skip cuda-stand-in: it runs only kernels that have an x86-64 twin
// @case launch
// @case groups
// @case items_that_end_early
// @case globals
// @case an_image_that_stays_loaded
// @skip cuda: its options are for the system's linker
// @stdout 42 at the end
// @case link_and_export
// @case builtins
// @case bad_code
// @case bad_launches
#include "common.h"

#define SOURCE(...) "#include <ferry/kernel.h>\n" #__VA_ARGS__
#define LINE(groups, size) (&(ferry_grid){{groups, 1, 1}, {size, 1, 1}, 0})
#define ARGUMENTS(...) \
  (ferry_argument[]){__VA_ARGS__}, sizeof((ferry_argument[]){__VA_ARGS__}) / sizeof(ferry_argument)

static ferry_program load(ferry_binary binary) {
  ferry_program program;
  OK(ferry_program_load(device, binary, &program));
  OK(ferry_binary_release(binary));
  return program;
}

static ferry_program built(const char *text) {
  ferry_binary binary;
  OK(ferry_build(device, &(ferry_source){.text = text}, &binary));
  return load(binary);
}

static ferry_kernel kernel_of(ferry_program program, const char *name) {
  ferry_kernel kernel;
  OK(ferry_kernel_get(program, name, &kernel));
  return kernel;
}

static const char *const SCALE = SOURCE(
    FERRY_KERNEL(scale, (char, by), (int *, x), (short, count)) {
      if (ferry_global_id(0) < (size_t)count) x[ferry_global_id(0)] *= by;
    });

static void launch(void) {
  ferry_program program = built(SCALE);
  ferry_kernel scale = kernel_of(program, "scale");
  ferry_kernel_info info;
  size_t kernels;
  const char *name;
  OK(ferry_program_kernel_count(program, &kernels));
  OK(ferry_program_kernel_name(program, 0, &name));
  CHECK(kernels == 1 && !strcmp(name, "scale"));
  OK(ferry_program_release(program));
  OK(ferry_kernel_describe(scale, &info));
  CHECK(info.parameter_count == 3 && !memcmp(info.parameters, (ferry_parameter[]){{0, 1}, {8, 8}, {16, 2}}, 24));

  int *shared;
  short count = 3;
  ferry_buffer x = buffer_of(16, (int[]){1, 2, 3, 4});
  OK(ferry_shared_alloc(device, 16, (void **)&shared));
  for (char by = 2; by <= 4; by++)
    OK(ferry_launch(queue, scale, LINE(2, 2), ARGUMENTS(FERRY_VALUE(by), FERRY_BUFFER(x), FERRY_VALUE(count))));
  char minus = -1;
  OK(ferry_read(queue, shared, x, 0, 16));
  OK(ferry_launch(queue, scale, LINE(1, 32), ARGUMENTS(FERRY_VALUE(minus), FERRY_VALUE(shared), FERRY_VALUE(count))));
  OK(ferry_kernel_release(scale));
  OK(ferry_buffer_release(x));
  OK(ferry_queue_finish(queue));
  CHECK(!memcmp(shared, (int[]){-24, -48, -72, 4}, 16));
}

static void groups(void) {
  ferry_program program = built(SOURCE(
      FERRY_KERNEL(visit, (int *, hits)) {
        size_t at = (ferry_global_id(2) * ferry_global_size(1) + ferry_global_id(1)) * ferry_global_size(0);
        hits[at + ferry_global_id(0)] += 1 + (int)at + (int)ferry_global_id(0);
      }
      FERRY_KERNEL(sum, (const int *, x), (int *, total)) {
        FERRY_DYNAMIC_SHARED(int, part);
        FERRY_SHARED int first;
        size_t i = ferry_local_id(0);
        part[i] = x[ferry_global_id(0)];
        if (i == ferry_group_size(0) - 1) first = 1;
        for (size_t half = ferry_group_size(0) / 2; half; half /= 2) {
          ferry_barrier();
          if (i < half) part[i] += part[i + half];
        }
        if (i == 0) ferry_atomic_add(total, part[0] * first);
      }));
  enum { COUNT = 4 * 3 * 5 * 8 * 2 * 16 };
  static int expected[COUNT];
  ferry_buffer hits = buffer_of(sizeof expected, expected), total = buffer_of(4, expected);
  OK(ferry_launch(queue, kernel_of(program, "visit"), &(ferry_grid){{4, 3, 5}, {8, 2, 16}, 0}, ARGUMENTS(FERRY_BUFFER(hits))));
  for (int i = 0; i < COUNT; i++) expected[i] = i + 1;
  CHECK(holds(hits, expected, sizeof expected));
  for (unsigned size = 1; size <= 1024; size *= 4) {
    ferry_grid grid = {{COUNT / size, 1, 1}, {size, 1, 1}, 4 * size};
    OK(ferry_fill(queue, total, 0, 4, "", 1));
    OK(ferry_launch(queue, kernel_of(program, "sum"), &grid, ARGUMENTS(FERRY_BUFFER(hits), FERRY_BUFFER(total))));
    CHECK(holds(total, &(int){COUNT * (COUNT + 1) / 2}, 4));
  }
}

/* In each group a different set of items returns before the first barrier, or between the two. */
static void items_that_end_early(void) {
  ferry_program program = built(SOURCE(
      FERRY_KERNEL(census, (int *, counts)) {
        FERRY_SHARED int present[24];
        int own = (ferry_local_id(2) * 3 + ferry_local_id(1)) * 4 + ferry_local_id(0), sum = 0;
        int group = ferry_group_id(1) * ferry_group_count(0) + ferry_group_id(0);
        int barriers = group % 5 == 4 ? 0 : (own + group) % (group % 7 + 2) % 3;
        present[own] = barriers;
        if (barriers == 0) return;
        ferry_barrier();
        for (int i = 0; i < 24; i++) sum += present[i];
        counts[group * 24 + own] = sum;
        if (barriers == 1) return;
        ferry_barrier();
        for (int i = 0; i < 24; i++) sum += present[i] == 1 ? counts[group * 24 + i] : 0;
        counts[group * 24 + own] = sum;
      }));
  enum { GROUPS = 37 * 3 };
  static int expected[GROUPS][24];
  ferry_buffer counts = buffer_of(sizeof expected, expected);
  OK(ferry_launch(queue, kernel_of(program, "census"), &(ferry_grid){{37, 3, 1}, {4, 3, 2}, 0}, ARGUMENTS(FERRY_BUFFER(counts))));
  for (int group = 0; group < GROUPS; group++) {
    int *barriers = expected[group], sum = 0, ones = 0;
    for (int own = 0; own < 24; own++) {
      barriers[own] = group % 5 == 4 ? 0 : (own + group) % (group % 7 + 2) % 3;
      sum += barriers[own], ones += barriers[own] == 1;
    }
    for (int own = 0; own < 24; own++) barriers[own] = barriers[own] == 2 ? sum * (1 + ones) : sum * barriers[own];
  }
  CHECK(holds(counts, expected, sizeof expected));
}

static void globals(void) {
  ferry_program program = built(SOURCE(
      FERRY_GLOBAL int table[3] = {1, 2, 3};
      FERRY_KERNEL(ferry_init_globals) { table[0] += 10; }
      FERRY_KERNEL(add) { table[2] += table[1]; }));
  ferry_buffer table;
  int *mapped;
  OK(ferry_program_global(program, "table", &table));
  OK(ferry_fill(queue, table, 4, 4, &(int){20}, 4));
  OK(ferry_launch(queue, kernel_of(program, "add"), LINE(1, 1), NULL, 0));
  CHECK(holds(table, (int[]){11, 20, 23}, 12));
  OK(ferry_map(queue, table, FERRY_MAP_WRITE, 8, 4, (void **)&mapped));
  OK(ferry_queue_finish(queue));
  ++*mapped;
  OK(ferry_unmap(queue, table, mapped));
  CHECK(holds(table, (int[]){11, 20, 24}, 12));
  REFUSED(FERRY_INVALID_VALUE, "12 bytes", ferry_fill(queue, table, 12, 4, "x", 1));
  REFUSED(FERRY_INVALID_NAME, "\"table\"", ferry_program_global(program, "tabel", &table));
}

static ferry_binary reloaded(ferry_binary binary) {
  const void *bytes;
  size_t size;
  ferry_binary copy;
  OK(ferry_binary_export(binary, &bytes, &size));
  REFUSED(FERRY_INVALID_BINARY, "", ferry_binary_import(device, bytes, size - 1, &copy));
  OK(ferry_binary_import(device, bytes, size, &copy));
  return copy;
}

/* Its variables must outlast the program's release, since its destructor runs when the process ends. */
static void an_image_that_stays_loaded(void) {
  ferry_source source = {.options = "-Wl,-z,nodelete -include stdio.h", .text = SOURCE(
      FERRY_GLOBAL int answer;
      __attribute__((destructor)) static void say(void) { printf("%d at the end\n", answer); })};
  ferry_binary binary;
  ferry_program program;
  ferry_buffer answer;
  OK(ferry_build(device, &source, &binary));
  OK(ferry_program_load(device, binary, &program));
  OK(ferry_program_global(program, "answer", &answer));
  OK(ferry_write(queue, answer, 0, &(int){42}, 4));
  OK(ferry_queue_finish(queue));
  OK(ferry_buffer_release(answer));
  OK(ferry_program_release(program));
  OK(ferry_queue_finish(queue));
}

static void link_and_export(void) {
  ferry_header header = {"lib/twice.h", SOURCE(FERRY_FUNCTION int twice(int);)};
  ferry_source user = {"#include <lib/twice.h>\nFERRY_KERNEL(call, (int *, x)) { *x = twice(*x); }", NULL, NULL, &header, 1};
  ferry_source helper = {SOURCE(FERRY_FUNCTION int twice(int x) { return FACTOR * x; }), .options = "-DFACTOR=2"};
  ferry_binary parts[2], whole;
  OK(ferry_compile(device, &user, &parts[0]));
  OK(ferry_compile(device, &helper, &parts[1]));
  OK(ferry_link(device, &parts[1], 1, 1, &parts[1]));
  parts[1] = reloaded(parts[1]);
  OK(ferry_link(device, parts, 2, 0, &whole));
  REFUSED(FERRY_INVALID_BINARY, "linked already", ferry_link(device, &whole, 1, 0, &parts[0]));
  ferry_buffer x = buffer_of(4, &(int){21});
  OK(ferry_launch(queue, kernel_of(load(reloaded(whole)), "call"), LINE(1, 1), ARGUMENTS(FERRY_BUFFER(x))));
  CHECK(holds(x, &(int){42}, 4));
}

static void builtins(void) {
  ferry_binary binary;
  OK(ferry_build_builtins(device, &binary));
  ferry_buffer x = buffer_of(12, (float[]){1, 2, 3}), y = buffer_of(12, (float[]){10, 20, 30});
  float a = 2;
  size_t count = 3;
  OK(ferry_launch(queue, kernel_of(load(binary), "ferry_axpy_f32"), LINE(1, 2),
                  ARGUMENTS(FERRY_VALUE(a), FERRY_BUFFER(x), FERRY_BUFFER(y), FERRY_VALUE(count))));
  CHECK(holds(y, (float[]){12, 24, 36}, 12));
}

static void bad_code(void) {
  ferry_binary binary = NULL;
  ferry_source source = {SOURCE(FERRY_KERNEL(broken) { no_such_name = 1; }), .name = "mine"};
  REFUSED(FERRY_BUILD_FAILED, "no_such_name", ferry_build(device, &source, &binary));
  CHECK(strstr(ferry_build_log(), "mine") && !binary);
  REFUSED(FERRY_INVALID_VALUE, "is null", ferry_build(device, &(ferry_source){0}, &binary));
  REFUSED(FERRY_INVALID_BINARY, "", ferry_binary_import(device, "\177ELF and no more", 16, &binary));
  REFUSED(FERRY_INVALID_BINARY, "is no binary", ferry_program_load(device, (ferry_binary)queue, &(ferry_program){0}));
}

static void bad_launches(void) {
  ferry_program program = built(SCALE);
  ferry_kernel scale = kernel_of(program, "scale");
  ferry_buffer x = buffer_of(4, &(int){1});
  char by = 2;
  short count = 1;
  ferry_argument good[] = {FERRY_VALUE(by), FERRY_BUFFER(x), FERRY_VALUE(count)};
  REFUSED(FERRY_INVALID_NAME, "it has \"scale\"", ferry_kernel_get(program, "Scale", &scale));
  REFUSED(FERRY_INVALID_ARGUMENTS, "takes 3", ferry_launch(queue, scale, LINE(1, 1), good, 2));
  REFUSED(FERRY_INVALID_ARGUMENTS, "argument 2", ferry_launch(queue, scale, LINE(1, 1), ARGUMENTS(good[0], good[1], good[0])));
  REFUSED(FERRY_INVALID_BUFFER, "null", ferry_launch(queue, scale, LINE(1, 1), ARGUMENTS(good[0], FERRY_BUFFER(NULL), good[2])));
  REFUSED(FERRY_INVALID_GRID, "groups", ferry_launch(queue, scale, LINE(0, 1), good, 3));
  REFUSED(FERRY_INVALID_GRID, "items", ferry_launch(queue, scale, &(ferry_grid){{1, 1, 1}, {64, 64, 1}, 0}, good, 3));
  REFUSED(FERRY_INVALID_GRID, "shared", ferry_launch(queue, scale, &(ferry_grid){{1, 1, 1}, {1, 1, 1}, 1 << 30}, good, 3));
  REFUSED(FERRY_INVALID_KERNEL, "is no kernel", ferry_launch(queue, (ferry_kernel)program, LINE(1, 1), good, 3));
  CHECK(holds(x, &(int){1}, 4));
}

int main(int argc, char **argv) {
  CASE(launch);
  CASE(groups);
  CASE(items_that_end_early);
  CASE(globals);
  CASE(an_image_that_stays_loaded);
  CASE(link_and_export);
  CASE(builtins);
  CASE(bad_code);
  CASE(bad_launches);
  return 2;
}
