//! What the CUDA driver and the HIP runtime have in common: all but the names.

use std::ffi::{c_char, c_int, c_uint, c_void};

use crate::foreign::{Code, constants, functions};

/// An opaque name of the driver's.
pub type Handle = usize;
pub type Callback = extern "C" fn(Handle, Code, *mut c_void);

functions! {
    pub struct Calls {
        init(c_uint) = cuInit | hipInit;
        version(*mut c_int) = cuDriverGetVersion | hipRuntimeGetVersion;
        device_count(*mut c_int) = cuDeviceGetCount | hipGetDeviceCount;
        device(*mut c_int, c_int) = cuDeviceGet | hipDeviceGet;
        name(*mut u8, c_int, c_int) = cuDeviceGetName | hipDeviceGetName;
        uuid(*mut [u8; 16], c_int) = cuDeviceGetUuid_v2 | hipDeviceGetUuid;
        total_memory(*mut usize, c_int) = cuDeviceTotalMem_v2 | hipDeviceTotalMem;
        attribute(*mut u32, c_uint, c_int) = cuDeviceGetAttribute | hipDeviceGetAttribute;

        alloc(*mut u64, usize) = cuMemAlloc_v2 | hipMalloc;
        alloc_managed(*mut u64, usize, c_uint) = cuMemAllocManaged | hipMallocManaged;
        alloc_pinned(*mut u64, usize, c_uint) = cuMemHostAlloc | hipHostMalloc;
        free(u64) = cuMemFree_v2 | hipFree;
        free_pinned(u64) = cuMemFreeHost | hipHostFree;
        free_memory(*mut usize, *mut usize) = cuMemGetInfo_v2 | hipMemGetInfo;
        lock(usize, usize, c_uint) = cuMemHostRegister_v2 | hipHostRegister;
        unlock(usize) = cuMemHostUnregister | hipHostUnregister;
        pinned_flags(*mut c_uint, u64) = cuMemHostGetFlags | hipHostGetFlags;
        set_bytes(u64, c_char, usize, Handle) = cuMemsetD8Async | hipMemsetD8Async;
        set_words(u64, u32, usize, Handle) = cuMemsetD32Async | hipMemsetD32Async;

        load(*mut Handle, *const u8) = cuModuleLoadData | hipModuleLoadData;
        unload(Handle) = cuModuleUnload | hipModuleUnload;
        global(*mut u64, *mut usize, Handle, *const c_char)
            = cuModuleGetGlobal_v2 | hipModuleGetGlobal;
        function(*mut Handle, Handle, *const c_char) = cuModuleGetFunction | hipModuleGetFunction;
        function_attribute(*mut u32, c_uint, Handle) = cuFuncGetAttribute | hipFuncGetAttribute;
        launch(Handle, u32, u32, u32, u32, u32, u32, u32, Handle, usize, *const usize)
            = cuLaunchKernel | hipModuleLaunchKernel;

        new_stream(*mut Handle, c_uint) = cuStreamCreate | hipStreamCreateWithFlags;
        destroy_stream(Handle) = cuStreamDestroy_v2 | hipStreamDestroy;
        query_stream(Handle) = cuStreamQuery | hipStreamQuery;
        wait_for_stream(Handle) = cuStreamSynchronize | hipStreamSynchronize;
        follow(Handle, Handle, c_uint) = cuStreamWaitEvent | hipStreamWaitEvent;
        call_back(Handle, Callback, *const c_void, c_uint)
            = cuStreamAddCallback | hipStreamAddCallback;

        new_event(*mut Handle, c_uint) = cuEventCreate | hipEventCreateWithFlags;
        destroy_event(Handle) = cuEventDestroy_v2 | hipEventDestroy;
        record(Handle, Handle) = cuEventRecord | hipEventRecord;
        query_event(Handle) = cuEventQuery | hipEventQuery;
        wait_for_event(Handle) = cuEventSynchronize | hipEventSynchronize;
        elapsed(*mut f32, Handle, Handle) = cuEventElapsedTime | hipEventElapsedTime;
    }
}

