// What PoCL's version cannot judge: order, lifetimes, shared memory and bad handles.
// @case content_size
// @case boxes_filled
// @case shared_memory
// @case host_access
// @case order
// @case released_while_queued
// @case two_devices
// @skip cuda hip: it needs two devices
// @env FERRY_EMU_DEVICES=2
// @case small_device
// @skip cuda hip: the setting is for the CPU devices
// @env FERRY_EMU_MEMORY=64m
// @case threads
// @case bad_input
#include <pthread.h>
#include <semaphore.h>
#include <time.h>

#include "common.h"

static sem_t gate;
static void pass_gate(void *unused) { (void)unused, sem_wait(&gate); }
static void close_gate(ferry_queue on) { OK(ferry_queue_call(on, pass_gate, NULL)); }
static void open_gate(void) { sem_post(&gate); }

static void content_size(void) {
  ferry_buffer src = buffer_of(8, "abcdefgh"), count = buffer_of(8, NULL);
  const char *expected[] = {"........", "........", ".c......", ".cdef...", ".cdef..."};
  uint64_t counts[] = {0, 2, 3, 6, UINT64_MAX};
  for (int i = 0; i < 5; i++) {
    ferry_buffer dst = buffer_of(8, "........");
    close_gate(queue);
    OK(ferry_fill(queue, count, 0, 8, &counts[i], 8));
    OK(ferry_copy_with_size(queue, dst, 1, src, 2, 4, count));
    open_gate();
    CHECK(holds(dst, expected[i], 8));
  }
  REFUSED(FERRY_INVALID_VALUE, "8 aligned", ferry_copy_with_size(queue, count, 0, src, 0, 4, buffer_of(4, NULL)));
}

static void boxes_filled(void) {
  enum { ROW = 40000, ROWS = 5, SIZE = 3 * ROWS * ROW };
  static unsigned char expected[SIZE];
  ferry_buffer buffer = buffer_of(SIZE, expected);
  const size_t widths[] = {8, 264, 1000, 16384, 39000};
  for (int i = 0; i < 5; i++) {
    unsigned char pattern[8] = {i, 1, 2, 3, 4, 5, 6, 7};
    ferry_layout layout = {{16, 1, 1}, ROW, ROWS * ROW};
    size_t region[3] = {widths[i], 3, 2};
    OK(ferry_fill_rect(queue, buffer, &layout, region, pattern, 8));
    for (size_t row = 0; row < 6; row++)
      for (size_t x = 0; x < widths[i]; x++) expected[((1 + row / 3) * ROWS + 1 + row % 3) * ROW + 16 + x] = pattern[x % 8];
    CHECK(holds(buffer, expected, SIZE));
  }
  ferry_layout odd = {{0, 0, 0}, 20, 0};
  REFUSED(FERRY_INVALID_VALUE, "row pitch", ferry_fill_rect(queue, buffer, &odd, (size_t[]){8, 2, 1}, "12345678", 8));
}

static void shared_memory(void) {
  char *shared, own[13] = "";
  OK(ferry_shared_alloc(device, 12, (void **)&shared));
  ferry_layout right = {{2, 0, 0}, 4, 0}, left = {{0, 0, 0}, 4, 0};
  OK(ferry_shared_fill(queue, shared, 12, ".", 1));
  OK(ferry_shared_copy(queue, shared + 1, "ab", 2));
  OK(ferry_shared_fill_rect(queue, shared + 4, &left, (size_t[]){2, 2, 1}, "xy", 2));
  OK(ferry_shared_copy_rect(queue, shared + 4, &right, shared, &left, (size_t[]){2, 2, 1}));
  OK(ferry_shared_copy(queue, own, shared, 12));
  OK(ferry_queue_finish(queue));
  CHECK(!memcmp(shared, ".ab.xy.axyxy", 12) && !strcmp(own, ".ab.xy.axyxy"));

  REFUSED(FERRY_COPY_OVERLAP, "overlap", ferry_shared_copy(queue, shared + 1, shared, 2));
  REFUSED(FERRY_INVALID_VALUE, "not inside", ferry_shared_copy(queue, shared + 8, own, 5));
  REFUSED(FERRY_INVALID_VALUE, "address", ferry_shared_fill(queue, shared + 1, 2, "xy", 2));
  REFUSED(FERRY_INVALID_VALUE, "not that of", ferry_shared_fill(queue, own, 2, "x", 1));
  REFUSED(FERRY_INVALID_VALUE, "not from", ferry_shared_free(shared + 1));
  OK(ferry_shared_free(shared));
  REFUSED(FERRY_INVALID_VALUE, "has been freed", ferry_shared_free(shared));
}

