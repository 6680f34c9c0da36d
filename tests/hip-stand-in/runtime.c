/* A stand-in for libamdhip64, built against HIP's real header, as a layer over the CUDA stand-in. It is a test double
 * and proves nothing about hardware. Where HIP is lax in a way that would hurt, it ends the process instead. */
#include "../cuda-stand-in/driver.h"

#include <stdio.h>

#pragma GCC visibility push(default)
#include <hip/hip_runtime_api.h>
hipError_t hipDeviceSetLimit(enum hipLimit_t limit, size_t value);
#pragma GCC visibility pop

/* The codes that can come back have the same numbers in both. */
#define AS(call) (alias = __func__, (hipError_t)call)
#define STREAM(stream) ((CUstream)stream)
#define EVENT(event) ((CUevent)event)

const char *hipGetErrorString(hipError_t code) {
  const char *meaning;
  return cuGetErrorString((CUresult)code, &meaning) ? "unknown error" : meaning;
}

const char *hipGetErrorName(hipError_t code) {
  switch (code) {
#define NAME(error) case error: return #error;
    NAME(hipErrorInvalidValue) NAME(hipErrorOutOfMemory) NAME(hipErrorNoDevice) NAME(hipErrorIllegalAddress)
    NAME(hipErrorAssert) NAME(hipErrorNotInitialized) NAME(hipErrorDeinitialized)
  default: return "hipErrorUnknown";
  }
}

hipError_t hipInit(unsigned flags) { return (hipError_t)cuInit(flags); }
hipError_t hipGetDeviceCount(int *count) { return AS(cuDeviceGetCount(count)); }
hipError_t hipDeviceGet(hipDevice_t *device, int ordinal) { return AS(cuDeviceGet(device, ordinal)); }
hipError_t hipDeviceTotalMem(size_t *bytes, hipDevice_t device) { return AS(cuDeviceTotalMem(bytes, device)); }
hipError_t hipDeviceSetLimit(enum hipLimit_t limit, size_t value) { return AS(cuCtxSetLimit((CUlimit)limit, value)); }

hipError_t hipRuntimeGetVersion(int *version) {
  hipError_t result = AS(cuDriverGetVersion(version));
  return *version = HIP_VERSION, result;
}

hipError_t hipDeviceGetName(char *name, int len, hipDevice_t device) {
  hipError_t result = AS(cuDeviceGetName(name, len, device));
  return snprintf(name, len, "HIP stand-in (not hardware)"), result;
}

hipError_t hipDeviceGetUuid(hipUUID *uuid, hipDevice_t device) {
  hipError_t result = AS(cuDeviceGetUuid_v2(&(CUuuid){0}, device));
  return memset(uuid->bytes, '0' + device, sizeof uuid->bytes), result;
}

static const char *architecture(void) {
  return getenv("STAND_IN_GFX") ? getenv("STAND_IN_GFX") : "gfx90a:sramecc+:xnack-";
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device) {
  *properties = (hipDeviceProp_t){.name = "a gfx name that is not the target"};
  snprintf(properties->gcnArchName, sizeof properties->gcnArchName, "%s", architecture());
  return AS(cuDeviceGet(&device, device));
}

hipError_t hipDeviceGetAttribute(int *value, hipDeviceAttribute_t which, int device) {
  switch ((int)which) {
  case hipDeviceAttributeMultiprocessorCount: *value = 110; break;
  case hipDeviceAttributeMaxThreadsPerMultiProcessor: *value = 2048; break;
  case hipDeviceAttributeWarpSize: *value = strncmp(architecture(), "gfx9", 4) ? 32 : 64; break;
  case hipDeviceAttributeClockRate: *value = 1700000; break;
  case hipDeviceAttributeMemoryClockRate: *value = 1600000; break;
  case hipDeviceAttributeMaxThreadsPerBlock:
  case hipDeviceAttributeMaxBlockDimX:
  case hipDeviceAttributeMaxBlockDimY: *value = 1024; break;
  case hipDeviceAttributeMaxBlockDimZ: *value = 64; break;
  case hipDeviceAttributeMaxGridDimX: *value = INT32_MAX; break;
  case hipDeviceAttributeMaxGridDimY:
  case hipDeviceAttributeMaxGridDimZ: *value = 65535; break;
  case hipDeviceAttributeMaxSharedMemoryPerBlock: *value = 64 << 10; break;
  case hipDeviceAttributePageableMemoryAccess: *value = 0; break;
  default: return hipErrorInvalidValue;
  }
  return AS(cuDeviceGet(&device, device));
}

hipError_t hipSetDevice(int device) {
  CUcontext context;
  hipError_t result = AS(cuDevicePrimaryCtxRetain(&context, device));
  return result ? result : AS(cuCtxSetCurrent(context));
}

hipError_t hipMalloc(void **at, size_t len) { return AS(cuMemAlloc((CUdeviceptr *)at, len)); }
hipError_t hipFree(void *at) { return AS(cuMemFree((CUdeviceptr)at)); }
hipError_t hipHostFree(void *at) { return AS(cuMemFreeHost(at)); }
hipError_t hipMemGetInfo(size_t *unused, size_t *total) { return AS(cuMemGetInfo(unused, total)); }
hipError_t hipHostRegister(void *at, size_t len, unsigned flags) { return AS(cuMemHostRegister(at, len, flags)); }
hipError_t hipHostUnregister(void *at) { return AS(cuMemHostUnregister(at)); }
hipError_t hipHostGetFlags(unsigned *flags, void *at) { return AS(cuMemHostGetFlags(flags, at)); }

