/* The stand-in's streams and events. Work runs, and its memory is read, only when somebody waits for it. From the
 * first callback on, or with STAND_IN_CONCURRENT, a thread runs it unasked. With that, kernels also run beside it. */
#include "streams.h"

#include <pthread.h>
#include <time.h>
#include <unistd.h>

struct CUstream_st {
  Object object;
  Work *first, *last;
  u64 submitted, finished;
  bool is_calling_back;
  CUstream next;
};

struct CUevent_st {
  Object object;
  unsigned flags;
  CUstream stream;
  u64 position;
  double milliseconds;
};

u64 running_kernels;
static CUstream streams;
static bool is_concurrent, runs_unasked;

/* Gives false while the kernel runs. */
static bool run_kernel(Work *work) {
  if (!work->thread) {
    if (!prepare_kernel(work->function, &work->request)) return true;
    if (!is_concurrent) return ask(&work->request), true;
    work->request.verb = DO_START, running_kernels++;
    work->thread = ask(&work->request);
  }
  if (!ask(&(Request){.verb = DO_POLL, .a = work->thread}) && !fault) return false;
  running_kernels--;
  return true;
}

static void call_back(CUstream stream, Work *work) {
  stream->is_calling_back = is_in_callback = true;
  give_lock(), work->callback(stream, fault, work->data), take_lock();
  stream->is_calling_back = is_in_callback = false;
}

static bool step(CUstream stream);

static bool run(CUstream stream, Work *work) {
  struct timespec now;
  switch (work->kind) {
  case CALLBACK: call_back(stream, work); break;
  case FOLLOW:
    while (((CUstream)work->data)->finished < work->position)
      if (!step(work->data)) return false;
    break;
  case STAMP:
    clock_gettime(CLOCK_MONOTONIC, &now);
    ((CUevent)work->data)->milliseconds = now.tv_sec * 1e3 + now.tv_nsec / 1e6;
    break;
  case REQUEST:
    if (fault) break;
    if (work->request.verb >= DO_CALL) return run_kernel(work);
    check_traffic(&work->request), ask(&work->request);
  }
  return true;
}

/* Gives false if the first work cannot end yet. A callback may let other threads in meanwhile. */
static bool step(CUstream stream) {
  Work *work = stream->first;
  if (!work || stream->is_calling_back) return false;
  CUcontext callers = current;
  current = stream->object.context;
  bool has_ended = run(stream, work);
  current = callers;
  if (!has_ended) return false;
  if (work->bounce) release(work->bounce);
  stream->first = work->next, stream->finished++;
  free(work);
  return true;
}

static void doze(void) { give_lock(), usleep(50), take_lock(); }

static CUresult run_until(CUstream stream, u64 position) {
  counts.waits += stream->finished < position;
  while (stream->finished < position)
    if (!step(stream)) doze();
  return fault ? fault : late_failure;
}

CUresult finish_stream(CUstream stream) { return run_until(stream, stream->submitted); }

static void *run_unasked(void *) {
  for (take_lock();; doze())
    for (CUstream *link = &streams; *link;) {
      CUstream stream = *link;
      while (step(stream)) {}
      if (*link == stream && stream->object.kind == DEAD && !stream->first) *link = stream->next;
      else link = &stream->next;
    }
  return NULL;
}

static void start_running_unasked(void) {
  if (!runs_unasked) require(runs_unasked = !pthread_create(&(pthread_t){0}, NULL, run_unasked, NULL), "no thread");
}

Work *submit(CUstream stream, Verb verb) {
  check_object(stream, STREAM);
  Work *work = calloc(1, sizeof *work);
  work->request.verb = verb;
  *(stream->first ? &stream->last->next : &stream->first) = work;
  stream->submitted++;
  return stream->last = work;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  API(IN_CONTEXT);
  require(flags == CU_STREAM_NON_BLOCKING, "only non-blocking streams are modelled");
  if ((is_concurrent = setting("STAND_IN_CONCURRENT", 0))) start_running_unasked();
  *stream = new_object(STREAM, sizeof **stream);
  (*stream)->next = streams, streams = *stream;
  counts.streams++;
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  API(FAILS_LATE);
  counts.streams--;
  CUresult result = end_object(stream, STREAM);
  return runs_unasked ? result : finish_stream(stream);
}

/* Pending work is answered "not ready" even when it then runs, so a caller that polls a flag
 * must really see the flag. With STAND_IN_SLOW it does not run at all. */
static CUresult query(CUstream stream, u64 position) {
  if (stream->finished >= position) return CUDA_SUCCESS;
  if (!runs_unasked && !setting("STAND_IN_SLOW", 0)) run_until(stream, position);
  return CUDA_ERROR_NOT_READY;
}

CUresult cuStreamQuery(CUstream stream) {
  API(IN_CONTEXT);
  check_object(stream, STREAM);
  counts.syncs += stream->finished == stream->submitted;
  return query(stream, stream->submitted);
}

CUresult cuStreamSynchronize(CUstream stream) {
  API(FAILS_LATE);
  check_object(stream, STREAM);
  static u64 kernels_flushed;
  counts.syncs++;
  CUresult result = finish_stream(stream);
  if (kernels_flushed != kernels_run) ask(&(Request){.verb = DO_FLUSH});
  kernels_flushed = running_kernels ? 0 : kernels_run;
  return result;
}

CUresult cuStreamAddCallback(CUstream stream, CUstreamCallback callback, void *data, unsigned flags) {
  API(IN_CONTEXT);
  require(flags == 0, "the flags must be 0");
  start_running_unasked();
  Work *work = submit(stream, 0);
  work->kind = CALLBACK, work->callback = callback, work->data = data;
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  API(IN_CONTEXT);
  require(event->object.kind == EVENT && event->stream && !flags, "the event is stale or was not recorded");
  Work *work = submit(stream, 0);
  work->kind = FOLLOW, work->data = event->stream, work->position = event->position;
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  API(IN_CONTEXT);
  *event = new_object(EVENT, sizeof **event);
  (*event)->flags = flags;
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  API(FAILS_LATE);
  return end_object(event, EVENT);
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  API(IN_CONTEXT);
  check_object(event, EVENT), check_object(stream, STREAM);
  if (!(event->flags & CU_EVENT_DISABLE_TIMING)) {
    Work *work = submit(stream, 0);
    work->kind = STAMP, work->data = event;
  }
  event->stream = stream, event->position = stream->submitted;
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  API(IN_CONTEXT);
  check_object(event, EVENT);
  return event->stream ? query(event->stream, event->position) : CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
  API(FAILS_LATE);
  check_object(event, EVENT);
  counts.sleeps += event->flags & CU_EVENT_BLOCKING_SYNC;
  return event->stream ? run_until(event->stream, event->position) : late_failure;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  API(IN_CONTEXT);
  check_object(start, EVENT), check_object(end, EVENT);
  require(start->milliseconds && end->milliseconds, "both events must be timed, and have been reached");
  *milliseconds = end->milliseconds - start->milliseconds;
  return CUDA_SUCCESS;
}