static void host_access(void) {
  ferry_buffer buffer;
  char bytes[4];
  void *first, *second;
  OK(ferry_buffer_create(device, FERRY_BUFFER_HOST_READ_ONLY | FERRY_BUFFER_PINNED, 4, "abcd", &buffer));
  REFUSED(FERRY_INVALID_OPERATION, "READ_ONLY", ferry_write(queue, buffer, 0, "xy", 2));
  REFUSED(FERRY_INVALID_OPERATION, "READ_ONLY", ferry_map(queue, buffer, FERRY_MAP_OVERWRITE, 0, 2, &first));
  OK(ferry_fill(queue, buffer, 2, 2, "z", 1));
  CHECK(holds(buffer, "abzz", 4));
  OK(ferry_buffer_create(device, FERRY_BUFFER_HOST_NO_ACCESS, 4, NULL, &buffer));
  REFUSED(FERRY_INVALID_OPERATION, "NO_ACCESS", ferry_read(queue, bytes, buffer, 0, 4));
  REFUSED(FERRY_INVALID_OPERATION, "NO_ACCESS", ferry_map(queue, buffer, 0, 0, 4, &first));

  buffer = buffer_of(4, "abcd");
  OK(ferry_map(queue, buffer, FERRY_MAP_WRITE, 0, 2, &first));
  REFUSED(FERRY_INVALID_OPERATION, "mapped for writing", ferry_map(queue, buffer, FERRY_MAP_WRITE, 1, 2, &second));
  OK(ferry_map(queue, buffer, FERRY_MAP_OVERWRITE, 2, 2, &second));
  OK(ferry_queue_finish(queue));
  *(char *)first = 'A', memcpy(second, "CD", 2);
  OK(ferry_unmap(queue, buffer, first));
  OK(ferry_unmap(queue, buffer, second));
  REFUSED(FERRY_INVALID_VALUE, "unmapped", ferry_unmap(queue, buffer, first));
  CHECK(holds(buffer, "AbCD", 4));
}

static void order(void) {
  ferry_queue other;
  ferry_event written, copied;
  int has_happened;
  uint64_t before, after, host, when;
  ferry_buffer first = buffer_of(4, "...."), second = buffer_of(4, "....");
  OK(ferry_queue_create(device, &other));
  OK(ferry_device_timestamps(device, &before, &host));
  close_gate(other);
  OK(ferry_write(other, first, 0, "late", 4));
  OK(ferry_event_record(other, 0, &written));
  OK(ferry_queue_release(other));
  OK(ferry_queue_follow(queue, written));
  OK(ferry_copy(queue, second, 0, first, 0, 4));
  OK(ferry_event_record(queue, 1, &copied));
  OK(ferry_event_query(copied, &has_happened));
  CHECK(!has_happened);
  open_gate();
  // Nobody waits, and it gets done all the same.
  while (!has_happened) OK(ferry_event_query(copied, &has_happened));
  CHECK(holds(second, "late", 4));
  OK(ferry_event_time(copied, &when));
  OK(ferry_device_timestamps(device, &after, &host));
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  CHECK(before <= when && when <= after && now.tv_sec * 1000000000ull + now.tv_nsec - host < 30000000000);
  REFUSED(FERRY_INVALID_VALUE, "timed", ferry_event_time(written, &when));
}

static void released_while_queued(void) {
  char bytes[5] = "";
  ferry_buffer whole = buffer_of(8, "abcdefgh"), part;
  OK(ferry_buffer_part(whole, 4, 4, &part));
  OK(ferry_buffer_release(whole));
  close_gate(queue);
  OK(ferry_read(queue, bytes, part, 0, 4));
  OK(ferry_buffer_release(part));
  open_gate();
  for (int i = 0; i < 8; i++) buffer_of(8, "--------");
  OK(ferry_queue_finish(queue));
  CHECK(!strcmp(bytes, "efgh"));
}

static void two_devices(void) {
  ferry_device other;
  ferry_buffer there, here = buffer_of(4, "....");
  OK(ferry_device_get(1, &other));
  OK(ferry_buffer_create(other, 0, 4, "abcd", &there));
  OK(ferry_copy(queue, here, 1, there, 1, 2));
  CHECK(holds(here, ".bc.", 4));
  REFUSED(FERRY_OTHER_DEVICE, "device 1", ferry_fill(queue, there, 0, 4, "x", 1));
  REFUSED(FERRY_DEVICE_NOT_FOUND, "there are 2", ferry_device_get(2, &other));
}

static void small_device(void) {
  ferry_buffer buffer, another;
  // Each is released while its fill is queued, and the next needs its room.
  for (int i = 0; i < 6; i++) {
    OK(ferry_fill(queue, buffer = buffer_of(40 << 20, NULL), 0, 1 << 20, "x", 1));
    OK(ferry_buffer_release(buffer));
  }
  buffer_of(40 << 20, NULL);
  REFUSED(FERRY_OUT_OF_MEMORY, "40 MiB", ferry_buffer_create(device, 0, 40 << 20, NULL, &another));
  REFUSED(FERRY_INVALID_BUFFER_SIZE, "64 MiB", ferry_buffer_create(device, 0, 65 << 20, NULL, &another));
}

