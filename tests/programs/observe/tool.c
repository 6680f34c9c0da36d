// An OMPT tool that prints each target event, with addresses numbered in the order of their first use.
// TOOL_FORM chooses the callbacks: emi, plain or both. It aborts on an event that is out of place.
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <omp-tools.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local ompt_id_t open_target, open_operation;
static _Atomic ompt_id_t next_id = 1000;
static int is_quiet;
static _Atomic long events;

#define SAY(...) (events++, is_quiet || printf(__VA_ARGS__))

// A device address means nothing once it is freed, so it is numbered again.
static int number(const void *address, int device, int forget) {
  static struct { const void *address; int device; } seen[1000];
  static int count;
  if (!address || is_quiet) return 0;
  int i = 0;
  while (i < count && (seen[i].address != address || seen[i].device != device)) i++;
  assert(i < 1000);
  seen[i].address = forget ? 0 : address, seen[i].device = device;
  count += i == count;
  return i + 1;
}

// Runtimes differ in their number of devices, and so in the host's number.
static const char *side(int device) { return device > 0 ? "host" : device < 0 ? "none" : "device"; }

static const char *whose(const void *code) {
  Dl_info info;
  assert(code && dladdr(code, &info));
  return strstr(info.dli_fname, ".so") ? "library" : "program";
}

static void initialized(int device, const char *kind, ompt_device_t *handle, ompt_function_lookup_t lookup,
                        const char *documentation) {
  assert(kind && handle && lookup);
  if (device == 0) SAY("initialize\n");
}

static void finalized(int device) {
  if (device == 0) SAY("finalize\n");
}

static void loaded(int device, const char *file, int64_t offset, void *place, size_t size, void *image, void *copy,
                   uint64_t id) {
  assert(size > 4 && !memcmp(image, "\177ELF", 4));
  if (device == 0) SAY("load\n");
}

static void print_operation(const char *at, int operation, void *src, int from, void *dst, int to, size_t size,
                            const void *code) {
  int ends = operation == ompt_target_data_delete && strcmp(at, "begin");
  // An attached pointer is sent from the runtime's own memory.
  int src_number = operation == ompt_target_data_transfer_to_device && size == 8 ? 0 : number(src, from, ends);
  SAY("  %s op %d: %s %d -> %s %d, %zu bytes, from the %s\n", at, operation, side(from), src_number, side(to),
      number(dst, to, 0), size, whose(code));
}

static void target(ompt_target_t kind, ompt_scope_endpoint_t at, int device, ompt_data_t *task, ompt_id_t id,
                   const void *code) {
  assert(task && (at == ompt_scope_begin || id == open_target));
  open_target = at == ompt_scope_begin ? id : 0;
  SAY("%s target %d on %d, from the %s\n", at == ompt_scope_begin ? "begin" : "end", kind, device, whose(code));
}

static void data_op(ompt_id_t target_id, ompt_id_t id, ompt_target_data_op_t operation, void *src, int from,
                    void *dst, int to, size_t size, const void *code) {
  assert(target_id == open_target && id > open_operation);
  open_operation = id;
  print_operation("plain", operation, src, from, dst, to, size, code);
}

static void submit(ompt_id_t target_id, ompt_id_t id, unsigned teams) {
  assert(target_id == open_target && id > open_operation);
  open_operation = id;
  SAY("  plain submit of %u teams\n", teams);
}

static const char *pair(ompt_scope_endpoint_t at, ompt_data_t *target_data, ompt_id_t *id) {
  assert(target_data->value == open_target);
  if (at == ompt_scope_begin) {
    assert(!open_operation);
    open_operation = *id = next_id++;
    return "begin";
  }
  assert(*id == open_operation);
  open_operation = 0;
  return "end";
}

static void target_emi(ompt_target_t kind, ompt_scope_endpoint_t at, int device, ompt_data_t *task,
                       ompt_data_t *target_task, ompt_data_t *target_data, const void *code) {
  assert(target_task && !open_operation);
  if (at == ompt_scope_begin) target_data->value = next_id++;
  target(kind, at, device, task, target_data->value, code);
}

static void data_op_emi(ompt_scope_endpoint_t at, ompt_data_t *target_task, ompt_data_t *target_data, ompt_id_t *id,
                        ompt_target_data_op_t operation, void *src, int from, void *dst, int to, size_t size,
                        const void *code) {
  print_operation(pair(at, target_data, id), operation, src, from, dst, to, size, code);
}

static void submit_emi(ompt_scope_endpoint_t at, ompt_data_t *target_data, ompt_id_t *id, unsigned teams) {
  SAY("  %s submit of %u teams\n", pair(at, target_data, id), teams);
}

static int initialize(ompt_function_lookup_t lookup, int initial_device, ompt_data_t *data) {
  ompt_set_callback_t set = (ompt_set_callback_t)lookup("ompt_set_callback");
#define SET(event, function) assert(set(ompt_callback_##event, (ompt_callback_t)function) == ompt_set_always)
  const char *form = getenv("TOOL_FORM");
  is_quiet = getenv("TOOL_QUIET") != 0;
  SET(device_initialize, initialized), SET(device_finalize, finalized), SET(device_load, loaded);
  if (strcmp(form, "emi")) SET(target, target), SET(target_data_op, data_op), SET(target_submit, submit);
  if (strcmp(form, "plain"))
    SET(target_emi, target_emi), SET(target_data_op_emi, data_op_emi), SET(target_submit_emi, submit_emi);
  return 1;
}

static void finalize(ompt_data_t *data) { printf("the tool has seen %ld events\n", events); }

ompt_start_tool_result_t *ompt_start_tool(unsigned version, const char *runtime) {
  static ompt_start_tool_result_t result = {initialize, finalize};
  return &result;
}
