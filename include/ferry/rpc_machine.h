/* What <ferry/rpc.h> needs of an NVIDIA GPU (sm_70 or later), an AMD GPU or an x86-64 CPU. It needs no toolkit. */
#ifndef FERRY_RPC_MACHINE_H
#define FERRY_RPC_MACHINE_H

/* NVRTC and hiprtc have no C headers. */
#if defined(__CUDACC_RTC__)
typedef int int32_t;
typedef unsigned uint32_t;
typedef long int64_t;
typedef unsigned long uint64_t;
#elif !defined(__HIPCC_RTC__)
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#endif

#if defined(__CUDA_ARCH__) || (defined(__NVPTX__) && !defined(__CUDA__))
#define FERRY_RPC_NVIDIA_
#define FERRY_RPC_GPU_
#elif defined(__AMDGCN__) && (!defined(__HIP__) || defined(__HIP_DEVICE_COMPILE__))
#define FERRY_RPC_GPU_
#endif

#if defined(__CUDACC_RTC__)
#define FERRY_RPC_KERNEL_LANGUAGE_
#define FERRY_RPC_FUNCTION_ static __device__
#elif defined(__CUDACC__) || defined(__CUDA__) || defined(__HIP__)
#define FERRY_RPC_KERNEL_LANGUAGE_
#define FERRY_RPC_FUNCTION_ static __attribute__((host, device, unused))
#else
#define FERRY_RPC_FUNCTION_ static __attribute__((unused))
#endif
#define FERRY_RPC_INLINE_ FERRY_RPC_FUNCTION_ inline

enum { FERRY_RPC_VERSION_ = 1, FERRY_RPC_PORTS_ = 256 };

/* Each image has one, which the host finds by its name and fills in before any of the image's code runs. */
typedef struct {
  uint32_t version, lanes;
  uint64_t buffer, trays, tray_len, doorbell, direct, context;
  uint32_t states[FERRY_RPC_PORTS_];
} FerryRpcClient;

