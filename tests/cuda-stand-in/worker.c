/* The stand-in's "GPU": a process of its own, so that a host address faults in a kernel and a
 * device address faults on the host. Kernels are the x86-64 build of the same source. */
#include "protocol.h"

#include <dlfcn.h>
#include <ferry/kernel.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

enum { POISONED = 1 << 20 };

/* From the device environment that the runtime wrote into the running kernel's module. */
static int device_number, device_count;
int omp_get_device_num(void) { return device_number; }
int omp_get_num_devices(void) { return device_count; }
int omp_get_initial_device(void) { return device_count; }
int omp_is_initial_device(void) { return 0; }

static void require(int holds, const char *why) {
  if (holds) return;
  fprintf(stderr, "cuda stand-in: worker: %s\n", why);
  _exit(1);
}

static void map(u64 at, u64 len, int access) {
  int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  require(mmap((void *)at, len, access, flags, -1, 0) != MAP_FAILED, "cannot map device memory");
  if (access != PROT_NONE) memset((void *)at, 0xa5, len < POISONED ? len : POISONED);
}

static void move(const Batch *batch, u64 threads) {
  for (u64 thread = 0; thread < threads; thread++) move_share(batch, thread, threads);
  if (batch->flag) __atomic_store_n((u32 *)batch->flag, batch->ticket, __ATOMIC_RELEASE);
}

static void *open_twin(const void *bytes, u64 len) {
  /* The file stays open, so that no later one has the same path. */
  int file = memfd_create("twin", 0);
  require(write(file, bytes, len) == (ssize_t)len, "cannot store the x86-64 image");
  char path[64];
  snprintf(path, sizeof path, "/proc/self/fd/%d", file);
  void *twin = dlopen(path, RTLD_NOW);
  require(twin != NULL, dlerror());
  return twin;
}

/* A struct passed by value lies where the seventh and later arguments do. */
typedef struct { u64 words[MAX_WORDS - 6]; } Stacked;
typedef void Kernel(u64, u64, u64, u64, u64, u64, Stacked);

static void *no_barriers(const struct ferry_span *, u32, u32, u32, u32) { return require(0, "barriers are not modelled"), NULL; }

/* The twin of a FERRY_KERNEL runs a row of groups at a time. */
static void call_grid_kernel(const Request *r) {
  static __thread char shared[256 << 10] __attribute__((aligned(16)));
  struct ferry_span span = {.end_group = r->grid[0], .dynamic_shared = shared, .join = no_barriers};
  for (int d = 0; d < 3; d++) span.group_count[d] = r->grid[d], span.group_size[d] = span.end_item[d] = r->block[d];
  for (span.first_group[2] = 0; span.first_group[2] < r->grid[2]; span.first_group[2]++)
    for (span.first_group[1] = 0; span.first_group[1] < r->grid[1]; span.first_group[1]++)
      ((void (*)(const void *, const struct ferry_span *))r->a)(r->words, &span);
}

static void *call(void *request) {
  const Request *r = request;
  const u64 *w = r->words;
  device_number = r->b, device_count = r->c;
  if (r->is_grid_kernel) call_grid_kernel(r);
  else ((Kernel *)r->a)(w[0], w[1], w[2], w[3], w[4], w[5], *(const Stacked *)(w + 6));
  return request;
}

static u64 serve(Request *r) {
  pthread_t thread;
  void *ended;
  switch (r->verb) {
  case DO_MAP: map(r->a, r->b, PROT_READ | PROT_WRITE); break;
  case DO_UNMAP: map(r->a, r->b, PROT_NONE); break;
  case DO_COPY: FOR_EACH_ROW(r->rect, dst, src) memcpy((void *)dst, (void *)src, r->rect.plane.len); break;
  case DO_SET:
    for (u64 i = 0; i < r->rect.plane.len; i++) ((u8 *)r->rect.plane.dst)[i] = r->a >> 8 * (i % 4);
    break;
  case DO_SWEEP:
    for (u64 i = r->a; i--;) sweep_share(&r->sweep, i, r->a);
    break;
  case DO_MOVE: move(&r->batch, r->a); break;
  case DO_OPEN: return (u64)open_twin((void *)r->a, r->b);
  case DO_FIND: return (u64)dlsym((void *)r->a, r->name);
  case DO_CALL: call(r); break;
  case DO_START:
    require(!pthread_create(&thread, NULL, call, memcpy(aligned_alloc(16, sizeof *r), r, sizeof *r)), "no thread");
    return thread;
  case DO_POLL: return pthread_tryjoin_np(r->a, &ended) ? 0 : (free(ended), 1);
  case DO_CLOSE: dlclose((void *)r->a); break;
  case DO_FLUSH: fflush(stdout); break;
  }
  return 0;
}

int main(void) {
  /* As on a GPU, what kernels print appears only when the host synchronises. */
  static char printed[8 << 20];
  setvbuf(stdout, printed, _IOFBF, sizeof printed);
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  setenv("KMP_BLOCKTIME", "0", 1);
  setenv("KMP_TEAMS_THREAD_LIMIT", "1024", 1);
  setenv("KMP_WARNINGS", "0", 1);
  map(DEVICE_BASE, ARENA, PROT_NONE);
  int flags = MAP_SHARED | MAP_FIXED_NOREPLACE | MAP_NORESERVE;
  void *shared = mmap((void *)SHARED_BASE, ARENA, PROT_READ | PROT_WRITE, flags, SHARED_FD, 0);
  require(shared != MAP_FAILED, "cannot map pinned memory");

  static Request request;
  while (recv(SOCKET_FD, &request, sizeof request, 0) > 0) {
    u64 answer = serve(&request);
    send(SOCKET_FD, &answer, sizeof answer, MSG_NOSIGNAL);
  }
  _exit(0);
}
