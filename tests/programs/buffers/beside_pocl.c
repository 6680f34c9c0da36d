// Seeded random operations, many of them wrong, on Ferry and on PoCL. The statuses and the bytes must agree.
// @case small
// @case large
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>

#include "common.h"

/* Two buffers, and two overlapping parts of the first. */
enum { WHOLE = 2, BUFFERS = 4 };
static size_t size, sizes[BUFFERS], scale;
static ferry_buffer ours[BUFFERS];
static cl_mem theirs[BUFFERS];
static cl_command_queue their_queue;
static unsigned char *our_host, *their_host;
static char described[512];

static size_t below(size_t limit) {
  static uint64_t state = 2016;
  state = state * 6364136223846793005 + 1442695040888963407;
  return (state >> 33) % limit;
}
static int rarely(void) { return !below(12); }

static void open_pocl(void) {
  cl_platform_id platforms[16];
  cl_device_id cpu = NULL;
  cl_uint count = 0;
  clGetPlatformIDs(16, platforms, &count);
  for (cl_uint i = 0; i < count && !cpu; i++) {
    char name[256];
    clGetPlatformInfo(platforms[i], CL_PLATFORM_NAME, sizeof name, name, NULL);
    if (strstr(name, "Portable")) clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_CPU, 1, &cpu, NULL);
  }
  CHECK(cpu);
  cl_context context = clCreateContext(NULL, 1, &cpu, NULL, NULL, NULL);
  their_queue = clCreateCommandQueueWithProperties(context, cpu, NULL, NULL);
  our_host = malloc(2 * size), their_host = malloc(2 * size);
  for (int i = 0; i < WHOLE; i++) {
    for (size_t at = 0; at < 2 * size; at++) our_host[at] = their_host[at] = below(256);
    ours[i] = buffer_of(sizes[i] = size, our_host);
    theirs[i] = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, size, their_host, NULL);
  }
  for (int i = WHOLE; i < BUFFERS; i++) {
    cl_buffer_region part = {size / 8 * (i - 1), sizes[i] = size / 2};
    OK(ferry_buffer_part(ours[0], part.origin, part.size, &ours[i]));
    theirs[i] = clCreateSubBuffer(theirs[0], 0, CL_BUFFER_CREATE_TYPE_REGION, &part, NULL);
  }
}

static ferry_layout some_layout(const size_t region[3]) {
  ferry_layout layout = {{below(24), below(3), below(2)}, 0, 0};
  if (below(4)) layout.row_pitch = region[0] + below(20) - (region[0] && rarely());
  size_t row = layout.row_pitch ? layout.row_pitch : region[0];
  if (below(3)) layout.slice_pitch = row * (region[1] + below(3) - (region[1] && rarely())) + rarely();
  return layout;
}

static int agree(int our_status, int their_status) {
  // OpenCL leaves open which fault a copy with two of them is refused for.
  if (our_status == their_status || (our_status == FERRY_INVALID_VALUE && their_status == FERRY_COPY_OVERLAP))
    return our_status;
  fprintf(stderr, "%s: Ferry gives %d (%s), PoCL %d\n", described, our_status, ferry_last_error(), their_status);
  exit(1);
}
#define DESCRIBE(...) snprintf(described, sizeof described, __VA_ARGS__)
#define NO_EVENTS 0, NULL, NULL

static size_t start_of_row(const ferry_layout *layout, const size_t region[3], size_t index) {
  size_t row = layout->row_pitch ? layout->row_pitch : region[0];
  size_t slice = layout->slice_pitch ? layout->slice_pitch : row * region[1];
  return (layout->origin[2] + index / region[1]) * slice + (layout->origin[1] + index % region[1]) * row +
         layout->origin[0];
}

static int share_a_byte(const ferry_layout *a, const ferry_layout *b, const size_t region[3]) {
  for (size_t i = 0; i < region[1] * region[2]; i++)
    for (size_t j = 0; j < region[1] * region[2]; j++)
      if ((size_t)labs((long)(start_of_row(a, region, i) - start_of_row(b, region, j))) < region[0]) return 1;
  return 0;
}

