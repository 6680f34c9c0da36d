// The kernel of grid.c.
#include <ferry/emissary.h>
#include <ferry/kernel.h>

FERRY_KERNEL(ask, (long *, answers), (int, function)) {
  size_t i = ferry_global_id(0);
  answers[i] = _emissary_exec(_PACK_EMIS_IDS(EMIS_ID_RESERVE, function), i);
}
