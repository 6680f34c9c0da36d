//! The narrow interface between the engine and one kind of device.
//!
//! Pooling, packing, staging and checking happen above it, so a back end reports only surprises.

pub mod cpu;
mod cuda;
pub mod gpu;
mod hip;
mod properties;
mod stream;
mod window;

use std::ffi::CStr;
use std::ptr::NonNull;
use std::sync::Arc;

use ferry_abi::protocol::Table;
use ferry_abi::transfer::Move;
pub use properties::{KernelLimits, Properties};
pub use stream::{Direction, HostFunction, Mark, Operation, Stream, Timestamps};
pub use window::Window;

use crate::{DeviceAddr, DeviceError, DeviceKind, Image, Target};

/// The size of the staging buffer that each queue owns.
pub const QUEUE_STAGING: usize = 256 << 10;
/// The most queues that a device opens. Further threads wait for one.
pub const MAX_QUEUES: usize = 64;
/// How many fences a queue has.
pub const FENCES: usize = 4;

/// What is known of a device without starting it.
#[derive(Clone, Debug)]
pub struct DeviceInfo {
    pub kind: DeviceKind,
    pub name: String,
    /// As `--offload-arch` spells it, or `x86_64`.
    pub arch: String,
    pub memory: u64,
    /// The same on every run, and different for each device of a machine.
    pub uid: String,
    /// Whether kernels can use any host address.
    pub shares_host_memory: bool,
}

impl DeviceInfo {
    /// What [`build`](crate::build) takes to make code for this device.
    pub fn target(&self) -> Target {
        self.arch.parse().expect("a back end names its device after a target")
    }
}

/// A device that has been found and not started.
pub trait Adapter: Send + Sync {
    fn info(&self) -> &DeviceInfo;
    fn properties(&self) -> Result<Properties, DeviceError> {
        Ok(Properties::default())
    }
    fn accepts(&self, image: &Image) -> bool;
    fn start(&self, place: Place) -> Result<Box<dyn Backend>, DeviceError>;
}

/// A device's number among those that the program sees.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub number: u32,
    pub count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Device,
    /// Host memory that the device reaches at the same address (pinned, on a GPU).
    Host,
    /// Memory that both sides use at one address (managed, on a GPU).
    Shared,
}

/// A started device. Any thread may call it.
pub trait Backend: Send + Sync {
    /// Returns memory aligned to at least 256 bytes.
    fn alloc(&self, space: Space, len: usize) -> Result<DeviceAddr, DeviceError>;

    /// # Safety
    /// `alloc` gave `addr` for this `space` and `len`, and no work uses it any more.
    unsafe fn free(&self, space: Space, addr: DeviceAddr, len: usize) -> Result<(), DeviceError>;

    /// How many bytes of device memory nobody holds, other processes included.
    fn free_memory(&self) -> u64;

    /// The device addresses that the host can copy to and from without a queue.
    fn window(&self) -> Option<Window>;

    /// Loads an image and runs its constructors. `indirect` pairs a host function's address with
    /// the name of the image's cell that holds its device address.
    fn load(
        &self,
        image: &Image,
        indirect: &[(u64, &CStr)],
    ) -> Result<Box<dyn Module>, DeviceError>;

    /// The address of a name in one of the tables that the target's modules register.
    fn listed(&self, _table: Table, _name: &CStr) -> Result<Option<DeviceAddr>, DeviceError> {
        Ok(None)
    }

    /// A region from those tables, to be launched with [`Convention::Table`].
    fn listed_region(&self, _name: &CStr) -> Result<Option<Arc<dyn Kernel>>, DeviceError> {
        Ok(None)
    }

    /// Lends a queue to `work`, which waits for all that it submits. `brief` promises that the
    /// work ends within microseconds.
    fn with_queue(
        &self,
        brief: bool,
        work: &mut dyn FnMut(&mut dyn Queue) -> Result<(), DeviceError>,
    ) -> Result<(), DeviceError>;

    /// A new stream of the driver's. Without one, the engine feeds queues from a thread.
    fn stream(&self) -> Result<Option<Box<dyn Stream>>, DeviceError> {
        Ok(None)
    }

    fn timestamps(&self) -> Result<Timestamps, DeviceError> {
        Ok(Timestamps::of_host())
    }

