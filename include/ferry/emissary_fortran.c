/* The device's side of the FORTRT family: the calls that flang emits for output, STOP and ABORT.
 * `ferry cc --calls fortran` compiles this for the program's devices.
 *
 * A GPU has no Fortran runtime, and gets these under the runtime's names. A CPU image has one, so these wrap it, and
 * leave it the statements that it has begun itself, such as writes to a string. */
#include <ferry/emissary.h>

typedef void *Cookie;

#define CALL(name, ...) _emissary_exec(_PACK_EMIS_IDS(EMIS_ID_FORTRT, _FortranA##name##_idx), __VA_ARGS__)
#define SPECIFY(name, text, len) CALL(ioSpecifier, cookie, name, ferry_bytes(text, len))

#ifdef FERRY_RPC_GPU_
#define ENTRY(name) _FortranA##name
#define STEP(type, name, parameters, arguments, call) type ENTRY(name) parameters { return (type)call; }
#else
#define ENTRY(name) __wrap__FortranA##name
/* The host's cookies are odd. */
#define STEP(type, name, parameters, arguments, call) \
  type __real__FortranA##name parameters; \
  type ENTRY(name) parameters { return (uintptr_t)cookie & 1 ? (type)call : __real__FortranA##name arguments; }
#endif

#define SCALAR(name, type) STEP(bool, name, (Cookie cookie, type x), (cookie, x), CALL(name, cookie, x))
#define COMPLEX(name, type) STEP(bool, name, (Cookie cookie, type x, type y), (cookie, x, y), CALL(name, cookie, x, y))
#define SPECIFIER(name) \
  STEP(bool, ioSet##name, (Cookie cookie, const char *text, size_t len), (cookie, text, len), \
       SPECIFY(#name, text, len))
#define UNSUPPORTED(name, what, parameters, arguments) STEP(bool, name, parameters, arguments, (SPECIFY(what, "", 0), 0))

#pragma omp begin declare target device_type(nohost)

Cookie ENTRY(ioBeginExternalListOutput)(int unit, const char *file, int line) {
  return (Cookie)CALL(ioBeginExternalListOutput, unit, file, line);
}

Cookie ENTRY(ioBeginExternalFormattedOutput)(const char *format, size_t len, const void *descriptor, int unit,
                                             const char *file, int line) {
  return (Cookie)CALL(ioBeginExternalFormattedOutput, ferry_bytes(format, len), len, descriptor, unit, file, line);
}

SCALAR(ioOutputInteger8, int8_t)
SCALAR(ioOutputInteger16, int16_t)
SCALAR(ioOutputInteger32, int32_t)
SCALAR(ioOutputInteger64, int64_t)
SCALAR(ioOutputReal32, float)
SCALAR(ioOutputReal64, double)
SCALAR(ioOutputLogical, bool)
COMPLEX(ioOutputComplex32, float)
COMPLEX(ioOutputComplex64, double)
STEP(bool, ioOutputAscii, (Cookie cookie, const char *text, size_t len), (cookie, text, len),
     CALL(ioOutputAscii, cookie, ferry_bytes(text, len), len))
/* A descriptor has 24 bytes, and as many for each dimension. Byte 20 is its rank. */
STEP(bool, ioOutputDescriptor, (Cookie cookie, const unsigned char *array), (cookie, array),
     CALL(ioOutputDescriptor, cookie, ferry_bytes(array, 24 * (1 + array[20]))))
STEP(int, ioEndIoStatement, (Cookie cookie), (cookie), CALL(ioEndIoStatement, cookie))

SPECIFIER(Advance)
SPECIFIER(Decimal)
SPECIFIER(Delim)
SPECIFIER(Round)
SPECIFIER(Sign)
STEP(bool, ioEnableHandlers, (Cookie cookie, bool iostat, bool err, bool end, bool eor, bool iomsg),
     (cookie, iostat, err, end, eor, iomsg), ((iostat || err) && SPECIFY("Iostat", "", 0)))

UNSUPPORTED(ioGetIoMsg, "IOMSG=", (Cookie cookie, char *text, size_t len), (cookie, text, len))
UNSUPPORTED(ioSetAsynchronous, "ASYNCHRONOUS=", (Cookie cookie, char *text, size_t len), (cookie, text, len))
UNSUPPORTED(ioSetPos, "POS=", (Cookie cookie, int64_t at), (cookie, at))
UNSUPPORTED(ioSetRec, "REC=", (Cookie cookie, int64_t at), (cookie, at))
UNSUPPORTED(ioOutputNamelist, "a namelist", (Cookie cookie, void *group), (cookie, group))
UNSUPPORTED(ioOutputInteger128, "an integer(16) scalar", (Cookie cookie, __int128 x), (cookie, x))
UNSUPPORTED(ioOutputDerivedType, "a derived type", (Cookie cookie, void *x, void *table), (cookie, x, table))

/* The host ends the program in these calls. */
void ENTRY(StopStatement)(int code, bool error, bool quiet) {
  CALL(StopStatement, code, error, quiet);
  __builtin_trap();
}

void ENTRY(StopStatementText)(const char *text, size_t len, bool error, bool quiet) {
  CALL(StopStatementText, ferry_bytes(text, len), len, error, quiet);
  __builtin_trap();
}

void ENTRY(Abort)(void) {
  _emissary_exec(_PACK_EMIS_IDS(EMIS_ID_FORTRT, _FortranAAbort_idx));
  __builtin_trap();
}

#pragma omp end declare target
