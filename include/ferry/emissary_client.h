/* How _emissary_exec packs its arguments and sends them. <ferry/emissary.h> includes this. */
#ifndef FERRY_EMISSARY_CLIENT_H
#define FERRY_EMISSARY_CLIENT_H

#include <ferry/rpc.h>

/* A message is a FerryMessage, the arguments, and the strings that fit behind them, each padded to a whole word. */
typedef struct { uint32_t len, count; uint64_t id; } FerryMessage;
typedef struct { uint32_t key, len; uint64_t value; } FerryArgument;

enum {
  FERRY_KEY_INT32 = 12 << 16 | 32, FERRY_KEY_INT64 = 12 << 16 | 64, FERRY_KEY_DOUBLE = 3 << 16 | 64,
  FERRY_KEY_POINTER = 14 << 16, FERRY_KEY_STRING = 14 << 16 | 1,
  /* A string whose `len` is only a bound so far. */
  FERRY_KEY_UNMEASURED_ = 14 << 16 | 2,
};
/* The host answers with the result, or first has one lane copy between its tray and its memory. */
enum { FERRY_RETURN_, FERRY_WAIT_, FERRY_LOAD_TRAY_, FERRY_STORE_TRAY_ };

#if defined(_OPENMP) && defined(__clang__)
#pragma omp begin declare target
#endif

FERRY_RPC_INLINE_ FerryArgument ferry_keyed_(uint32_t key, uint64_t len, uint64_t value) {
  FerryArgument argument = {key, len >> 31 ? 1u << 31 : (uint32_t)len, value};
  return argument;
}

/* As an argument: a string of exactly these bytes, which need not end with a NUL. */
FERRY_RPC_INLINE_ FerryArgument ferry_bytes(const void *start, size_t len) {
  return ferry_keyed_(FERRY_KEY_STRING, start ? len : 0, (uint64_t)start);
}

/* Unlike a cast, this draws no warning if it is not used. */
FERRY_RPC_INLINE_ int ferry_int_(emis_return_t result) { return (int)result; }

FERRY_RPC_INLINE_ uint64_t ferry_bits_(double number) {
  union { double number; uint64_t bits; } both = {number};
  return both.bits;
}

/* printf reads a string only up to its precision, and not at all for %p. */
FERRY_RPC_INLINE_ void ferry_bound_strings_(FerryArgument *next, FerryArgument *end) {
  const char *at = (const char *)next->value;
  if (next++->key != FERRY_KEY_UNMEASURED_ || !at) return;
  while (end > next && end[-1].key != FERRY_KEY_UNMEASURED_) end--;
  while (next < end && *at) {
    if (*at++ != '%') continue;
    int64_t precision = -1;
    for (; (*at >= ' ' && *at <= '9' && *at != '%') || *at == 'I'; at++) {
      if (*at == '$' || next == end) return;
      if (*at == '.') precision = 0;
      else if (*at == '*') precision = precision < 0 ? -1 : (int32_t)next->value, next++;
      else if (precision >= 0 && precision >> 31 == 0) precision = 10 * precision + (*at - '0');
    }
    if (!*at || next == end) return;
    if (next->key == FERRY_KEY_UNMEASURED_ && *at == 'p') next->key = FERRY_KEY_POINTER;
    if (next->key == FERRY_KEY_UNMEASURED_ && precision >= 0) next->len = (uint32_t)precision;
    next += *at != '%' && *at != 'm', at++;
  }
}

#ifdef FERRY_RPC_GPU_

FERRY_RPC_INLINE_ uint32_t ferry_measure_(const char *text, uint32_t most) {
  uint32_t len = 0;
  while (len < most && text[len]) len++;
  return len;
}

/* Each access to a tray crosses the bus, so it is a whole word. */
FERRY_RPC_INLINE_ void ferry_fill_tray_(uint64_t *tray, const unsigned char *from, uint64_t len) {
  for (uint64_t at = 0; at < len; at += 8) {
    uint64_t word = 0;
    for (uint64_t i = 0; i < 8 && at + i < len; i++) word |= (uint64_t)from[at + i] << 8 * i;
    tray[at / 8] = word;
  }
}

