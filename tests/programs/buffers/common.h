/* What the tests of <ferry/device.h> share. */
#ifndef COMMON_H
#define COMMON_H
#include <ferry/device.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static ferry_device device;
static ferry_queue queue;

#define CHECK(...) \
  do { \
    if (__VA_ARGS__) break; \
    fprintf(stderr, "line %d: false: %s\nlast error: %s\n", __LINE__, #__VA_ARGS__, ferry_last_error()); \
    exit(1); \
  } while (0)
#define OK(...) CHECK((__VA_ARGS__) == FERRY_SUCCESS)
#define REFUSED(status, words, ...) CHECK((__VA_ARGS__) == (status) && strstr(ferry_last_error(), words))

/* In a `main(argc, argv)`: calls the function if the argument names it. */
#define CASE(function) \
  if (argc > 1 && !strcmp(argv[1], #function)) return open_device(), function(), 0

static inline void open_device(void) {
  OK(ferry_device_get(0, &device));
  OK(ferry_queue_create(device, &queue));
}

static inline ferry_buffer buffer_of(size_t size, const void *contents) {
  ferry_buffer buffer;
  OK(ferry_buffer_create(device, 0, size, contents, &buffer));
  return buffer;
}

static inline void fetch(void *dst, ferry_buffer src, size_t size) {
  OK(ferry_read(queue, dst, src, 0, size));
  OK(ferry_queue_finish(queue));
}

static inline int holds(ferry_buffer buffer, const void *expected, size_t size) {
  void *actual = malloc(size);
  fetch(actual, buffer, size);
  int same = !memcmp(actual, expected, size);
  return free(actual), same;
}
#endif
