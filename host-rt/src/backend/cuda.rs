//! NVIDIA GPUs: what the driver API does in its own way.

use std::borrow::Cow;
use std::ffi::{c_char, c_int, c_uint};
use std::ptr::{null, null_mut};

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::{CUDA_MEMCPY3D, CUlimit, CUmemorytype};
use ferry_abi::transfer::Rect;

use super::Direction;
use super::gpu::calls::{self, Calls, Handle};
use super::gpu::{Attribute, Defaults, Driver, Facts, Failure, Limit, Vendor, call, fetch};
use crate::foreign::{self, Code, functions};
use crate::{DeviceError, DeviceKind, Target};

functions! {
    struct Cuda {
        error_name(Code, *mut *const c_char) = cuGetErrorName;
        error_meaning(Code, *mut *const c_char) = cuGetErrorString;
        retain_context(*mut Handle, c_int) = cuDevicePrimaryCtxRetain;
        set_context(Handle) = cuCtxSetCurrent;
        set_limit(c_uint, usize) = cuCtxSetLimit;
        set_attribute(Handle, c_uint, c_int) = cuFuncSetAttribute;
        occupancy(*mut u32, *mut u32, Handle, usize, usize, c_int)
            = cuOccupancyMaxPotentialBlockSize;
        copy(u64, u64, usize, Handle) = cuMemcpyAsync;
        copy_box(*mut CUDA_MEMCPY3D, Handle) = cuMemcpy3DAsync_v2;
    }
}

const FACTS: Facts = Facts {
    kind: DeviceKind::Cuda,
    title: "the NVIDIA driver",
    maker: "NVIDIA",
    pci_vendor: 0x10de,
    coherent: 0,
    last_option: cudarc::driver::sys::CU_LAUNCH_PARAM_END_AS_INT as usize,
    wait_setting: Some("FERRY_CUDA_WAIT"),
};

pub fn load() -> Result<Driver, String> {
    let library = foreign::open(&["libcuda.so.1"], None)
        .map_err(|why| format!("no NVIDIA driver is installed ({why})"))?;
    let lacks =
        |name| format!("the NVIDIA driver lacks {name}; install one for CUDA 11.4 or later");
    let calls = Calls::load(&library, 0).map_err(lacks)?;
    let vendor = Box::new(Cuda::load(&library, 0).map_err(lacks)?);
    Ok(Driver { calls, vendor, facts: &FACTS, started: Default::default() })
}

impl Vendor for Cuda {
    fn explain(&self, code: Code) -> [*const c_char; 2] {
        [self.error_name, self.error_meaning].map(|function| {
            let mut text = null();
            // SAFETY: the call only writes its result.
            unsafe { (function.call)(code, &mut text) };
            text
        })
    }

    fn version(&self, number: u32) -> String {
        format!("{}.{}", number / 1000, number % 1000 / 10)
    }

    fn attribute(&self, which: Attribute) -> c_uint {
        let (first, axis) = match which {
            Attribute::ComputeUnits => (CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0),
            Attribute::ThreadsPerUnit => (CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 0),
            Attribute::Lanes => (CU_DEVICE_ATTRIBUTE_WARP_SIZE, 0),
            Attribute::ClockKhz => (CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 0),
            Attribute::MemoryClockKhz => (CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 0),
            Attribute::MaxThreads => (CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 0),
            Attribute::MaxBlock(axis) => (CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, axis),
            Attribute::MaxGrid(axis) => (CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, axis),
            Attribute::MaxShared => (CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 0),
            Attribute::ConcurrentManagedAccess => {
                (CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 0)
            }
            Attribute::PageableAccess => (CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, 0),
        };
        first as c_uint + axis
    }

    fn target(&self, driver: &Driver, device: c_int) -> Result<Target, DeviceError> {
        let major =
            driver.ask_by_number(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as _)?;
        let minor =
            driver.ask_by_number(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR as _)?;
        Ok(Target::Cuda(10 * major + minor))
    }

