/* The stand-in's copies, fills and launches. */
#include "streams.h"

typedef struct { bool up, down; } Traffic;

static u64 dst_span(Rect r) {
  return (r.slices - 1) * r.dst_slice_pitch + (r.plane.rows - 1) * r.plane.dst_pitch + r.plane.len;
}

static u64 src_span(Rect r) {
  return (r.slices - 1) * r.src_slice_pitch + (r.plane.rows - 1) * r.plane.src_pitch + r.plane.len;
}

static void check_rect(Rect rect, Traffic *traffic) {
  Move move = rect.plane;
  if (!move.rows || !move.len) return;
  traffic->up |= space_of(move.src, src_span(rect), current) == PINNED;
  traffic->down |= space_of(move.dst, dst_span(rect), current) == PINNED;
  require(move.rows * rect.slices > 1 || move.dst + move.len <= move.src || move.src + move.len <= move.dst,
          "the two sides of a copy overlap");
}

static void check_batch(const Batch *batch, Traffic *traffic) {
  if (batch->count > INLINE_MOVES)
    require(batch->table % 8 == 0 &&
                space_of(batch->table, batch->count * sizeof(Move), current) == PINNED,
            "the mover's table must be aligned and pinned");
  if (batch->flag) require(space_of(batch->flag, 4, current) == PINNED, "the flag must be pinned");
  for (u64 i = 0; i < batch->count; i++)
    if (!is_left_to_the_driver(move_at(batch, i))) check_rect((Rect){move_at(batch, i), 1, 0, 0}, traffic);
}

static void check_sweep(const Sweep *sweep, Traffic *traffic) {
  Rect rect = sweep->rect;
  u64 bits = rect.plane.dst | rect.plane.src | sweep->period;
  if (rect.plane.rows > 1) bits |= rect.plane.dst_pitch | rect.plane.src_pitch;
  if (rect.slices > 1) bits |= rect.dst_slice_pitch | rect.src_slice_pitch;
  require(bits % sweep->unit == 0, "a GPU faults on an access that is not aligned");
  require(rect.plane.src || sweep->period - 1 < INLINE_PATTERN, "the pattern is not in the parameter");
  if (sweep->size_at) space_of(sweep->size_at, 8, current);
  if (sweep->period) space_of(rect.plane.dst, dst_span(rect), current);
  else check_rect(rect, traffic);
}

void check_traffic(const Request *request) {
  Traffic traffic = {0};
  if (request->verb == DO_COPY) check_rect(request->rect, &traffic);
  if (request->verb == DO_SET) space_of(request->rect.plane.dst, request->rect.plane.len, current);
  if (request->verb == DO_MOVE) check_batch(&request->batch, &traffic);
  if (request->verb == DO_SWEEP) check_sweep(&request->sweep, &traffic);
  counts.uploads += traffic.up, counts.downloads += traffic.down;
}

/* Memory that is not pinned is read as early as a driver may, during the call, and written before the call returns. */
static CUresult copy(Rect rect, CUstream stream) {
  bool up = any_space_of(rect.plane.src, src_span(rect)) == PAGEABLE;
  bool down = any_space_of(rect.plane.dst, dst_span(rect)) == PAGEABLE;
  require(!up || !down, "a copy within the host is not modelled");
  counts.operations++, counts.pageable += up || down;
  u64 len = rect.plane.len, slice = len * rect.plane.rows;
  u64 bounce = up || down ? allocate(PINNED, slice * rect.slices) : 0;
  Rect queued = rect, by_host = rect;
  Rect *to_bounce = up ? &by_host : &queued, *from_bounce = up ? &queued : &by_host;
  if (bounce) {
    to_bounce->plane.dst = from_bounce->plane.src = bounce;
    to_bounce->plane.dst_pitch = from_bounce->plane.src_pitch = len;
    to_bounce->dst_slice_pitch = from_bounce->src_slice_pitch = slice;
  }
  check_rect(queued, &(Traffic){0});
  Work *work = submit(stream, DO_COPY);
  work->request.rect = queued, work->bounce = up ? bounce : 0;
  CUresult result = down ? finish_stream(stream) : CUDA_SUCCESS;
  if (bounce && !result) FOR_EACH_ROW(by_host, dst, src) memcpy((void *)dst, (void *)src, len);
  if (down) release(bounce);
  return result;
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t len, CUstream stream) {
  API(IN_CONTEXT);
  return copy((Rect){{dst, src, len, 1, 0, 0}, 1, 0, 0}, stream);
}

CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D *c, CUstream stream) {
  API(IN_CONTEXT);
  require(!(c->srcXInBytes | c->srcY | c->srcZ | c->srcLOD | c->dstXInBytes | c->dstY | c->dstZ | c->dstLOD),
          "origins are not modelled");
  if (c->srcPitch < c->WidthInBytes || c->dstPitch < c->WidthInBytes || (c->srcPitch | c->dstPitch) >> 31 ||
      c->srcHeight < c->Height || c->dstHeight < c->Height)
    return CUDA_ERROR_INVALID_VALUE;
  u64 src = c->srcMemoryType == CU_MEMORYTYPE_HOST ? (u64)c->srcHost : c->srcDevice;
  u64 dst = c->dstMemoryType == CU_MEMORYTYPE_HOST ? (u64)c->dstHost : c->dstDevice;
  require((c->srcMemoryType != CU_MEMORYTYPE_HOST || any_space_of(src, 1) != DEVICE) &&
              (c->dstMemoryType != CU_MEMORYTYPE_HOST || any_space_of(dst, 1) != DEVICE),
          "device memory is given as the host's");
  Move plane = {dst, src, c->WidthInBytes, c->Height, c->dstPitch, c->srcPitch};
  return copy((Rect){plane, c->Depth, c->dstPitch * c->dstHeight, c->srcPitch * c->srcHeight}, stream);
}

static CUresult set(u64 dst, u32 word, u64 len, CUstream stream) {
  Request *request = &submit(stream, DO_SET)->request;
  request->a = word, request->rect.plane.dst = dst, request->rect.plane.len = len;
  counts.operations++;
  return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char byte, size_t count, CUstream stream) {
  API(IN_CONTEXT);
  return set(dst, byte * 0x01010101u, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr dst, unsigned word, size_t count, CUstream stream) {
  API(IN_CONTEXT);
  return dst % 4 ? CUDA_ERROR_INVALID_VALUE : set(dst, word, 4 * count, stream);
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared_bytes, CUstream stream,
                        void **pointers, void **extra) {
  API(IN_CONTEXT);
  require(!pointers, "only parameters in one block are modelled");
  require(!extra || (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER &&
                     extra[2] == CU_LAUNCH_PARAM_BUFFER_SIZE && extra[4] == CU_LAUNCH_PARAM_END),
          "the list of extra options is malformed");
  u64 len = extra ? *(size_t *)extra[3] : 0, blocks = (u64)gx * gy * gz, threads = (u64)bx * by * bz;
  if (!blocks || !threads || gx >> 31 || gy >> 16 || gz >> 16 || bz > 64 || len > 8 * MAX_WORDS)
    return CUDA_ERROR_INVALID_VALUE;
  CUresult refusal = check_launch(function, threads, shared_bytes, len);
  if (refusal) return refusal;

  Work *work = submit(stream, verb_of(function));
  Request *request = &work->request;
  work->function = function, request->a = blocks * threads;
  memcpy(request->grid, (u32[]){gx, gy, gz}, 12), memcpy(request->block, (u32[]){bx, by, bz}, 12);
  if (extra) memcpy(request->words, extra[1], len);
  counts.operations++;
  if (request->verb == DO_CALL) {
    counts.kernels++;
    counts.blocks = blocks, counts.threads = threads, counts.shared_bytes = shared_bytes;
    return CUDA_SUCCESS;
  }
  require(gx == blocks && bx == threads, "the mover has one dimension");
  if (request->verb == DO_SWEEP) return CUDA_SUCCESS;
  require(request->a % (1ul << request->batch.lane_bits) == 0, "a move would lack some lanes");
  require(!request->batch.flag || blocks == 1, "only a single block may raise the flag");
  counts.movers++;
  return CUDA_SUCCESS;
}
