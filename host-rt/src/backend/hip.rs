//! AMD GPUs: what the HIP runtime does in its own way.
//!
//! It uses nothing whose layout or number changed between HIP 5 and HIP 6.

use std::borrow::Cow;
use std::ffi::{c_char, c_int, c_uint};

use ferry_abi::transfer::Rect;

use super::Direction;
use super::gpu::calls::{self, Calls, Handle};
use super::gpu::{Attribute, Defaults, Driver, Facts, Failure, Limit, Vendor, call, check};
use crate::build::{self, Source};
use crate::foreign::{self, Code, ROCM, constants, functions};
use crate::{DeviceError, DeviceKind, Target};

functions! {
    struct Functions {
        error_name(Code) -> *const c_char = hipGetErrorName;
        error_meaning(Code) -> *const c_char = hipGetErrorString;
        properties(*mut u8, c_int) = hipGetDeviceProperties;
        set_device(c_int) = hipSetDevice;
        occupancy(*mut u32, *mut u32, Handle, usize, c_int)
            = hipModuleOccupancyMaxPotentialBlockSize;
        copy(u64, u64, usize, c_uint, Handle) = hipMemcpyAsync;
        copy_box(*mut BoxCopy, Handle) = hipMemcpy3DAsync;
    }
}

functions! {
    /// HIP 5.2 lacks it.
    struct Limits {
        set(c_uint, usize) = hipDeviceSetLimit;
    }
}

constants! {
    CLOCK: c_uint = 5, hipDeviceAttributeClockRate;
    CONCURRENT_MANAGED: c_uint = 9, hipDeviceAttributeConcurrentManagedAccess;
    MAX_BLOCK_X: c_uint = 26, hipDeviceAttributeMaxBlockDimX;
    MAX_GRID_X: c_uint = 29, hipDeviceAttributeMaxGridDimX;
    MAX_THREADS: c_uint = 56, hipDeviceAttributeMaxThreadsPerBlock;
    THREADS_PER_UNIT: c_uint = 57, hipDeviceAttributeMaxThreadsPerMultiProcessor;
    MEMORY_CLOCK: c_uint = 60, hipDeviceAttributeMemoryClockRate;
    COMPUTE_UNITS: c_uint = 63, hipDeviceAttributeMultiprocessorCount;
    PAGEABLE: c_uint = 65, hipDeviceAttributePageableMemoryAccess;
    MAX_SHARED: c_uint = 74, hipDeviceAttributeMaxSharedMemoryPerBlock;
    LANES: c_uint = 87, hipDeviceAttributeWarpSize;
    UNSUPPORTED_LIMIT: Code = 215, hipErrorUnsupportedLimit;
    COHERENT: c_uint = 0x4000_0000, hipHostMallocCoherent;
    LAST_OPTION: usize = 3, HIP_LAUNCH_PARAM_END;
    UPLOAD: c_uint = 1, hipMemcpyHostToDevice;
    DOWNLOAD: c_uint = 2, hipMemcpyDeviceToHost;
    BY_ADDRESS: c_uint = 4, hipMemcpyDefault;
}

// These two came with `hipDeviceSetLimit`.
const STACK_LIMIT: c_uint = 0;
const WALL_CLOCK: c_uint = 10_017;

/// Several times the size of any release's `hipDeviceProp_t`.
const PROPERTIES_ROOM: usize = 8 << 10;
const NAME_LEN: usize = 256;

/// `hipMemcpy3DParms`.
#[repr(C)]
struct BoxCopy {
    src: BoxSide,
    dst: BoxSide,
    extent: [u64; 3],
    kind: c_uint,
}

#[repr(C)]
#[derive(Default)]
struct BoxSide {
    array: Handle,
    position: [u64; 3],
    addr: u64,
    pitch: u64,
    /// Zero turns off a check of bounds that holds only for a whole allocation.
    width: u64,
    height: u64,
}

const FACTS: Facts = Facts {
    kind: DeviceKind::Hip,
    title: "the HIP runtime",
    maker: "AMD",
    pci_vendor: 0x1002,
    coherent: COHERENT,
    last_option: LAST_OPTION,
    // Only a real synchronisation writes back the GPU's caches for the copy engines.
    wait_setting: None,
};

struct Hip {
    api: Functions,
    limits: Option<Limits>,
}