FERRY_RPC_INLINE_ void ferry_empty_tray_(const uint64_t *tray, unsigned char *to, uint64_t len) {
  for (uint64_t at = 0; at < len; at += 8) {
    uint64_t word = tray[at / 8];
    for (uint64_t i = 0; i < 8 && at + i < len; i++) to[at + i] = (unsigned char)(word >> 8 * i);
  }
}

#else

#ifdef __cplusplus
extern "C" {
#endif
size_t ferry_measure_(const char *text, size_t most) __asm__("strnlen");
/* Prints without waiting for the host, or returns FERRY_EMISSARY_REFUSED. */
__attribute__((weak)) uint64_t ferry_rpc_print(uint64_t doorbell, uint64_t id, const FerryArgument *, uint32_t count);
__attribute__((weak)) uint64_t ferry_emissary_on_host(uint64_t id, const FerryArgument *arguments, uint32_t count);
#ifdef __cplusplus
}
#endif

#define ferry_fill_tray_(tray, from, len) __builtin_memcpy(tray, from, len)
#define ferry_empty_tray_(tray, to, len) __builtin_memcpy(to, tray, len)

/* This process's own `stdout` or `stderr`, as the host knows them. The assembler keeps OpenMP from mapping them. */
FERRY_RPC_INLINE_ uint64_t ferry_standard_stream_(uint64_t stream) {
  const uint64_t *out, *error;
  __asm__("mov stdout@GOTPCREL(%%rip), %0\nmov stderr@GOTPCREL(%%rip), %1" : "=r"(out), "=r"(error));
  return stream == *out ? 2 : stream == *error ? 3 : stream;
}

#endif

FERRY_RPC_INLINE_ uint64_t ferry_send_message_(uint64_t id, const FerryArgument *arguments, uint32_t count) {
  FerryRpcPort port = ferry_rpc_open((uint32_t)'F' << 24 | 1);
  const uint64_t room = port.client->tray_len;
  uint64_t *tray = (uint64_t *)(port.client->trays + (port.index * port.client->lanes + port.lane) * room);
  uint64_t len = sizeof(FerryMessage) + count * sizeof(FerryArgument);
  for (uint32_t i = 0; i < count; i++) {
    FerryArgument one = arguments[i];
    if (one.key == FERRY_KEY_STRING && one.value && len + one.len <= room) {
      ferry_fill_tray_(tray + len / 8, (const unsigned char *)one.value, one.len);
      one.key |= 1u << 31, len += (one.len + 7) & ~7u;
    }
    tray[2 * i + 2] = one.key | (uint64_t)one.len << 32, tray[2 * i + 3] = one.value;
  }
  tray[0] = len | (uint64_t)count << 32, tray[1] = id;
  for (uint64_t *answer = ferry_rpc_packet_(&port)->data;;) {
    ferry_rpc_hand_over_(&port);
    ferry_rpc_take_over_(&port);
    const uint64_t value = answer[0], order = answer[1];
    if (order == FERRY_RETURN_) return ferry_rpc_close(&port), value;
    if (order == FERRY_WAIT_) continue;
    const bool obeys = ferry_rpc_reaches_(value, len = answer[2], order == FERRY_STORE_TRAY_);
    if (obeys && order == FERRY_LOAD_TRAY_) ferry_fill_tray_(tray, (const unsigned char *)value, len);
    if (obeys && order == FERRY_STORE_TRAY_) ferry_empty_tray_(tray, (unsigned char *)value, len);
    answer[0] = obeys;
  }
}

