// Calls every entry of the x86-64 plugin as a loader would. With -DPLUGIN it is the image.
// @env FERRY_EMU_DEVICES=2
#ifdef PLUGIN
#include <unistd.h>
int omp_get_device_num(void);

long counter = 40;
void add(void *dyn_ptr, long *to, long amount) { (void)dyn_ptr, *to += amount; }
void number(void *dyn_ptr, long *out) { (void)dyn_ptr, *out = omp_get_device_num(); }
void count_up(void) { counter++; }
void await(void *dyn_ptr, volatile long *flag) {
  for ((void)dyn_ptr; !*flag;) usleep(100);
}
#else
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int failures;
static void *plugin;

static void check(int holds, const char *text, int line) {
  if (!holds) fprintf(stderr, "line %d: false: %s\n", line, text), failures++;
}
#define CHECK(...) check(!!(__VA_ARGS__), #__VA_ARGS__, __LINE__)

/* Every parameter is an integer or a pointer, so one type serves. Sizes must be written as long. */
#define ENTRY(type, name) ((type (*)())dlsym(plugin, "__tgt_rtl_" #name))
#define CALL(name, ...) ENTRY(int, name)(__VA_ARGS__)
#define OK(...) CHECK(CALL(__VA_ARGS__) == 0)
#define FAILS(...) CHECK(CALL(__VA_ARGS__) == -1)
#define ALLOC(device, size, kind) ENTRY(long *, data_alloc)(device, (long)(size), NULL, kind)
enum { DEVICE, HOST, SHARED, DEFAULT };

typedef struct { void *queue, *rest[6]; } Info;
typedef struct { char *start, *end; void *entries[2]; } Image;
typedef struct { uint32_t version, count; uint64_t rest[12]; } Launch;

static char bytes[1 << 20];
static Image image = {.start = bytes};

static void *load(int device) {
  void *binary = NULL;
  CHECK(CALL(is_valid_binary, &image) == 1);
  OK(init_device, device);
  OK(load_binary, device, &image, &binary);
  return binary;
}

static void *function(void *binary, const char *name) {
  void *kernel = NULL;
  OK(get_function, binary, name, &kernel);
  return kernel;
}

static int launch(int device, void *kernel, long *pointer, long amount, Info *info) {
  // The first argument arrives as a base and an offset.
  long args[] = {(long)pointer + 24, amount}, offsets[] = {-24, 0};
  return CALL(launch_kernel, device, kernel, args, offsets, &(Launch){.version = 3, .count = 2}, info);
}

static long value_at(int device, long *address) {
  long value = -1;
  OK(data_retrieve, device, &value, address, 8L);
  return value;
}

// @case copies_and_launches
static void copies_and_launches(void) {
  void *add = function(load(0), "add");
  for (int kind = DEVICE; kind <= DEFAULT; kind++) {
    long *memory = ALLOC(0, 8, kind), five = 5, got = 0;
    Info info = {0};
    OK(data_submit_async, 0, memory, &five, 8L, &info);
    CHECK(launch(0, add, memory, 2, &info) == 0);
    OK(data_retrieve_async, 0, &got, memory, 8L, &info);
    OK(synchronize, 0, &info);
    CHECK(got == 7 && !info.queue && (kind == DEVICE || kind == DEFAULT || *memory == 7));
    OK(data_delete, 0, memory, kind);
  }
}

// @case globals
static void globals(void) {
  void *binary = load(0);
  long *counter = NULL, *other = NULL;
  OK(get_global, binary, 8L, "counter", &counter);
  OK(get_global, load(1), 8L, "counter", &other);
  // A constructor comes as version 1, without dyn_ptr.
  OK(launch_kernel, 0, function(binary, "count_up"), NULL, NULL, &(Launch){.version = 1}, NULL);
  CHECK(value_at(0, counter) == 41 && value_at(1, other) == 40);
}

// @case exchange
static void exchange(void) {
  long *a = ALLOC(0, 16, DEVICE), *b = ALLOC(1, 16, DEVICE), values[] = {3, 4};
  Info info = {0};
  CHECK(CALL(is_data_exchangable, 0, 1) == 1 && CALL(is_data_exchangable, 0, 2) == 0);
  OK(data_submit, 0, a, values, 16L);
  OK(data_exchange, 0, a, 1, b, 16L);
  OK(data_exchange_async, 1, b + 1, 0, a, 8L, &info);
  OK(synchronize, 1, &info);
  CHECK(value_at(1, b) == 3 && value_at(0, a) == 4);
}