static void count(void *counter) { ++*(int *)counter; }
static int calls;

static void *share_the_queue(void *number) {
  for (long round = 0; round < 200; round++) {
    long value = (long)number << 32 | round, seen = 0;
    ferry_buffer buffer = buffer_of(round % 16 ? 64 : 1 << 19, NULL);
    OK(ferry_fill(queue, buffer, 0, round % 16 ? 64 : 1 << 19, &value, 8));
    OK(ferry_queue_call(queue, count, &calls));
    OK(ferry_read(queue, &seen, buffer, 56, 8));
    OK(ferry_buffer_release(buffer));
    OK(ferry_queue_finish(queue));
    CHECK(seen == value);
  }
  return NULL;
}

static void threads(void) {
  pthread_t all[8];
  for (long i = 0; i < 8; i++) pthread_create(&all[i], NULL, share_the_queue, (void *)i);
  for (int i = 0; i < 8; i++) pthread_join(all[i], NULL);
  CHECK(calls == 8 * 200);
}

static void bad_input(void) {
  ferry_buffer buffer = buffer_of(8, "abcdefgh"), stale = buffer_of(8, NULL), made;
  char bytes[8];
  OK(ferry_buffer_release(stale));
  REFUSED(FERRY_INVALID_BUFFER, "released", ferry_buffer_release(stale));
  REFUSED(FERRY_INVALID_BUFFER, "released", ferry_copy(queue, buffer, 0, stale, 0, 8));
  REFUSED(FERRY_INVALID_BUFFER, "is null", ferry_read(queue, bytes, NULL, 0, 8));
  REFUSED(FERRY_INVALID_BUFFER, "is no buffer", ferry_read(queue, bytes, (ferry_buffer)queue, 0, 8));
  REFUSED(FERRY_INVALID_QUEUE, "ferry_fill: ", ferry_fill((ferry_queue)buffer, buffer, 0, 8, "x", 1));
  REFUSED(FERRY_INVALID_EVENT, "is no event", ferry_event_wait((ferry_event)bytes));
  REFUSED(FERRY_INVALID_DEVICE, "is no device", ferry_buffer_create((ferry_device)bytes, 0, 8, NULL, &made));
  REFUSED(FERRY_INVALID_BUFFER_SIZE, "0 bytes", ferry_buffer_create(device, 0, 0, NULL, &made));
  REFUSED(FERRY_INVALID_VALUE, "flags", ferry_buffer_create(device, 3 << 7, 8, NULL, &made));
  REFUSED(FERRY_INVALID_VALUE, "is null", ferry_buffer_create(device, 0, 8, NULL, NULL));
  REFUSED(FERRY_INVALID_VALUE, "is null", ferry_write(queue, buffer, 0, NULL, 8));
  REFUSED(FERRY_INVALID_VALUE, "is null", ferry_fill(queue, buffer, 0, 8, NULL, 1));
  REFUSED(FERRY_INVALID_VALUE, "is null", ferry_device_timestamps(device, NULL, NULL));
  REFUSED(FERRY_INVALID_VALUE, "not inside", ferry_write(queue, buffer, SIZE_MAX - 1, bytes, 4));
  REFUSED(FERRY_INVALID_VALUE, "not inside", ferry_write(queue, buffer, 4, bytes, SIZE_MAX - 1));
  REFUSED(FERRY_INVALID_VALUE, "not inside", ferry_buffer_part(buffer, 4, 5, &made));
  ferry_layout dense = {{0, 0, 0}, 0, 0}, wrapping = {{0, 0, 0}, SIZE_MAX / 2 + 1, 0}, far = {{0, 0, 2}, 1, 1ul << 63};
  size_t region[3] = {1, 3, 1};
  REFUSED(FERRY_INVALID_VALUE, "add up", ferry_write_rect(queue, buffer, &wrapping, bytes, &dense, region));
  REFUSED(FERRY_INVALID_VALUE, "add up", ferry_write_rect(queue, buffer, &dense, bytes, &far, region));
  REFUSED(FERRY_INVALID_VALUE, "is null", ferry_write_rect(queue, buffer, NULL, bytes, &dense, region));
  REFUSED(FERRY_INVALID_VALUE, "is null", ferry_write_rect(queue, buffer, &dense, bytes, &dense, NULL));
  CHECK(holds(buffer, "abcdefgh", 8));
}

int main(int argc, char **argv) {
  sem_init(&gate, 0, 0);
  CASE(content_size);
  CASE(boxes_filled);
  CASE(shared_memory);
  CASE(host_access);
  CASE(order);
  CASE(released_while_queued);
  CASE(two_devices);
  CASE(small_device);
  CASE(threads);
  CASE(bad_input);
  return 2;
}