#ifdef __cplusplus
extern "C" {
#endif
#if defined(_OPENMP) && defined(__clang__)
#pragma omp begin declare target
#endif

#if defined(FERRY_RPC_KERNEL_LANGUAGE_) && (defined(__NVCC__) || defined(__CUDACC_RTC__))
__device__ FerryRpcClient ferry_rpc_client;
#elif defined(FERRY_RPC_KERNEL_LANGUAGE_) && defined(FERRY_RPC_GPU_)
__attribute__((device, weak, used, visibility("protected"))) FerryRpcClient ferry_rpc_client;
#elif defined(FERRY_RPC_GPU_)
__attribute__((weak, used, visibility("protected"))) FerryRpcClient ferry_rpc_client;
#endif

#ifdef FERRY_RPC_GPU_

FERRY_RPC_INLINE_ FerryRpcClient *ferry_rpc_client_(void) { return &ferry_rpc_client; }
FERRY_RPC_INLINE_ void ferry_rpc_update_(uint64_t *word, uint64_t value) { *word = value; }
/* The host polls, and a bad address stops the kernel. */
FERRY_RPC_INLINE_ void ferry_rpc_ring_(const FerryRpcClient *client) { (void)client; }
FERRY_RPC_INLINE_ bool ferry_rpc_reaches_(uint64_t at, uint64_t len, bool writes) {
  return (void)writes, at + len > at;
}

#endif
#ifdef FERRY_RPC_NVIDIA_

#ifdef __CUDACC_RTC__
#define FERRY_RPC_PTX_ asm volatile
#else
#define FERRY_RPC_PTX_ __asm__ volatile
#endif
#define FERRY_RPC_READ_(instruction) \
  uint32_t value; \
  FERRY_RPC_PTX_(instruction : "=r"(value) : : "memory"); \
  return value

FERRY_RPC_INLINE_ uint64_t ferry_rpc_active_lanes_(void) { FERRY_RPC_READ_("activemask.b32 %0;"); }
FERRY_RPC_INLINE_ uint32_t ferry_rpc_lane_(void) { FERRY_RPC_READ_("mov.u32 %0, %%laneid;"); }
FERRY_RPC_INLINE_ uint32_t ferry_rpc_first_port_(void) {
  FERRY_RPC_READ_("{ .reg .u32 s, w; mov.u32 s, %%smid; mov.u32 w, %%warpid; mad.lo.u32 %0, w, 37, s; }");
}
FERRY_RPC_INLINE_ void ferry_rpc_stop_(void) { FERRY_RPC_PTX_("trap;"); }
FERRY_RPC_INLINE_ void ferry_rpc_pause_(void) { FERRY_RPC_PTX_("nanosleep.u32 64;"); }
FERRY_RPC_INLINE_ void ferry_rpc_fence_(void) { FERRY_RPC_PTX_("fence.acq_rel.sys;" : : : "memory"); }
FERRY_RPC_INLINE_ void ferry_rpc_meet_(uint64_t mask) {
  FERRY_RPC_PTX_("bar.warp.sync %0;" : : "r"((uint32_t)mask) : "memory");
}
FERRY_RPC_INLINE_ uint32_t ferry_rpc_from_leader_(uint64_t mask, uint32_t value) {
  FERRY_RPC_PTX_("{ .reg .u32 l; brev.b32 l, %1; clz.b32 l, l; shfl.sync.idx.b32 %0, %0, l, 31, %1; }"
                 : "+r"(value) : "r"((uint32_t)mask) : "memory");
  ferry_rpc_meet_(mask);
  return value;
}
FERRY_RPC_INLINE_ uint32_t ferry_rpc_load_(const uint32_t *word) { return *(const volatile uint32_t *)word; }
FERRY_RPC_INLINE_ void ferry_rpc_store_(uint32_t *word, uint32_t value) {
  FERRY_RPC_PTX_("st.release.sys.u32 [%0], %1;" : : "l"(word), "r"(value) : "memory");
}
FERRY_RPC_INLINE_ bool ferry_rpc_swap_(uint32_t *word, uint32_t old, uint32_t value) {
  FERRY_RPC_PTX_("atom.acquire.gpu.cas.b32 %0, [%1], %2, %0;" : "+r"(value) : "l"(word), "r"(old) : "memory");
  return value == old;
}

#else

FERRY_RPC_INLINE_ void ferry_rpc_fence_(void) { __atomic_thread_fence(__ATOMIC_ACQ_REL); }
FERRY_RPC_INLINE_ uint32_t ferry_rpc_load_(const uint32_t *word) { return __atomic_load_n(word, __ATOMIC_RELAXED); }
FERRY_RPC_INLINE_ void ferry_rpc_store_(uint32_t *word, uint32_t value) {
  __atomic_store_n(word, value, __ATOMIC_RELEASE);
}
FERRY_RPC_INLINE_ bool ferry_rpc_swap_(uint32_t *word, uint32_t old, uint32_t value) {
  return __atomic_compare_exchange_n(word, &old, value, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED);
}

#endif
#if defined(FERRY_RPC_GPU_) && !defined(FERRY_RPC_NVIDIA_)

FERRY_RPC_INLINE_ uint64_t ferry_rpc_active_lanes_(void) { return __builtin_amdgcn_read_exec(); }
FERRY_RPC_INLINE_ uint32_t ferry_rpc_lane_(void) {
  return __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0));
}
FERRY_RPC_INLINE_ uint32_t ferry_rpc_first_port_(void) {
  return 37 * __builtin_amdgcn_workgroup_id_x() + __builtin_amdgcn_workitem_id_x() / 32;
}
FERRY_RPC_INLINE_ void ferry_rpc_stop_(void) { __builtin_trap(); }
FERRY_RPC_INLINE_ void ferry_rpc_pause_(void) { __builtin_amdgcn_s_sleep(2); }
FERRY_RPC_INLINE_ void ferry_rpc_meet_(uint64_t mask) { (void)mask, __builtin_amdgcn_wave_barrier(); }
FERRY_RPC_INLINE_ uint32_t ferry_rpc_from_leader_(uint64_t mask, uint32_t value) {
  return __builtin_amdgcn_readlane(value, __builtin_ctzll(mask));
}

