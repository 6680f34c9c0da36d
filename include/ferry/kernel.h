/* Grid kernels that compile as C or C++ for emu and host, as CUDA and as HIP.
 *
 *   FERRY_KERNEL(scale, (float *, x), (float, by), (size_t, count)) {
 *     size_t i = ferry_global_id(0);
 *     if (i < count) x[i] *= by;
 *   }
 *
 * A kernel has up to 16 parameters. In its body, and not in the functions that it calls:
 *
 *   ferry_local_id(d), ferry_group_id(d), ferry_global_id(d)         d is 0, 1 or 2
 *   ferry_group_size(d), ferry_group_count(d), ferry_global_size(d)
 *   ferry_barrier()                  waits for the group's other items
 *   FERRY_SHARED float tile[256];    one for each group, not initialised
 *   FERRY_DYNAMIC_SHARED(float, p);  points to the bytes that the launch asked for
 *
 * Anywhere: FERRY_GLOBAL and FERRY_FUNCTION before a definition, and ferry_atomic_add(p, value).
 */
#ifndef FERRY_KERNEL_H
#define FERRY_KERNEL_H

#define ferry_global_id(d) (ferry_group_id(d) * ferry_group_size(d) + ferry_local_id(d))
#define ferry_global_size(d) (ferry_group_count(d) * ferry_group_size(d))

/* FERRY_EACH_(f, name, (a, b), ...) is f(name, a, b) for each pair. */
#define FERRY_EACH_(f, ...) FERRY_JOIN_(FERRY_EACH_, FERRY_COUNT_(__VA_ARGS__))(f, __VA_ARGS__)
#define FERRY_COUNT_(...) FERRY_18TH_(__VA_ARGS__, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0, )
#define FERRY_18TH_(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, count, ...) count
#define FERRY_JOIN_(a, b) FERRY_PASTE_(a, b)
#define FERRY_PASTE_(a, b) a##b
#define FERRY_FIRST_(first, ...) first
#define FERRY_OPEN_(...) __VA_ARGS__
#define FERRY_CALL_(f, ...) f(__VA_ARGS__)
#define FERRY_EACH_0(f, k)
#define FERRY_EACH_1(f, k, p) FERRY_CALL_(f, k, FERRY_OPEN_ p)
#define FERRY_EACH_2(f, k, p, ...) FERRY_EACH_1(f, k, p) FERRY_EACH_1(f, k, __VA_ARGS__)
#define FERRY_EACH_3(f, k, p, ...) FERRY_EACH_1(f, k, p) FERRY_EACH_2(f, k, __VA_ARGS__)
#define FERRY_EACH_4(f, k, p, ...) FERRY_EACH_1(f, k, p) FERRY_EACH_3(f, k, __VA_ARGS__)
#define FERRY_EACH_5(f, k, p, ...) FERRY_EACH_1(f, k, p) FERRY_EACH_4(f, k, __VA_ARGS__)
#define FERRY_EACH_6(f, k, p, ...) FERRY_EACH_1(f, k, p) FERRY_EACH_5(f, k, __VA_ARGS__)
#define FERRY_EACH_7(f, k, p, ...) FERRY_EACH_1(f, k, p) FERRY_EACH_6(f, k, __VA_ARGS__)
#define FERRY_EACH_8(f, k, p, ...) FERRY_EACH_1(f, k, p) FERRY_EACH_7(f, k, __VA_ARGS__)
#define FERRY_EACH_9(f, k, p, ...) FERRY_EACH_1(f, k, p) FERRY_EACH_8(f, k, __VA_ARGS__)
#define FERRY_EACH_10(f, k, p, ...) FERRY_EACH_1(f, k, p) FERRY_EACH_9(f, k, __VA_ARGS__)
#define FERRY_EACH_11(f, k, p, ...) FERRY_EACH_1(f, k, p) FERRY_EACH_10(f, k, __VA_ARGS__)
#define FERRY_EACH_12(f, k, p, ...) FERRY_EACH_1(f, k, p) FERRY_EACH_11(f, k, __VA_ARGS__)
#define FERRY_EACH_13(f, k, p, ...) FERRY_EACH_1(f, k, p) FERRY_EACH_12(f, k, __VA_ARGS__)
#define FERRY_EACH_14(f, k, p, ...) FERRY_EACH_1(f, k, p) FERRY_EACH_13(f, k, __VA_ARGS__)
#define FERRY_EACH_15(f, k, p, ...) FERRY_EACH_1(f, k, p) FERRY_EACH_14(f, k, __VA_ARGS__)
#define FERRY_EACH_16(f, k, p, ...) FERRY_EACH_1(f, k, p) FERRY_EACH_15(f, k, __VA_ARGS__)
#define FERRY_PARAMETER_(kernel, type, name) , type name

