/* A kernel built at run time, on whichever device Ferry finds.
 *
 *   ferry cc -fno-openmp examples/buffers.c -lferry-api -o buffers && ./buffers
 */
// @stdout 12 24 36 48
// @skip cuda-stand-in: it runs only kernels that have an x86-64 twin
#include <ferry/device.h>
#include <stdio.h>
#include <stdlib.h>

static const char *const text = "#include <ferry/kernel.h>\n"
                                "FERRY_KERNEL(axpy, (float, a), (const float *, x), (float *, y)) {\n"
                                "  y[ferry_global_id(0)] += a * x[ferry_global_id(0)];\n"
                                "}\n";

static void must(ferry_status status) {
  if (status != FERRY_SUCCESS) fprintf(stderr, "%s\n", ferry_last_error()), exit(1);
}

int main(void) {
  ferry_device device;
  ferry_binary binary;
  ferry_program program;
  ferry_kernel axpy;
  must(ferry_device_get(0, &device));
  must(ferry_build(device, &(ferry_source){.text = text}, &binary));
  must(ferry_program_load(device, binary, &program));
  must(ferry_kernel_get(program, "axpy", &axpy));

  float a = 2, host_x[] = {1, 2, 3, 4}, host_y[] = {10, 20, 30, 40};
  ferry_queue queue;
  ferry_buffer x, y;
  must(ferry_queue_create(device, &queue));
  must(ferry_buffer_create(device, 0, sizeof host_x, host_x, &x));
  must(ferry_buffer_create(device, 0, sizeof host_y, host_y, &y));

  ferry_grid grid = {.groups = {1, 1, 1}, .group_size = {4, 1, 1}};
  must(ferry_launch(queue, axpy, &grid, (ferry_argument[]){FERRY_VALUE(a), FERRY_BUFFER(x), FERRY_BUFFER(y)}, 3));
  must(ferry_read(queue, host_y, y, 0, sizeof host_y));
  must(ferry_queue_finish(queue));
  printf("%g %g %g %g\n", host_y[0], host_y[1], host_y[2], host_y[3]);
}
