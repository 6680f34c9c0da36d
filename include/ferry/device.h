/* Buffers, queues, programs and kernels on any of Ferry's devices. Link with -lferry-api.
 *
 * Any thread may call any function. One that is refused changes nothing, and ferry_last_error()
 * says why. A function that takes a queue only adds to it: the host memory that it names must stay
 * until that has run. Patterns and arguments are copied at once. A handle can be released while
 * queued work uses it.
 */
#ifndef FERRY_DEVICE_H
#define FERRY_DEVICE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The values are those of OpenCL. */
typedef enum ferry_status {
  FERRY_SUCCESS = 0,
  FERRY_DEVICE_NOT_FOUND = -1,
  FERRY_NO_COMPILER = -3,
  FERRY_OUT_OF_MEMORY = -4,
  FERRY_DEVICE_FAILED = -5,
  FERRY_COPY_OVERLAP = -8,
  FERRY_BUILD_FAILED = -11,
  FERRY_LINK_FAILED = -17,
  FERRY_INVALID_VALUE = -30,
  FERRY_INVALID_DEVICE = -33,
  FERRY_OTHER_DEVICE = -34,
  FERRY_INVALID_QUEUE = -36,
  FERRY_INVALID_BUFFER = -38,
  FERRY_INVALID_BINARY = -42,
  FERRY_INVALID_PROGRAM = -44,
  FERRY_INVALID_NAME = -46,
  FERRY_INVALID_KERNEL = -48,
  FERRY_INVALID_ARGUMENTS = -52,
  FERRY_INVALID_GRID = -54,
  FERRY_INVALID_EVENT = -58,
  FERRY_INVALID_OPERATION = -59,
  FERRY_INVALID_BUFFER_SIZE = -61
} ferry_status;

typedef struct ferry_device_ *ferry_device;
typedef struct ferry_queue_ *ferry_queue;
typedef struct ferry_event_ *ferry_event;
typedef struct ferry_buffer_ *ferry_buffer;
typedef struct ferry_binary_ *ferry_binary;
typedef struct ferry_program_ *ferry_program;
typedef struct ferry_kernel_ *ferry_kernel;

/* The cause of this thread's latest failure. It lasts until the next. */
const char *ferry_last_error(void);

/* Devices: those that FERRY_DEVICE names, else every GPU, else emu. */

typedef struct ferry_device_info {
  const char *kind; /* "emu", "host", "cuda" or "hip" */
  const char *name;
  const char *arch;
  uint64_t memory;
  uint32_t compute_units;
  uint32_t max_group_items;
  uint32_t max_group_size[3];
  uint32_t max_groups[3];
  uint32_t max_shared_bytes;
} ferry_device_info;

ferry_status ferry_device_count(unsigned *count);
ferry_status ferry_device_get(unsigned index, ferry_device *device);
ferry_status ferry_device_describe(ferry_device device, ferry_device_info *info);
/* One moment in nanoseconds, on the clock of events and on CLOCK_MONOTONIC. */
ferry_status ferry_device_timestamps(ferry_device device, uint64_t *device_time, uint64_t *host_time);

/* Queues run their operations in order. A wait reports what has failed meanwhile. */

ferry_status ferry_queue_create(ferry_device device, ferry_queue *queue);
/* Neither waits nor cancels. */
ferry_status ferry_queue_release(ferry_queue queue);
ferry_status ferry_queue_finish(ferry_queue queue);
/* Later operations wait for the event, which may be of any queue. */
ferry_status ferry_queue_follow(ferry_queue queue, ferry_event event);
/* Later operations wait for the function, which must not use a device. */
ferry_status ferry_queue_call(ferry_queue queue, void (*function)(void *), void *data);

/* It happens when all that was queued before has finished. */
ferry_status ferry_event_record(ferry_queue queue, int timed, ferry_event *event);
ferry_status ferry_event_release(ferry_event event);
ferry_status ferry_event_wait(ferry_event event);
ferry_status ferry_event_query(ferry_event event, int *has_happened);
/* Waits for a timed event. */
ferry_status ferry_event_time(ferry_event event, uint64_t *device_time);

