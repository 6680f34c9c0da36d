// The user's own handlers and callbacks.
#include "check.h"
#include <ferry/emissary.h>
#include <omp.h>

enum { MIX = 1, REVERSE, AWAIT, RELEASE, COUNT, REFUSE };
enum { DOUBLE_IT = 0x75000001, NOTE_IT, UNKNOWN };
enum { SMALL = 100, LARGE = 1 << 20 };

static long calls, noted, is_awaited, is_released;
static char order[8];

static emis_return_t await_release(emisArgBuf_t *call, void *state) {
  is_awaited = 1;
  return is_released ? (uintptr_t)state : ferry_emissary_defer(call, await_release, state);
}

static emis_return_t serve(char *data, emisArgBuf_t *call, emis_argptr_t *args[]) {
  if (call->emisfnid == MIX) {
    CHECK(call->NumArgs == 4 && call->emisid == EMIS_ID_RESERVE && *(unsigned *)data == call->DataLen);
    CHECK(*(int *)call->argptr == -3 && !strcmp(call->strptr, "four") && *(unsigned *)call->keyptr == FERRY_KEY_INT32);
    return (long)args[0] + strlen((char *)args[1]) + (long)(2 * ferry_emissary_double(args[2])) + (long)args[3];
  }
  if (call->emisfnid == REVERSE) {
    size_t count = (size_t)args[1];
    int *values = ferry_emissary_borrow(call, args[0], count * sizeof(int), FERRY_READS | FERRY_WRITES);
    for (size_t i = 0; values && i < count / 2; i++) {
      int other = values[count - 1 - i];
      values[count - 1 - i] = values[i], values[i] = other;
    }
    return 0;
  }
  if (call->emisfnid == AWAIT) return await_release(call, (void *)42);
  if (call->emisfnid == RELEASE) return is_released = is_awaited;
  if (call->emisfnid == COUNT) return calls++;
  return ferry_emissary_refuse(call, "the handler's own reason");
}

static unsigned passes(void *port, unsigned lanes) {
  (void)lanes;
  if (ferry_port_opcode(port) == DOUBLE_IT) strcat(order, "a");
  return FERRY_RPC_UNHANDLED;
}

static unsigned answers(void *port, unsigned lanes) {
  FerryPacket packets[64];
  uint32_t opcode = ferry_port_opcode(port);
  if (opcode != DOUBLE_IT && opcode != NOTE_IT) return FERRY_RPC_UNHANDLED;
  if (ferry_port_receive(port, packets)) return FERRY_RPC_ERROR;
  for (unsigned lane = 0; lane < lanes; lane++)
    if (ferry_port_mask(port) >> lane & 1) noted += packets[lane].data[7], packets[lane].data[0] *= 2;
  return opcode == NOTE_IT ? FERRY_RPC_SUCCESS : (strcat(order, "b"), ferry_port_send(port, packets));
}

static uint64_t exchange(uint32_t opcode, uint64_t first, uint64_t last) {
  FerryPacket packet = {{first, 0, 0, 0, 0, 0, 0, last}};
  FerryRpcPort port = ferry_rpc_open(opcode);
  ferry_rpc_send(&port, &packet);
  if (opcode != NOTE_IT) ferry_rpc_receive(&port, &packet);
  ferry_rpc_close(&port);
  return packet.data[0];
}

int global[LARGE / 16];
#pragma omp declare target(global)

static int is_reversed(int *values, int count) {
  int wrong = 0;
  for (int i = 0; i < count; i++) values[i] = i;
  _emissary_exec(RESERVED(REVERSE), values, count);
  for (int i = 0; i < count; i++) wrong += values[i] != count - 1 - i;
  return !wrong;
}

int main(int argc, char **argv) {
  long result = 0;
  int *heap = malloc(LARGE * sizeof(int));
  // @case unregistered
  // @fails EMIS_ID_RESERVE was refused: the family has no handler; call ferry_emissary_register
  // @stderr link with `ferry cc --calls mpi`
  // @stderr there is no family 99
  // @stderr opcode 0x75000003 was refused
  CASE("unregistered") {
#pragma omp target
    {
      _emissary_exec(RESERVED(MIX)), _emissary_exec(_PACK_EMIS_IDS(EMIS_ID_MPI, _MPI_Barrier_idx), 0);
      _emissary_exec(_PACK_EMIS_IDS(99, 1)), exchange(UNKNOWN, 1, 1);
    }
  }
  CHECK(!ferry_emissary_register(EMIS_ID_RESERVE, serve));
  // @case served
  CASE("served") {
#pragma omp target map(result)
    result = _emissary_exec(RESERVED(MIX), -3, "four", 2.5f, 1L << 40);
    CHECK(result == (1L << 40) + 6);

#pragma omp target map(result) map(alloc : heap[0 : LARGE])
    {
      int stack[SMALL];
      result = is_reversed(stack, SMALL) + is_reversed(global, LARGE / 16);
      result += is_reversed(heap + 1, SMALL) + is_reversed(heap, LARGE);
    }
    CHECK(result == 4);

    result = 0;
#pragma omp target teams distribute parallel for reduction(+ : result)
    for (int i = 0; i < 2000; i++) result += _emissary_exec(RESERVED(COUNT));
    CHECK(calls == 2000 && result == 1999 * 1000);
  }
  // @case deferred
  // @skip cuda-stand-in: it runs one kernel at a time
  CASE("deferred") {
#pragma omp parallel num_threads(2)
    if (omp_get_thread_num()) {
#pragma omp target map(result)
      result = _emissary_exec(RESERVED(AWAIT));
    } else {
#pragma omp target
      while (!_emissary_exec(RESERVED(RELEASE))) continue;
    }
    CHECK(result == 42);
  }
  // @case callbacks
  CASE("callbacks") {
    ferry_rpc_register(passes), ferry_rpc_register(answers), ferry_rpc_register(passes);
#pragma omp target map(result)
    {
      result = exchange(DOUBLE_IT, 21, 0);
      for (int i = 1; i <= 1000; i++) exchange(NOTE_IT, 0, i);
    }
    CHECK(result == 42 && !strcmp(order, "ab") && noted == 500500);
  }
  // @case buffers
  // @fails the 400 bytes at 0x0 are not device memory that the call can use: it is a null pointer
  // @stderr the 4398046511104 bytes at
  // @stderr the handler's own reason
  // @stderr the host refused 3 calls
  CASE("buffers") {
#pragma omp target map(alloc : heap[0 : LARGE])
    {
      _emissary_exec(RESERVED(REVERSE), (void *)0, SMALL), _emissary_exec(RESERVED(REVERSE), heap, 1L << 40);
      _emissary_exec(RESERVED(REFUSE));
    }
  }
  // @case unmapped
  // @skip host: any address of the host is the device's too
  // @skip cuda-unified: the GPU reaches the host's memory
  // @fails that is a host address
  CASE("unmapped") {
#pragma omp target is_device_ptr(heap)
    _emissary_exec(RESERVED(REVERSE), heap, SMALL);
  }
  // @case crash
  // @skip host: the program itself would crash
  // @fails is lost
  CASE("crash") {
#pragma omp target
    *(volatile int *)(uintptr_t)_emissary_exec(RESERVED(COUNT)) = 1;
  }
}