pub fn load() -> Result<Driver, String> {
    let names = ["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"];
    let library = foreign::open(&names, Some(&ROCM))
        .map_err(|why| format!("no HIP runtime is installed ({why})"))?;
    let lacks = |name| format!("the HIP runtime lacks {name}; install ROCm 5.2 or later");
    let calls = Calls::load(&library, 1).map_err(lacks)?;
    let api = Functions::load(&library, 0).map_err(lacks)?;
    let vendor = Box::new(Hip { api, limits: Limits::load(&library, 0).ok() });
    Ok(Driver { calls, vendor, facts: &FACTS, started: Default::default() })
}

impl Vendor for Hip {
    fn explain(&self, code: Code) -> [*const c_char; 2] {
        // SAFETY: the calls take no pointer.
        [self.api.error_name, self.api.error_meaning].map(|it| unsafe { (it.call)(code) })
    }

    fn version(&self, number: u32) -> String {
        format!("{}.{}.{}", number / 10_000_000, number / 100_000 % 100, number % 100_000)
    }

    fn attribute(&self, which: Attribute) -> c_uint {
        match which {
            Attribute::ComputeUnits => COMPUTE_UNITS,
            Attribute::ThreadsPerUnit => THREADS_PER_UNIT,
            Attribute::Lanes => LANES,
            Attribute::ClockKhz => CLOCK,
            Attribute::MemoryClockKhz => MEMORY_CLOCK,
            Attribute::MaxThreads => MAX_THREADS,
            Attribute::MaxBlock(axis) => MAX_BLOCK_X + axis,
            Attribute::MaxGrid(axis) => MAX_GRID_X + axis,
            Attribute::MaxShared => MAX_SHARED,
            Attribute::ConcurrentManagedAccess => CONCURRENT_MANAGED,
            Attribute::PageableAccess => PAGEABLE,
        }
    }

