// A grid kernel that calls the host, launched on two queues of <ferry/device.h>. The argument is its options.
#include "check.h"
#include <ferry/device.h>
#include <ferry/emissary.h>

#define OK(call) CHECK((call) == FERRY_SUCCESS || !fprintf(stderr, "%s%s\n", ferry_last_error(), ferry_build_log()))

enum { GROUPS = 8, SIZE = 64, ITEMS = GROUPS * SIZE };

static emis_return_t serve(char *data, emisArgBuf_t *call, emis_argptr_t *args[]) {
  (void)data;
  return call->emisfnid ? call->emisfnid * (emis_return_t)args[0] : ferry_emissary_refuse(call, "zero");
}

int main(int argc, char **argv) {
  const ferry_source source = {.text = "#include <grid_kernel.c>\n", .options = argv[argc - 1]};
  const ferry_grid grid = {{GROUPS, 1, 1}, {SIZE, 1, 1}, 0};
  ferry_device device;
  ferry_binary binary;
  ferry_queue queues[2];
  ferry_buffer buffers[2];
  ferry_emissary_register(EMIS_ID_RESERVE, serve);
  OK(ferry_device_get(0, &device)), OK(ferry_build(device, &source, &binary));
  for (int i = 0; i < 2; i++)
    OK(ferry_queue_create(device, &queues[i])), OK(ferry_buffer_create(device, 0, 8 * ITEMS, NULL, &buffers[i]));

  /* The second load takes over the first one's ports. */
  for (int load = 0; load < 2; load++) {
    ferry_program program;
    ferry_kernel kernel;
    static long answers[2][ITEMS];
    OK(ferry_program_load(device, binary, &program)), OK(ferry_kernel_get(program, "ask", &kernel));
    for (int i = 0; i < 2; i++) {
      int function = 1 + i + load;
      const ferry_argument arguments[] = {FERRY_BUFFER(buffers[i]), FERRY_VALUE(function)};
      OK(ferry_launch(queues[i], kernel, &grid, arguments, 2));
      OK(ferry_read(queues[i], answers[i], buffers[i], 0, sizeof answers[i]));
    }
    for (int i = 0; i < 2; i++) {
      OK(ferry_queue_finish(queues[i]));
      for (int item = 0; item < ITEMS; item++) CHECK(answers[i][item] == (1 + i + load) * item);
    }
    int zero = 0;
    if (load) {
      OK(ferry_launch(queues[0], kernel, &grid, (ferry_argument[]){FERRY_BUFFER(buffers[0]), FERRY_VALUE(zero)}, 2));
      CHECK(ferry_queue_finish(queues[0]) != FERRY_SUCCESS && strstr(ferry_last_error(), "refused 512 calls"));
    }
    OK(ferry_kernel_release(kernel)), OK(ferry_program_release(program));
  }
}