static int rectangle(int kind) {
  size_t region[3] = {below(40 * scale) + !rarely(), below(6 * scale) + !rarely(), below(4) + !rarely()};
  int dst = below(WHOLE), src = below(WHOLE);
  ferry_layout to = some_layout(region), from = some_layout(region);
  if (rarely()) to.origin[2] = from.origin[2] = below(12);
  if (kind == 2 && dst == src && !rarely()) from.row_pitch = to.row_pitch, from.slice_pitch = to.slice_pitch;
  DESCRIBE("rectangle %d of %zu,%zu,%zu to %d at %zu,%zu,%zu by %zu,%zu from %d at %zu,%zu,%zu by %zu,%zu", kind,
           region[0], region[1], region[2], dst, to.origin[0], to.origin[1], to.origin[2], to.row_pitch,
           to.slice_pitch, src, from.origin[0], from.origin[1], from.origin[2], from.row_pitch, from.slice_pitch);
  // Neither knows where the host's memory ends.
  size_t rows = region[1] * region[2];
  if (kind < 2 && rows && start_of_row(kind ? &from : &to, region, rows - 1) + region[0] > 2 * size) return 1;
  if (kind == 0)
    return agree(ferry_read_rect(queue, our_host, &to, ours[src], &from, region),
                 clEnqueueReadBufferRect(their_queue, theirs[src], 0, from.origin, to.origin, region, from.row_pitch,
                                         from.slice_pitch, to.row_pitch, to.slice_pitch, their_host, NO_EVENTS));
  if (kind == 1)
    return agree(ferry_write_rect(queue, ours[dst], &to, our_host, &from, region),
                 clEnqueueWriteBufferRect(their_queue, theirs[dst], 0, to.origin, from.origin, region, to.row_pitch,
                                          to.slice_pitch, from.row_pitch, from.slice_pitch, their_host, NO_EVENTS));
  int our_status = ferry_copy_rect(queue, ours[dst], &to, ours[src], &from, region);
  // PoCL 3.1 lets an empty box through here, and some that do overlap.
  if (!region[0] || !rows) return agree(our_status, CL_INVALID_VALUE);
  if (our_status == FERRY_COPY_OVERLAP && dst == src && share_a_byte(&to, &from, region)) return our_status;
  int their_status = clEnqueueCopyBufferRect(their_queue, theirs[src], theirs[dst], from.origin, to.origin, region,
                                             from.row_pitch, from.slice_pitch, to.row_pitch, to.slice_pitch, NO_EVENTS);
  // PoCL 3.1 also refuses some boxes that interleave without a common byte, which OpenCL allows.
  if (!our_status && their_status == CL_MEM_COPY_OVERLAP && !share_a_byte(&to, &from, region)) {
    size_t zero[3] = {0};
    void *between = malloc(size);
    their_status = clEnqueueReadBufferRect(their_queue, theirs[src], 1, from.origin, zero, region, from.row_pitch,
                                           from.slice_pitch, 0, 0, between, NO_EVENTS) ||
                   clEnqueueWriteBufferRect(their_queue, theirs[dst], 1, to.origin, zero, region, to.row_pitch,
                                            to.slice_pitch, 0, 0, between, NO_EVENTS);
    free(between);
  }
  return agree(our_status, their_status);
}

static int fill(void) {
  unsigned char pattern[256];
  for (int i = 0; i < 256; i++) pattern[i] = below(256);
  int dst = below(BUFFERS);
  size_t unit = rarely() ? below(257) : 1u << below(8), step = unit + !unit;
  size_t offset = below(sizes[dst] / step) * step + rarely(), len = (1 + below(sizes[dst] / step / 2)) * step + rarely();
  DESCRIBE("fill of %d at %zu, %zu bytes by %zu", dst, offset, len, unit);
  return agree(ferry_fill(queue, ours[dst], offset, len, pattern, unit),
               clEnqueueFillBuffer(their_queue, theirs[dst], pattern, unit, offset, len, NO_EVENTS));
}

