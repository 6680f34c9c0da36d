/* Buffer operations and launches: through <ferry/device.h> under `ferry run --device`, else through OpenCL on PoCL.
 *
 * A case is OPERATION_BYTES. It queues many and waits once, or with `waited_` in front waits for each.
 */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <ferry/device.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static int on_ferry;
static size_t size, side;
static char *host;
static const float one = 1;

static ferry_queue queue;
static ferry_buffer a, b;
static ferry_kernel kernel;
static cl_command_queue cl_queue;
static cl_mem cl_a, cl_b;
static cl_kernel cl_function;

static void must(int status) {
  if (status) fprintf(stderr, "status %d %s\n", status, on_ferry ? ferry_last_error() : ""), exit(1);
}
#define EITHER(ferry, opencl) must(on_ferry ? (ferry) : (opencl))
#define NO_EVENTS 0, NULL, NULL

#define ADD "size_t i = ID(0); y[i] += x[i];"
/* Each group of 64 mirrors its part through shared memory. */
#define MIRROR "size_t i = ID(0), own = LOCAL(0); tile[own] = x[i]; BARRIER; y[i] += tile[63 - own];"

static void open_ferry(const char *name) {
  ferry_device device;
  ferry_binary binary;
  ferry_program program;
  must(ferry_device_get(0, &device) || ferry_queue_create(device, &queue));
  must(ferry_buffer_create(device, 0, 2 * size, host, &a) || ferry_buffer_create(device, 0, 2 * size, NULL, &b));
  if (!name) return;
  ferry_source source = {
      .text = "#include <ferry/kernel.h>\n"
              "FERRY_KERNEL(add, (const float *, x), (float *, y)) {" ADD "}"
              "FERRY_KERNEL(mirror, (const float *, x), (float *, y)) { FERRY_SHARED float tile[64];" MIRROR "}",
      .options = "-DID=ferry_global_id -DLOCAL=ferry_local_id '-DBARRIER=ferry_barrier()'"};
  must(ferry_build(device, &source, &binary) || ferry_program_load(device, binary, &program) ||
       ferry_kernel_get(program, name, &kernel));
}

static void open_pocl(const char *name) {
  cl_platform_id platform;
  cl_device_id device = NULL;
  must(clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, NULL));
  cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  cl_queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
  cl_a = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, 2 * size, host, NULL);
  cl_b = clCreateBuffer(context, 0, 2 * size, NULL, NULL);
  if (!name) return;
  const char *text = "kernel void add(global const float *x, global float *y) {" ADD "}"
                     "kernel void mirror(global const float *x, global float *y) { local float tile[64];" MIRROR "}";
  cl_program program = clCreateProgramWithSource(context, 1, &text, NULL, NULL);
  const char *options = "-DID=get_global_id -DLOCAL=get_local_id -DBARRIER=barrier(CLK_LOCAL_MEM_FENCE)";
  must(clBuildProgram(program, 1, &device, options, NULL, NULL));
  cl_function = clCreateKernel(program, name, NULL);
  must(clSetKernelArg(cl_function, 0, sizeof cl_a, &cl_a) || clSetKernelArg(cl_function, 1, sizeof cl_b, &cl_b));
}

static void finish(void) { EITHER(ferry_queue_finish(queue), clFinish(cl_queue)); }

static void write_b(void) {
  EITHER(ferry_write(queue, b, 0, host, size), clEnqueueWriteBuffer(cl_queue, cl_b, 0, 0, size, host, NO_EVENTS));
}
static void read_b(void) {
  EITHER(ferry_read(queue, host, b, 0, size), clEnqueueReadBuffer(cl_queue, cl_b, 0, 0, size, host, NO_EVENTS));
}
static void copy(void) {
  EITHER(ferry_copy(queue, b, 0, a, 0, size), clEnqueueCopyBuffer(cl_queue, cl_a, cl_b, 0, 0, size, NO_EVENTS));
}
static void fill(void) {
  EITHER(ferry_fill(queue, b, 0, size, &one, 4), clEnqueueFillBuffer(cl_queue, cl_b, &one, 4, 0, size, NO_EVENTS));
}

