/* Two kernels: one does many small or strided copies in a launch, and one copies or fills a box.
 * mover.rs and sweep.rs prepare their parameters.
 *
 * scripts/make-mover makes mover.ptx and mover.hipfb from this file, so that building Ferry needs no
 * GPU compiler. The stand-in drivers of the tests compile it as plain C.
 */
typedef unsigned long u64;
typedef unsigned u32;
typedef unsigned char u8;
typedef u32 __attribute__((vector_size(16))) u128;

enum { BLOCK = 512, INLINE_MOVES = 8, IN_FLIGHT = 4, DRIVER_COPY = 64 << 10, INLINE_PATTERN = 256 };

typedef struct {
  u64 dst, src, len, rows, dst_pitch, src_pitch;
} Move;

typedef struct {
  u64 table; /* where the moves are if `moves` cannot hold them */
  u64 count;
  u64 flag; /* if not 0, receives `ticket` at the end; the grid is then one block */
  u32 ticket;
  u32 lane_bits; /* 1 << lane_bits threads share a move */
  Move moves[INLINE_MOVES];
} Batch;

typedef struct {
  Move plane;
  u64 slices, dst_slice_pitch, src_slice_pitch;
} Rect;

typedef struct {
  u8 pattern[INLINE_PATTERN] __attribute__((aligned(16))); /* the source, if the box has none */
  Rect rect;
  u64 size_at, skip; /* if `size_at` is not 0, the word there, less `skip`, limits a row */
  u64 period;        /* if not 0, the source repeats after this many bytes */
  u64 unit;          /* divides every address, pitch and period */
} Sweep;

#if defined(__CUDA__) || defined(__HIP__)
#define GLOBAL __attribute__((address_space(1)))
#define UNROLL _Pragma("unroll")
#define INLINE static inline __attribute__((device, always_inline))
#else
#define GLOBAL
#define UNROLL
#define INLINE static inline
#endif

/* A load from host memory takes a microsecond, so each thread starts several before it stores. */
#define COPY_IN_UNITS(Unit)                                                                        \
  INLINE void copy_##Unit(Move move, u64 lane, u64 lanes) {                                        \
    u64 per_row = move.len / sizeof(Unit), units = per_row * move.rows;                            \
    for (u64 first = lane; first < units; first += IN_FLIGHT * lanes) {                            \
      Unit value[IN_FLIGHT] = {0};                                                                 \
      u64 dst[IN_FLIGHT] = {0};                                                                    \
      UNROLL for (int k = 0; k < IN_FLIGHT; k++) {                                                 \
        u64 unit = first + k * lanes;                                                              \
        if (unit >= units) continue;                                                               \
        u64 row = unit < per_row ? 0 : unit / per_row;                                             \
        u64 offset = (unit - row * per_row) * sizeof(Unit);                                        \
        value[k] = *(const GLOBAL Unit *)(move.src + row * move.src_pitch + offset);               \
        dst[k] = move.dst + row * move.dst_pitch + offset;                                         \
      }                                                                                            \
      UNROLL for (int k = 0; k < IN_FLIGHT; k++)                                                   \
        if (first + k * lanes < units) *(GLOBAL Unit *)dst[k] = value[k];                          \
    }                                                                                              \
  }
COPY_IN_UNITS(u128)
COPY_IN_UNITS(u64)
COPY_IN_UNITS(u32)
COPY_IN_UNITS(u8)

INLINE int is_left_to_the_driver(Move move) { return move.rows == 1 && move.len >= DRIVER_COPY; }

INLINE Move move_at(const Batch *batch, u64 index) {
  if (batch->count <= INLINE_MOVES) return batch->moves[index];
  const GLOBAL Move *at = (const GLOBAL Move *)batch->table + index;
  return (Move){at->dst, at->src, at->len, at->rows, at->dst_pitch, at->src_pitch};
}

/* Does one thread's part. `threads` is a multiple of the lanes of a move. */
INLINE void move_share(const Batch *batch, u64 thread, u64 threads) {
  u64 lanes = 1ul << batch->lane_bits, lane = thread & (lanes - 1);
  for (u64 i = thread >> batch->lane_bits; i < batch->count; i += threads >> batch->lane_bits) {
    Move move = move_at(batch, i);
    if (is_left_to_the_driver(move)) continue;
    u64 bits = move.dst | move.src | move.len | move.dst_pitch | move.src_pitch;
    if (bits % 16 == 0) copy_u128(move, lane, lanes);
    else if (bits % 8 == 0) copy_u64(move, lane, lanes);
    else if (bits % 4 == 0) copy_u32(move, lane, lanes);
    else copy_u8(move, lane, lanes);
  }
}