// @case events_order_queues
static void events_order_queues(void) {
  void *binary = load(0), *event;
  long *flag = ALLOC(0, 8, HOST), *value = ALLOC(0, 8, HOST);
  Info *first, *second;
  *flag = *value = 0;
  OK(init_async_info, 0, &first), OK(init_async_info, 0, &second);
  OK(create_event, 0, &event);
  OK(sync_event, 0, event);
  CHECK(launch(0, function(binary, "await"), flag, 0, first) == 0);
  OK(record_event, 0, event, first);
  OK(wait_event, 0, event, second);
  CHECK(launch(0, function(binary, "add"), value, 1, second) == 0);
  OK(query_async, 0, second);
  CHECK(second->queue && *value == 0);
  *flag = 1;
  OK(sync_event, 0, event);
  while (second->queue) OK(query_async, 0, second);
  CHECK(*value == 1);
  OK(synchronize, 0, first);
  OK(destroy_event, 0, event);
  free(first), free(second);
}

// Where copies are gathered, they must still act in the order given.
// @case overlapping_copies
static void overlapping_copies(void) {
  long *memory = ALLOC(0, 8 * 2000, DEVICE), ones[] = {1, 1, 1, 1}, twos[] = {2, 2}, three = 3, four = 4, got[5];
  static long many[2000], back[2000];
  Info info = {0};
  OK(data_submit_async, 0, memory, ones, 32L, &info);
  OK(data_submit_async, 0, memory + 3, &four, 8L, &info);
  OK(data_submit_async, 0, memory + 3, &three, 8L, &info);
  OK(data_submit_async, 0, memory + 1, &four, 8L, &info);
  OK(data_submit_async, 0, memory, twos, 16L, &info);
  OK(data_retrieve_async, 0, got, memory, 32L, &info);
  OK(data_retrieve_async, 0, got, memory + 2, 8L, &info);
  OK(data_submit_async, 0, memory + 3, &four, 8L, &info);
  OK(data_retrieve_async, 0, got + 4, memory + 3, 8L, &info);
  OK(synchronize, 0, &info);
  CHECK(!memcmp(got, (long[]){1, 2, 1, 3, 4}, sizeof got));
  for (int i = 0; i < 2000; i++) many[i] = i, OK(data_submit_async, 0, memory + 1999 - i, many + i, 8L, &info);
  for (int i = 0; i < 2000; i++) OK(data_retrieve_async, 0, back + i, memory + 1999 - i, 8L, &info);
  while (info.queue) OK(query_async, 0, &info);
  CHECK(!memcmp(many, back, sizeof many));
}

// As when one thread maps data, and another finds it mapped before the first has waited.
// @case events_order_uploads
static void events_order_uploads(void) {
  void *add = function(load(0), "add"), *event;
  long *memory = ALLOC(0, 8, DEVICE), five = 5;
  Info first = {0}, second = {0};
  OK(create_event, 0, &event);
  OK(data_submit_async, 0, memory, &five, 8L, &first);
  OK(record_event, 0, event, &first);
  OK(wait_event, 0, event, &second);
  CHECK(launch(0, add, memory, 2, &second) == 0);
  OK(record_event, 0, event, &second);
  OK(sync_event, 0, event);
  CHECK(value_at(0, memory) == 7);
  OK(synchronize, 0, &first), OK(synchronize, 0, &second);
  CHECK(value_at(0, memory) == 7);
}

// @case memory_for_a_replay
static void memory_for_a_replay(void) {
  long offset = -1, nine = 9;
  OK(initialize_record_replay, 0, 4096L, NULL, 0, 0, &offset);
  long *first = ALLOC(0, 32, DEVICE), *second = ALLOC(0, 8, DEVICE);
  OK(data_submit, 0, second, &nine, 8L);
  CHECK(offset == 0 && second == first + 4 && value_at(0, first + 4) == 9);
  OK(data_delete, 0, second, DEVICE);
  FAILS(initialize_record_replay, 0, -1L, NULL, 0, 0, &offset);
}

// @case device_offset
static void device_offset(void) {
  OK(set_device_offset, 3);
  long *out = ALLOC(1, 8, DEVICE);
  CHECK(launch(1, function(load(1), "number"), out, 0, NULL) == 0);
  CHECK(value_at(1, out) == 4 && CALL(number_of_devices) == 2);
}

// @case locks
// @stderr overlap
static void locks(void) {
  static char host[4096];
  char *locked = NULL;
  OK(data_lock, 0, host, 1000L, &locked);
  CHECK(locked == host);
  FAILS(data_lock, 0, host + 999, 2L, &locked);
  OK(data_notify_mapped, 0, host + 10, 10L);
  OK(data_notify_mapped, 0, host + 2000, 10L);
  OK(data_unlock, 0, host);
  // The mapping keeps the range locked.
  FAILS(data_lock, 0, host + 999, 2L, &locked);
  OK(data_notify_unmapped, 0, host + 10);
  FAILS(data_unlock, 0, host);
  FAILS(data_unlock, 0, host + 2000);
  OK(data_notify_unmapped, 0, host + 2000);
}

