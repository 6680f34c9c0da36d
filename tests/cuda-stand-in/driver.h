/* A strict stand-in for libcuda.so.1. It is a test double and proves nothing about hardware;
 * docs/cuda.md says what it checks. A misuse of the API ends the process with a message. */
#pragma once
#include "protocol.h"

#include <elf.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#ifndef BENEATH_HIP
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop
#else
#include <cuda.h>
#endif

#pragma GCC visibility push(default)
/* For tests: a member of `Counts`, by name. */
u64 stand_in_count(const char *name);
/* Makes the call that is `later` calls from now fail, or none for 0. Gives the name of the one that last failed so. */
const char *stand_in_fail(u64 later, int code);
#pragma GCC visibility pop

#define COUNTS(X)                                                                                  \
  X(uploads)      /* driver copies and mover launches that read host memory */                     \
  X(downloads)    /* those that write it */                                                        \
  X(kernels)      /* launches of the program's own kernels */                                      \
  X(movers)       /* launches of the mover */                                                      \
  X(operations)   /* copies, fills and launches of any kind */                                     \
  X(pageable)     /* copies to or from memory that is not pinned */                                \
  X(calls)        /* of the driver */                                                              \
  X(live)         /* allocations that have not been released */                                    \
  X(waits)        /* calls that made pending work run */                                           \
  X(syncs)        /* stream synchronisations, and queries that found a stream idle */              \
  X(sleeps)       /* waits for an event that blocks */                                             \
  X(allocations)  /* of memory, streams, events and modules */                                     \
  X(contexts) X(streams) X(registered) X(pinned_peak) X(device_bytes)                              \
  X(blocks) X(threads) X(shared_bytes) /* of the last of `kernels` */                              \
  X(stack_limit) X(heap_limit)
#define AS_MEMBER(name) u64 name;
extern struct Counts { COUNTS(AS_MEMBER) } counts;

typedef enum { DEAD, CONTEXT = 0x51de0001, STREAM, EVENT, MODULE, FUNCTION } Kind;

/* The start of every handle. Handles are never freed, so a stale one is recognised. */
typedef struct {
  Kind kind;
  CUcontext context;
} Object;

struct CUctx_st {
  Object object;
  u64 used;
};

/* driver.c */
extern __thread CUcontext current;
extern __thread bool is_in_callback;
/* The name under which the next call is made, if it has another. */
extern __thread const char *alias;
/* A release or a wait needs a context too. Made to fail, it does its work and then returns `late_failure`. */
typedef enum { ANY_CONTEXT, IN_CONTEXT, FAILS_LATE } Needs;
extern __thread CUresult late_failure;
void take_lock(void);
void give_lock(void);
CUresult enter(const char *call, Needs needs);
void leave(CUresult *);
/* Opens an API function: takes the lock until it returns, and fails as a dead driver would. */
#define API(needs)                                                                                 \
  __attribute__((cleanup(leave))) CUresult entered = enter(__func__, needs);                       \
  if (entered) return entered
__attribute__((format(printf, 2, 3))) void require(bool holds, const char *rule, ...);
void *new_object(Kind kind, size_t size);
CUresult end_object(void *handle, Kind kind);
void check_object(const void *handle, Kind kind);
u64 setting(const char *name, u64 otherwise);
/* Has the worker do it. If the worker dies, `fault` is set for good. */
u64 ask(const Request *request);
extern CUresult fault;

/* memory.c */
typedef enum { DEVICE, PINNED, MANAGED, GLOBAL_VARIABLE, PAGEABLE } Space;
int open_arenas(void);
u64 device_memory(void);
u64 allocate(Space space, u64 len);
void release(u64 at);
void add_global(u64 at, u64 len, CUmodule owner);
void remove_globals(CUmodule owner);
/* Requires that the range lies in one allocation that `context` can reach. */
Space space_of(u64 at, u64 len, CUcontext context);
/* As `space_of`, but any address of the program's is allowed too. */
Space any_space_of(u64 at, u64 len);
void copy_now(Rect rect);
void peek(void *to, u64 from, u64 len);
void poke(u64 to, const void *from, u64 len);

/* streams.c */
extern u64 running_kernels;
/* For what waits for every kernel, and so hangs beside one that waits for the host. */
#define REQUIRE_QUIET require(!running_kernels, "this would wait for a running kernel")

/* cubin.c, or the HIP stand-in's code_object.c */
typedef struct { u64 parameter_bytes, max_threads, max_shared; } Limits;
extern const char PHASE_KERNEL[]; /* with "init" or "fini" appended */
extern const bool HAS_PHASE_CELLS;
CUresult check_image(const char *image, bool *is_the_mover);
Limits kernel_limits(const char *image, const char *name);

/* modules.c */
const Elf64_Shdr *section(const char *elf, const char *prefix, const char *rest);
const Elf64_Sym *symbol(const char *elf, const char *name, int type);
extern u64 kernels_run;
Verb verb_of(CUfunction function);
CUresult check_launch(CUfunction function, u64 threads, u64 shared_bytes, u64 parameter_bytes);
/* Gives false if the kernel is the stand-in's own to run, and has run. */
bool prepare_kernel(CUfunction function, Request *request);