/* The first of the list is the id. */
FERRY_RPC_FUNCTION_ __attribute__((noinline)) emis_return_t ferry_emissary_call_(FerryArgument *list, uint32_t count) {
  const uint64_t id = list->value;
  FerryArgument *arguments = list + 1, *end = arguments + count;
  const bool has_stream = id == _PACK_EMIS_IDS(EMIS_ID_PRINT, _fprintf_idx) && count > 1;
  const bool prints = has_stream || (id == _PACK_EMIS_IDS(EMIS_ID_PRINT, _printf_idx) && count);
  if (prints) ferry_bound_strings_(arguments + has_stream, end);
  for (FerryArgument *one = arguments; one < end; one++) {
    if (one->key != FERRY_KEY_UNMEASURED_) continue;
    one->key = FERRY_KEY_STRING;
    one->len = one->value ? (uint32_t)ferry_measure_((const char *)one->value, one->len) : 0;
  }
#ifndef FERRY_RPC_GPU_
  typedef uint64_t Direct(uint64_t context, uint64_t id, const FerryArgument *arguments, uint32_t count);
  const FerryRpcClient *client = ferry_rpc_client_();
  if (has_stream) arguments->value = ferry_standard_stream_(arguments->value);
  if (client->direct) return ((Direct *)client->direct)(client->context, id, arguments, count);
  if (!client->version && ferry_emissary_on_host) return ferry_emissary_on_host(id, arguments, count);
  if (prints && ferry_rpc_print && client->version == FERRY_RPC_VERSION_) {
    const uint64_t len = ferry_rpc_print(client->doorbell, id, arguments, count);
    if (len != FERRY_EMISSARY_REFUSED) return len;
  }
#endif
  return ferry_send_message_(id, arguments, count);
}

#ifdef __cplusplus
#define FERRY_ARGUMENT_OF_(name, type) FERRY_RPC_INLINE_ FerryArgument ferry_argument_(type x)
#else
#define FERRY_ARGUMENT_OF_(name, type) FERRY_RPC_INLINE_ FerryArgument ferry_of_##name##_(type x)
#endif
FERRY_ARGUMENT_OF_(int, int) { return ferry_keyed_(FERRY_KEY_INT32, 0, (uint64_t)x); }
FERRY_ARGUMENT_OF_(unsigned, unsigned) { return ferry_keyed_(FERRY_KEY_INT32, 0, x); }
FERRY_ARGUMENT_OF_(long, unsigned long long) { return ferry_keyed_(FERRY_KEY_INT64, 0, x); }
FERRY_ARGUMENT_OF_(double, double) { return ferry_keyed_(FERRY_KEY_DOUBLE, 0, ferry_bits_(x)); }
FERRY_ARGUMENT_OF_(string, const char *) { return ferry_keyed_(FERRY_KEY_UNMEASURED_, ~0u, (uint64_t)x); }
FERRY_ARGUMENT_OF_(pointer, const volatile void *) { return ferry_keyed_(FERRY_KEY_POINTER, 0, (uint64_t)x); }
FERRY_ARGUMENT_OF_(itself, FerryArgument) { return x; }

#ifdef __cplusplus

FERRY_ARGUMENT_OF_(, long) { return ferry_argument_((unsigned long long)x); }
FERRY_ARGUMENT_OF_(, long long) { return ferry_argument_((unsigned long long)x); }
FERRY_ARGUMENT_OF_(, unsigned long) { return ferry_argument_((unsigned long long)x); }
FERRY_ARGUMENT_OF_(, decltype(nullptr)) { return ferry_argument_((const volatile void *)x); }
#if !defined(FERRY_RPC_KERNEL_LANGUAGE_) && !defined(FERRY_RPC_GPU_)
FERRY_ARGUMENT_OF_(, long double) { return ferry_argument_((double)x); }
#endif

template <class... Types>
FERRY_RPC_INLINE_ emis_return_t _emissary_exec(unsigned long long id, Types... values) {
  static_assert(sizeof...(Types) <= MAXVARGS, "a host call takes at most MAXVARGS arguments");
  FerryArgument list[] = {ferry_argument_(id), ferry_argument_(values)...};
  return ferry_emissary_call_(list, sizeof...(Types));
}

#else

