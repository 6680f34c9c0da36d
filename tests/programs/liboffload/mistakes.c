// Bad input gives the specified error, and changes nothing.
#include "common.h"

static void must_not_run(void *unused) { CHECK(unused); }
static unsigned decline(void *port, unsigned lanes) { return port && lanes ? 0x1001 : 0; }

/* Every function that takes a handle, with `bad` in its place. */
static void try_everywhere(void *bad, void *skipped_kind, bool is_null) {
#define REFUSES(code, ...) \
  expect(is_null ? OL_ERRC_INVALID_NULL_HANDLE : OL_ERRC_##code, __VA_ARGS__, #__VA_ARGS__, __LINE__)
  size_t out = 7;
  void *memory = allocate(OL_ALLOC_TYPE_MANAGED, 8), *place = &out;
  if (skipped_kind != device) {
    REFUSES(INVALID_DEVICE, olGetDeviceInfo(bad, OL_DEVICE_INFO_TYPE, 8, place));
    REFUSES(INVALID_DEVICE, olGetDeviceInfoSize(bad, OL_DEVICE_INFO_TYPE, place));
    REFUSES(INVALID_DEVICE, olMemAlloc(bad, OL_ALLOC_TYPE_DEVICE, 8, place));
    REFUSES(INVALID_DEVICE, olMemRegister(bad, &out, 8, 0, place));
    REFUSES(INVALID_DEVICE, olMemUnregister(bad, place));
    REFUSES(INVALID_DEVICE, olMemcpy(NULL, place, bad, memory, device, 8));
    REFUSES(INVALID_DEVICE, olMemcpy(NULL, place, host, memory, bad, 8));
    REFUSES(INVALID_DEVICE, olCreateQueue(bad, place));
    REFUSES(INVALID_DEVICE, olCreateProgram(bad, "x", 1, place));
    REFUSES(INVALID_DEVICE, olIsValidBinary(bad, "x", 1, place));
  }
  if (skipped_kind != queue) {
    REFUSES(INVALID_QUEUE, olGetQueueInfo(bad, OL_QUEUE_INFO_DEVICE, 8, place));
    REFUSES(INVALID_QUEUE, olGetQueueInfoSize(bad, OL_QUEUE_INFO_DEVICE, place));
    REFUSES(INVALID_QUEUE, olSyncQueue(bad));
    REFUSES(INVALID_QUEUE, olDestroyQueue(bad));
    REFUSES(INVALID_QUEUE, olCreateEvent(bad, place));
    REFUSES(INVALID_QUEUE, olWaitEvents(bad, place, 0));
    REFUSES(INVALID_QUEUE, olLaunchHostFunction(bad, must_not_run, NULL));
    if (bad) FAILS(INVALID_QUEUE, olMemcpy(bad, place, host, memory, device, 8));
    if (bad) FAILS(INVALID_QUEUE, olMemFill(bad, memory, 1, "", 8));
  }
  REFUSES(INVALID_PLATFORM, olGetPlatformInfo(bad, OL_PLATFORM_INFO_BACKEND, 8, place));
  REFUSES(INVALID_PLATFORM, olGetPlatformInfoSize(bad, OL_PLATFORM_INFO_BACKEND, place));
  REFUSES(INVALID_PLATFORM, olPlatformRegisterRPCCallback(bad, decline));
  REFUSES(INVALID_EVENT, olGetEventInfo(bad, OL_EVENT_INFO_QUEUE, 8, place));
  REFUSES(INVALID_EVENT, olGetEventInfoSize(bad, OL_EVENT_INFO_QUEUE, place));
  REFUSES(INVALID_EVENT, olSyncEvent(bad));
  REFUSES(INVALID_EVENT, olDestroyEvent(bad));
  REFUSES(INVALID_EVENT, olWaitEvents(queue, (ol_event_handle_t[]){bad}, 1));
  REFUSES(INVALID_ARGUMENT, olDestroyProgram(bad));
  REFUSES(INVALID_ARGUMENT, olGetSymbol(bad, "add", OL_SYMBOL_KIND_KERNEL, place));
  REFUSES(INVALID_ARGUMENT, olGetSymbolInfo(bad, OL_SYMBOL_INFO_KIND, 8, place));
  REFUSES(INVALID_ARGUMENT, olGetSymbolInfoSize(bad, OL_SYMBOL_INFO_KIND, place));
  REFUSES(INVALID_ARGUMENT, olCalculateOptimalOccupancy(device, bad, 0, place));
  REFUSES(INVALID_ARGUMENT, olLaunchKernel(queue, device, bad, NULL, 0, GRID(1, 1)));
  OK(olSyncQueue(queue));
  CHECK(out == 7);
}

// @case null_handles
static void null_handles(void) { try_everywhere(NULL, NULL, true); }

// @case foreign_handles
static void foreign_handles(void) {
  void *junk[] = {(void *)1, (void *)-1, &failures, (char *)device + 1};
  for (size_t i = 0; i < sizeof junk / sizeof *junk; i++) try_everywhere(junk[i], NULL, false);
  try_everywhere(device, device, false);
  try_everywhere(queue, queue, false);
}

// @case stale_handles
static void stale_handles(void) {
  ol_queue_handle_t old_queue = queue;
  ol_event_handle_t old_event, event;
  OK(olCreateEvent(queue, &old_event));
  OK(olDestroyEvent(old_event)), OK(olDestroyQueue(queue));
  OK(olCreateQueue(device, &queue)), OK(olCreateEvent(queue, &event));
  try_everywhere(old_queue, NULL, false);
  try_everywhere(old_event, NULL, false);
  OK(olSyncEvent(event));
}

// @case queries
static void queries(void) {
  char text[64] = "unchanged";
  size_t size = 0;
  OK(olGetDeviceInfoSize(device, OL_DEVICE_INFO_NAME, &size));
  FAILS(INVALID_SIZE, olGetDeviceInfo(device, OL_DEVICE_INFO_NAME, size - 1, text));
  FAILS(INVALID_SIZE, olGetDeviceInfo(device, OL_DEVICE_INFO_TYPE, 0, text));
  FAILS(INVALID_SIZE, olGetQueueInfo(queue, OL_QUEUE_INFO_DEVICE, 7, text));
  FAILS(INVALID_ENUMERATION, olGetDeviceInfo(device, OL_DEVICE_INFO_LAST, sizeof text, text));
  FAILS(INVALID_ENUMERATION, olGetQueueInfoSize(queue, OL_QUEUE_INFO_FORCE_UINT32, &size));
  FAILS(INVALID_NULL_POINTER, olGetDeviceInfo(device, OL_DEVICE_INFO_TYPE, 4, NULL));
  FAILS(INVALID_NULL_POINTER, olGetDeviceInfoSize(device, OL_DEVICE_INFO_TYPE, NULL));
  FAILS(INVALID_NULL_POINTER, olGetMemInfo(NULL, OL_MEM_INFO_BASE, 8, text));
  FAILS(NOT_FOUND, olGetMemInfo(text, OL_MEM_INFO_BASE, 8, text));
  FAILS(INVALID_NULL_POINTER, olIterateDevices(NULL, NULL));
  FAILS(INVALID_NULL_POINTER, olLaunchHostFunction(queue, NULL, NULL));
  FAILS(INVALID_NULL_POINTER, olWaitEvents(queue, NULL, 1));
  FAILS(INVALID_NULL_POINTER, olCreateEvent(queue, NULL));
  FAILS(INVALID_NULL_POINTER, olCreateQueue(device, NULL));
  CHECK(!strcmp(text, "unchanged"));
}

// @case allocations
static void allocations(void) {
  void *out = NULL;
  FAILS(INVALID_SIZE, olMemAlloc(device, OL_ALLOC_TYPE_DEVICE, 0, &out));
  FAILS(INVALID_ENUMERATION, olMemAlloc(device, OL_ALLOC_TYPE_LAST, 8, &out));
  FAILS(INVALID_NULL_POINTER, olMemAlloc(device, OL_ALLOC_TYPE_DEVICE, 8, NULL));
  FAILS(INVALID_DEVICE, olMemAlloc(host, OL_ALLOC_TYPE_HOST, 8, &out));
  FAILS(INVALID_DEVICE, olCreateQueue(host, (void *)&out));
  FAILS(INVALID_DEVICE, olMemRegister(host, &out, 8, 0, &out));
  FAILS(INVALID_SIZE, olMemRegister(device, &out, SIZE_MAX, 0, &out));
  for (ol_alloc_type_t type = 0; type < OL_ALLOC_TYPE_LAST; type++) {
    FAILS(OUT_OF_RESOURCES, olMemAlloc(device, type, SIZE_MAX, &out));
    FAILS(OUT_OF_RESOURCES, olMemAlloc(device, type, (size_t)1 << 50, &out));
    char *memory = allocate(type, 64);
    FAILS(INVALID_ARGUMENT, olMemFree(memory + 1));
    OK(olMemFree(memory));
    FAILS(INVALID_ARGUMENT, olMemFree(memory));
    FAILS(NOT_FOUND, olGetMemInfoSize(memory, OL_MEM_INFO_BASE, (void *)&out));
    // On a GPU an unknown address is left to the driver.
    if (INFO(ol_device_type_t, Device, device, OL_DEVICE_INFO_TYPE) == OL_DEVICE_TYPE_CPU)
      FAILS(INVALID_ARGUMENT, olMemcpy(queue, &out, host, memory, device, 8));
    FAILS(INVALID_ARGUMENT, olMemFill(NULL, memory, 1, "", 8));
  }
  OK(olSyncQueue(queue));
  CHECK(!out);
}

// @case ranges
static void ranges(void) {
  char *memory = allocate(OL_ALLOC_TYPE_DEVICE, 64), *pinned = allocate(OL_ALLOC_TYPE_HOST, 16), bytes[128] = {0};
  OK(olMemFill(NULL, memory, 1, "\7", 64));
  FAILS(INVALID_SIZE, olMemcpy(queue, memory + 1, device, bytes, host, 64));
  FAILS(INVALID_SIZE, olMemcpy(queue, bytes, host, memory, device, 65));
  FAILS(INVALID_SIZE, olMemcpy(queue, pinned, host, memory, device, 17));
  FAILS(INVALID_SIZE, olMemcpy(NULL, memory + 1, device, bytes, host, SIZE_MAX));
  FAILS(INVALID_ARGUMENT, olMemcpy(queue, memory + 8, device, memory, device, 9));
  FAILS(INVALID_ARGUMENT, olMemcpy(NULL, bytes, host, bytes + 8, host, 9));
  FAILS(INVALID_ARGUMENT, olMemcpy(queue, bytes, host, bytes + 8, host, 8));
  FAILS(INVALID_DEVICE, olMemcpy(NULL, memory, host, bytes, host, 8));
  FAILS(INVALID_NULL_POINTER, olMemcpy(queue, NULL, device, bytes, host, 8));
  FAILS(INVALID_NULL_POINTER, olMemcpy(queue, memory, device, NULL, host, 8));
  FAILS(INVALID_SIZE, olMemFill(queue, memory, 0, bytes, 8));
  FAILS(INVALID_SIZE, olMemFill(queue, memory, 3, bytes, 8));
  FAILS(INVALID_SIZE, olMemFill(queue, memory + 60, 4, bytes, 8));
  FAILS(INVALID_NULL_POINTER, olMemFill(queue, memory, 4, NULL, 8));
  OK(olSyncQueue(queue));
  CHECK(!bytes[0]);
  OK(olMemcpy(NULL, bytes, host, memory, device, 64));
  CHECK(strspn(bytes, "\7") == 64);
}

int main(int argc, char **argv) {
  CASE(null_handles);
  CASE(foreign_handles);
  CASE(stale_handles);
  CASE(queries);
  CASE(allocations);
  CASE(ranges);
  return VERDICT;
}