    /// Page-locks the program's own memory, or undoes that.
    fn set_locked(&self, _host: usize, _len: usize, _locked: bool) -> Result<(), DeviceError> {
        Ok(())
    }

    /// The driver's handles, and a new stream for a library such as cuBLAS.
    fn interop(&self) -> Result<Option<Box<dyn Interop>>, DeviceError> {
        Ok(None)
    }

    /// Fails if the device is known to be lost. Copies through the window would not notice.
    fn check_alive(&self) -> Result<(), DeviceError> {
        Ok(())
    }

    /// Ends the device at process exit. Later calls fail.
    fn shut_down(&self) {}
}

/// A loaded image. Dropping it runs its destructors and unloads it.
pub trait Module: Send + Sync {
    /// Runs the constructors of an image that [calls the host](crate::calls::has_client). Loading
    /// leaves those out, since they may be its first callers.
    fn construct(&self) -> Result<(), DeviceError> {
        Ok(())
    }

    fn global(&self, name: &CStr) -> Result<Option<DeviceAddr>, DeviceError>;
    fn kernel(&self, name: &CStr) -> Result<Option<Arc<dyn Kernel>>, DeviceError>;
}

/// A back end's own record of a kernel; its queues get it back by downcasting.
pub trait Kernel: std::any::Any + Send + Sync {
    /// Whether earlier launches suggest that this one ends within microseconds.
    fn is_brief(&self, _shape: &Shape) -> bool {
        false
    }

    /// What a launch with this much dynamic shared memory allows.
    fn limits(&self, _shared_bytes: u32) -> Result<KernelLimits, DeviceError> {
        Ok(KernelLimits::default())
    }
}

/// What the program asked of a launch. Zero means that it left the choice open.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    /// `None` without a teams construct.
    pub teams: Option<[u32; 3]>,
    pub threads: [u32; 3],
    pub trip_count: u64,
    pub shared_bytes: u32,
}

/// How a kernel receives the argument words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convention {
    /// One parameter each.
    Plain,
    /// One parameter each, after OpenMP's hidden `dyn_ptr`, which the back end supplies.
    LaunchEnvironment,
    /// As the flat table that `target_enter` reads.
    Table,
    /// Their first `len` bytes are laid out like a C struct of the parameters. The shape is the
    /// exact grid: `teams` counts groups, and `threads` the items of one.
    Grid { len: u32 },
}

#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub kernel: &'a dyn Kernel,
    pub shape: Shape,
    pub convention: Convention,
}

/// Runs what it is given in order. Nothing need start before `wait` or `wait_fence`.
pub trait Queue {
    /// [`QUEUE_STAGING`] bytes of [`Space::Host`] memory, page-aligned.
    fn staging(&self) -> NonNull<u8>;

    /// Submits moves that are independent of each other, with as few device operations as it can.
    ///
    /// # Safety
    /// Each move lies in live memory of this device or in [`Space::Host`] memory. `table` is the
    /// address of a copy of `moves` in the latter. All of it stays in place until waited for.
    unsafe fn copy(&mut self, moves: &[Move], table: u64) -> Result<(), DeviceError>;

    /// # Safety
    /// The kernel is one of this device's and lives until waited for; `args` are its arguments.
    unsafe fn launch(&mut self, launch: &Launch<'_>, args: &[u64]) -> Result<(), DeviceError>;

    /// Marks all that has been submitted; `fence` is below [`FENCES`].
    fn set_fence(&mut self, fence: usize) -> Result<(), DeviceError>;
    fn wait_fence(&mut self, fence: usize) -> Result<(), DeviceError>;

    /// Starts all that has been submitted, and tells whether it has finished. It is called in a
    /// tight loop while host calls are served; `wait` follows, with nothing submitted in between.
    fn poll(&mut self) -> Result<bool, DeviceError> {
        self.wait().map(|()| true)
    }

    /// Returns when all has finished, and what kernels printed is out.
    fn wait(&mut self) -> Result<(), DeviceError>;
}

/// Handles for foreign libraries. Dropping it destroys the stream.
pub trait Interop: Send + Sync {
    fn device(&self) -> usize;
    fn context(&self) -> usize;
    fn stream(&self) -> usize;
    fn wait(&self) -> Result<(), DeviceError>;
}
