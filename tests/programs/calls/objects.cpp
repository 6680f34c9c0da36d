// C++ arguments, calls from constructors and destructors, and the hook that programs for AMD's runtime define.
// @skip clang19-gfx90a: the link crashes on device constructors that call its runtime
// @stdout made
// @stdout 1 2 3 (nil) 4.5 text 0.25
// @stdout 7
// @stdout unmade
#include "check.h"
#include <ferry/emissary.h>
#include <omp.h>

extern "C" emis_return_t EmissaryReserve(char *, emisArgBuf_t *call, emis_argptr_t *args[]) {
  return call->emisfnid + (emis_return_t)args[0];
}

#pragma omp declare target
struct Announcer {
  Announcer() { say("made"); }
  ~Announcer() { say("unmade"); }
  static void say(const char *what) {
    if (!omp_is_initial_device()) ferry_printf("%s\n", what);
  }
} announcer;
#pragma omp end declare target

enum Colour { RED = 3 };
template <class A, class B> struct Pair { static constexpr int size = 2; };

int main() {
#pragma omp target
  {
    char text[] = "text";
    ferry_printf("%d %d %d %p %g %s %Lg\n", true, Pair<int, int>::size, RED, nullptr, 4.5f, text, 0.25);
    ferry_printf("%llu\n", _emissary_exec(RESERVED(3), 4));
  }
}
