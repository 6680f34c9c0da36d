/* y = a * x + y through liboffload. With -DKERNELS this is the device code; docs/liboffload.md has the commands. */
#ifdef KERNELS
#include <ferry/kernel.h>

FERRY_KERNEL(saxpy, (float, a), (const float *, x), (float *, y)) {
  size_t i = ferry_global_id(0);
  y[i] += a * x[i];
}
#else
#include <ferry/liboffload.h>
#include <stdio.h>
#include <stdlib.h>

enum { GROUPS = 16, ITEMS = 64, N = GROUPS * ITEMS };
static ol_device_handle_t device, host;

static void must(ol_result_t result) {
  if (result) fprintf(stderr, "%s\n", result->Details), exit(1);
}

/* The host device comes last. */
static bool note(ol_device_handle_t one, void *unused) {
  if (!device) device = one;
  host = one;
  return !unused;
}

int main(int argc, char **argv) {
  static char image[1 << 20];
  FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;
  if (!file) return fputs("give the file with the kernel\n", stderr), 2;
  size_t image_size = fread(image, 1, sizeof image, file);
  fclose(file);

  ol_queue_handle_t queue;
  ol_program_handle_t program;
  ol_symbol_handle_t saxpy;
  must(olInit());
  must(olIterateDevices(note, NULL));
  must(olCreateQueue(device, &queue));
  must(olCreateProgram(device, image, image_size, &program));
  must(olGetSymbol(program, "saxpy", OL_SYMBOL_KIND_KERNEL, &saxpy));

  struct { float a; void *x, *y; } arguments = {.a = 2};
  float values[N], one = 1;
  for (int i = 0; i < N; i++) values[i] = i;
  must(olMemAlloc(device, OL_ALLOC_TYPE_DEVICE, sizeof values, &arguments.x));
  must(olMemAlloc(device, OL_ALLOC_TYPE_DEVICE, sizeof values, &arguments.y));
  must(olMemcpy(queue, arguments.x, device, values, host, sizeof values));
  must(olMemFill(queue, arguments.y, sizeof one, &one, sizeof values));
  ol_kernel_launch_size_args_t grid = {1, {GROUPS, 1, 1}, {ITEMS, 1, 1}, 0};
  must(olLaunchKernel(queue, device, saxpy, &arguments, sizeof arguments, &grid));
  must(olMemcpy(queue, values, host, arguments.y, device, sizeof values));
  must(olSyncQueue(queue));

  printf("y[%d] = %g\n", N - 1, values[N - 1]);
  must(olShutDown());
}
#endif