#define _emissary_exec(...) FERRY_EXEC_(FERRY_ARGUMENT_COUNT_(__VA_ARGS__), __VA_ARGS__)
#define FERRY_EXEC_(count, ...) FERRY_COUNTED_EXEC_(count, __VA_ARGS__)
#define FERRY_COUNTED_EXEC_(count, id, ...) \
  ferry_emissary_call_((FerryArgument[]){ferry_of_long_(id) FERRY_ARGUMENTS_##count(__VA_ARGS__)}, count)
#define FERRY_ARGUMENT_COUNT_(...) FERRY_38TH_(__VA_ARGS__, MORE_THAN_MAXVARGS, MORE_THAN_MAXVARGS, \
  MORE_THAN_MAXVARGS, MORE_THAN_MAXVARGS, 32, 31, 30, 29, 28, 27, 26, 25, 24, 23, 22, 21, 20, 19, 18, 17, 16, 15, 14, \
  13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0, )
#define FERRY_38TH_(id, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x, y, z, A, B, C, D, E, \
                    F, G, H, I, J, count, ...) count
#define FERRY_ARGUMENTS_MORE_THAN_MAXVARGS(...)
#define FERRY_ARGUMENTS_0(...)

/* The condition promotes small integers, and is not evaluated. */
#define FERRY_ARGUMENTS_1(x) , _Generic(1 ? (x) : (x), \
  int: ferry_of_int_, unsigned: ferry_of_unsigned_, long: ferry_of_long_, unsigned long: ferry_of_long_, \
  long long: ferry_of_long_, unsigned long long: ferry_of_long_, float: ferry_of_double_, double: ferry_of_double_, \
  long double: ferry_of_double_, char *: ferry_of_string_, const char *: ferry_of_string_, \
  FerryArgument: ferry_of_itself_, default: ferry_of_pointer_)(x)
