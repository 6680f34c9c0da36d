/* The stand-in's queued work. streams.c runs it, and operations.c makes it. */
#pragma once
#include "driver.h"

typedef struct Work {
  Request request;
  enum { REQUEST, CALLBACK, FOLLOW, STAMP } kind;
  CUfunction function;
  u64 bounce; /* pinned memory to release afterwards */
  u64 thread; /* the worker's, once a kernel has started beside other work */
  CUstreamCallback callback;
  void *data; /* the callback's, the stream to follow, or the event to stamp */
  u64 position;
  struct Work *next;
} Work;

Work *submit(CUstream stream, Verb verb);
CUresult finish_stream(CUstream stream);
/* Checks and counts the memory that a copy, a fill or the mover touches. */
void check_traffic(const Request *request);
