/* What liboffload's calls cost. `liboffload CASE` prints the median of 9 batches, in ns (64M: ms).
 * With -DKERNELS it is the device code, which the program expects beside itself as NAME.so. */
#ifdef KERNELS
#include <ferry/kernel.h>

FERRY_KERNEL(count_up, (int *, values)) { values[ferry_global_id(0)]++; }
#else
#include <ferry/liboffload.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { BATCHES = 9, LARGE = 64 << 20 };
static const char *wanted;
static ol_device_handle_t device, host;

static void must(ol_result_t result) {
  if (result) fprintf(stderr, "%s\n", result->Details), exit(1);
}

static bool note(ol_device_handle_t one, void *unused) {
  ol_device_type_t type;
  must(olGetDeviceInfo(one, OL_DEVICE_INFO_TYPE, sizeof type, &type));
  *(type == OL_DEVICE_TYPE_HOST ? &host : &device) = one;
  return !unused;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e9 + time.tv_nsec;
}

static int by_value(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* `finish` is timed too, so queued work cannot escape the clock. `right` may use `runs`. */
#define CASE(name, repeats, work, finish, right)                                                   \
  if (!strcmp(wanted, name)) {                                                                     \
    double nanos[BATCHES + 1];                                                                     \
    int runs = 0;                                                                                  \
    for (int batch = 0; batch <= BATCHES; batch++) {                                               \
      double start = now();                                                                        \
      for (int i = 0; i < (repeats); i++, runs++) (void)(work);                                    \
      (void)(finish);                                                                              \
      nanos[batch] = (now() - start) / (repeats);                                                  \
    }                                                                                              \
    qsort(nanos + 1, BATCHES, sizeof *nanos, by_value);                                            \
    if (runs && !(right)) return printf("%s WRONG\n", name), 1;                                    \
    return printf("%s %.2f\n", name, nanos[1 + BATCHES / 2] / (strstr(name, "64M") ? 1e6 : 1)), 0; \
  }

static int first_of(const int *on_device) {
  int value;
  must(olMemcpy(NULL, &value, host, on_device, device, sizeof value));
  return value;
}

static void count(void *counter) { ++*(int *)counter; }

int main(int argc, char **argv) {
  static char image[1 << 20];
  char path[4096], name[256];
  snprintf(path, sizeof path, "%s.so", argv[0]);
  FILE *file = fopen(path, "rb");
  if (argc != 2 || !file) return fprintf(stderr, "give a case, and build %s\n", path), 2;
  size_t image_size = fread(image, 1, sizeof image, file);
  int *in = calloc(LARGE, 1), *out = calloc(LARGE, 1), *memory, calls = 0;
  wanted = argv[1], *in = 7;

  // Without a GPU, these are all that LLVM's library can run.
  CASE("ol_init_shut_down", 20, (must(olInit()), must(olShutDown())), 0, true)
  must(olInit());
  must(olIterateDevices(note, NULL));
  CASE("ol_device_name", 100000, must(olGetDeviceInfo(host, OL_DEVICE_INFO_NAME, sizeof name, name)), 0, *name)
  CASE("ol_host_copy_64", 100000, must(olMemcpy(NULL, out, host, in, host, 64)), 0, *out == 7)
  if (strstr(wanted, "64M")) memset(in + 1, 1, LARGE - sizeof *in);
  CASE("ol_host_copy_64M", 1, must(olMemcpy(NULL, out, host, in, host, LARGE)), 0, *out == 7)
  if (!device) return 0;

  ol_queue_handle_t queue;
  ol_event_handle_t event;
  ol_program_handle_t program;
  ol_symbol_handle_t kernel;
  ol_kernel_launch_size_args_t one = {1, {1, 1, 1}, {64, 1, 1}, 0}, many = {1, {65536, 1, 1}, {256, 1, 1}, 0};
  void *other;
  must(olCreateQueue(device, &queue));
  must(olMemAlloc(device, OL_ALLOC_TYPE_DEVICE, LARGE, (void **)&memory));
  must(olMemFill(NULL, memory, 1, "", 256));
  must(olCreateProgram(device, image, image_size, &program));
  must(olGetSymbol(program, "count_up", OL_SYMBOL_KIND_KERNEL, &kernel));
#define SYNC must(olSyncQueue(queue))
#define UPLOAD(queue, size) must(olMemcpy(queue, memory, device, in, host, size))
#define LAUNCH(queue, grid) must(olLaunchKernel(queue, device, kernel, &memory, sizeof memory, &grid))
#define ALLOC_FREE(type) (must(olMemAlloc(device, OL_ALLOC_TYPE_##type, 4096, &other)), must(olMemFree(other)))
  CASE("ol_alloc_free", 20000, ALLOC_FREE(DEVICE), 0, true)
  CASE("ol_alloc_free_managed", 20000, ALLOC_FREE(MANAGED), 0, true)
  CASE("ol_copy_64", 100000, UPLOAD(NULL, 64), 0, first_of(memory) == 7)
  CASE("ol_queued_copy_64", 100000, UPLOAD(queue, 64), SYNC, first_of(memory) == 7)
  CASE("ol_queued_fill_64", 100000, must(olMemFill(queue, memory, 4, in, 64)), SYNC, first_of(memory) == 7)
  CASE("ol_launch", 10000, LAUNCH(NULL, one), 0, first_of(memory) == runs)
  CASE("ol_queued_launch", 10000, LAUNCH(queue, one), SYNC, first_of(memory) == runs)
  CASE("ol_round_trip", 10000,
       (UPLOAD(queue, 256), LAUNCH(queue, one), must(olMemcpy(queue, out, host, memory, device, 256)), SYNC), 0,
       *out == 8)
  CASE("ol_event", 20000, (must(olCreateEvent(queue, &event)), must(olSyncEvent(event)), must(olDestroyEvent(event))),
       0, true)
  CASE("ol_host_function", 10000, must(olLaunchHostFunction(queue, count, &calls)), SYNC, calls == runs)
  CASE("ol_copy_64M", 1, UPLOAD(queue, LARGE), SYNC, first_of(memory) == 7)
  CASE("ol_fill_64M", 1, must(olMemFill(queue, memory, 4, in, LARGE)), SYNC, first_of(memory) == 7)
  CASE("ol_launch_64M", 1, LAUNCH(queue, many), SYNC, first_of(memory) == runs)
  return fprintf(stderr, "there is no case %s\n", wanted), 2;
}
#endif
