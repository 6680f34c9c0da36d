// Programs, their symbols, and launches.
#include "common.h"

static int *table_of(ol_program_handle_t program) {
  ol_symbol_handle_t table = NULL;
  OK(olGetSymbol(program, "table", OL_SYMBOL_KIND_GLOBAL_VARIABLE, &table));
  CHECK(INFO(ol_symbol_kind_t, Symbol, table, OL_SYMBOL_INFO_KIND) == OL_SYMBOL_KIND_GLOBAL_VARIABLE);
  CHECK(INFO(size_t, Symbol, table, OL_SYMBOL_INFO_GLOBAL_VARIABLE_SIZE) == 16 * sizeof(int));
  return INFO(int *, Symbol, table, OL_SYMBOL_INFO_GLOBAL_VARIABLE_ADDRESS);
}

// @case launches
static void launches(void) {
  ol_program_handle_t program = load(device);
  bool is_valid = false;
  OK(olIsValidBinary(device, image, image_size, &is_valid));
  memset(image, 0, image_size);
  ol_symbol_handle_t add = kernel(program, "add");
  CHECK(is_valid && add == kernel(program, "add"));
  size_t best = 0;
  OK(olCalculateOptimalOccupancy(device, add, 0, &best));
  Add args = {allocate(OL_ALLOC_TYPE_DEVICE, 3 * best * sizeof(int)), 0};
  OK(olMemFill(queue, args.values, 1, "", 3 * best * sizeof(int)));
  // The arguments are read during the call.
  for (args.by = 1; args.by <= 100; args.by++)
    OK(olLaunchKernel(queue, device, add, &args, sizeof args, GRID(3, best)));
  OK(olSyncQueue(queue));
  OK(olLaunchKernel(NULL, device, add, &args, offsetof(Add, by) + sizeof(int), GRID(1, 1)));
  CHECK(read_int(args.values) == 5151 && read_int(args.values + 3 * best - 1) == 5050);
}

// @case arguments_of_every_size
static void arguments_of_every_size(void) {
  struct { char a; double b, *out; float c; short d; } args = {1, 0.5, allocate(OL_ALLOC_TYPE_MANAGED, 8), 0.25f, -300};
  OK(olLaunchKernel(NULL, device, kernel(load(device), "mixed"), &args, sizeof args, GRID(1, 1)));
  CHECK(*args.out == -298.25);
}

// @case three_dimensions
static void three_dimensions(void) {
  enum { ITEMS = 3 * 2 * 4 * 5 * 3 * 2 };
  int *out = allocate(OL_ALLOC_TYPE_MANAGED, ITEMS * sizeof(int)), wrong = 0;
  ol_symbol_handle_t number = kernel(load(device), "number_items");
  memset(out, -1, ITEMS * sizeof(int));
  // Sizes past the stated dimensions may be left at zero.
  OK(olLaunchKernel(NULL, device, number, &out, 8, &(ol_kernel_launch_size_args_t){1, {2, 0, 0}, {3, 0, 0}, 0}));
  CHECK(out[5] == 5 && out[6] == -1);
  OK(olLaunchKernel(NULL, device, number, &out, 8, &(ol_kernel_launch_size_args_t){3, {3, 2, 4}, {5, 3, 2}, 0}));
  for (int i = 0; i < ITEMS; i++) wrong += out[i] != i;
  CHECK(!wrong);
}

// @case shared_memory
// @skip cuda-stand-in: the stand-in drivers run no barriers
static void shared_memory(void) {
  int *values = allocate(OL_ALLOC_TYPE_MANAGED, 256 * sizeof(int)), wrong = 0;
  for (int i = 0; i < 256; i++) values[i] = i;
  ol_kernel_launch_size_args_t size = {1, {4, 1, 1}, {64, 1, 1}, 64 * sizeof(int)};
  OK(olLaunchKernel(NULL, device, kernel(load(device), "reverse_groups"), &values, 8, &size));
  for (int i = 0; i < 256; i++) wrong += values[i] != (i ^ 63);
  CHECK(!wrong);
}

// @case globals
static void globals(void) {
  ol_program_handle_t one = load(device), other = load(device);
  int *table = table_of(one), nine = 9;
  OK(olMemcpy(queue, table + 15, device, &nine, host, sizeof nine));
  OK(olMemFill(queue, table + 3, sizeof nine, &nine, 2 * sizeof nine));
  OK(olLaunchKernel(queue, device, kernel(one, "double_table"), NULL, 0, GRID(1, 16)));
  OK(olSyncQueue(queue));
  CHECK(read_int(table + 2) == 6 && read_int(table + 4) == 18 && read_int(table + 15) == 18);
  CHECK(read_int(table_of(other) + 2) == 3);
  FAILS(INVALID_SIZE, olMemcpy(NULL, table + 15, device, (int[2]){0}, host, 8));
  FAILS(INVALID_ARGUMENT, olMemFree(table));
  FAILS(NOT_FOUND, olGetMemInfoSize(table, OL_MEM_INFO_BASE, &(size_t){0}));
}

