// A client of LLVM's protocol and of its C library's opcodes. It plays a warp with the lanes in MASK, on one thread.
#include "check.h"
#include <ferry/emissary.h>
#include <unistd.h>

#ifndef LANES
#define LANES 1
#define MASK 1ull
#endif
#define EACH_LANE for (int lane = 0; lane < LANES; lane++) if (MASK >> lane & 1)
#define WORDS(...) EACH_LANE memcpy(&own[lane], &(FerryPacket){{__VA_ARGS__}}, 64); send()

enum { NOOP, EXIT, WRITE_STREAM = 4, PUTS, READ, FGETS, OPEN, CLOSE, MALLOC, FREE, HOST_CALL, FEOF = 14, FSEEK = 17 };
enum { FTELL = 18, PRINTF = 21, PACKED_PRINTF = 24, REMOVE = 27, SYSTEM = 29, ECHO = 0x8002 };
enum { FIRST = __builtin_ctzll(MASK), ROOM = 400 };

#pragma omp declare target
struct {
  uint32_t ports;
  volatile uint32_t *inbox, *outbox;
  uint64_t *headers;
  FerryPacket *packets;
  uint32_t locks[128];
}
#ifdef LLVM_19
client, *__llvm_libc_rpc_client = &client;
#define LIBC 0xdead0000 /* The upper half is padding. */
#else
__llvm_rpc_client;
#define client __llvm_rpc_client
#define LIBC 0x63000000
#endif
FerryPacket own[LANES];
char bytes[LANES][ROOM];
static int port = 7, has_received;
#pragma omp end declare target

/* A GPU has no C library. */
static int equal(const char *a, const char *b, int len) {
  while (len && a[len - 1] == b[len - 1]) len--;
  return !len;
}

static void await(void) {
  while (client.inbox[port] != client.outbox[port]) ferry_rpc_pause_();
  ferry_rpc_fence_();
}
static void flip(void) { ferry_rpc_fence_(), client.outbox[port] ^= 1, has_received = 0; }
static void begin(uint32_t opcode) { await(), client.headers[2 * port] = MASK, client.headers[2 * port + 1] = opcode; }
static void send(void) { await(), memcpy(client.packets + port * LANES, own, sizeof own), flip(); }
static uint64_t receive(void) {
  if (has_received) flip();
  await(), memcpy(own, client.packets + port * LANES, sizeof own), has_received = 1;
  return own[FIRST].data[0];
}

static void send_bytes(const void *data, uint64_t len) {
  char padded[8 + ROOM + 64] = {0};
  memcpy(padded, &len, 8), memcpy(padded + 8, data, len);
  for (uint64_t at = 0; at < 8 + len; at += 64) {
    EACH_LANE memcpy(&own[lane], padded + at, 64);
    send();
  }
}
static void send_text(const char *text) { send_bytes(text, ferry_measure_(text, ROOM) + 1); }
static uint64_t receive_bytes(void) {
  uint64_t len = receive();
  EACH_LANE memcpy(bytes[lane], own[lane].data + 1, 56);
  for (uint64_t at = 56; at < len; at += 64) {
    receive();
    EACH_LANE memcpy(bytes[lane] + at, &own[lane], 64);
  }
  return len;
}

static int print(int opcode, const char *format, const void *list) {
  begin(LIBC + opcode), send_text(format), send_bytes(list, receive());
  while (receive(), own[FIRST].data[1]) send_text((const char *)own[FIRST].data[1]);
  return own[FIRST].data[0];
}

static uint64_t host_call(uint64_t function) {
  begin(LIBC + HOST_CALL), send_text("four");
  WORDS(function);
  return receive();
}