/* A row's last unit may be cut short. */
#define SWEEP_IN_UNITS(Unit)                                                                       \
  INLINE void sweep_##Unit(const Sweep *sweep, u64 len, u64 thread, u64 threads) {                 \
    const Rect box = sweep->rect;                                                                  \
    u64 per_row = (len + sizeof(Unit) - 1) / sizeof(Unit), period = sweep->period;                 \
    for (u64 unit = thread; unit < per_row * box.plane.rows * box.slices; unit += threads) {       \
      u64 line = unit < per_row ? 0 : unit / per_row, at = (unit - line * per_row) * sizeof(Unit); \
      u64 slice = line < box.plane.rows ? 0 : line / box.plane.rows;                               \
      u64 row = line - slice * box.plane.rows;                                                     \
      u64 from = period & (period - 1) ? at % period : at & (period - 1);                          \
      u64 dst = box.plane.dst + slice * box.dst_slice_pitch + row * box.plane.dst_pitch + at;      \
      u64 src = box.plane.src + slice * box.src_slice_pitch + row * box.plane.src_pitch + from;    \
      if (at + sizeof(Unit) > len)                                                                 \
        for (u64 i = 0; at + i < len; i++)                                                         \
          ((GLOBAL u8 *)dst)[i] = box.plane.src ? ((const GLOBAL u8 *)src)[i] : sweep->pattern[from + i]; \
      else if (box.plane.src) *(GLOBAL Unit *)dst = *(const GLOBAL Unit *)src;                     \
      else *(GLOBAL Unit *)dst = *(const Unit *)(sweep->pattern + from);                           \
    }                                                                                              \
  }
SWEEP_IN_UNITS(u128)
SWEEP_IN_UNITS(u64)
SWEEP_IN_UNITS(u32)
SWEEP_IN_UNITS(u8)

INLINE void sweep_share(const Sweep *sweep, u64 thread, u64 threads) {
  u64 len = sweep->rect.plane.len;
  if (sweep->size_at) {
    u64 size = 0; /* It need not be aligned. */
    for (int i = 0; i < 8; i++) size |= (u64)((const GLOBAL u8 *)sweep->size_at)[i] << 8 * i;
    if (size <= sweep->skip) return;
    if (size - sweep->skip < len) len = size - sweep->skip;
  }
  if (sweep->unit == 16) sweep_u128(sweep, len, thread, threads);
  else if (sweep->unit == 8) sweep_u64(sweep, len, thread, threads);
  else if (sweep->unit == 4) sweep_u32(sweep, len, thread, threads);
  else sweep_u8(sweep, len, thread, threads);
}

#ifdef __CUDA__
#define KERNEL extern "C" __attribute__((global, launch_bounds(BLOCK))) void
#define THREAD (__nvvm_read_ptx_sreg_ctaid_x() * (u64)__nvvm_read_ptx_sreg_ntid_x() + __nvvm_read_ptx_sreg_tid_x())
#define THREADS (__nvvm_read_ptx_sreg_nctaid_x() * (u64)__nvvm_read_ptx_sreg_ntid_x())
#elif defined(__HIP__)
#define KERNEL extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, BLOCK))) void
#define THREAD \
  (__builtin_amdgcn_workgroup_id_x() * (u64)__builtin_amdgcn_workgroup_size_x() + __builtin_amdgcn_workitem_id_x())
#define THREADS __builtin_amdgcn_grid_size_x()
#endif

#ifdef KERNEL
KERNEL ferry_sweeper(const Sweep sweep) { sweep_share(&sweep, THREAD, THREADS); }

KERNEL ferry_mover(const Batch batch) {
  move_share(&batch, THREAD, THREADS);
#ifdef __CUDA__ /* No flag is polled on AMD's GPUs. */
  if (!batch.flag) return;
  __syncthreads();
  if (THREAD != 0) return;
  /* The fence covers every store that the barrier ordered before it. */
  __nvvm_membar_sys();
  *(volatile GLOBAL u32 *)batch.flag = batch.ticket;
#endif
}
#endif
