// Allocations, copies, fills and page locks.
#include "common.h"

// @case allocations
static void allocations(void) {
  for (ol_alloc_type_t type = 0; type < OL_ALLOC_TYPE_LAST; type++) {
    char *memory = allocate(type, 1001);
    CHECK((uintptr_t)memory % 64 == 0);
    CHECK(INFO(void *, Mem, memory + 1000, OL_MEM_INFO_BASE) == memory);
    CHECK(INFO(size_t, Mem, memory + 7, OL_MEM_INFO_SIZE) == 1001);
    CHECK(INFO(ol_alloc_type_t, Mem, memory, OL_MEM_INFO_TYPE) == type);
    CHECK(INFO(ol_device_handle_t, Mem, memory, OL_MEM_INFO_DEVICE) == device);
    FAILS(NOT_FOUND, olGetMemInfoSize(memory + 1001, OL_MEM_INFO_BASE, &(size_t){0}));
    OK(olMemFree(memory));
  }
}

// @case copies
static void copies(void) {
  for (size_t size = 1; size < 3 << 20; size = size * 7 + 3)
    for (int is_queued = 0; is_queued < 2; is_queued++) {
      ol_queue_handle_t on = is_queued ? queue : NULL;
      unsigned char *in = malloc(size), *out = calloc(size + 1, 1);
      char *a = allocate(OL_ALLOC_TYPE_DEVICE, size + 3), *b = allocate(size % 3, size);
      for (size_t i = 0; i < size; i++) in[i] = i % 251 + 1;
      OK(olMemcpy(on, a + 3, device, in, host, size));
      OK(olMemcpy(on, b, device, a + 3, device, size));
      OK(olMemcpy(on, out, host, b, device, size));
      OK(olMemcpy(on, out, host, a, device, 0));
      if (on) OK(olSyncQueue(on));
      CHECK(!memcmp(in, out, size) && !out[size]);
      OK(olMemFree(a)), OK(olMemFree(b)), free(in), free(out);
    }
  int from = 5, to = 0;
  OK(olMemcpy(NULL, &to, host, &from, host, sizeof to));
  CHECK(to == 5);
}

// @case between_devices
// @skip cuda hip: it needs two devices
static void between_devices(void) {
  int *a = allocate(OL_ALLOC_TYPE_DEVICE, 8), *b = NULL, in[2] = {3, 4}, out[2] = {0};
  OK(olMemAlloc(second_device, OL_ALLOC_TYPE_DEVICE, 8, (void **)&b));
  OK(olMemcpy(queue, a, device, in, host, 8));
  OK(olMemcpy(queue, b, second_device, a, device, 8));
  OK(olMemcpy(queue, a, device, b + 1, second_device, 4));
  OK(olSyncQueue(queue));
  OK(olMemcpy(NULL, out, host, b, second_device, 8));
  CHECK(a != b && out[0] == 3 && out[1] == 4 && read_int(a) == 4);
  FAILS(INVALID_DEVICE, olMemcpy(NULL, out, host, b, device, 8));
  FAILS(INVALID_DEVICE, olMemFill(queue, b, 4, in, 8));
}

// @case fills
static void fills(void) {
  enum { ROOM = 300 * 40 + 2 };
  unsigned char pattern[300], got[ROOM];
  for (size_t width = 1; width <= 300; width += width < 20 ? 1 : 70)
    for (ol_alloc_type_t type = 0; type < OL_ALLOC_TYPE_LAST; type++) {
      ol_queue_handle_t on = width % 3 ? queue : NULL;
      char *memory = allocate(type, ROOM);
      OK(olMemFill(on, memory, 1, "\xff", ROOM));
      for (size_t i = 0; i < width; i++) pattern[i] = i % 200;
      OK(olMemFill(on, memory + 1, width, pattern, 40 * width));
      memset(pattern, 0xee, sizeof pattern);
      OK(olMemFill(on, memory, width, pattern, 0));
      OK(olMemcpy(on, got, host, memory, device, ROOM));
      OK(olSyncQueue(queue));
      size_t wrong = got[0] != 0xff || got[40 * width + 1] != 0xff;
      for (size_t i = 0; i < 40 * width; i++) wrong += got[1 + i] != i % width % 200;
      CHECK(!wrong);
      OK(olMemFree(memory));
    }
}

// @case registration
static void registration(void) {
  static int values[1000] = {[500] = 7};
  int *pinned = NULL, *inner = NULL, *memory = allocate(OL_ALLOC_TYPE_DEVICE, 4);
  OK(olMemRegister(device, values, 900 * sizeof(int), 0, (void **)&pinned));
  OK(olMemRegister(device, values + 500, sizeof(int), 0, (void **)&inner));
  CHECK(inner == pinned + 500);
  FAILS(INVALID_ARGUMENT, olMemRegister(device, values + 899, 8, 0, (void **)&inner));
  OK(olMemUnregister(device, values));
  OK(olMemcpy(queue, memory, device, inner, host, sizeof(int)));
  OK(olSyncQueue(queue));
  CHECK(read_int(memory) == 7);
  OK(olMemUnregister(device, values + 500));
  FAILS(INVALID_ARGUMENT, olMemUnregister(device, values));
  OK(olMemRegister(device, values + 899, 8, 0, (void **)&inner));
}

// Memory that is freed behind queued work must not be handed out until that has finished.
// @case freed_while_in_use
static void freed_while_in_use(void) {
  atomic_bool go = false;
  int *old = allocate(OL_ALLOC_TYPE_DEVICE, 4), one = 1, two = 2;
  OK(olLaunchHostFunction(queue, hold, &go));
  OK(olMemFill(queue, old, 4, &one, 4));
  OK(olMemFree(old));
  int *next = allocate(OL_ALLOC_TYPE_DEVICE, 4);
  CHECK(next != old);
  go = true;
  OK(olSyncQueue(queue));
  OK(olMemcpy(NULL, next, device, &two, host, 4));
  CHECK(read_int(next) == 2 && allocate(OL_ALLOC_TYPE_DEVICE, 4) == old);
}

int main(int argc, char **argv) {
  CASE(allocations);
  CASE(copies);
  CASE(between_devices);
  CASE(fills);
  CASE(registration);
  CASE(freed_while_in_use);
  return VERDICT;
}
