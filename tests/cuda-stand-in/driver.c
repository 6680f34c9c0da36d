/* The stand-in's life cycle, devices and contexts. */
#include "driver.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_DEVICES = 8 };

struct Counts counts;
__thread CUcontext current;
__thread bool is_in_callback;
__thread const char *alias;
__thread CUresult late_failure;
CUresult fault;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const char *running, *failed_call;
static u64 failing_call;
static CUresult failing_code;
static enum { NEW, READY, ENDED, FORKED } state;
static CUcontext primary[MAX_DEVICES];
static pid_t worker;
static int worker_socket;

void require(bool holds, const char *rule, ...) {
  if (holds) return;
  va_list values;
  va_start(values, rule);
  /* The test harness fails any run with this word in it, even one that is meant to fail. */
  fprintf(stderr, "cuda stand-in panicked in %s: ", running);
  vfprintf(stderr, rule, values);
  fputc('\n', stderr);
  abort();
}

void take_lock(void) { pthread_mutex_lock(&lock); }
void give_lock(void) { pthread_mutex_unlock(&lock); }

const char *stand_in_fail(u64 later, int code) {
  const char *last = failed_call;
  failing_call = later ? counts.calls + later : 0, failing_code = code, failed_call = NULL;
  return last;
}

CUresult enter(const char *call, Needs needs) {
  take_lock();
  running = alias ? alias : call, alias = NULL, late_failure = CUDA_SUCCESS;
  require(!is_in_callback, "a callback must not call the driver");
  require(state != NEW, "cuInit has not succeeded");
  if (state == ENDED) return CUDA_ERROR_DEINITIALIZED;
  if (state == FORKED) return CUDA_ERROR_NOT_INITIALIZED;
  if (++counts.calls == failing_call) failed_call = running, late_failure = failing_code;
  if (late_failure && needs != FAILS_LATE) return late_failure;
  if (needs == ANY_CONTEXT) return CUDA_SUCCESS;
  require(current != NULL, "this thread has no current context");
  return fault;
}

void leave(CUresult *) { give_lock(); }

void *new_object(Kind kind, size_t size) {
  Object *object = calloc(1, size);
  *object = (Object){kind, current};
  counts.allocations++, counts.live += kind != CONTEXT && kind != FUNCTION;
  return object;
}

CUresult end_object(void *handle, Kind kind) {
  check_object(handle, kind);
  ((Object *)handle)->kind = DEAD, counts.live--;
  return late_failure;
}

void check_object(const void *handle, Kind kind) {
  const Object *object = handle;
  require(object && object->kind == kind, "the handle %p is null, stale or of another kind", handle);
  require(object->context == current, "the handle %p is not of the current context", handle);
}

u64 setting(const char *name, u64 otherwise) {
  const char *text = getenv(name);
  return text ? strtoull(text, NULL, 0) : otherwise;
}

u64 stand_in_count(const char *name) {
#define IF_NAMED(member) if (!strcmp(name, #member)) return counts.member;
  COUNTS(IF_NAMED)
  abort();
}

static void start_worker(void) {
  Dl_info library;
  dladdr(&counts, &library);
  char path[PATH_MAX];
  int folder = strrchr(library.dli_fname, '/') - library.dli_fname;
  snprintf(path, sizeof path, "%.*s/worker", folder, library.dli_fname);
  int ends[2];
  require(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), "no socket pair");
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, ends[1], SOCKET_FD);
  posix_spawn_file_actions_adddup2(&files, open_arenas(), SHARED_FD);
  require(!posix_spawn(&worker, path, &files, NULL, (char *[]){path, NULL}, environ),
          "cannot start %s", path);
  close(ends[1]);
  worker_socket = ends[0];
}

u64 ask(const Request *request) {
  if (fault) return 0;
  u64 answer = 0;
  ssize_t got;
  send(worker_socket, request, sizeof *request, MSG_NOSIGNAL);
  do got = recv(worker_socket, &answer, sizeof answer, 0);
  while (got < 0 && errno == EINTR);
  if (got > 0) return answer;
  require(request->verb == DO_CALL || running_kernels, "the worker died outside a kernel");
  int status = 0;
  waitpid(worker, &status, 0);
  fault = WTERMSIG(status) == SIGABRT ? CUDA_ERROR_ASSERT : CUDA_ERROR_ILLEGAL_ADDRESS;
  return 0;
}

static int device_count(void) { return setting("STAND_IN_DEVICES", 1); }

static void check_device(CUdevice device) {
  require(device >= 0 && device < device_count() && device < MAX_DEVICES, "no device %d", device);
}

