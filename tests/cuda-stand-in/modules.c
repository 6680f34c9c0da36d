/* The stand-in's modules. Symbols and limits come from the real GPU image; the code that runs is its
 * twin, the x86-64 image that the same compilation put into the same file. The checks before a
 * kernel runs stand for what LLVM's device runtime would read. */
#include "driver.h"

#include <link.h>
#include <stdio.h>

enum { MAX_SHARED = 227 << 10 };

struct CUmod_st {
  Object object;
  const char *code; /* null for the mover */
  u64 twin;
  u64 *addresses; /* by symbol index */
  u32 device_number, device_count;
  bool needs_constructors;
};

struct CUfunc_st {
  Object object;
  CUmodule module;
  const char *name;
  Verb verb;
  Limits limits;
  u64 entry, reduction_bytes;
  bool is_grid_kernel;
};

u64 kernels_run;

static bool starts_with(const char *text, const char *start) {
  return !strncmp(text, start, strlen(start));
}

static const Elf64_Shdr *section_at(const char *elf, u64 index) {
  return (const Elf64_Shdr *)(elf + ((const Elf64_Ehdr *)elf)->e_shoff) + index;
}

const Elf64_Shdr *section(const char *elf, const char *prefix, const char *rest) {
  const Elf64_Ehdr *header = (const void *)elf;
  for (int i = 0; i < header->e_shnum; i++) {
    const char *name = elf + section_at(elf, header->e_shstrndx)->sh_offset + section_at(elf, i)->sh_name;
    if (starts_with(name, prefix) && !strcmp(name + strlen(prefix), rest)) return section_at(elf, i);
  }
  return NULL;
}

static const Elf64_Sym *symbols(const char *elf, u64 *count) {
  const Elf64_Shdr *table = section(elf, ".symtab", "");
  *count = table->sh_size / sizeof(Elf64_Sym);
  return (const void *)(elf + table->sh_offset);
}

static const char *name_of(const char *elf, const Elf64_Sym *symbol) {
  return elf + section(elf, ".strtab", "")->sh_offset + symbol->st_name;
}

const Elf64_Sym *symbol(const char *elf, const char *name, int type) {
  u64 count;
  for (const Elf64_Sym *s = symbols(elf, &count); count--; s++)
    if (ELF64_ST_TYPE(s->st_info) == type && s->st_shndx && !strcmp(name_of(elf, s), name)) return s;
  return NULL;
}

typedef struct { const char *code, *twin; u64 twin_len; } Search;

/* The runtime may edit the notes. */
static bool is_same_code(const char *a, const char *b, u64 len) {
  const Elf64_Shdr *notes = section(a, ".note", "");
  u64 start = notes ? notes->sh_offset + notes->sh_size : 0;
  return !memcmp(a + start, b + start, len - start);
}

/* Walks the offload binaries of one loaded file. */
static int find_twin(struct dl_phdr_info *file, size_t, void *context) {
  Search *search = context;
  bool holds_code = false;
  search->twin = NULL;
  for (const Elf64_Phdr *p = file->dlpi_phdr; p < file->dlpi_phdr + file->dlpi_phnum; p++) {
    if (p->p_type != PT_LOAD || !(p->p_flags & PF_R)) continue;
    const char *at = (const char *)file->dlpi_addr + p->p_vaddr, *end = at + p->p_filesz;
    for (; (at = memmem(at, end - at, "\x10\xff\x10\xad\1\0\0\0", 8)); at++) {
      const u64 *header = (const u64 *)at;
      if (end - at < 72 || header[1] > (u64)(end - at) || header[2] != 32) continue;
      const char *image = at + header[7];
      int machine = ((const Elf64_Ehdr *)image)->e_machine;
      if (machine == EM_X86_64) search->twin = image, search->twin_len = header[8];
      else if (!memcmp(image, search->code, sizeof(Elf64_Ehdr)))
        holds_code |= is_same_code(image, search->code, header[8]);
    }
  }
  return holds_code;
}

/* For an image that is in no offload binary, the test names the twin's file. */
static bool read_twin(Search *search) {
  static char bytes[1 << 20];
  const char *path = getenv("STAND_IN_TWIN");
  if (!path) return false;
  FILE *file = fopen(path, "rb");
  require(file, "cannot read %s", path);
  search->twin = bytes, search->twin_len = fread(bytes, 1, sizeof bytes, file);
  return fclose(file) == 0;
}

static u64 open_twin(const char *code) {
  Search search = {.code = code};
  require(read_twin(&search) || (dl_iterate_phdr(find_twin, &search) && search.twin),
          "add x86_64-pc-linux-gnu to -fopenmp-targets, or set STAND_IN_TWIN");
  u64 bytes = allocate(PINNED, search.twin_len);
  memcpy((void *)bytes, search.twin, search.twin_len);
  u64 twin = ask(&(Request){.verb = DO_OPEN, .a = bytes, .b = search.twin_len});
  release(bytes);
  return twin;
}

