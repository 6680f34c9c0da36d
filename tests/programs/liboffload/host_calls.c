// A platform's callback answers a kernel. With -DKERNELS this is the device code.
#include <ferry/rpc.h>
enum { DOUBLE_IT = 0x7001 };

#ifdef KERNELS
#include <ferry/kernel.h>

FERRY_KERNEL(ask, (long *, answers)) {
  FerryPacket packet = {{ferry_global_id(0)}};
  FerryRpcPort port = ferry_rpc_open(DOUBLE_IT);
  ferry_rpc_send(&port, &packet), ferry_rpc_receive(&port, &packet), ferry_rpc_close(&port);
  answers[ferry_global_id(0)] = packet.data[0];
}
#else
#include "common.h"

static unsigned double_it(void *port, unsigned lanes) {
  FerryPacket packets[64];
  if (ferry_port_opcode(port) != DOUBLE_IT) return FERRY_RPC_UNHANDLED;
  CHECK(ferry_port_receive(port, packets) == FERRY_RPC_SUCCESS);
  while (lanes--) packets[lanes].data[0] *= 2;
  return ferry_port_send(port, packets);
}

// @case callback
// @skip cuda hip: its kernel is built only for the CPU devices
static void callback(void) {
  ol_platform_handle_t platform = INFO(ol_platform_handle_t, Device, device, OL_DEVICE_INFO_PLATFORM);
  FAILS(INVALID_NULL_POINTER, olPlatformRegisterRPCCallback(platform, NULL));
  OK(olPlatformRegisterRPCCallback(platform, double_it));
  long *answers = allocate(OL_ALLOC_TYPE_MANAGED, 32 * sizeof(long));
  ol_symbol_handle_t ask = kernel(load(device), "ask");
  OK(olLaunchKernel(NULL, device, ask, &answers, sizeof answers, GRID(2, 8)));
  CHECK(answers[15] == 30);
  OK(olLaunchKernel(queue, device, ask, &answers, sizeof answers, GRID(4, 8)));
  OK(olSyncQueue(queue));
  for (long i = 0; i < 32; i++) CHECK(answers[i] == 2 * i);
}

int main(int argc, char **argv) {
  CASE(callback);
  return VERDICT;
}
#endif