hipError_t hipMallocManaged(void **at, size_t len, unsigned flags) {
  return AS(cuMemAllocManaged((CUdeviceptr *)at, len, flags));
}

hipError_t hipHostMalloc(void **at, size_t len, unsigned flags) {
  require(flags & hipHostMallocCoherent, "a running kernel sees the host's writes only in coherent memory");
  return AS(cuMemHostAlloc(at, len, flags & ~hipHostMallocCoherent));
}

hipError_t hipMemcpyAsync(void *dst, const void *src, size_t len, hipMemcpyKind kind, hipStream_t stream) {
  require(kind == hipMemcpyDefault, "only copies that go by the addresses are modelled");
  return AS(cuMemcpyAsync((CUdeviceptr)dst, (CUdeviceptr)src, len, STREAM(stream)));
}

hipError_t hipMemcpy3DAsync(const struct hipMemcpy3DParms *p, hipStream_t stream) {
  require(!p->srcArray && !p->dstArray, "arrays are not modelled");
  CUDA_MEMCPY3D copy = {.WidthInBytes = p->extent.width, .Height = p->extent.height, .Depth = p->extent.depth};
#define SIDE(side, host_kind)                                                                                  \
  copy.side##MemoryType = p->kind == host_kind ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_UNIFIED;                   \
  copy.side##Device = (CUdeviceptr)(copy.side##Host = p->side##Ptr.ptr);                                       \
  copy.side##XInBytes = p->side##Pos.x, copy.side##Y = p->side##Pos.y, copy.side##Z = p->side##Pos.z;          \
  copy.side##Pitch = p->side##Ptr.pitch, copy.side##Height = p->side##Ptr.ysize;
  SIDE(src, hipMemcpyHostToDevice) SIDE(dst, hipMemcpyDeviceToHost)
  return AS(cuMemcpy3DAsync(&copy, STREAM(stream)));
}

hipError_t hipMemsetD8Async(hipDeviceptr_t dst, unsigned char byte, size_t count, hipStream_t stream) {
  return AS(cuMemsetD8Async((CUdeviceptr)dst, byte, count, STREAM(stream)));
}

hipError_t hipMemsetD32Async(hipDeviceptr_t dst, int word, size_t count, hipStream_t stream) {
  return AS(cuMemsetD32Async((CUdeviceptr)dst, word, count, STREAM(stream)));
}

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
  return AS(cuModuleLoadData((CUmodule *)module, image));
}
hipError_t hipModuleUnload(hipModule_t module) { return AS(cuModuleUnload((CUmodule)module)); }

hipError_t hipModuleGetGlobal(hipDeviceptr_t *at, size_t *len, hipModule_t module, const char *name) {
  return AS(cuModuleGetGlobal((CUdeviceptr *)at, len, (CUmodule)module, name));
}

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
  return AS(cuModuleGetFunction((CUfunction *)function, (CUmodule)module, name));
}

hipError_t hipFuncGetAttribute(int *value, hipFunction_attribute which, hipFunction_t function) {
  return AS(cuFuncGetAttribute(value, (CUfunction_attribute)which, (CUfunction)function));
}

hipError_t hipModuleOccupancyMaxPotentialBlockSize(int *blocks, int *threads, hipFunction_t function, size_t shared,
                                                   int limit) {
  return AS(cuOccupancyMaxPotentialBlockSize(blocks, threads, (CUfunction)function, NULL, shared, limit));
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                                 unsigned by, unsigned bz, unsigned shared_bytes, hipStream_t stream, void **pointers,
                                 void **extra) {
  if ((u64)gx * bx > UINT32_MAX) return hipErrorInvalidConfiguration;
  if (extra && extra[4] != HIP_LAUNCH_PARAM_END) return hipErrorInvalidValue;
  void *options[5] = {0};
  if (extra) memcpy(options, extra, 4 * sizeof *extra);
  hipError_t result = AS(cuLaunchKernel((CUfunction)function, gx, gy, gz, bx, by, bz, shared_bytes, STREAM(stream),
                                        pointers, extra ? options : NULL));
  require(result != hipErrorLaunchOutOfResources, "HIP would run the kernel with the wrong arguments");
  return result;
}

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags) {
  return AS(cuStreamCreate((CUstream *)stream, flags));
}
hipError_t hipStreamDestroy(hipStream_t stream) { return AS(cuStreamDestroy(STREAM(stream))); }
hipError_t hipStreamQuery(hipStream_t stream) { return AS(cuStreamQuery(STREAM(stream))); }
hipError_t hipStreamSynchronize(hipStream_t stream) { return AS(cuStreamSynchronize(STREAM(stream))); }

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) {
  return AS(cuStreamWaitEvent(STREAM(stream), EVENT(event), flags));
}

hipError_t hipStreamAddCallback(hipStream_t stream, hipStreamCallback_t callback, void *data, unsigned flags) {
  return AS(cuStreamAddCallback(STREAM(stream), (CUstreamCallback)callback, data, flags));
}

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags) {
  return AS(cuEventCreate((CUevent *)event, flags));
}
hipError_t hipEventDestroy(hipEvent_t event) { return AS(cuEventDestroy(EVENT(event))); }
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
  return AS(cuEventRecord(EVENT(event), STREAM(stream)));
}
hipError_t hipEventQuery(hipEvent_t event) { return AS(cuEventQuery(EVENT(event))); }
hipError_t hipEventSynchronize(hipEvent_t event) { return AS(cuEventSynchronize(EVENT(event))); }

hipError_t hipEventElapsedTime(float *milliseconds, hipEvent_t start, hipEvent_t end) {
  return AS(cuEventElapsedTime(milliseconds, EVENT(start), EVENT(end)));
}
