/* What the liboffload test programs share. */
#include <ferry/liboffload.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static atomic_int failures;
static ol_device_handle_t device, second_device, host;
static ol_queue_handle_t queue;

static inline void check(int holds, const char *text, int line) {
  if (!holds) fprintf(stderr, "line %d: false: %s\n", line, text), failures++;
}
#define CHECK(...) check(!!(__VA_ARGS__), #__VA_ARGS__, __LINE__)

static inline void expect(ol_errc_t code, ol_result_t result, const char *text, int line) {
  if (result ? result->Code == code && code && *result->Details : !code) return;
  fprintf(stderr, "line %d: %s gave %d (%s), not %d\n", line, text, result ? result->Code : 0,
          result ? result->Details : "success", code);
  failures++;
}
#define OK(...) expect(OL_ERRC_SUCCESS, __VA_ARGS__, #__VA_ARGS__, __LINE__)
#define FAILS(code, ...) expect(OL_ERRC_##code, __VA_ARGS__, #__VA_ARGS__, __LINE__)

/* INFO(uint32_t, Device, handle, OL_DEVICE_INFO_VENDOR_ID), which also checks the size. */
#define INFO(type, Object, handle, property)                                                       \
  __extension__({                                                                                  \
    type value_;                                                                                   \
    size_t size_ = 0;                                                                              \
    memset(&value_, 0, sizeof value_);                                                             \
    OK(olGet##Object##InfoSize(handle, property, &size_));                                         \
    OK(olGet##Object##Info(handle, property, sizeof value_, &value_));                             \
    CHECK(size_ == sizeof value_);                                                                 \
    value_;                                                                                        \
  })

static inline bool note_device(ol_device_handle_t one, void *unused) {
  (void)unused;
  if (INFO(ol_device_type_t, Device, one, OL_DEVICE_INFO_TYPE) == OL_DEVICE_TYPE_HOST) host = one;
  else if (!device) device = one;
  else second_device = one;
  return true;
}

static inline void begin(void) {
  device = second_device = NULL;
  OK(olInit());
  OK(olIterateDevices(note_device, NULL));
  OK(olCreateQueue(device, &queue));
}

static inline void *allocate(ol_alloc_type_t type, size_t size) {
  void *memory = NULL;
  OK(olMemAlloc(device, type, size, &memory));
  return memory;
}

static inline int read_int(const int *on_device) {
  int value = -1;
  OK(olMemcpy(NULL, &value, host, on_device, device, sizeof value));
  return value;
}

/* A host function that holds its queue until the flag is set. */
static inline void hold(void *flag) {
  while (!*(atomic_bool *)flag) usleep(100);
}

static char image[4 << 20];
static size_t image_size;

/* kernels.c, built for the device. */
static inline ol_program_handle_t load(ol_device_handle_t on) {
  FILE *file = fopen(getenv("KERNELS"), "rb");
  ol_program_handle_t program = NULL;
  image_size = fread(image, 1, sizeof image, file);
  fclose(file);
  OK(olCreateProgram(on, image, image_size, &program));
  return program;
}

static inline ol_symbol_handle_t kernel(ol_program_handle_t program, const char *name) {
  ol_symbol_handle_t symbol = NULL;
  OK(olGetSymbol(program, name, OL_SYMBOL_KIND_KERNEL, &symbol));
  return symbol;
}

#define GRID(groups, items) (&(ol_kernel_launch_size_args_t){1, {groups, 1, 1}, {items, 1, 1}, 0})

typedef struct { int *values; int by; } Add;

/* In a `main(argc, argv)`: calls the function if the argument names it, or is "all". */
#define CASE(function)                                                                             \
  if (argc > 1 && (!strcmp(argv[1], #function) || !strcmp(argv[1], "all"))) {                      \
    begin(), function(), ran = true;                                                               \
    OK(olShutDown());                                                                              \
  }
static bool ran;
#define VERDICT (ran ? failures != 0 : 2)
