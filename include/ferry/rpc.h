/* Ports between device code and the host, in LLVM's RPC protocol. For C and C++, with OpenMP, CUDA or HIP.
 * Most programs want <ferry/emissary.h>, which is built on this.
 *
 *   device                                        host, in a callback
 *   FerryRpcPort port = ferry_rpc_open(MINE);     if (ferry_port_opcode(port) != MINE) return FERRY_RPC_UNHANDLED;
 *   ferry_rpc_send(&port, &packet);               ferry_port_receive(port, packets);
 *   ferry_rpc_receive(&port, &packet);            ferry_port_send(port, packets);
 *   ferry_rpc_close(&port);                       return FERRY_RPC_SUCCESS;
 *
 * The device starts with a send. The lanes of a warp that open a port together share it, and must take the same steps.
 */
#ifndef FERRY_RPC_H
#define FERRY_RPC_H

#include <ferry/rpc_machine.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct { uint64_t data[8]; } FerryPacket;

/* The host's side. Link with -lferry-api, as `ferry cc` does. */

enum { FERRY_RPC_SUCCESS = 0, FERRY_RPC_ERROR = 0x1000, FERRY_RPC_UNHANDLED = 0x1001 };

#ifndef __CUDACC_RTC__

/* Callbacks see each port in the order of their registration, before the built-in handlers. `lanes` is at most 64. */
int ferry_rpc_register(unsigned (*callback)(void *port, unsigned lanes));
/* Lets device code call this function by its address, as LLVM's rpc_host_call does. */
int ferry_rpc_allow(unsigned long long (*function)(void *));

uint32_t ferry_port_opcode(void *port);
/* A bit for each lane that takes part. */
uint64_t ferry_port_mask(void *port);
/* Each array has an entry for each of the callback's `lanes`. These fail only if the kernel has ended. */
unsigned ferry_port_receive(void *port, FerryPacket *packets);
unsigned ferry_port_send(void *port, const FerryPacket *packets);
/* The mirrors of LLVM's send_n and recv_n. The caller frees what it receives. */
unsigned ferry_port_receive_bytes(void *port, void **data, uint64_t *sizes);
unsigned ferry_port_send_bytes(void *port, const void *const *data, const uint64_t *sizes);

#endif

#ifdef __cplusplus
}
#endif

/* The device's side. */

#if defined(_OPENMP) && defined(__clang__)
#pragma omp begin declare target
#endif

typedef struct {
  FerryRpcClient *client;
  uint64_t mask;
  uint32_t index, lane;
  /* This side's flag. The device owns the packets while the host's is the same. */
  uint32_t out;
  bool leads, owns, has_received;
} FerryRpcPort;

/* A port's word in FerryRpcClient.states, which spares the device reading its own flag from the host's memory. */
enum { FERRY_RPC_TAKEN_ = 1, FERRY_RPC_OUT_ = 2, FERRY_RPC_UNANSWERED_ = 4 };

FERRY_RPC_INLINE_ uint32_t *ferry_rpc_inbox_(const FerryRpcClient *client, uint32_t index) {
  return (uint32_t *)client->buffer + index;
}

FERRY_RPC_INLINE_ FerryPacket *ferry_rpc_packet_(const FerryRpcPort *port) {
  FerryPacket *packets = (FerryPacket *)(port->client->buffer + 24 * FERRY_RPC_PORTS_);
  return packets + port->index * port->client->lanes + port->lane;
}

/* Returns a free port's number, times two, plus its flag. */
FERRY_RPC_INLINE_ uint32_t ferry_rpc_take_(FerryRpcClient *client) {
  for (uint32_t turn = ferry_rpc_first_port_();; turn++) {
    uint32_t index = turn % FERRY_RPC_PORTS_, *word = &client->states[index];
    uint32_t state = ferry_rpc_load_(word), out = (state & FERRY_RPC_OUT_) != 0;
    if (!(state & FERRY_RPC_TAKEN_) && ferry_rpc_swap_(word, state, state | FERRY_RPC_TAKEN_)) {
      bool is_free = !(state & FERRY_RPC_UNANSWERED_) || ferry_rpc_load_(ferry_rpc_inbox_(client, index)) == out;
      if (is_free) return 2 * index + out;
      ferry_rpc_store_(word, state);
    }
    if (turn % 32 == 31) ferry_rpc_pause_();
  }
}

FERRY_RPC_INLINE_ FerryRpcPort ferry_rpc_open(uint32_t opcode) {
  FerryRpcPort port = {ferry_rpc_client_(), ferry_rpc_active_lanes_(), 0, ferry_rpc_lane_(), 0, false, true, false};
  if (port.client->version != FERRY_RPC_VERSION_) ferry_rpc_stop_();
  port.leads = (port.mask & ((1ull << port.lane) - 1)) == 0;
  uint32_t taken = ferry_rpc_from_leader_(port.mask, port.leads ? ferry_rpc_take_(port.client) : 0);
  port.index = taken / 2, port.out = taken % 2;
  ferry_rpc_fence_();
  if (port.leads) {
    uint64_t *header = (uint64_t *)(port.client->buffer + 8 * FERRY_RPC_PORTS_) + 2 * port.index;
    ferry_rpc_update_(header, port.mask), ferry_rpc_update_(header + 1, opcode);
  }
  return port;
}

FERRY_RPC_INLINE_ void ferry_rpc_hand_over_(FerryRpcPort *port) {
  ferry_rpc_fence_();
  ferry_rpc_meet_(port->mask);
  port->out ^= 1, port->owns = port->has_received = false;
  if (port->leads) ferry_rpc_store_(ferry_rpc_inbox_(port->client, FERRY_RPC_PORTS_ + port->index), port->out);
}

FERRY_RPC_INLINE_ void ferry_rpc_take_over_(FerryRpcPort *port) {
  if (port->owns) return;
  if (port->leads) ferry_rpc_await_(port->client, ferry_rpc_inbox_(port->client, port->index), port->out);
  ferry_rpc_meet_(port->mask);
  ferry_rpc_fence_();
  port->owns = true;
}

FERRY_RPC_INLINE_ void ferry_rpc_send(FerryRpcPort *port, const FerryPacket *packet) {
  ferry_rpc_take_over_(port);
  *ferry_rpc_packet_(port) = *packet;
  ferry_rpc_hand_over_(port);
}

FERRY_RPC_INLINE_ void ferry_rpc_receive(FerryRpcPort *port, FerryPacket *packet) {
  if (port->has_received) ferry_rpc_hand_over_(port);
  ferry_rpc_take_over_(port);
  *packet = *ferry_rpc_packet_(port);
  port->has_received = true;
}

/* A last send is not waited for, but the host serves it before the kernel counts as done. */
FERRY_RPC_INLINE_ void ferry_rpc_close(FerryRpcPort *port) {
  ferry_rpc_fence_();
  ferry_rpc_meet_(port->mask);
  if (!port->leads) return;
  uint32_t state = (port->out ? FERRY_RPC_OUT_ : 0) | (port->owns ? 0 : FERRY_RPC_UNANSWERED_);
  ferry_rpc_store_(&port->client->states[port->index], state);
  if (!port->owns) ferry_rpc_ring_(port->client);
}

#if defined(_OPENMP) && defined(__clang__)
#pragma omp end declare target
#endif

#endif