    fn uid(&self, uuid: [u8; 16], _: c_int) -> String {
        let hex = format!("{:032x}", u128::from_be_bytes(uuid));
        format!("GPU-{}", [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hex[part]).join("-"))
    }

    fn ticks_per_second(&self, _: &Driver, _: c_int) -> u64 {
        1_000_000_000
    }

    fn defaults(&self, _: u32) -> Defaults {
        Defaults { threads: 128, blocks: 3200, max_grid_threads: u64::MAX }
    }

    fn mover(&self, _: Target) -> Result<Cow<'static, [u8]>, String> {
        Ok(concat!(include_str!("gpu/mover.ptx"), "\0").as_bytes().into())
    }

    fn context(&self, device: c_int) -> Result<Handle, Failure> {
        // SAFETY: the call only writes its result.
        unsafe { fetch!(self.retain_context(device)) }
    }

    fn enter(&self, _: c_int, context: Handle) -> Result<(), Failure> {
        // SAFETY: the context is never released.
        unsafe { call!(self.set_context(context)) }
    }

    fn set_limit(&self, limit: Limit, bytes: Option<usize>) -> Result<(), Failure> {
        let stack = CUlimit::CU_LIMIT_STACK_SIZE as c_uint;
        let limit = if limit == Limit::Stack { stack } else { calls::HEAP_LIMIT };
        // SAFETY: the call takes no pointer.
        bytes.map_or(Ok(()), |bytes| unsafe { call!(self.set_limit(limit, bytes)) })
    }

    unsafe fn allow_shared(&self, function: Handle, bytes: u32) -> Result<(), Failure> {
        let bytes = c_int::try_from(bytes).unwrap_or(c_int::MAX);
        // SAFETY: the caller vouches for the function.
        unsafe { call!(self.set_attribute(function, calls::MAX_DYNAMIC_SHARED, bytes)) }
    }

    unsafe fn best_threads(&self, function: Handle, shared_bytes: u32) -> Result<u32, Failure> {
        let mut threads = 0;
        // SAFETY: the caller vouches for the function, and the call only writes its two results.
        unsafe { call!(self.occupancy(&mut 0, &mut threads, function, 0, shared_bytes as _, 0)) }?;
        Ok(threads)
    }

    unsafe fn copy(&self, dst: u64, src: u64, len: usize, stream: Handle) -> Result<(), Failure> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.copy(dst, src, len, stream)) }
    }

    unsafe fn copy_box(&self, rect: &Rect, way: Direction, stream: Handle) -> Result<(), Failure> {
        use CUmemorytype::{CU_MEMORYTYPE_HOST as HOST, CU_MEMORYTYPE_UNIFIED as UNIFIED};
        let plane = rect.plane;
        let mut copy = CUDA_MEMCPY3D {
            srcMemoryType: if way == Direction::Upload { HOST } else { UNIFIED },
            srcHost: plane.src as _,
            srcDevice: plane.src,
            srcPitch: plane.src_pitch as usize,
            srcHeight: (rect.src_slice_pitch / plane.src_pitch) as usize,
            dstMemoryType: if way == Direction::Download { HOST } else { UNIFIED },
            dstHost: plane.dst as _,
            dstDevice: plane.dst,
            dstPitch: plane.dst_pitch as usize,
            dstHeight: (rect.dst_slice_pitch / plane.dst_pitch) as usize,
            WidthInBytes: plane.len as usize,
            Height: plane.rows as usize,
            Depth: rect.slices as usize,
            srcXInBytes: 0,
            srcY: 0,
            srcZ: 0,
            srcLOD: 0,
            srcArray: null_mut(),
            reserved0: null_mut(),
            dstXInBytes: 0,
            dstY: 0,
            dstZ: 0,
            dstLOD: 0,
            dstArray: null_mut(),
            reserved1: null_mut(),
        };
        // SAFETY: the caller's promise.
        unsafe { call!(self.copy_box(&mut copy, stream)) }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_table_agrees_with_the_header() {
        crate::foreign::claims::check("cuda.h", &super::Cuda::claims(0));
    }
}