    /// Each release has the target ID somewhere else among the properties, after the name.
    fn target(&self, _: &Driver, device: c_int) -> Result<Target, DeviceError> {
        let mut room = [0_u64; PROPERTIES_ROOM / 8];
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut room);
        // SAFETY: the call only writes its result, for which there is room.
        unsafe { call!((self.api).properties(bytes.as_mut_ptr(), device)) }?;
        let start = (NAME_LEN..bytes.len()).find(|&at| bytes[at..].starts_with(b"gfx"));
        let id = bytes[start.unwrap_or(0)..].split(|&byte| byte == 0).next().unwrap_or_default();
        String::from_utf8_lossy(id).parse().map_err(DeviceError::Failed)
    }

    /// The bytes are already hexadecimal digits. A GPU that has no serial number gets `XX`.
    fn uid(&self, uuid: [u8; 16], device: c_int) -> String {
        match str::from_utf8(&uuid).ok().filter(|_| uuid.iter().all(u8::is_ascii_hexdigit)) {
            Some(digits) => format!("GPU-{digits}"),
            None => format!("hip-{device}"),
        }
    }

    fn ticks_per_second(&self, driver: &Driver, device: c_int) -> u64 {
        const USUAL_KHZ: u32 = 100_000;
        1000 * u64::from(driver.ask_by_number(device, WALL_CLOCK).unwrap_or(USUAL_KHZ))
    }

    fn defaults(&self, compute_units: u32) -> Defaults {
        let blocks = 4 * u64::from(compute_units.max(1));
        Defaults { threads: 256, blocks, max_grid_threads: u32::MAX.into() }
    }

    /// It is compiled ahead for the Instinct GPUs, and by hiprtc for the others.
    fn mover(&self, target: Target) -> Result<Cow<'static, [u8]>, String> {
        let built = build::from_binary(target, include_bytes!("gpu/mover.hipfb"))
            .or_else(|_| build::from_source(target, &Source::new(include_str!("gpu/mover.c"))));
        Ok(built.map_err(|error| error.to_string())?.image.bytes().to_vec().into())
    }

    fn context(&self, _: c_int) -> Result<Handle, Failure> {
        Ok(0)
    }

    fn enter(&self, device: c_int, _: Handle) -> Result<(), Failure> {
        // SAFETY: the call takes no pointer.
        unsafe { call!((self.api).set_device(device)) }
    }

    fn set_limit(&self, limit: Limit, bytes: Option<usize>) -> Result<(), Failure> {
        /// For kernels that recurse or call through pointers. HIP's own choice is 1 KiB.
        const STACK: usize = 16 << 10;
        let set = |limit, bytes| match &self.limits {
            // SAFETY: the call takes no pointer.
            Some(limits) => unsafe { call!(limits.set(limit, bytes)) },
            None => check("hipDeviceSetLimit", UNSUPPORTED_LIMIT),
        };
        match (limit, bytes) {
            (Limit::Stack, None) if self.limits.is_some() => set(STACK_LIMIT, STACK),
            (Limit::Stack, Some(bytes)) => set(STACK_LIMIT, bytes),
            (Limit::Heap, Some(bytes)) if self.limits.is_some() => set(calls::HEAP_LIMIT, bytes),
            _ => Ok(()),
        }
    }

    /// A kernel may have all that there is from the start.
    unsafe fn allow_shared(&self, _: Handle, _: u32) -> Result<(), Failure> {
        check("hipModuleLaunchKernel", calls::INVALID_VALUE)
    }

    unsafe fn best_threads(&self, function: Handle, shared_bytes: u32) -> Result<u32, Failure> {
        let mut threads = 0;
        // SAFETY: the caller vouches for the function, and the call only writes its two results.
        unsafe {
            call!((self.api).occupancy(&mut 0, &mut threads, function, shared_bytes as _, 0))
        }?;
        Ok(threads)
    }

    unsafe fn copy(&self, dst: u64, src: u64, len: usize, stream: Handle) -> Result<(), Failure> {
        // SAFETY: the caller's promise.
        unsafe { call!((self.api).copy(dst, src, len, BY_ADDRESS, stream)) }
    }

    unsafe fn copy_box(&self, rect: &Rect, way: Direction, stream: Handle) -> Result<(), Failure> {
        let side = |addr, pitch, slice: u64| BoxSide {
            addr,
            pitch,
            height: slice / pitch,
            ..BoxSide::default()
        };
        let mut copy = BoxCopy {
            src: side(rect.plane.src, rect.plane.src_pitch, rect.src_slice_pitch),
            dst: side(rect.plane.dst, rect.plane.dst_pitch, rect.dst_slice_pitch),
            extent: [rect.plane.len, rect.plane.rows, rect.slices],
            kind: match way {
                Direction::Upload => UPLOAD,
                Direction::Download => DOWNLOAD,
                _ => BY_ADDRESS,
            },
        };
        // SAFETY: the caller's promise.
        unsafe { call!((self.api).copy_box(&mut copy, stream)) }
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::*;
    use crate::foreign::claims::{check, equal};

    const HEADER: &str = "hip/hip_runtime_api.h";

    #[test]
    fn the_table_agrees_with_the_header() {
        let field = |name: &str, at| equal(&format!("offsetof(hipMemcpy3DParms, {name})"), at);
        let claims = [
            Functions::claims(0),
            constant_claims(0),
            field("srcPtr.ptr", offset_of!(BoxCopy, src.addr)),
            field("srcPtr.pitch", offset_of!(BoxCopy, src.pitch)),
            field("srcPtr.ysize", offset_of!(BoxCopy, src.height)),
            field("dstPtr.ptr", offset_of!(BoxCopy, dst.addr)),
            field("extent.width", offset_of!(BoxCopy, extent)),
            field("extent.depth", offset_of!(BoxCopy, extent) + 16),
            field("kind", offset_of!(BoxCopy, kind)),
            equal("hipDeviceAttributeMaxBlockDimZ", MAX_BLOCK_X + 2),
            equal("hipDeviceAttributeMaxGridDimZ", MAX_GRID_X + 2),
            equal("sizeof(hipDeviceProp_t::name)", NAME_LEN),
            equal(&format!("(sizeof(hipDeviceProp_t) < {PROPERTIES_ROOM} / 4)"), true),
        ];
        check(HEADER, &claims.concat());
    }

    #[test]
    #[ignore = "needs FERRY_TEST_INCLUDE to name the headers of ROCm 5.3 or later"]
    fn the_newer_table_agrees_with_its_header() {
        let stack = equal("hipLimitStackSize", STACK_LIMIT);
        let clock = equal("hipDeviceAttributeWallClockRate", WALL_CLOCK);
        check(HEADER, &[Limits::claims(0), stack, clock].concat());
    }
}
