// The headers as CUDA and as HIP, with lanes that diverge.
#include <ferry/emissary.h>

extern "C" __attribute__((global)) void greet(int *results, int lane) {
  if (lane % 3) results[lane] = ferry_printf("lane %d of %s\n", lane, "a warp");
  else results[lane] = (int)_emissary_exec(_PACK_EMIS_IDS(EMIS_ID_RESERVE, 1), results, 0.5f);
}
