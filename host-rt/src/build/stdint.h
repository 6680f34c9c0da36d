/* <stdint.h> for NVRTC and hiprtc. Some releases of hiprtc declare these names themselves, each with another
 * choice between long and long long, so they are macros here. */
#pragma once
typedef signed char ferry_int8_;
typedef unsigned char ferry_uint8_;
typedef short ferry_int16_;
typedef unsigned short ferry_uint16_;
typedef int ferry_int32_;
typedef unsigned ferry_uint32_;
typedef long ferry_int64_;
typedef unsigned long ferry_uint64_;
#define int8_t ferry_int8_
#define uint8_t ferry_uint8_
#define int16_t ferry_int16_
#define uint16_t ferry_uint16_
#define int32_t ferry_int32_
#define uint32_t ferry_uint32_
#define int64_t ferry_int64_
#define uint64_t ferry_uint64_
#define intptr_t ferry_int64_
#define uintptr_t ferry_uint64_
#define INT32_MIN (-INT32_MAX - 1)
#define INT32_MAX 0x7fffffff
#define UINT32_MAX 0xffffffffu
#define INT64_MIN (-INT64_MAX - 1)
#define INT64_MAX 0x7fffffffffffffffl
#define UINT64_MAX 0xfffffffffffffffful
