//! The calls behind `kernel<<<grid, block>>>(...)` under clang's `-foffload-via-llvm`.

use std::cell::Cell;
use std::ffi::{c_uint, c_void};

use ferry_host_rt::backend::{Convention, Launch, Shape};
use ferry_host_rt::observe::{Kind, Origin};
use ferry_host_rt::{Construct, Error, HostAddr, Item, MapFlags};

use super::devices;
use crate::boundary::fatal;

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Dim3([c_uint; 3]);

/// The kernel's parameters, laid out as a C struct.
#[repr(C)]
pub struct Parameters {
    size: usize,
    data: *const u8,
}

thread_local! {
    /// The grid, the block, the shared bytes and the stream of this thread's next launch.
    static CONFIGURATION: Cell<(Dim3, Dim3, usize, usize)> = Cell::default();
}

#[unsafe(export_name = "ferry_openmp___llvmPushCallConfiguration")]
pub extern "C" fn push(grid: Dim3, block: Dim3, shared_bytes: usize, stream: usize) -> c_uint {
    CONFIGURATION.set((grid, block, shared_bytes, stream));
    0
}

#[unsafe(export_name = "ferry_openmp___llvmPopCallConfiguration")]
pub extern "C" fn pop(
    grid: &mut Dim3,
    block: &mut Dim3,
    shared_bytes: &mut usize,
    stream: &mut usize,
) -> c_uint {
    (*grid, *block, *shared_bytes, *stream) = CONFIGURATION.get();
    0
}

/// Returns when the kernel has finished, so it is in order on any stream.
///
/// # Safety
/// The arguments are a compiler's.
#[unsafe(export_name = "ferry_openmp_llvmLaunchKernel")]
pub unsafe extern "C" fn launch(
    id: *const c_void,
    grid: Dim3,
    block: Dim3,
    parameters: &Parameters,
    shared_bytes: usize,
    _stream: usize,
) -> c_uint {
    let word = |at: usize| {
        let mut bytes = [0; 8];
        // SAFETY: the bytes lie inside the parameters.
        unsafe {
            parameters.data.add(at).copy_to(bytes.as_mut_ptr(), (parameters.size - at).min(8))
        };
        Item::new(HostAddr(usize::from_ne_bytes(bytes)), 0, MapFlags::LITERAL | MapFlags::PARAM)
    };
    let mut items: Vec<Item> = (0..parameters.size).step_by(8).map(word).collect();
    let shape = Shape {
        teams: Some(grid.0),
        threads: block.0,
        trip_count: 0,
        shared_bytes: shared_bytes as u32,
    };
    let outcome = devices::of_construct(-1).and_then(|device| {
        let device = device
            .ok_or(Error::Other("a kernel launch needs a device, and there is none".into()))?;
        let region = device.region(HostAddr::of(id))?;
        let launch = Launch { kernel: &*region.kernel, shape, convention: Convention::Plain };
        let origin = Some(&Origin { kernel: Some(&region.name), ..Origin::of(Kind::Region) });
        // SAFETY: the words are this kernel's parameters.
        unsafe { device.run(&mut Construct { origin, ..Construct::new(&mut items, Some(launch)) }) }
    });
    outcome.map_or_else(|error| fatal(error), |()| 0)
}