/* A square of floats, from every other row. */
static void rectangle(void) {
  ferry_layout dense = {{0}, 0, 0}, sparse = {{0}, 8 * side, 0};
  size_t region[3] = {4 * side, side, 1};
  EITHER(ferry_copy_rect(queue, b, &dense, a, &sparse, region),
         clEnqueueCopyBufferRect(cl_queue, cl_a, cl_b, dense.origin, dense.origin, region, 8 * side, 0, 0, 0, NO_EVENTS));
}

static void map(void) {
  void *pointer;
  if (!on_ferry) pointer = clEnqueueMapBuffer(cl_queue, cl_b, 1, CL_MAP_WRITE, 0, size, NO_EVENTS, NULL);
  else must(ferry_map(queue, b, FERRY_MAP_WRITE, 0, size, &pointer) || ferry_queue_finish(queue));
  *(float *)pointer = 1;
  EITHER(ferry_unmap(queue, b, pointer), clEnqueueUnmapMemObject(cl_queue, cl_b, pointer, NO_EVENTS));
}

static void launch(void) {
  size_t items = size / 4, group = 64;
  ferry_grid grid = {{items / group, 1, 1}, {group, 1, 1}, 0};
  EITHER(ferry_launch(queue, kernel, &grid, (ferry_argument[]){FERRY_BUFFER(a), FERRY_BUFFER(b)}, 2),
         clEnqueueNDRangeKernel(cl_queue, cl_function, 1, NULL, &items, &group, NO_EVENTS));
}

static double microseconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static int by_value(const void *x, const void *y) { return (*(double *)x > *(double *)y) - (*(double *)x < *(double *)y); }

int main(int argc, char **argv) {
  const struct {
    const char *name;
    void (*run)(void);
  } cases[] = {{"write", write_b}, {"read", read_b}, {"copy", copy},  {"fill", fill},
               {"rect", rectangle}, {"map", map},    {"add", launch}, {"mirror", launch}, {NULL, NULL}}, *chosen = cases;
  if (argc < 2 || !strrchr(argv[1], '_')) return fputs("give the case as OPERATION_BYTES\n", stderr), 2;
  int waits = !strncmp(argv[1], "waited_", 7);
  while (chosen->name && strncmp(argv[1] + 7 * waits, chosen->name, strlen(chosen->name))) chosen++;
  if (!chosen->name) return fputs("no such operation\n", stderr), 2;
  char *unit;
  size = strtoul(strrchr(argv[1], '_') + 1, &unit, 10);
  size <<= *unit == 'K' ? 10 : *unit == 'M' ? 20 : 0;
  while (4 * (side + 1) * (side + 1) <= size) side++;
  host = malloc(2 * size);
  for (size_t i = 0; i < size / 2; i++) ((float *)host)[i] = 1;
  on_ferry = !!getenv("FERRY_DEVICE");
  (on_ferry ? open_ferry : open_pocl)(chosen->run == launch ? chosen->name : NULL);

  enum { ROUNDS = 9 };
  double times[ROUNDS];
  int calls = size > 8 << 20 ? 2 : size > 64 << 10 ? 50 : 1000;
  float last = chosen->run == launch ? ROUNDS * calls : 1, zero = chosen->run == read_b;
  EITHER(ferry_fill(queue, b, 0, size, &zero, 4), clEnqueueFillBuffer(cl_queue, cl_b, &zero, 4, 0, size, NO_EVENTS));
  finish();
  for (int round = 0; round < ROUNDS; round++) {
    double start = microseconds();
    for (int call = 1; call <= calls; call++)
      if (chosen->run(), waits || call == calls) finish();
    times[round] = (microseconds() - start) / calls;
  }
  read_b(), finish();
  if (*(float *)host != last) return printf("%s WRONG\n", argv[1]), 1;
  qsort(times, ROUNDS, sizeof *times, by_value);
  printf("%s %.3f\n", argv[1], times[ROUNDS / 2]);
}
