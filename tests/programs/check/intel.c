/* Mapping bugs in regions of the Intel interface. A region's line is that of its clauses. */
#include "cases.h"
#include <ferry/region.h>
#include <unistd.h>

typedef struct { int n; double *values; } Vector;

// @bug member_not_sent unmapped v.values
FERRY_REGION(scale, in(Vector, v)) {
  for (int i = 0; i < v.n; i++) v.values[i] *= 2; // @access
}
CASE(member_not_sent) { scale(NULL, (Vector){10, doubles(10)}); }

// @bug one_too_many out-of-bounds text
FERRY_REGION(terminate, in(int, n), inout_array(char, text, n)) { // @mapped
  text[n] = 0; // @access
}
CASE(one_too_many) { terminate(NULL, 13, calloc(20, 1)); }

// @bug out_for_inout uninitialized totals
FERRY_REGION(accumulate, in(int, n), out_array(double, totals, n)) { // @mapped
  for (int i = 0; i < n; i++) totals[i] += i; // @access
}
CASE(out_for_inout) { accumulate(NULL, 9, doubles(9)); }

// @bug length_in_bytes out-of-bounds data
FERRY_REGION(send_all, in(int, n), in_array(double, data, n)) {} // @mapped
CASE(length_in_bytes) { send_all(NULL, 9 * sizeof(double), doubles(9)); }

// @bug not_sent_again stale-on-device rod
FERRY_REGION(keep, in(int, n), array(in, double, rod, n, 1, 0)) {} // @mapped
FERRY_REGION(peek, array(in, double, rod, 0, 0, 0), out(double, first)) {
  *first = rod[0]; // @access
}
CASE(not_sent_again) {
  double *rod = doubles(9), first;
  keep(NULL, 9, rod);
  rod[0] = 100;
  peek(NULL, rod, &first);
}

// @bug not_fetched stale-on-host rod
FERRY_REGION(heat, in(int, n), array(in, double, rod, n, 1, 0)) { // @mapped
  for (int i = 0; i < n; i++) rod[i] += 1;
}
CASE(not_fetched) {
  double *rod = doubles(5000);
  heat(NULL, 5000, rod);
  usleep(1);
  sink = rod[2500]; // @access
}

// @bug address_kept use-after-free rod
FERRY_REGION(leak, array(in, double, rod, 4, 1, 1), out(long, address)) { *address = (long)rod; } // @mapped
FERRY_REGION(poke, in(long, address)) {
  *(double *)address = 1; // @access
}
CASE(address_kept) {
  long address;
  leak(NULL, doubles(4), &address);
  poke(NULL, address);
}

// @bug address_on_host device-pointer-on-host rod
FERRY_REGION(locate, array(in, double, rod, 4, 1, 0), out(long, address)) { *address = (long)rod; } // @mapped
CASE(address_on_host) {
  long address;
  locate(NULL, doubles(4), &address);
  sink = *(double *)address; // @access
}

// @right resident
FERRY_REGION(fetch, in(int, n), array(out, double, rod, n, 0, 1)) {}
CASE(resident) {
  double *rod = doubles(5000);
  heat(NULL, 5000, rod);
  fetch(NULL, 5000, rod);
  EXPECT(rod[2500] == 2501);
}