// @case destroyed_while_in_use
static void destroyed_while_in_use(void) {
  ol_program_handle_t program = load(device);
  atomic_bool go = false;
  int *table = table_of(program), *got = allocate(OL_ALLOC_TYPE_HOST, 4);
  OK(olLaunchHostFunction(queue, hold, &go));
  OK(olLaunchKernel(queue, device, kernel(program, "double_table"), NULL, 0, GRID(1, 16)));
  OK(olMemcpy(queue, got, host, table + 1, device, 4));
  OK(olDestroyProgram(program));
  go = true;
  OK(olSyncQueue(queue));
  CHECK(*got == 4);
}

// @case mistakes
static void mistakes(void) {
  ol_program_handle_t program = load(device), untouched = NULL;
  ol_symbol_handle_t add = kernel(program, "add"), table = NULL;
  Add args = {allocate(OL_ALLOC_TYPE_MANAGED, 4), 1};
  *args.values = 0;
  FAILS(NOT_FOUND, olGetSymbol(program, "absent", OL_SYMBOL_KIND_KERNEL, &table));
  FAILS(NOT_FOUND, olGetSymbol(program, "table", OL_SYMBOL_KIND_KERNEL, &table));
  FAILS(NOT_FOUND, olGetSymbol(program, "add", OL_SYMBOL_KIND_GLOBAL_VARIABLE, &table));
  FAILS(INVALID_ENUMERATION, olGetSymbol(program, "add", OL_SYMBOL_KIND_LAST, &table));
  FAILS(INVALID_NULL_POINTER, olGetSymbol(program, NULL, OL_SYMBOL_KIND_KERNEL, &table));
  CHECK(!table);
  OK(olGetSymbol(program, "table", OL_SYMBOL_KIND_GLOBAL_VARIABLE, &table));
  FAILS(SYMBOL_KIND, olLaunchKernel(queue, device, table, NULL, 0, GRID(1, 1)));
  FAILS(SYMBOL_KIND, olCalculateOptimalOccupancy(device, table, 0, &(size_t){0}));
  FAILS(SYMBOL_KIND, olGetSymbolInfoSize(add, OL_SYMBOL_INFO_GLOBAL_VARIABLE_SIZE, &(size_t){0}));

  FAILS(INVALID_ARGUMENT, olLaunchKernel(queue, device, add, NULL, sizeof args, GRID(1, 1)));
  FAILS(INVALID_ARGUMENT, olLaunchKernel(queue, device, add, &args, 11, GRID(1, 1)));
  FAILS(INVALID_NULL_POINTER, olLaunchKernel(queue, device, add, &args, sizeof args, NULL));
  FAILS(INVALID_SIZE, olLaunchKernel(queue, device, add, &args, sizeof args, GRID(0, 1)));
  FAILS(INVALID_SIZE, olLaunchKernel(queue, device, add, &args, sizeof args, GRID(1, 0)));
  FAILS(INVALID_SIZE, olLaunchKernel(queue, device, add, &args, sizeof args, GRID(1, 1 << 20)));
  ol_kernel_launch_size_args_t greedy = {1, {1, 1, 1}, {1, 1, 1}, (size_t)1 << 32};
  FAILS(INVALID_SIZE, olLaunchKernel(queue, device, add, &args, sizeof args, &greedy));
  FAILS(INVALID_DEVICE, olLaunchKernel(NULL, host, add, &args, sizeof args, GRID(1, 1)));
  if (second_device) {
    FAILS(INVALID_DEVICE, olLaunchKernel(NULL, second_device, add, &args, sizeof args, GRID(1, 1)));
    ol_symbol_handle_t foreign = kernel(load(second_device), "add");
    FAILS(INVALID_DEVICE, olLaunchKernel(queue, second_device, foreign, &args, sizeof args, GRID(1, 1)));
  }

  for (size_t size = 0; size < image_size; size += size + 61) {
    bool is_valid = true;
    OK(olIsValidBinary(device, image, size, &is_valid));
    FAILS(INVALID_BINARY, olCreateProgram(device, image, size, &untouched));
    CHECK(!is_valid && !untouched);
  }
  FAILS(INVALID_DEVICE, olCreateProgram(host, image, image_size, &untouched));

  OK(olDestroyProgram(program));
  FAILS(INVALID_ARGUMENT, olDestroyProgram(program));
  FAILS(INVALID_ARGUMENT, olGetSymbol(program, "add", OL_SYMBOL_KIND_KERNEL, &table));
  FAILS(INVALID_ARGUMENT, olLaunchKernel(queue, device, add, &args, sizeof args, GRID(1, 1)));
  OK(olSyncQueue(queue));
  CHECK(*args.values == 0);
}

// @case crash
// @skip host cuda hip: only on emu does a kernel have a process of its own to end
static void crash(void) {
  Add args = {(int *)8, 1};
  OK(olLaunchKernel(queue, device, kernel(load(device), "add"), &args, sizeof args, GRID(1, 1)));
  ol_result_t result = olSyncQueue(queue);
  FAILS(BACKEND_FAILURE, result);
  CHECK(result && strstr(result->Details, "segmentation fault"));
  FAILS(BACKEND_FAILURE, olCreateProgram(device, image, image_size, &(ol_program_handle_t){0}));
  olShutDown();
  exit(failures != 0);
}

int main(int argc, char **argv) {
  CASE(launches);
  CASE(arguments_of_every_size);
  CASE(three_dimensions);
  CASE(shared_memory);
  CASE(globals);
  CASE(destroyed_while_in_use);
  CASE(mistakes);
  if (argc > 1 && !strcmp(argv[1], "crash")) CASE(crash);
  return VERDICT;
}