constants! {
    INVALID_VALUE: Code = 1, CUDA_ERROR_INVALID_VALUE | hipErrorInvalidValue;
    OUT_OF_MEMORY: Code = 2, CUDA_ERROR_OUT_OF_MEMORY | hipErrorOutOfMemory;
    NOT_INITIALIZED: Code = 3, CUDA_ERROR_NOT_INITIALIZED | hipErrorNotInitialized;
    DEINITIALIZED: Code = 4, CUDA_ERROR_DEINITIALIZED | hipErrorDeinitialized;
    NO_DEVICE: Code = 100, CUDA_ERROR_NO_DEVICE | hipErrorNoDevice;
    INVALID_DEVICE: Code = 101, CUDA_ERROR_INVALID_DEVICE | hipErrorInvalidDevice;
    BAD_MEMORY: Code = 214, CUDA_ERROR_ECC_UNCORRECTABLE | hipErrorECCNotCorrectable;
    NOT_FOUND: Code = 500, CUDA_ERROR_NOT_FOUND | hipErrorNotFound;
    NOT_READY: Code = 600, CUDA_ERROR_NOT_READY | hipErrorNotReady;
    ILLEGAL_ADDRESS: Code = 700, CUDA_ERROR_ILLEGAL_ADDRESS | hipErrorIllegalAddress;
    OUT_OF_RESOURCES: Code = 701, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES | hipErrorLaunchOutOfResources;
    TIMEOUT: Code = 702, CUDA_ERROR_LAUNCH_TIMEOUT | hipErrorLaunchTimeOut;
    CONTEXT_DESTROYED: Code = 709, CUDA_ERROR_CONTEXT_IS_DESTROYED | hipErrorContextIsDestroyed;
    ASSERT: Code = 710, CUDA_ERROR_ASSERT | hipErrorAssert;
    ALREADY_LOCKED: Code = 712,
        CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED | hipErrorHostMemoryAlreadyRegistered;
    LAUNCH_FAILED: Code = 719, CUDA_ERROR_LAUNCH_FAILED | hipErrorLaunchFailure;

    NON_BLOCKING: c_uint = 1, CU_STREAM_NON_BLOCKING | hipStreamNonBlocking;
    EVENT_TIMED: c_uint = 0, CU_EVENT_DEFAULT | hipEventDefault;
    EVENT_SLEEPS: c_uint = 1, CU_EVENT_BLOCKING_SYNC | hipEventBlockingSync;
    EVENT_UNTIMED: c_uint = 2, CU_EVENT_DISABLE_TIMING | hipEventDisableTiming;
    MANAGED_GLOBALLY: c_uint = 1, CU_MEM_ATTACH_GLOBAL | hipMemAttachGlobal;
    LOCKED_PORTABLY: c_uint = 1, CU_MEMHOSTREGISTER_PORTABLE | hipHostRegisterPortable;
    PINNED_PORTABLY: c_uint = 1, CU_MEMHOSTALLOC_PORTABLE | hipHostMallocPortable;
    PINNED_AND_MAPPED: c_uint = 2, CU_MEMHOSTALLOC_DEVICEMAP | hipHostMallocMapped;
    PARAMETERS_AT: usize = 1, CU_LAUNCH_PARAM_BUFFER_POINTER | HIP_LAUNCH_PARAM_BUFFER_POINTER;
    PARAMETERS_LEN: usize = 2, CU_LAUNCH_PARAM_BUFFER_SIZE | HIP_LAUNCH_PARAM_BUFFER_SIZE;

    MAX_THREADS: c_uint = 0,
        CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK | HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK;
    STATIC_SHARED: c_uint = 1,
        CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES | HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES;
    PRIVATE: c_uint = 3, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES | HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES;
    MAX_DYNAMIC_SHARED: c_uint = 8, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        | HIP_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    HEAP_LIMIT: c_uint = 2, CU_LIMIT_MALLOC_HEAP_SIZE | hipLimitMallocHeapSize;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::foreign::claims::check;

    #[test]
    fn each_column_agrees_with_its_header() {
        for (column, header) in ["cuda.h", "hip/hip_runtime_api.h"].into_iter().enumerate() {
            check(header, &(Calls::claims(column) + &constant_claims(column)));
        }
    }
}
