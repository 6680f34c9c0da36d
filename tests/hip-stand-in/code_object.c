/* What the stand-in reads from AMD's images. Their metadata is MessagePack with its keys in order, so a kernel's
 * entries lie between the `.symbol` of the one before it and its own. */
#include "../cuda-stand-in/driver.h"

#include <stdio.h>

const char PHASE_KERNEL[] = "amdgcn.device.";
const bool HAS_PHASE_CELLS = false;

typedef struct { const u8 *at, *end; } Span;

static Span metadata(const char *image) {
  const Elf64_Shdr *notes = section(image, ".note", "");
  const u8 *start = (const u8 *)image + notes->sh_offset;
  return (Span){start, start + notes->sh_size};
}

/* Moves past the next such text, if there is one. */
static bool pass(Span *span, const char *text) {
  const u8 *found = memmem(span->at, span->end - span->at, text, strlen(text));
  if (found) span->at = found + strlen(text);
  return found;
}

static u64 number(Span span, const char *key) {
  require(pass(&span, key), "the metadata lacks %s", key);
  u64 value = span.at[0] < 0x80 ? span.at[0] : 0;
  for (int i = 0; span.at[0] >= 0xcc && i < 1 << (span.at[0] - 0xcc); i++) value = value << 8 | span.at[1 + i];
  return value;
}

Limits kernel_limits(const char *image, const char *name) {
  char descriptor[sizeof(Request)];
  snprintf(descriptor, sizeof descriptor, "%s.kd", name);
  Span rest = metadata(image), kernel;
  bool is_it = false;
  while (!is_it) {
    kernel.at = rest.at;
    require(pass(&rest, "\xa7.symbol"), "the metadata lacks %s", name);
    kernel.end = rest.at;
    is_it = !memcmp(rest.at + (rest.at[0] < 0xc0 ? 1 : rest.at[0] - 0xd7), descriptor, strlen(descriptor));
  }
  Limits limits = {0, number(kernel, ".max_flat_workgroup_size"), (64 << 10) - number(kernel,
                                                                                      ".group_segment_fixed_size")};
  for (Span argument = kernel; pass(&kernel, ".value_kind"); argument = kernel)
    if (memcmp(kernel.at + 1, "hidden_", 7))
      limits.parameter_bytes = number(argument, ".offset") + number(argument, ".size");
  return limits;
}

CUresult check_image(const char *image, bool *is_the_mover) {
  require(!strncmp(image, ELFMAG, SELFMAG) && ((const Elf64_Ehdr *)image)->e_machine == EM_AMDGPU, "not a code object");
  const char *gpu = getenv("STAND_IN_GFX") ? getenv("STAND_IN_GFX") : "gfx90a";
  char target[64];
  snprintf(target, sizeof target, "amdhsa--%.*s", (int)strcspn(gpu, ":"), gpu);
  require(pass((Span[]){metadata(image)}, target), "the image is not for this GPU");
  require(!pass((Span[]){metadata(image)}, ".kind\xa4init") && !pass((Span[]){metadata(image)}, ".kind\xa4" "fini"),
          "HIP would itself run the constructors, before the image has its environment");
  if ((*is_the_mover = symbol(image, "ferry_mover", STT_FUNC)))
    require(kernel_limits(image, "ferry_mover").parameter_bytes == sizeof(Batch) &&
                kernel_limits(image, "ferry_sweeper").parameter_bytes == sizeof(Sweep),
            "the mover is not what its source compiles to");
  return CUDA_SUCCESS;
}