#if defined(__CUDACC__) || defined(__CUDA__) || defined(__HIP__)

#if defined(__HIP__) && !defined(__HIPCC_RTC__)
#include <hip/hip_runtime.h>
#endif

#define FERRY_AXIS_(vector, d) ((size_t)((d) == 0 ? vector.x : (d) == 1 ? vector.y : vector.z))
#define ferry_local_id(d) FERRY_AXIS_(threadIdx, d)
#define ferry_group_id(d) FERRY_AXIS_(blockIdx, d)
#define ferry_group_size(d) FERRY_AXIS_(blockDim, d)
#define ferry_group_count(d) FERRY_AXIS_(gridDim, d)
#define ferry_barrier() __syncthreads()
#define ferry_atomic_add(p, value) atomicAdd(p, value)
#define FERRY_SHARED __shared__
#define FERRY_DYNAMIC_SHARED(type, name)                                                           \
  extern __shared__ __attribute__((aligned(16))) unsigned char ferry_dynamic_[];                   \
  type *name = (type *)ferry_dynamic_
#define FERRY_GLOBAL __device__
#define FERRY_FUNCTION __device__

#define FERRY_REST_(first, ...) __VA_ARGS__
#define FERRY_WITHOUT_FIRST_(...) FERRY_REST_(__VA_ARGS__)
#define FERRY_KERNEL(...)                                                                          \
  extern "C" __global__ void FERRY_FIRST_(__VA_ARGS__, )(FERRY_WITHOUT_FIRST_(FERRY_EACH_(FERRY_PARAMETER_, __VA_ARGS__)))

#else

#include <stddef.h>
#include <stdint.h>

/* What one call of a kernel runs: these items of a row of groups. */
struct ferry_span {
  uint32_t group_count[3], group_size[3];
  uint32_t first_group[3], end_group;
  uint32_t first_item[3], end_item[3];
  void *dynamic_shared;
  /* An item's first barrier gives it a turn, which it trades in each time that it lets the others run. */
  void *(*join)(const struct ferry_span *, uint32_t group, uint32_t x, uint32_t y, uint32_t z);
  /* Returns when the group's other items have reached the barrier too. */
  void *(*meet)(void *turn);
  /* Returns when they have ended: null, or a turn for the same place in the next group. */
  void *(*part)(void *turn);
  void *runtime;
};

/* Its address goes nowhere, so the compiler keeps it in registers and can vectorise the items. */
struct ferry_item_ {
  const struct ferry_span *span;
  size_t count[3], size[3], group[3], local[3];
  int has_met;
  void *turn;
};

static inline __attribute__((always_inline, unused)) void ferry_meet_(struct ferry_item_ *item) {
  if (!item->has_met)
    item->turn = item->span->join(item->span, (uint32_t)item->group[0], (uint32_t)item->local[0],
                                  (uint32_t)item->local[1], (uint32_t)item->local[2]);
  item->has_met = 1;
  item->turn = item->span->meet(item->turn);
}

#define ferry_local_id(d) (ferry_item_->local[d] + 0)
#define ferry_group_id(d) (ferry_item_->group[d] + 0)
#define ferry_group_size(d) (ferry_item_->size[d] + 0)
#define ferry_group_count(d) (ferry_item_->count[d] + 0)
#define ferry_barrier() ferry_meet_(ferry_item_)
#define ferry_atomic_add(p, value)                                                                 \
  __extension__({                                                                                  \
    __typeof__(&*(p)) ferry_at_ = (p);                                                             \
    __typeof__(*ferry_at_ + 0) ferry_by_ = (value), ferry_old_, ferry_new_;                        \
    __atomic_load(ferry_at_, &ferry_old_, __ATOMIC_RELAXED);                                       \
    do ferry_new_ = ferry_old_ + ferry_by_;                                                        \
    while (!__atomic_compare_exchange(ferry_at_, &ferry_old_, &ferry_new_, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED)); \
    ferry_old_;                                                                                    \
  })
