/* What the stand-in driver and its worker process, which plays the GPU, say to each other. */
#pragma once
#define _GNU_SOURCE
#include "../../host-rt/src/backend/gpu/mover.c"

/* Pinned and managed memory is mapped in both processes, device memory only in the worker. */
#ifndef ARENA_NUMBER /* Both stand-ins can be in one process. */
#define ARENA_NUMBER 0
#endif
#define ARENA (1ul << 40)
#define SHARED_BASE (0x200000000000ul + ARENA_NUMBER * ARENA)
#define DEVICE_BASE (0x300000000000ul + ARENA_NUMBER * ARENA)

enum { SOCKET_FD = 100, SHARED_FD, MAX_WORDS = 512 };

typedef enum {
  DO_MAP, DO_UNMAP, DO_COPY, DO_SET, DO_MOVE, DO_SWEEP, DO_OPEN, DO_FIND, DO_CLOSE, DO_FLUSH,
  DO_CALL,
  DO_START, /* as DO_CALL, on a thread of its own, which is the answer */
  DO_POLL,  /* whether that thread has ended */
} Verb;

#define FOR_EACH_ROW(rect, dst_row, src_row)                                                       \
  for (u64 z = 0, y, dst_row, src_row; z < (rect).slices; z++)                                     \
    for (y = 0, dst_row = (rect).plane.dst + z * (rect).dst_slice_pitch,                           \
        src_row = (rect).plane.src + z * (rect).src_slice_pitch;                                   \
         y < (rect).plane.rows; y++, dst_row += (rect).plane.dst_pitch, src_row += (rect).plane.src_pitch)

/* Each is answered with one word. */
typedef struct {
  Verb verb;
  u64 a, b, c;
  u32 grid[3], block[3], is_grid_kernel;
  union {
    Rect rect;
    Batch batch;
    Sweep sweep;
    u64 words[MAX_WORDS];
    char name[8 * MAX_WORDS];
  };
} Request;