static int copy(void) {
  int dst = below(BUFFERS), src = below(BUFFERS);
  size_t to = below(sizes[dst]), from = below(sizes[src]), len = rarely() ? 0 : below(size / 3);
  DESCRIBE("copy of %zu bytes to %d at %zu from %d at %zu", len, dst, to, src, from);
  // PoCL 3.1 holds a part only to its parent's end.
  if ((dst >= WHOLE && to + len > sizes[dst]) || (src >= WHOLE && from + len > sizes[src]))
    return agree(ferry_copy(queue, ours[dst], to, ours[src], from, len), CL_INVALID_VALUE);
  return agree(ferry_copy(queue, ours[dst], to, ours[src], from, len),
               clEnqueueCopyBuffer(their_queue, theirs[src], theirs[dst], from, to, len, NO_EVENTS));
}

static int map(void) {
  int which = below(WHOLE), their_status;
  unsigned flags = rarely() ? 5 + below(3) : 1 + below(4);
  size_t offset = below(size), len = rarely() ? 0 : below(size / 3);
  DESCRIBE("map %u of %d at %zu, %zu bytes", flags, which, offset, len);
  unsigned char *our, *their;
  // PoCL 3.1 lets these flags through.
  if (flags > FERRY_MAP_OVERWRITE)
    return agree(ferry_map(queue, ours[which], flags, offset, len, (void **)&our), CL_INVALID_VALUE);
  their = clEnqueueMapBuffer(their_queue, theirs[which], 1, flags, offset, len, NO_EVENTS, &their_status);
  if (agree(ferry_map(queue, ours[which], flags, offset, len, (void **)&our), their_status)) return 1;
  OK(ferry_queue_finish(queue));
  CHECK(flags == FERRY_MAP_OVERWRITE || !memcmp(our, their, len));
  size_t step = flags == FERRY_MAP_OVERWRITE ? 1 : 97;
  for (size_t at = 0; at < len && flags != FERRY_MAP_READ; at += step) our[at] = their[at] = below(256);
  int wrong = rarely();
  int status = agree(ferry_unmap(queue, ours[which], our + wrong),
                     clEnqueueUnmapMemObject(their_queue, theirs[which], their + wrong, NO_EVENTS));
  if (wrong)
    agree(ferry_unmap(queue, ours[which], our), clEnqueueUnmapMemObject(their_queue, theirs[which], their, NO_EVENTS));
  return status;
}

static void compare(void) {
  unsigned char *expected = malloc(size);
  for (int i = 0; i < WHOLE; i++) {
    CHECK(!clEnqueueReadBuffer(their_queue, theirs[i], 1, 0, size, expected, NO_EVENTS));
    if (!holds(ours[i], expected, size) || memcmp(our_host, their_host, 2 * size))
      fprintf(stderr, "the bytes differ, by %s\n", described), exit(1);
  }
  free(expected);
}

static void run(int rounds) {
  int accepted[6] = {0}, refused[6] = {0};
  open_pocl();
  for (int round = 0; round < rounds; round++) {
    int kind = below(6), status = kind < 3 ? rectangle(kind) : kind == 3 ? fill() : kind == 4 ? copy() : map();
    (status ? refused : accepted)[kind]++;
    if (round % 8 == 7) compare();
  }
  for (int kind = 0; kind < 6; kind++) CHECK(accepted[kind] > rounds / 50 && refused[kind] > rounds / 50);
}

static void small(void) { size = 2048, scale = 1, run(8000); }
/* Large enough to be queued, and shared among cores. */
static void large(void) { size = 2 << 20, scale = 40, run(320); }

int main(int argc, char **argv) {
  CASE(small);
  CASE(large);
  return 2;
}
