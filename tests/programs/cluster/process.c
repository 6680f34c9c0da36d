// What programs and batch systems do to a process that has a device.
#include "device.h"
#include <dlfcn.h>
#include <errno.h>

static long sum_to(int n) {
  long sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum)
  for (int i = 1; i <= n; i++) sum += i;
  return sum;
}

static int team_size(void) {
  int size = 0;
#pragma omp target parallel num_threads(3) reduction(+ : size)
  size++;
  return size;
}

static void work(void) { CHECK(sum_to(1 << 20) == 549756338176 && team_size() == 3 && square(4) == 16); }

#ifdef PLUGIN
__attribute__((constructor)) static void construct(void) {
  work();
  if (failures) exit(1);
}
#else
static void *work_for_ever(void *unused) {
  for (;;) CHECK(square(5) == 25);
  return unused;
}

static void library_constructor(void) {
  char path[4096];
  snprintf(path, sizeof path, "%s.so", program_invocation_name);
  CHECK(dlopen(path, RTLD_NOW));
}

static void library_constructor_beside_regions(void) {
  pthread_t other;
  CHECK(square(2) == 4);
  pthread_create(&other, NULL, work_for_ever, NULL);
  library_constructor();
  _exit(failures);
}

// Prints this process and those that serve it.
static void list_processes(void) {
  int device = process_of(0);
  printf("%d %d %ld\n", getpid(), device, status_of(device, "PPid:"));
  fflush(stdout);
}

static void host_is_killed(void) {
  int host = getpid();
  list_processes();
#pragma omp target
  kill(host, SIGKILL), pause();
}

static void ctrl_c(void) {
  list_processes();
#pragma omp target
  kill(0, SIGINT), pause();
}

static volatile int caught;
static void catch(int signal) { caught |= 1 << signal; }

static void caught_signals(void) {
  signal(SIGINT, catch), signal(SIGTERM, catch), signal(SIGUSR1, catch);
  work();
  kill(0, SIGINT), kill(0, SIGTERM), kill(0, SIGUSR1);
  while (caught != (1 << SIGINT | 1 << SIGTERM | 1 << SIGUSR1)) usleep(1000);
  work();
}

static void *start_the_device(void *process) { return *(int *)process = process_of(0), NULL; }

static void starting_thread_ends(void) {
  pthread_t starter;
  int process;
  pthread_create(&starter, NULL, start_the_device, &process), pthread_join(starter, NULL);
  usleep(50000);
  CHECK(process_of(0) == process);
}

static void say_goodbye(void) { printf("goodbye\n"); }

static void exit_in_a_region(void) {
  int status = atoi(getenv("STATUS"));
  atexit(say_goodbye);
#pragma omp target
  printf("leaving\n"), exit(status);
  printf("still here\n");
}

static void exit_with_work_in_flight(void) {
  static int a[8][1 << 16];
  for (int i = 0; i < 8; i++) {
#pragma omp target map(a[i]) nowait
    usleep(20000), ramp(a[i], 1 << 16, i);
  }
  usleep(10000);
  exit(7);
}

static void exit_while_a_thread_offloads(void) {
  pthread_t other;
  work();
  pthread_create(&other, NULL, work_for_ever, NULL);
  usleep(10000);
  exit(7);
}

static int status_of_a_child_that_works(void) {
  int status = -1;
  if (!fork()) work(), exit(failures ? 2 : 0);
  wait(&status);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static void fork_before_and_after(void) {
  CHECK(status_of_a_child_that_works() == 0);
  int process = process_of(0);
  work();
  CHECK(status_of_a_child_that_works() == 0);
  work();
  CHECK(process_of(0) == process);
}

static void fork_with_data_mapped(void) {
  int table[100];
  ramp(table, 100, 1);
#pragma omp target data map(to : table)
  {
    CHECK(status_of_a_child_that_works() == 1);
    CHECK(on_device(&table[99]) == 100);
  }
}

static void wait_for_all_children(void) {
  int children = 0;
  work();
  for (int i = 0; i < 3; i++)
    if (!fork()) _exit(0);
  while (wait(NULL) > 0) children++;
  CHECK(children == 3 && errno == ECHILD);
  work();
}

static void children_are_ignored(void) {
  signal(SIGCHLD, SIG_IGN);
  work();
}

// Most of what `ulimit -v` allows is still the program's, after the device has held a good part.
static void addresses_are_left(void) {
  char *bytes = malloc(200 << 20);
#pragma omp target map(alloc : bytes[0 : 200 << 20])
  bytes[0] = 1;
  work();
  CHECK(malloc(450 << 20));
}

int main(int argc, char **argv) {
  CASE(work);
  CASE(library_constructor);
  CASE(library_constructor_beside_regions);
  CASE(host_is_killed);
  CASE(ctrl_c);
  CASE(caught_signals);
  CASE(starting_thread_ends);
  CASE(exit_in_a_region);
  CASE(exit_with_work_in_flight);
  CASE(exit_while_a_thread_offloads);
  CASE(fork_before_and_after);
  CASE(fork_with_data_mapped);
  CASE(wait_for_all_children);
  CASE(children_are_ignored);
  CASE(addresses_are_left);
  return 2;
}
#endif