#endif
#ifdef FERRY_RPC_GPU_

FERRY_RPC_INLINE_ void ferry_rpc_await_(const FerryRpcClient *client, const uint32_t *flag, uint32_t wanted) {
  for ((void)client; ferry_rpc_load_(flag) != wanted;) ferry_rpc_pause_();
}

#else

/* A CPU device supplies these when it loads the image. */
__attribute__((weak)) void ferry_rpc_await(const uint32_t *flag, uint32_t wanted, uint64_t doorbell);
__attribute__((weak)) void ferry_rpc_ring(uint64_t doorbell);
__attribute__((weak)) bool ferry_rpc_reaches(uint64_t at, uint64_t len, bool writes);
long ferry_rpc_system_call_(long number, ...) __asm__("syscall");

/* Defined here, so that only code that makes a call has one, and so that OpenMP does not map it. */
FERRY_RPC_INLINE_ FerryRpcClient *ferry_rpc_client_(void) {
  FerryRpcClient *client;
  __asm__(".ifndef ferry_rpc_client\n"
          ".pushsection .bss.ferry_rpc_client, \"awG\", @nobits, ferry_rpc_client, comdat\n"
          ".weak ferry_rpc_client\n.protected ferry_rpc_client\n.type ferry_rpc_client, @object\n"
          ".size ferry_rpc_client, %c1\n.p2align 6\nferry_rpc_client: .zero %c1\n.popsection\n.endif\n"
          "mov ferry_rpc_client@GOTPCREL(%%rip), %0"
          : "=r"(client) : "i"(sizeof *client));
  return client;
}

FERRY_RPC_INLINE_ uint64_t ferry_rpc_active_lanes_(void) { return 1; }
FERRY_RPC_INLINE_ uint32_t ferry_rpc_lane_(void) { return 0; }
FERRY_RPC_INLINE_ uint32_t ferry_rpc_first_port_(void) { return 0; }
FERRY_RPC_INLINE_ void ferry_rpc_meet_(uint64_t mask) { (void)mask; }
FERRY_RPC_INLINE_ uint32_t ferry_rpc_from_leader_(uint64_t mask, uint32_t value) { return (void)mask, value; }
FERRY_RPC_INLINE_ void ferry_rpc_pause_(void) { ferry_rpc_system_call_(24 /* sched_yield */); }
FERRY_RPC_INLINE_ void ferry_rpc_stop_(void) {
  const char *why = "ferry: error: nothing serves this code's host calls; run it on a device of the Ferry whose "
                    "headers it was built with\n";
  ferry_rpc_system_call_(1 /* write */, 2L, why, __builtin_strlen(why));
  __builtin_abort();
}
/* A word that stays as it is stays in the host's cache. */
FERRY_RPC_INLINE_ void ferry_rpc_update_(uint64_t *word, uint64_t value) {
  if (*word != value) *word = value;
}
FERRY_RPC_INLINE_ void ferry_rpc_ring_(const FerryRpcClient *client) {
  if (ferry_rpc_ring) ferry_rpc_ring(client->doorbell);
}
FERRY_RPC_INLINE_ bool ferry_rpc_reaches_(uint64_t at, uint64_t len, bool writes) {
  return !ferry_rpc_reaches || ferry_rpc_reaches(at, len, writes);
}
FERRY_RPC_INLINE_ void ferry_rpc_await_(const FerryRpcClient *client, const uint32_t *flag, uint32_t wanted) {
  if (ferry_rpc_await) ferry_rpc_await(flag, wanted, client->doorbell);
  while (ferry_rpc_load_(flag) != wanted) ferry_rpc_pause_();
}

#endif

#if defined(_OPENMP) && defined(__clang__)
#pragma omp end declare target
#endif
#ifdef __cplusplus
}
#endif

#endif