/* Buffers */

enum {
  /* Host memory that the device reaches, instead of its own. */
  FERRY_BUFFER_PINNED = 1 << 4,
  /* At most one of these limits reads, writes and maps by the host. */
  FERRY_BUFFER_HOST_WRITE_ONLY = 1 << 7,
  FERRY_BUFFER_HOST_READ_ONLY = 1 << 8,
  FERRY_BUFFER_HOST_NO_ACCESS = 1 << 9
};

/* `contents` may be null. Otherwise it is copied before the call returns. */
ferry_status ferry_buffer_create(ferry_device device, unsigned flags, size_t size, const void *contents,
                                 ferry_buffer *buffer);
/* A sub-buffer, which keeps its parent's memory. */
ferry_status ferry_buffer_part(ferry_buffer parent, size_t offset, size_t size, ferry_buffer *part);
ferry_status ferry_buffer_release(ferry_buffer buffer);
/* Where kernels find it, and its size. Either output may be null. */
ferry_status ferry_buffer_describe(ferry_buffer buffer, uint64_t *address, size_t *size);

/* Where a box lies: byte x, row y and slice z are at z * slice_pitch + y * row_pitch + x. A pitch of 0 leaves no
 * gaps. A `region` counts bytes, rows and slices. */
typedef struct ferry_layout {
  size_t origin[3];
  size_t row_pitch, slice_pitch;
} ferry_layout;

ferry_status ferry_read(ferry_queue queue, void *dst, ferry_buffer src, size_t offset, size_t size);
ferry_status ferry_write(ferry_queue queue, ferry_buffer dst, size_t offset, const void *src, size_t size);
ferry_status ferry_copy(ferry_queue queue, ferry_buffer dst, size_t dst_offset, ferry_buffer src, size_t src_offset,
                        size_t size);
/* Copies no byte of `src` past the count in `content_size`: a uint64_t, read when the copy runs. */
ferry_status ferry_copy_with_size(ferry_queue queue, ferry_buffer dst, size_t dst_offset, ferry_buffer src,
                                  size_t src_offset, size_t size, ferry_buffer content_size);
/* The pattern's size is a power of two up to 128, and divides the offset and the size. */
ferry_status ferry_fill(ferry_queue queue, ferry_buffer dst, size_t offset, size_t size, const void *pattern,
                        size_t pattern_size);

ferry_status ferry_read_rect(ferry_queue queue, void *dst, const ferry_layout *dst_layout, ferry_buffer src,
                             const ferry_layout *src_layout, const size_t region[3]);
ferry_status ferry_write_rect(ferry_queue queue, ferry_buffer dst, const ferry_layout *dst_layout, const void *src,
                              const ferry_layout *src_layout, const size_t region[3]);
ferry_status ferry_copy_rect(ferry_queue queue, ferry_buffer dst, const ferry_layout *dst_layout, ferry_buffer src,
                             const ferry_layout *src_layout, const size_t region[3]);
/* The pattern's size also divides the width, the origin's x and the pitches. */
ferry_status ferry_fill_rect(ferry_queue queue, ferry_buffer dst, const ferry_layout *layout, const size_t region[3],
                             const void *pattern, size_t pattern_size);

enum {
  FERRY_MAP_READ = 1,
  FERRY_MAP_WRITE = 2,
  /* Alone: the host will set every byte, so none is fetched. */
  FERRY_MAP_OVERWRITE = 4
};

/* The pointer is known at once, and its bytes are ready when the operation has run. */
ferry_status ferry_map(ferry_queue queue, ferry_buffer buffer, unsigned flags, size_t offset, size_t size,
                       void **pointer);
ferry_status ferry_unmap(ferry_queue queue, ferry_buffer buffer, void *pointer);

/* Shared memory has one address on the host and on the device. Copies also take ordinary host memory. */

