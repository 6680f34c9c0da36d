// The PRINT family, against the host's own glibc.
#define _GNU_SOURCE
#include "check.h"
#include <ferry/emissary.h>

#define FORMATS(PRINT) \
  PRINT("plain, 100%%\n"); \
  PRINT("%d %i %u %x %#o %hhd %c|%5d|%-5d|%+05d\n", -7, (short)-2, 4000000000u, 255, 8, 300, 'z', 1, 2, 3); \
  PRINT("%ld %llu %zx %jd %td\n", -(1L << 40), ~0ull, sizeof(long), (intmax_t)-5, (ptrdiff_t)6); \
  PRINT("%f %.3e %g %a %10.2F %G\n", 1.5f, -1e300, 1e-5, 0.1, 1.0 / 3, 1e100); \
  PRINT("%s|%8s|%-8s|%.2s|%*d|%.*s|%*.*f\n", "a", "bc", "def", "ghi", 4, 5, 3, unended, 8, 2, 2.5); \
  PRINT("%p %p %p %s\n", (void *)0x1234, (void *)0, (char *)0x10, none); \
  PRINT("%2$s %1$d %2$s %3$*1$d\n", 6, "two", 3); \
  PRINT("%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%f%f%f%f%f%f%f%f%f%f%s%s%s%s%s\n", 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, \
        14, 15, 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., "a", "b", "c", "d", "e"); \
  PRINT("[%s] [%s]\n", text, text + 7)

enum { LONG = 300000, THREADS = 100000 };

static void formats(void) {
  char *text = calloc(LONG + 1, 1), *seen, *expected;
  for (int i = 0; i < LONG; i++) text[i] = 'a' + i % 23;
  size_t seen_len, expected_len;
  FILE *stream = open_memstream(&seen, &seen_len), *peer = open_memstream(&expected, &expected_len);
  long device_count = 0, host_count = 0;
#define LOCALS const char unended[3] = {'x', 'y', 'z'}, *volatile none = NULL
#define ON_DEVICE(...) device_count = 31 * device_count + ferry_fprintf(stream, __VA_ARGS__)
#define ON_HOST(...) host_count = 31 * host_count + fprintf(peer, __VA_ARGS__)
#pragma omp target map(to : text[0 : LONG + 1]) map(device_count) is_device_ptr(stream)
  {
    LOCALS;
    FORMATS(ON_DEVICE);
  }
  LOCALS;
  FORMATS(ON_HOST);
  fclose(stream), fclose(peer);
  CHECK(seen_len == expected_len && !strcmp(seen, expected) && device_count == host_count);
}

static void crowd(void) {
  FILE *stream = tmpfile();
#pragma omp target teams distribute parallel for is_device_ptr(stream)
  for (int i = 0; i < THREADS; i++) {
    if (i % 3) ferry_fprintf(stream, "%d is %s\n", i, i % 2 ? "odd" : "even");
    else ferry_fprintf(stream, "%d is third\n", i);
  }
  static char seen[THREADS], word[16];
  int number, lines = 0;
  for (rewind(stream); fscanf(stream, "%d is %15s", &number, word) == 2; lines++)
    CHECK(!seen[number]++ && !strcmp(word, number % 3 ? number % 2 ? "odd" : "even" : "third"));
  CHECK(lines == THREADS);
}

int main(int argc, char **argv) {
  // @case formats
  CASE("formats") formats();
  // @case crowd
  // @skip cuda-stand-in: its threads wait by yielding, which takes minutes on a busy machine
  CASE("crowd") crowd();
  // @case order
  // @stdout before
  // @stdout on a device
  // @stdout on the host
  // @stdout after 12
  // @stderr to the other stream
  CASE("order") {
    int count = 0;
    puts("before");
#pragma omp target map(count)
    count = ferry_printf("on a %s\n", "device"), ferry_fprintf(FERRY_STDERR, "to the other stream\n");
#pragma omp target if (0)
    ferry_fprintf(FERRY_STDOUT, "on the host\n");
    printf("after %d\n", count);
  }
  // @case sanitizer
  // @stderr AddressSanitizer: invalid READ of size 8 at 0x1000
  CASE("sanitizer") {
#pragma omp target
    _emissary_exec(_PACK_EMIS_IDS(EMIS_ID_PRINT, _ockl_asan_report_idx), 4096L, 64L, 1L, 0L, 0L, 2L, 1L, 8L);
  }
  // @case mistakes
  // @fails `%s` does not fit argument 1, which is a 32-bit integer
  // @stderr `%d` does not fit argument 2, which is missing
  // @stderr `%n` writes through a pointer
  // @stderr 0x1000 is not a stream that is open on the host
  // @stderr the family has no such function
  // @stderr the host refused 5 calls
  // @stdout -1
  CASE("mistakes") {
#pragma omp target
    {
      int count, result = ferry_printf("%s", 5);
      ferry_printf("%d %d", 5), ferry_printf("%n", &count), ferry_fprintf((void *)4096, "text");
      _emissary_exec(_PACK_EMIS_IDS(EMIS_ID_PRINT, 9));
      ferry_printf("%d\n", result);
    }
  }
}