static void end(void) { state = ENDED; }
static void disown(void) { state = FORKED, lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER; }

CUresult cuInit(unsigned flags) {
  running = __func__;
  require(flags == 0, "the flags must be 0");
  if (device_count() == 0) return CUDA_ERROR_NO_DEVICE;
  /* Exit handlers that the program registered earlier find the driver gone. */
  if (state != NEW) return CUDA_SUCCESS;
  state = READY, atexit(end), pthread_atfork(NULL, NULL, disown);
  if (getenv("STAND_IN_FAIL_AT"))
    stand_in_fail(setting("STAND_IN_FAIL_AT", 0), setting("STAND_IN_FAIL_WITH", CUDA_ERROR_UNKNOWN));
  return CUDA_SUCCESS;
}

static const struct {
  CUresult code;
  const char *name, *meaning;
} errors[] = {
#define ERROR(name, meaning) {CUDA_ERROR_##name, "CUDA_ERROR_" #name, meaning}
    ERROR(INVALID_VALUE, "invalid argument"),
    ERROR(OUT_OF_MEMORY, "out of memory"),
    ERROR(NOT_INITIALIZED, "not initialised"),
    ERROR(DEINITIALIZED, "driver shutting down"),
    ERROR(NO_DEVICE, "no device"),
    ERROR(JIT_COMPILER_NOT_FOUND, "no PTX compiler"),
    ERROR(ILLEGAL_ADDRESS, "illegal memory access"),
    ERROR(LAUNCH_OUT_OF_RESOURCES, "too many resources requested"),
    ERROR(ASSERT, "device-side assertion"),
    ERROR(UNKNOWN, "unknown error"),
};

static CUresult describe(CUresult code, const char **text, bool by_name) {
  *text = NULL;
  for (size_t i = 0; i < sizeof errors / sizeof *errors; i++)
    if (errors[i].code == code) *text = by_name ? errors[i].name : errors[i].meaning;
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult code, const char **text) { return describe(code, text, true); }
CUresult cuGetErrorString(CUresult code, const char **text) { return describe(code, text, false); }

/* NVRTC asks for the driver's cache, and crashes if this function is missing. */
CUresult cuGetExportTable(const void **, const CUuuid *) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuDriverGetVersion(int *version) {
  API(ANY_CONTEXT);
  *version = 12090;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
  API(ANY_CONTEXT);
  *count = device_count();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  API(ANY_CONTEXT);
  check_device(*device = ordinal);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice device) {
  API(ANY_CONTEXT);
  check_device(device);
  snprintf(name, len, "CUDA stand-in (not hardware)");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
  API(ANY_CONTEXT);
  check_device(device);
  *uuid = (CUuuid){.bytes[15] = device};
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
  API(ANY_CONTEXT);
  check_device(device);
  *bytes = device_memory();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
  API(ANY_CONTEXT);
  check_device(device);
  int sm = setting("STAND_IN_SM", 90);
  switch (which) {
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = sm / 10; break;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = sm % 10; break;
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 132; break;
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: *value = 2048; break;
  case CU_DEVICE_ATTRIBUTE_WARP_SIZE: *value = 32; break;
  case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: *value = 1980000; break;
  case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: *value = 2619000; break;
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: *value = 1024; break;
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: *value = 64; break;
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: *value = INT_MAX; break;
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: *value = 65535; break;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = 227 << 10; break;
  case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS: *value = 1; break;
  case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS: *value = 0; break;
  default: require(false, "attribute %d is not modelled", which);
  }
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  API(ANY_CONTEXT);
  check_device(device);
  if (!worker) start_worker();
  if (!primary[device]) counts.contexts++, primary[device] = new_object(CONTEXT, sizeof **context);
  *context = primary[device];
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  API(ANY_CONTEXT);
  require(!context || context->object.kind == CONTEXT, "%p is no context", (void *)context);
  current = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
  API(IN_CONTEXT);
  if (limit == CU_LIMIT_STACK_SIZE && value > 512 << 10) return CUDA_ERROR_INVALID_VALUE;
  require(limit == CU_LIMIT_STACK_SIZE || limit == CU_LIMIT_MALLOC_HEAP_SIZE, "limit %d", limit);
  require(limit == CU_LIMIT_STACK_SIZE || counts.kernels == 0 || counts.contexts > 1, "a kernel has already run");
  *(limit == CU_LIMIT_STACK_SIZE ? &counts.stack_limit : &counts.heap_limit) = value;
  return CUDA_SUCCESS;
}