ferry_status ferry_shared_alloc(ferry_device device, size_t size, void **pointer);
ferry_status ferry_shared_free(void *pointer);
ferry_status ferry_shared_copy(ferry_queue queue, void *dst, const void *src, size_t size);
ferry_status ferry_shared_fill(ferry_queue queue, void *dst, size_t size, const void *pattern, size_t pattern_size);
ferry_status ferry_shared_copy_rect(ferry_queue queue, void *dst, const ferry_layout *dst_layout, const void *src,
                                    const ferry_layout *src_layout, const size_t region[3]);
ferry_status ferry_shared_fill_rect(ferry_queue queue, void *dst, const ferry_layout *layout, const size_t region[3],
                                    const void *pattern, size_t pattern_size);

/* Binaries: built code that is not loaded. Sources are C for emu and host, CUDA or HIP; <ferry/kernel.h> serves all. */

typedef struct ferry_header {
  const char *name, *text;
} ferry_header;

typedef struct ferry_source {
  const char *text;
  const char *name;    /* for the log, or null; on emu and host, one that ends in .cpp means C++ */
  const char *options; /* the compiler's, split as a shell would, or null */
  const ferry_header *headers;
  size_t header_count;
} ferry_source;

/* What the compiler or the linker printed in this thread's latest build, whether it failed or not. */
const char *ferry_build_log(void);

/* Compiles and links. */
ferry_status ferry_build(ferry_device device, const ferry_source *source, ferry_binary *executable);
ferry_status ferry_compile(ferry_device device, const ferry_source *source, ferry_binary *object);
/* Joins objects and libraries into an executable, or into a library for a later link. */
ferry_status ferry_link(ferry_device device, const ferry_binary *inputs, size_t count, int make_library,
                        ferry_binary *linked);
ferry_status ferry_build_builtins(ferry_device device, ferry_binary *executable);
/* Takes a compiler's output, or what ferry_binary_export gave. FERRY_INVALID_BINARY if the device cannot use it. */
ferry_status ferry_binary_import(ferry_device device, const void *bytes, size_t size, ferry_binary *binary);
/* The bytes last as long as the binary. */
ferry_status ferry_binary_export(ferry_binary binary, const void **bytes, size_t *size);
ferry_status ferry_binary_release(ferry_binary binary);

/* Programs and kernels */

/* Runs the executable's constructors, and then its kernel `ferry_init_globals` if it has one. */
ferry_status ferry_program_load(ferry_device device, ferry_binary executable, ferry_program *program);
ferry_status ferry_program_release(ferry_program program);
ferry_status ferry_program_kernel_count(ferry_program program, size_t *count);
/* The name lasts as long as the program. */
ferry_status ferry_program_kernel_name(ferry_program program, size_t index, const char **name);
/* A variable of the program's as a buffer, which keeps the program loaded. */
ferry_status ferry_program_global(ferry_program program, const char *name, ferry_buffer *buffer);

typedef struct ferry_parameter {
  uint32_t offset, size;
} ferry_parameter;

/* Its pointers last as long as the kernel. */
typedef struct ferry_kernel_info {
  const char *name;
  const ferry_parameter *parameters;
  size_t parameter_count;
  uint32_t max_group_items, best_group_items;
  uint32_t static_shared_bytes, private_bytes;
} ferry_kernel_info;

/* The kernel keeps the program loaded. */
ferry_status ferry_kernel_get(ferry_program program, const char *name, ferry_kernel *kernel);
ferry_status ferry_kernel_release(ferry_kernel kernel);
ferry_status ferry_kernel_describe(ferry_kernel kernel, ferry_kernel_info *info);

typedef struct ferry_grid {
  uint32_t groups[3], group_size[3];
  uint32_t shared_bytes;
} ferry_grid;

/* A buffer, which the kernel gets as a pointer, or else `size` bytes. */
typedef struct ferry_argument {
  ferry_buffer buffer;
  const void *value;
  size_t size;
} ferry_argument;

#define FERRY_BUFFER(buffer) {(buffer), NULL, 0}
#define FERRY_VALUE(variable) {NULL, &(variable), sizeof(variable)}

ferry_status ferry_launch(ferry_queue queue, ferry_kernel kernel, const ferry_grid *grid,
                          const ferry_argument *arguments, size_t count);

#ifdef __cplusplus
}
#endif

#endif
