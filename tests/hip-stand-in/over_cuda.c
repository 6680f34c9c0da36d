/* Lets runtime.c sit on a real libcuda.so.1. AMD's code cannot run there, so NVIDIA code of the same source is
 * loaded: the mover's PTX, or the cubin that STAND_IN_CUBIN names. */
#include "../cuda-stand-in/driver.h"

#include <stdio.h>

__thread const char *alias;

extern const char mover[];
__asm__(".pushsection .rodata\n.hidden mover\n.globl mover\n"
        "mover: .incbin \"../../host-rt/src/backend/gpu/mover.ptx\"\n.byte 0\n.popsection");

void require(bool holds, const char *rule, ...) {
  if (!holds) fprintf(stderr, "hip over cuda panicked: %s\n", rule), abort();
}

CUresult __real_cuModuleLoadData(CUmodule *module, const void *image);

CUresult __wrap_cuModuleLoadData(CUmodule *module, const void *image) {
  if (memmem(image, ((const Elf64_Ehdr *)image)->e_shoff, "ferry_mover", 11))
    return __real_cuModuleLoadData(module, mover);
  static char cubin[1 << 20];
  FILE *file = fopen(getenv("STAND_IN_CUBIN"), "rb");
  require(file && fread(cubin, 1, sizeof cubin, file) && !fclose(file), "cannot read STAND_IN_CUBIN");
  return __real_cuModuleLoadData(module, cubin);
}
