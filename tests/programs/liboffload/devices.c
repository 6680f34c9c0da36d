// Starting and ending, devices, platforms, results and the trace.
#include "common.h"

static const char *device_text(ol_device_handle_t of, ol_device_info_t property) {
  static char text[256];
  size_t size = 0;
  OK(olGetDeviceInfoSize(of, property, &size));
  OK(olGetDeviceInfo(of, property, sizeof text, text));
  CHECK(size > 1 && size == strlen(text) + 1);
  return text;
}

static ol_platform_handle_t platform_of(ol_device_handle_t one) {
  return INFO(ol_platform_handle_t, Device, one, OL_DEVICE_INFO_PLATFORM);
}

// @case platforms
static void platforms(void) {
  const char *kind = getenv("FERRY_DEVICE");
  char name[256];
  for (ol_platform_info_t property = OL_PLATFORM_INFO_VERSION; (int)property >= 0; property--) {
    size_t size = 0;
    OK(olGetPlatformInfoSize(platform_of(device), property, &size));
    OK(olGetPlatformInfo(platform_of(device), property, size, name));
    CHECK(size > 1 && size == strlen(name) + 1);
  }
  CHECK(strcmp(kind, "emu") || !strcmp(name, "Ferry emulated coprocessor"));
  ol_platform_backend_t backend = !strcmp(kind, "cuda")  ? OL_PLATFORM_BACKEND_CUDA
                                  : !strcmp(kind, "hip") ? OL_PLATFORM_BACKEND_AMDGPU
                                                         : OL_PLATFORM_BACKEND_UNKNOWN;
  CHECK(INFO(ol_platform_backend_t, Platform, platform_of(device), OL_PLATFORM_INFO_BACKEND) == backend);
  CHECK(INFO(ol_platform_backend_t, Platform, platform_of(host), OL_PLATFORM_INFO_BACKEND) == OL_PLATFORM_BACKEND_HOST);
  CHECK(!second_device || platform_of(second_device) == platform_of(device));
}

// @case properties
static void properties(void) {
  for (ol_device_handle_t one = device, *next = &host; one; one = next ? *next : NULL, next = NULL) {
    for (ol_device_info_t text = OL_DEVICE_INFO_NAME; text <= OL_DEVICE_INFO_DRIVER_VERSION; text++)
      device_text(one, text);
    uint32_t most = INFO(uint32_t, Device, one, OL_DEVICE_INFO_MAX_WORK_GROUP_SIZE);
    CHECK(most > 0 && INFO(uint32_t, Device, one, OL_DEVICE_INFO_MAX_WORK_SIZE) >= most);
    CHECK(INFO(ol_dimensions_t, Device, one, OL_DEVICE_INFO_MAX_WORK_GROUP_SIZE_PER_DIMENSION).z > 0);
    CHECK(INFO(ol_dimensions_t, Device, one, OL_DEVICE_INFO_MAX_WORK_SIZE_PER_DIMENSION).z > 0);
    CHECK(INFO(uint32_t, Device, one, OL_DEVICE_INFO_NUM_COMPUTE_UNITS) > 0);
    CHECK(INFO(uint32_t, Device, one, OL_DEVICE_INFO_ADDRESS_BITS) == 64);
    CHECK(INFO(uint32_t, Device, one, OL_DEVICE_INFO_DOUBLE_FP_CONFIG) & OL_DEVICE_FP_CAPABILITY_FLAG_INF_NAN);
    for (ol_device_info_t size = OL_DEVICE_INFO_MAX_MEM_ALLOC_SIZE; size < OL_DEVICE_INFO_SINGLE_FP_CONFIG; size++)
      CHECK((INFO(uint64_t, Device, one, size) > 0) == (one != host));
    for (ol_device_info_t any = 0; any < OL_DEVICE_INFO_LAST; any++) OK(olGetDeviceInfo(one, any, 256, (char[256]){0}));
  }
  CHECK(!strcmp(device_text(host, OL_DEVICE_INFO_UID), "HOST"));
}

static bool keep_last(ol_device_handle_t one, void *last) { return *(ol_device_handle_t *)last = one, true; }
static bool count_and_stop(ol_device_handle_t one, void *count) { return ++*(int *)count, !one; }

// @case iteration
static void iteration(void) {
  ol_device_handle_t last = NULL;
  int count = 0;
  OK(olIterateDevices(keep_last, &last));
  OK(olIterateDevices(count_and_stop, &count));
  CHECK(last == host && count == 1);
}

// @case counted_starts
static void counted_starts(void) {
  OK(olInit());
  void *memory = allocate(OL_ALLOC_TYPE_DEVICE, 100);
  OK(olShutDown());
  CHECK(INFO(size_t, Mem, memory, OL_MEM_INFO_SIZE) == 100);
  ol_queue_handle_t old = queue;
  OK(olShutDown());
  FAILS(UNINITIALIZED, olSyncQueue(queue));
  FAILS(UNINITIALIZED, olMemFree(NULL));
  FAILS(UNINITIALIZED, olShutDown());
  begin();
  FAILS(INVALID_QUEUE, olSyncQueue(old));
  FAILS(INVALID_ARGUMENT, olMemFree(memory));
}

static void set_late(void *flag) { usleep(20000), *(atomic_bool *)flag = true; }

// @case the_end_waits_and_releases
static void the_end_waits_and_releases(void) {
  atomic_bool done = false;
  OK(olLaunchHostFunction(queue, set_late, &done));
  OK(olDestroyQueue(queue));
  OK(olShutDown());
  CHECK(done);
  begin();
  size_t most = INFO(uint64_t, Device, device, OL_DEVICE_INFO_GLOBAL_MEM_SIZE) / 3 * 2;
  for (int round = 0; round < 3; round++) {
    allocate(OL_ALLOC_TYPE_DEVICE, most);
    OK(olShutDown());
    begin();
  }
}

// @case results
static void results(void) {
  ol_result_t first = olSyncQueue(NULL);
  CHECK(first && first == olSyncQueue(NULL) && first != olSyncEvent(NULL));
  ol_code_location_t place = {"solve", "solver.c", 12, 3};
  OK(olSyncQueueWithCodeLoc(queue, &place));
  OK(olSyncQueueWithCodeLoc(queue, NULL));
  CHECK(strstr(olSyncQueueWithCodeLoc(NULL, &place)->Details, "solver.c:12"));
  // There is a limit to the texts that are kept, and none to the codes.
  for (size_t address = 1; address < 5000; address++) FAILS(INVALID_ARGUMENT, olMemFree((void *)address));
  CHECK(olMemFree((void *)6000) == olMemFree((void *)6001) && first == olSyncQueue(NULL));
}

// @case trace
// @env OFFLOAD_TRACE=1
// @stderr ---> olInit()-> OL_SUCCESS
// @stderr .Type = OL_ALLOC_TYPE_MANAGED, .Size = 4242, .AllocationOut = 0x
// @stderr ---> olMemFree(.Address = nullptr)-> OL_ERRC_INVALID_NULL_POINTER
// @stderr *Error Details* Address is null
// @stderr ---> olShutDown()-> OL_SUCCESS
static void trace(void) {
  allocate(OL_ALLOC_TYPE_MANAGED, 4242);
  FAILS(INVALID_NULL_POINTER, olMemFree(NULL));
}

int main(int argc, char **argv) {
  CASE(platforms);
  CASE(properties);
  CASE(iteration);
  CASE(counted_starts);
  CASE(the_end_waits_and_releases);
  CASE(results);
  CASE(trace);
  return VERDICT;
}
