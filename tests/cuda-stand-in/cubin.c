/* What the stand-in reads from NVIDIA's images. */
#include "driver.h"

#include <stdio.h>

/* Attributes in a kernel's .nv.info section. */
enum { SIZED_FORMAT = 4, MAX_THREADS_ATTRIBUTE = 0x05, PARAMETER_BYTES_ATTRIBUTE = 0x19 };

const char PHASE_KERNEL[] = "nvptx$device$";
const bool HAS_PHASE_CELLS = true;

CUresult check_image(const char *image, bool *is_the_mover) {
  if ((*is_the_mover = strncmp(image, ELFMAG, SELFMAG))) {
    char batch[64], sweep[64];
    snprintf(batch, sizeof batch, "ferry_mover_param_0[%zu]", sizeof(Batch));
    snprintf(sweep, sizeof sweep, "ferry_sweeper_param_0[%zu]", sizeof(Sweep));
    require(strstr(image, batch) && strstr(image, sweep), "the only PTX that is modelled is the mover's");
    return setting("STAND_IN_NO_PTX", 0) ? CUDA_ERROR_JIT_COMPILER_NOT_FOUND : CUDA_SUCCESS;
  }
  const Elf64_Ehdr *header = (const void *)image;
  u64 built_for = header->e_flags >> (header->e_ident[EI_ABIVERSION] < 8 ? 0 : 8) & 0xff;
  u64 sm = setting("STAND_IN_SM", 90);
  require(header->e_machine == EM_CUDA && built_for / 10 == sm / 10 && built_for <= sm,
          "the image is not for this GPU");
  return CUDA_SUCCESS;
}

Limits kernel_limits(const char *image, const char *name) {
  Limits limits = {.max_threads = 1024, .max_shared = 48 << 10};
  const Elf64_Shdr *info = section(image, ".nv.info.", name);
  for (const u8 *at = (const u8 *)image + info->sh_offset, *end = at + info->sh_size; at < end;) {
    u64 value = at[2] | at[3] << 8;
    if (at[1] == PARAMETER_BYTES_ATTRIBUTE) limits.parameter_bytes = value;
    if (at[1] == MAX_THREADS_ATTRIBUTE) limits.max_threads = *(const u32 *)(at + 4);
    at += 4 + (at[0] == SIZED_FORMAT ? value : 0);
  }
  return limits;
}
