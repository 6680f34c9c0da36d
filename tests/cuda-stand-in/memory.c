/* The stand-in's memory. No address is used twice, and a hole follows each allocation. */
#include "driver.h"

#include <fcntl.h>
#include <search.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, MAX_REGISTERED = 1024 };

typedef struct Range {
  u64 at, len;
  Space space;
  CUcontext context;
  CUmodule owner;
  struct Range *next_global;
} Range;

static void *ranges;
static Range *globals;
static int shared_file;
static u64 next_shared = SHARED_BASE, next_device = DEVICE_BASE, pinned;
static struct { u64 at, len; } registered[MAX_REGISTERED];

/* Ranges that overlap compare equal. */
static int by_address(const void *left, const void *right) {
  const Range *a = left, *b = right;
  return (a->at >= b->at + b->len) - (b->at >= a->at + a->len);
}

static Range *find(u64 at) {
  Range **found = tfind(&(Range){.at = at, .len = 1}, &ranges, by_address);
  return found ? *found : NULL;
}

static Range *add(Range range) {
  Range *kept = memcpy(malloc(sizeof range), &range, sizeof range);
  tsearch(kept, &ranges, by_address);
  return kept;
}

int open_arenas(void) {
  shared_file = memfd_create("pinned", MFD_CLOEXEC);
  int flags = MAP_FIXED_NOREPLACE | MAP_NORESERVE;
  void *shared = (void *)SHARED_BASE, *device = (void *)DEVICE_BASE;
  require(!ftruncate(shared_file, ARENA) &&
              mmap(shared, ARENA, PROT_NONE, flags | MAP_SHARED, shared_file, 0) == shared &&
              mmap(device, ARENA, PROT_NONE, flags | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == device,
          "cannot reserve the arenas");
  return shared_file;
}

u64 device_memory(void) { return setting("STAND_IN_MEMORY_MIB", 4096) << 20; }

/* The driver promises 256-byte alignment and no more, so that is all that an allocation has. */
enum { SKEW = 256 };
static u64 pages_for(u64 len) { return (SKEW + len + PAGE - 1) / PAGE * PAGE; }

u64 allocate(Space space, u64 len) {
  u64 *next = space == DEVICE ? &next_device : &next_shared, at = *next, span = pages_for(len);
  *next += span + PAGE;
  if (space == DEVICE) {
    ask(&(Request){.verb = DO_MAP, .a = at, .b = span});
  } else {
    mprotect((void *)at, span, PROT_READ | PROT_WRITE);
    memset((void *)at, 0xa5, span < 1 << 20 ? span : 1 << 20);
  }
  return add((Range){.at = at + SKEW, .len = len, .space = space, .context = current})->at;
}

void release(u64 at) {
  Range *range = find(at);
  u64 start = at - SKEW, span = pages_for(range->len);
  if (range->space == DEVICE) {
    ask(&(Request){.verb = DO_UNMAP, .a = start, .b = span});
  } else {
    fallocate(shared_file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start - SHARED_BASE, span);
    mprotect((void *)start, span, PROT_NONE);
  }
  tdelete(range, &ranges, by_address);
  free(range);
}

void add_global(u64 at, u64 len, CUmodule owner) {
  if (len && !find(at)) globals = add((Range){at, len, GLOBAL_VARIABLE, current, owner, globals});
}

void remove_globals(CUmodule owner) {
  for (Range *global = globals; global; global = global->next_global)
    if (global->owner == owner) tdelete(global, &ranges, by_address);
}

Space space_of(u64 at, u64 len, CUcontext context) {
  Range *range = find(at);
  require(range != NULL, "%#lx is neither device memory nor pinned", at);
  require(len <= range->at + range->len - at, "%lu bytes at %#lx overrun the %lu at %#lx", len, at,
          range->len, range->at);
  bool is_portable = range->space == PINNED || range->space == MANAGED;
  require(is_portable || range->context == context, "%#lx is another device's memory", at);
  return range->space;
}

Space any_space_of(u64 at, u64 len) {
  bool is_ours = find(at) || at - DEVICE_BASE < ARENA || at - SHARED_BASE < ARENA;
  return is_ours ? space_of(at, len, current) : PAGEABLE;
}

void copy_now(Rect rect) { ask(&(Request){.verb = DO_COPY, .rect = rect}); }

void peek(void *to, u64 from, u64 len) {
  u64 bounce = allocate(PINNED, len);
  copy_now((Rect){{bounce, from, len, 1, 0, 0}, 1, 0, 0});
  memcpy(to, (void *)bounce, len);
  release(bounce);
}

void poke(u64 to, const void *from, u64 len) {
  u64 bounce = allocate(PINNED, len);
  memcpy((void *)bounce, from, len);
  copy_now((Rect){{to, bounce, len, 1, 0, 0}, 1, 0, 0});
  release(bounce);
}

static CUresult allocate_for_caller(Space space, u64 len, void *result) {
  require(len > 0, "the size must not be 0");
  if (len > (space == DEVICE ? device_memory() - current->used : ARENA / 64))
    return CUDA_ERROR_OUT_OF_MEMORY;
  if (space == DEVICE) current->used += len, counts.device_bytes += len;
  if (space == PINNED && (pinned += len) > counts.pinned_peak) counts.pinned_peak = pinned;
  counts.allocations++, counts.live++;
  memcpy(result, &(u64){allocate(space, len)}, sizeof(u64));
  return CUDA_SUCCESS;
}

static CUresult release_for_caller(u64 at, bool is_pinned) {
  Range *range = find(at);
  require(range && range->at == at && range->space != GLOBAL_VARIABLE &&
              (range->space == PINNED) == is_pinned,
          "%#lx is not an allocation of this kind", at);
  if (range->space == DEVICE) range->context->used -= range->len, counts.device_bytes -= range->len;
  if (is_pinned) pinned -= range->len;
  REQUIRE_QUIET;
  release(at), counts.live--;
  return late_failure;
}

CUresult cuMemAlloc(CUdeviceptr *at, size_t len) {
  API(IN_CONTEXT);
  return allocate_for_caller(DEVICE, len, at);
}

CUresult cuMemAllocManaged(CUdeviceptr *at, size_t len, unsigned flags) {
  API(IN_CONTEXT);
  require(flags == CU_MEM_ATTACH_GLOBAL, "only memory for every stream is modelled");
  return allocate_for_caller(MANAGED, len, at);
}

CUresult cuMemHostAlloc(void **at, size_t len, unsigned flags) {
  API(IN_CONTEXT);
  require(flags == (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
          "only memory that every device can reach is modelled");
  return allocate_for_caller(PINNED, len, at);
}

CUresult cuMemFree(CUdeviceptr at) {
  API(FAILS_LATE);
  return release_for_caller(at, false);
}

CUresult cuMemFreeHost(void *at) {
  API(FAILS_LATE);
  return release_for_caller((u64)at, true);
}

CUresult cuMemGetInfo(size_t *unused, size_t *total) {
  API(IN_CONTEXT);
  *total = device_memory();
  *unused = *total - current->used;
  return CUDA_SUCCESS;
}

/* Registered memory is only recorded: the worker cannot reach it. */
CUresult cuMemHostRegister(void *start, size_t len, unsigned) {
  API(IN_CONTEXT);
  u64 at = (u64)start;
  if (!at || !len || find(at)) return CUDA_ERROR_INVALID_VALUE;
  for (u64 i = 0; i < counts.registered; i++)
    if (at < registered[i].at + registered[i].len && registered[i].at < at + len)
      return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  if (counts.registered == MAX_REGISTERED) return CUDA_ERROR_OUT_OF_MEMORY;
  registered[counts.registered].at = at, registered[counts.registered++].len = len;
  return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *start) {
  API(FAILS_LATE);
  u64 i = 0;
  while (i < counts.registered && registered[i].at != (u64)start) i++;
  require(i < counts.registered, "%p is not registered", start);
  registered[i] = registered[--counts.registered];
  return late_failure;
}

CUresult cuMemHostGetFlags(unsigned *flags, void *at) {
  API(IN_CONTEXT);
  *flags = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
  return any_space_of((u64)at, 1) == PINNED ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