/* Returns the line of the first step that goes wrong. */
#define STEP(holds) if (!(holds)) return __LINE__
static int library(const char *path, uint64_t function) {
  struct { int number; double real; const char *first, *none, *last; } list = {-4, 0.5, "one", 0, "two"};
  struct __attribute__((packed)) { int number; long big; } packed = {5, 1L << 40};
  STEP(print(PRINTF, "%d %g %s %s %s\n", &list) == 22 && print(PACKED_PRINTF, "%d %ld\n", &packed) == 16);
  begin(LIBC + PUTS), send_bytes("a line", 6);
  STEP(receive() == 7);
  STEP(host_call(function) == 4);

  begin(LIBC + MALLOC);
  WORDS(2 << 20);
  STEP(receive() && own[FIRST].data[0] % (2 << 20) == 0);
  EACH_LANE *(volatile long *)own[lane].data[0] = 1;
  begin(LIBC + FREE), send();

  char text[300];
  for (int i = 0; i < 300; i++) text[i] = i % 100 == 99 ? '\n' : 'a' + i % 26;
  begin(LIBC + OPEN), send_text(path);
  WORDS('w' | '+' << 8);
  uint64_t files[LANES];
  STEP(receive());
  EACH_LANE files[lane] = own[lane].data[0];
  begin(LIBC + WRITE_STREAM), send(), send_bytes(text, 300);
  STEP(receive() == 300);
#define ON_FILE(opcode, ...) begin(LIBC + opcode); WORDS(__VA_ARGS__)
  ON_FILE(FSEEK, files[lane], 0, SEEK_SET);
  STEP(receive() == 0);
  ON_FILE(FGETS, 200, files[lane]);
  STEP(receive_bytes() == 101 && equal(bytes[FIRST], text, 100));
  ON_FILE(READ, 300, files[lane]);
  STEP(receive_bytes() == 200 && receive() == 200);
  EACH_LANE STEP(equal(bytes[lane], text + 100, 200));
  ON_FILE(FEOF, files[lane]);
  STEP(receive());
  ON_FILE(FTELL, files[lane]);
  STEP(receive() == 300);
  ON_FILE(CLOSE, files[lane]);
  STEP(receive() == 0);
  begin(LIBC + REMOVE), send_text(path);
  STEP(receive() == 0);
  begin(LIBC + ECHO), send_bytes(text, 121);
  STEP(receive_bytes() == 121 && equal(bytes[FIRST], text, 121));

#ifndef LLVM_19
  /* printf("%d\n", 7), as AMD's compilers pack it. */
  const uint32_t buffer[] = {40, 3, FERRY_KEY_INT64, FERRY_KEY_STRING, FERRY_KEY_INT32, 0, 1, 2, 4, 7, 0x0a6425};
  begin(0x65000001), send_bytes(buffer, sizeof buffer);
  STEP(receive() == 2);
#endif
  /* The same image can have Ferry's client too. */
  STEP(ferry_printf("") == 0);
  begin(LIBC + NOOP), send();
  return 0;
}

static unsigned long long measure(void *text) { return strlen(text); }

int main(int argc, char **argv) {
  uint64_t function = (uintptr_t)measure;
  int result = 0;
  CASE("library") {
    char path[] = "/tmp/ferry-calls-XXXXXX";
    close(mkstemp(path)), ferry_rpc_allow(measure);
#pragma omp target map(result)
    result = library(path, function);
    if (result) fprintf(stderr, "line %d failed\n", result);
    CHECK(!result && access(path, F_OK));
  }
  CASE("guarded") {
#pragma omp target
    begin(LIBC + SYSTEM), send_text("echo ran"), receive(), host_call(function);
  }
  CASE("exit") {
    printf("kept");
#pragma omp target
    {
      begin(LIBC + EXIT), send(), receive();
      WORDS(5);
      for (;;) ferry_rpc_pause_();
    }
  }
  /* The kernel ends after the first packet of many. */
  CASE("deserted") {
#pragma omp target
    {
      begin(LIBC + PUTS);
      WORDS(100000);
    }
  }
  CASE("scribble") {
#pragma omp target
    memset(client.headers, 0x55, 16 * client.ports), memset((void *)client.outbox, 0x55, 4 * client.ports);
  }
}