/* One thread runs a whole group. */
#define FERRY_SHARED static __thread
#define FERRY_DYNAMIC_SHARED(type, name) type *name = (type *)ferry_item_->span->dynamic_shared
#define FERRY_GLOBAL __attribute__((visibility("default")))
#define FERRY_FUNCTION

#ifdef __cplusplus
#define FERRY_EXPORT_ extern "C" __attribute__((visibility("default")))
#else
#define FERRY_EXPORT_ __attribute__((visibility("default")))
#endif
#define FERRY_MEMBER_(kernel, type, name) type name;
#define FERRY_PLACE_(kernel, type, name) , offsetof(struct ferry_arguments_##kernel, name), sizeof(type)
#define FERRY_LOAD_(kernel, type, name) type name = ferry_arguments_->name;
#define FERRY_ARGUMENT_(kernel, type, name) , name
#define FERRY_ITEMS_(d)                                                                            \
  for (ferry_item_.local[d] = ferry_own_.first_item[d]; ferry_item_.local[d] < ferry_own_.end_item[d]; \
       ferry_item_.local[d]++)
#define FERRY_THREE_(list) {ferry_own_.list[0], ferry_own_.list[1], ferry_own_.list[2]}

#define FERRY_KERNEL(...) FERRY_NAMED_KERNEL_(FERRY_FIRST_(__VA_ARGS__, ), __VA_ARGS__)
#define FERRY_NAMED_KERNEL_(kernel, ...) FERRY_DEFINE_KERNEL_(kernel, __VA_ARGS__)
#define FERRY_DEFINE_KERNEL_(kernel, ...)                                                          \
  struct ferry_arguments_##kernel {                                                                \
    FERRY_EACH_(FERRY_MEMBER_, __VA_ARGS__) char ferry_end_;                                       \
  };                                                                                               \
  FERRY_EXPORT_ const uint32_t ferry_parameters_##kernel[] = {                                     \
      FERRY_COUNT_(__VA_ARGS__) FERRY_EACH_(FERRY_PLACE_, __VA_ARGS__)};                           \
  static inline __attribute__((always_inline)) void ferry_body_##kernel(                           \
      struct ferry_item_ *ferry_item_ FERRY_EACH_(FERRY_PARAMETER_, __VA_ARGS__));                 \
  FERRY_EXPORT_ void kernel(const void *ferry_bytes_, const struct ferry_span *ferry_span_) {      \
    typedef struct ferry_arguments_##kernel __attribute__((aligned(1))) ferry_blob_;               \
    const ferry_blob_ *ferry_arguments_ __attribute__((unused)) = (const ferry_blob_ *)ferry_bytes_; \
    FERRY_EACH_(FERRY_LOAD_, __VA_ARGS__)                                                          \
    const struct ferry_span ferry_own_ = *ferry_span_;                                             \
    struct ferry_item_ ferry_item_ = {                                                             \
        ferry_span_, FERRY_THREE_(group_count), FERRY_THREE_(group_size), FERRY_THREE_(first_group), {0, 0, 0}, 0, 0}; \
    for (; ferry_item_.group[0] < ferry_own_.end_group; ferry_item_.group[0]++)                    \
      FERRY_ITEMS_(2) FERRY_ITEMS_(1) FERRY_ITEMS_(0) {                                            \
        ferry_body_##kernel(&ferry_item_ FERRY_EACH_(FERRY_ARGUMENT_, __VA_ARGS__));               \
        if (ferry_item_.has_met) goto ferry_taking_turns_;                                         \
      }                                                                                            \
    return;                                                                                        \
  ferry_taking_turns_:                                                                             \
    while ((ferry_item_.turn = ferry_span_->part(ferry_item_.turn))) {                             \
      ferry_item_.group[0]++;                                                                      \
      ferry_body_##kernel(&ferry_item_ FERRY_EACH_(FERRY_ARGUMENT_, __VA_ARGS__));                 \
    }                                                                                              \
  }                                                                                                \
  static inline void ferry_body_##kernel(                                                          \
      struct ferry_item_ *ferry_item_ __attribute__((unused)) FERRY_EACH_(FERRY_PARAMETER_, __VA_ARGS__))

#endif
#endif
