/* A device that dies in a region of the Intel interface. */
#include <ferry/region.h>
#include <signal.h>
#include <stdlib.h>

FERRY_REGION(die, in(int, signal), inout_array(int, values, 4)) {
  values[0] = -1;
  raise(signal);
}

int main(int argc, char **argv) {
  int values[4] = {1, 2, 3, 4};
  _Offload_status first, second;
  die(&(FerryOptions){.status = &first}, atoi(argv[argc - 1]), values);
  die(&(FerryOptions){.status = &second}, 0, values);
  return first.result != OFFLOAD_PROCESS_DIED || second.result != OFFLOAD_PROCESS_DIED || values[0] != 1;
}