// @case mappings_lock_on_request
// @env LIBOMPTARGET_LOCK_MAPPED_HOST_BUFFERS=mandatory
static void mappings_lock_on_request(void) {
  static char host[4096];
  OK(data_notify_mapped, 0, host, 100L);
  FAILS(data_notify_mapped, 0, host + 50, 100L);
  OK(data_notify_unmapped, 0, host);
  OK(data_notify_mapped, 0, host + 50, 100L);
}

// @case zero_copy
// @env OMPX_APU_MAPS=1
static void zero_copy(void) { CHECK(CALL(use_auto_zero_copy, 0) == !strcmp(getenv("FERRY_DEVICE"), "host")); }

// @case requirements
static void requirements(void) {
  CHECK(CALL(use_auto_zero_copy, 0) == 0 && CALL(supports_empty_images) == 1);
  CHECK(ENTRY(long, init_requires)(8L) == 0 && CALL(use_auto_zero_copy, 0) == 0);
  CHECK(CALL(init_device, 0) == (strcmp(getenv("FERRY_DEVICE"), "host") ? -1 : 0));
}

// @case information
// @stderr region add
static void information(void) {
  void *handles[2] = {0};
  const char *complaint = NULL;
  OK(init_device_info, 0, handles, &complaint);
  CHECK(complaint && !*complaint);
  CALL(set_info_flag, 0x10);
  CHECK(launch(0, function(load(0), "add"), ALLOC(0, 8, DEVICE), 0, NULL) == 0);
}

static void description(void) { CALL(print_device_info, 1); }

// @case mistakes
// @stderr __tgt_rtl_init_device: there is no device 2
// @stderr truncated
// @stderr lacks `absent`
static void mistakes(void) {
  void *binary = load(0), *add = function(binary, "add"), *event, *out = NULL;
  long *memory = ALLOC(0, 64, DEVICE), zeros[9] = {0};
  Image cut = {.start = bytes, .end = bytes + 100};
  OK(data_submit, 0, memory, zeros, 64L);
  FAILS(init_device, 2), FAILS(init_device, -1);
  CHECK(!CALL(is_valid_binary, &cut) && !CALL(is_valid_binary, NULL));
  FAILS(load_binary, 0, &cut, &out), FAILS(load_binary, 0, &image, NULL);
  FAILS(get_function, binary, "absent", &out), FAILS(get_function, add, "add", &out);
  FAILS(get_global, binary, 16L, "counter", &out), FAILS(get_global, NULL, 8L, "counter", &out);
  CHECK(!ALLOC(0, -1, DEVICE) && !ALLOC(0, 1L << 60, DEVICE) && !ALLOC(0, 8, 4));
  FAILS(data_submit, 0, memory, zeros, 65L), FAILS(data_submit, 0, memory, NULL, 8L);
  FAILS(data_submit_async, 0, memory, zeros, 65L, &(Info){0});
  FAILS(data_retrieve, 0, zeros, memory, -8L), FAILS(data_exchange, 0, memory, 0, memory + 1, 16L);
  CHECK(launch(1, add, memory, 1, NULL) == -1 && launch(0, binary, memory, 1, NULL) == -1);
  CHECK(launch(0, add, memory, 1, &(Info){.queue = &out}) == -1);
  FAILS(launch_kernel, 0, add, zeros, zeros, &(Launch){.version = 99, .count = 2}, NULL);
  CHECK(!out && value_at(0, memory) == 0);
  FAILS(data_delete, 0, memory + 1, DEVICE), OK(data_delete, 0, memory, DEVICE), FAILS(data_delete, 0, memory, DEVICE);
  OK(create_event, 0, &event), OK(destroy_event, 0, event);
  FAILS(destroy_event, 0, event), FAILS(sync_event, 0, event), FAILS(record_event, 0, binary, NULL);
  FAILS(synchronize, 0, NULL);
}

#define CASE(function) \
  if (!strcmp(argv[1], #function)) return function(), failures != 0

int main(int argc, char **argv) {
  char path[4096];
  snprintf(path, sizeof path, "%s.so", argv[0]);
  FILE *file = fopen(path, "rb");
  plugin = dlopen("libomptarget.rtl.x86_64.so", RTLD_NOW);
  if (argc < 2 || !file || !plugin) return 2;
  image.end = bytes + fread(bytes, 1, sizeof bytes, file);
  fclose(file);
  OK(init_plugin);
  CASE(copies_and_launches);
  CASE(globals);
  CASE(exchange);
  CASE(events_order_queues);
  CASE(overlapping_copies);
  CASE(events_order_uploads);
  CASE(memory_for_a_replay);
  CASE(device_offset);
  CASE(locks);
  CASE(mappings_lock_on_request);
  CASE(zero_copy);
  CASE(requirements);
  CASE(information);
  CASE(description);
  CASE(mistakes);
  return 2;
}
#endif