static u64 look_up(CUmodule module, const char *prefix, const char *name) {
  Request request = {.verb = DO_FIND, .a = module->twin};
  snprintf(request.name, sizeof request.name, "%s%s", prefix, name);
  return ask(&request);
}

static u64 in_twin(CUmodule module, const char *name) {
  u64 address = look_up(module, "", name);
  require(address, "the x86-64 twin does not export %s", name);
  return address;
}

CUresult cuModuleLoadData(CUmodule *result, const void *image) {
  API(IN_CONTEXT);
  REQUIRE_QUIET;
  bool is_the_mover;
  CUresult refusal = check_image(image, &is_the_mover);
  if (refusal) return refusal;
  CUmodule module = *result = new_object(MODULE, sizeof *module);
  if (is_the_mover) return CUDA_SUCCESS;
  u64 count;
  char constructors[32];
  symbols(image, &count);
  snprintf(constructors, sizeof constructors, "%sinit", PHASE_KERNEL);
  module->code = image;
  module->addresses = calloc(count, sizeof(u64));
  module->twin = open_twin(image);
  module->needs_constructors = symbol(image, constructors, STT_FUNC);
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
  API(FAILS_LATE);
  REQUIRE_QUIET;
  remove_globals(module);
  return end_object(module, MODULE);
}

/* Zero if the image has no such variable. */
static u64 global(CUmodule module, const char *name, size_t *len) {
  u64 count;
  const Elf64_Sym *found = symbol(module->code, name, STT_OBJECT);
  if (!found) return 0;
  *len = found->st_size;
  u64 *address = &module->addresses[found - symbols(module->code, &count)];
  if (*address) return *address;
  bool is_phase = starts_with(name, "__init_array_") || starts_with(name, "__fini_array_");
  if (is_phase || starts_with(name, "__omp_rtl_")) *address = allocate(DEVICE, *len);
  else add_global(*address = in_twin(module, name), *len, module);
  /* A constructor's priority stands for its address. */
  if (is_phase && strstr(name, "_object_")) poke(*address, &(u64){atol(strrchr(name, '_') + 1)}, 8);
  return *address;
}

CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *len, CUmodule module, const char *name) {
  API(IN_CONTEXT);
  check_object(module, MODULE);
  *address = global(module, name, len ? len : &(size_t){0});
  return *address ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

static void read_environment(CUfunction function) {
  const char *code = function->module->code;
  char name[sizeof(Request)];
  snprintf(name, sizeof name, "%s_kernel_environment", function->name);
  const Elf64_Sym *environment = symbol(code, name, STT_OBJECT);
  if (!environment || section_at(code, environment->st_shndx)->sh_type == SHT_NOBITS) return;
  const Elf64_Shdr *home = section_at(code, environment->st_shndx);
  const u32 *fields = (const u32 *)(code + home->sh_offset + environment->st_value - home->sh_addr);
  function->reduction_bytes = (u64)fields[5] * fields[6];
}

CUresult cuModuleGetFunction(CUfunction *result, CUmodule module, const char *name) {
  API(IN_CONTEXT);
  check_object(module, MODULE);
  Verb verb = module->code ? DO_CALL : !strcmp(name, "ferry_mover") ? DO_MOVE : DO_SWEEP;
  if (module->code ? !symbol(module->code, name, STT_FUNC) : verb == DO_SWEEP && strcmp(name, "ferry_sweeper"))
    return CUDA_ERROR_NOT_FOUND;
  CUfunction function = *result = new_object(FUNCTION, sizeof *function);
  function->module = module, function->name = strdup(name), function->verb = verb;
  function->limits = (Limits){verb == DO_MOVE ? sizeof(Batch) : sizeof(Sweep), BLOCK, 0};
  if (!module->code) return CUDA_SUCCESS;
  function->limits = kernel_limits(module->code, name);
  read_environment(function);
  if (!starts_with(name, PHASE_KERNEL)) function->entry = in_twin(module, name);
  function->is_grid_kernel = look_up(module, "ferry_parameters_", name);
  return CUDA_SUCCESS;
}

static void check_function(CUfunction function) {
  check_object(function, FUNCTION);
  check_object(function->module, MODULE);
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute which, CUfunction function) {
  API(IN_CONTEXT);
  check_function(function);
  if (which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) *value = function->limits.max_threads;
  else if (which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) *value = function->limits.max_shared;
  else if (which == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES || which == CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES) *value = 0;
  else require(false, "attribute %d is not modelled", which);
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
  API(IN_CONTEXT);
  check_function(function);
  require(which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, "attribute %d", which);
  if (value < 0 || value > MAX_SHARED) return CUDA_ERROR_INVALID_VALUE;
  function->limits.max_shared = value;
  return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxPotentialBlockSize(int *blocks, int *threads, CUfunction function, CUoccupancyB2DSize callback,
                                          size_t shared_bytes, int limit) {
  API(IN_CONTEXT);
  check_function(function);
  require(!callback && !limit, "only a fixed amount of shared memory is modelled");
  *blocks = 1, *threads = shared_bytes <= function->limits.max_shared ? function->limits.max_threads : 0;
  return CUDA_SUCCESS;
}

Verb verb_of(CUfunction function) { return function->verb; }

CUresult check_launch(CUfunction function, u64 threads, u64 shared_bytes, u64 parameter_bytes) {
  check_function(function);
  Limits limits = function->limits;
  if (parameter_bytes > limits.parameter_bytes) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
  require(parameter_bytes == limits.parameter_bytes, "%s takes %lu bytes of parameters, not %lu",
          function->name, limits.parameter_bytes, parameter_bytes);
  bool fits = threads <= limits.max_threads && shared_bytes <= limits.max_shared;
  return fits ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* Requires `count` entries of `stride` words in device memory, sorted by their first word. */
static void check_sorted(u64 at, u64 count, u64 stride, const char *what) {
  if (!count) return;
  u64 len = 8 * count * stride;
  require(space_of(at, len, current) == DEVICE, "%s must be in device memory", what);
  u64 *words = malloc(len);
  peek(words, at, len);
  for (u64 i = 1; i < count; i++)
    require(words[(i - 1) * stride] <= words[i * stride], "%s must be sorted", what);
  free(words);
}

static void check_cells(CUmodule module, const char *phase) {
  char name[64];
  u64 bounds[2], cells = 0, count;
  for (int i = 0; i < 2; i++) {
    snprintf(name, sizeof name, "__%s_array_%s", phase, i ? "end" : "start");
    peek(&bounds[i], global(module, name, &(size_t){0}), 8);
  }
  snprintf(name, sizeof name, "__%s_array_object_", phase);
  for (const Elf64_Sym *s = symbols(module->code, &count); count--; s++)
    cells += starts_with(name_of(module->code, s), name);
  require(bounds[1] - bounds[0] == 8 * cells, "the %s array must hold %lu functions", phase, cells);
  check_sorted(bounds[0], cells, 1, "the array of constructors or destructors");
}

/* `phase` is "init" or "fini". The twin ran its constructors when it was opened. */
static void run_phase(CUmodule module, const char *phase) {
  if (HAS_PHASE_CELLS) check_cells(module, phase);
  require(module->needs_constructors == !strcmp(phase, "init"), "constructors must run once, and first");
  if (!strcmp(phase, "init")) module->needs_constructors = false;
  else ask(&(Request){.verb = DO_CLOSE, .a = module->twin});
}

static void read_device_environment(CUmodule module) {
  struct { u32 debug, count, number, shared; u64 clock, table, table_len, parallelism; } seen;
  u64 at = global(module, "__omp_rtl_device_environment", &(size_t){0});
  if (!at) return;
  peek(&seen, at, sizeof seen);
  require(seen.number < seen.count && seen.clock >= 1000000, "the device environment is unset");
  check_sorted(seen.table, seen.table_len, 2, "the table of indirect functions");
  u64 pool[2], pool_at = HAS_PHASE_CELLS ? 0 : global(module, "__omp_rtl_device_memory_pool", &(size_t){0});
  if (pool_at) peek(pool, pool_at, sizeof pool), require(space_of(pool[0], pool[1], current) == DEVICE, "no heap");
  module->device_number = seen.number, module->device_count = seen.count;
}

static void check_launch_environment(u64 at, u64 reduction_bytes) {
  struct { u64 counters, buffer; } seen;
  require(space_of(at, sizeof seen, current) == DEVICE, "dyn_ptr must point at device memory");
  peek(&seen, at, sizeof seen);
  require(seen.counters == 0, "a reduction's counters must start at zero");
  require(space_of(seen.buffer, reduction_bytes, current) == DEVICE, "no reduction buffer");
}

bool prepare_kernel(CUfunction function, Request *request) {
  check_function(function);
  CUmodule module = function->module;
  kernels_run++;
  if (!module->device_count) read_device_environment(module);
  if (!function->entry) return run_phase(module, function->name + strlen(PHASE_KERNEL)), false;
  require(!module->needs_constructors, "the image's constructors have not run");
  if (function->reduction_bytes) check_launch_environment(request->words[0], function->reduction_bytes);
  request->a = function->entry, request->b = module->device_number, request->c = module->device_count;
  request->is_grid_kernel = function->is_grid_kernel;
  return true;
}
