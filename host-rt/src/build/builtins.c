/* The built-in kernels. Each covers its data with whatever grid it is given. */
#include <ferry/kernel.h>

/* A grid as large as the data takes the first branch, which a CPU compiler can vectorise across items. */
#define FOR_EACH(i, count, statement)                                                                \
  size_t i = ferry_global_id(0), step = ferry_global_size(0);                                        \
  if (step >= count) {                                                                               \
    if (i < count) statement;                                                                        \
  } else                                                                                             \
    for (; i < count; i += step) statement

#define BINARY(name, type, operator)                                                                 \
  FERRY_KERNEL(name, (const type *, a), (const type *, b), (type *, out), (size_t, count)) {         \
    FOR_EACH(i, count, out[i] = a[i] operator b[i]);                                                 \
  }

/* Unsigned arithmetic wraps, and gives the same bits as signed. */
BINARY(ferry_add_i32, unsigned, +)
BINARY(ferry_mul_i32, unsigned, *)
BINARY(ferry_add_f32, float, +)
BINARY(ferry_mul_f32, float, *)

FERRY_KERNEL(ferry_copy_i8, (const char *, in), (char *, out), (size_t, count)) {
  FOR_EACH(i, count, out[i] = in[i]);
}

FERRY_KERNEL(ferry_abs_f32, (const unsigned *, in), (unsigned *, out), (size_t, count)) {
  FOR_EACH(i, count, out[i] = in[i] & 0x7fffffffu);
}

FERRY_KERNEL(ferry_axpy_f32, (float, a), (const float *, x), (float *, y), (size_t, count)) {
  FOR_EACH(i, count, y[i] += a * x[i]);
}
