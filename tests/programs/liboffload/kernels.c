/* The device code of the liboffload tests. */
#include <ferry/kernel.h>

FERRY_GLOBAL int table[16] = {1, 2, 3};

FERRY_KERNEL(add, (int *, values), (int, by)) { values[ferry_global_id(0)] += by; }

FERRY_KERNEL(double_table) { table[ferry_global_id(0)] *= 2; }

FERRY_KERNEL(mixed, (char, a), (double, b), (double *, out), (float, c), (short, d)) { *out = a + b + c + d; }

FERRY_KERNEL(number_items, (int *, out)) {
  size_t row = ferry_global_id(2) * ferry_global_size(1) + ferry_global_id(1);
  size_t i = row * ferry_global_size(0) + ferry_global_id(0);
  out[i] = (int)i;
}

FERRY_KERNEL(reverse_groups, (int *, values)) {
  FERRY_DYNAMIC_SHARED(int, tile);
  tile[ferry_local_id(0)] = values[ferry_global_id(0)];
  ferry_barrier();
  values[ferry_global_id(0)] = tile[ferry_group_size(0) - 1 - ferry_local_id(0)];
}