#define FERRY_ARGUMENTS_2(x, ...) FERRY_ARGUMENTS_1(x) FERRY_ARGUMENTS_1(__VA_ARGS__)
#define FERRY_ARGUMENTS_3(x, ...) FERRY_ARGUMENTS_1(x) FERRY_ARGUMENTS_2(__VA_ARGS__)
#define FERRY_ARGUMENTS_4(x, ...) FERRY_ARGUMENTS_1(x) FERRY_ARGUMENTS_3(__VA_ARGS__)
#define FERRY_ARGUMENTS_5(a, b, c, d, ...) FERRY_ARGUMENTS_4(a, b, c, d) FERRY_ARGUMENTS_1(__VA_ARGS__)
#define FERRY_ARGUMENTS_6(a, b, c, d, ...) FERRY_ARGUMENTS_4(a, b, c, d) FERRY_ARGUMENTS_2(__VA_ARGS__)
#define FERRY_ARGUMENTS_7(a, b, c, d, ...) FERRY_ARGUMENTS_4(a, b, c, d) FERRY_ARGUMENTS_3(__VA_ARGS__)
#define FERRY_ARGUMENTS_8(a, b, c, d, ...) FERRY_ARGUMENTS_4(a, b, c, d) FERRY_ARGUMENTS_4(__VA_ARGS__)
#define FERRY_ARGUMENTS_9(a, b, c, d, ...) FERRY_ARGUMENTS_4(a, b, c, d) FERRY_ARGUMENTS_5(__VA_ARGS__)
#define FERRY_ARGUMENTS_10(a, b, c, d, ...) FERRY_ARGUMENTS_4(a, b, c, d) FERRY_ARGUMENTS_6(__VA_ARGS__)
#define FERRY_ARGUMENTS_11(a, b, c, d, ...) FERRY_ARGUMENTS_4(a, b, c, d) FERRY_ARGUMENTS_7(__VA_ARGS__)
#define FERRY_ARGUMENTS_12(a, b, c, d, ...) FERRY_ARGUMENTS_4(a, b, c, d) FERRY_ARGUMENTS_8(__VA_ARGS__)
#define FERRY_ARGUMENTS_13(a, b, c, d, ...) FERRY_ARGUMENTS_4(a, b, c, d) FERRY_ARGUMENTS_9(__VA_ARGS__)
#define FERRY_ARGUMENTS_14(a, b, c, d, ...) FERRY_ARGUMENTS_4(a, b, c, d) FERRY_ARGUMENTS_10(__VA_ARGS__)
#define FERRY_ARGUMENTS_15(a, b, c, d, ...) FERRY_ARGUMENTS_4(a, b, c, d) FERRY_ARGUMENTS_11(__VA_ARGS__)
#define FERRY_ARGUMENTS_16(a, b, c, d, ...) FERRY_ARGUMENTS_4(a, b, c, d) FERRY_ARGUMENTS_12(__VA_ARGS__)
#define FERRY_ARGUMENTS_17(a, b, c, d, ...) FERRY_ARGUMENTS_4(a, b, c, d) FERRY_ARGUMENTS_13(__VA_ARGS__)
#define FERRY_ARGUMENTS_18(a, b, c, d, ...) FERRY_ARGUMENTS_4(a, b, c, d) FERRY_ARGUMENTS_14(__VA_ARGS__)
#define FERRY_ARGUMENTS_19(a, b, c, d, ...) FERRY_ARGUMENTS_4(a, b, c, d) FERRY_ARGUMENTS_15(__VA_ARGS__)
#define FERRY_ARGUMENTS_20(a, b, c, d, ...) FERRY_ARGUMENTS_4(a, b, c, d) FERRY_ARGUMENTS_16(__VA_ARGS__)
#define FERRY_ARGUMENTS_21(a, b, c, d, ...) FERRY_ARGUMENTS_4(a, b, c, d) FERRY_ARGUMENTS_17(__VA_ARGS__)
#define FERRY_ARGUMENTS_22(a, b, c, d, ...) FERRY_ARGUMENTS_4(a, b, c, d) FERRY_ARGUMENTS_18(__VA_ARGS__)
#define FERRY_ARGUMENTS_23(a, b, c, d, ...) FERRY_ARGUMENTS_4(a, b, c, d) FERRY_ARGUMENTS_19(__VA_ARGS__)
#define FERRY_ARGUMENTS_24(a, b, c, d, ...) FERRY_ARGUMENTS_4(a, b, c, d) FERRY_ARGUMENTS_20(__VA_ARGS__)
#define FERRY_ARGUMENTS_25(a, b, c, d, ...) FERRY_ARGUMENTS_4(a, b, c, d) FERRY_ARGUMENTS_21(__VA_ARGS__)
#define FERRY_ARGUMENTS_26(a, b, c, d, ...) FERRY_ARGUMENTS_4(a, b, c, d) FERRY_ARGUMENTS_22(__VA_ARGS__)
#define FERRY_ARGUMENTS_27(a, b, c, d, ...) FERRY_ARGUMENTS_4(a, b, c, d) FERRY_ARGUMENTS_23(__VA_ARGS__)
#define FERRY_ARGUMENTS_28(a, b, c, d, ...) FERRY_ARGUMENTS_4(a, b, c, d) FERRY_ARGUMENTS_24(__VA_ARGS__)
#define FERRY_ARGUMENTS_29(a, b, c, d, ...) FERRY_ARGUMENTS_4(a, b, c, d) FERRY_ARGUMENTS_25(__VA_ARGS__)
#define FERRY_ARGUMENTS_30(a, b, c, d, ...) FERRY_ARGUMENTS_4(a, b, c, d) FERRY_ARGUMENTS_26(__VA_ARGS__)
#define FERRY_ARGUMENTS_31(a, b, c, d, ...) FERRY_ARGUMENTS_4(a, b, c, d) FERRY_ARGUMENTS_27(__VA_ARGS__)
#define FERRY_ARGUMENTS_32(a, b, c, d, ...) FERRY_ARGUMENTS_4(a, b, c, d) FERRY_ARGUMENTS_28(__VA_ARGS__)

#endif

#if defined(_OPENMP) && defined(__clang__)
#pragma omp end declare target
#endif

#endif
