//! Opens a vendor's driver, and says what a vendor must add to the common calls.

use std::borrow::Cow;
use std::ffi::{c_char, c_int, c_uint};
use std::ops::Deref;
use std::sync::{LazyLock, OnceLock};

use ferry_abi::transfer::Rect;

use super::calls::{self, Calls, Handle};
use super::failure::{Failure, call, fetch};
use super::geometry::Defaults;
use crate::backend::{Direction, cuda, hip};
use crate::foreign::Code;
use crate::{DeviceError, DeviceKind, Target};

pub struct Driver {
    pub calls: Calls,
    pub vendor: Box<dyn Vendor>,
    pub facts: &'static Facts,
    pub started: OnceLock<Result<(), String>>,
}

pub struct Facts {
    pub kind: DeviceKind,
    /// Like "the NVIDIA driver".
    pub title: &'static str,
    pub maker: &'static str,
    pub pci_vendor: u32,
    /// What makes pinned memory coherent while a kernel runs.
    pub coherent: c_uint,
    /// What ends the list of a launch's options.
    pub last_option: usize,
    /// The setting that turns off waits by a polled flag, where those are safe at all.
    pub wait_setting: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub enum Attribute {
    ComputeUnits,
    ThreadsPerUnit,
    Lanes,
    ClockKhz,
    MemoryClockKhz,
    MaxThreads,
    /// Of the dimension 0, 1 or 2.
    MaxBlock(u32),
    MaxGrid(u32),
    MaxShared,
    ConcurrentManagedAccess,
    PageableAccess,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    Stack,
    Heap,
}

/// The calls in which the drivers differ. Those that take no device use the current one.
pub trait Vendor: Send + Sync {
    /// The name and the meaning of a code, as static strings or null.
    fn explain(&self, code: Code) -> [*const c_char; 2];
    fn version(&self, number: u32) -> String;
    fn attribute(&self, which: Attribute) -> c_uint;
    fn target(&self, driver: &Driver, device: c_int) -> Result<Target, DeviceError>;
    /// As the vendor's tools print it.
    fn uid(&self, uuid: [u8; 16], device: c_int) -> String;
    /// The rate of the counter that `omp_get_wtime` reads.
    fn ticks_per_second(&self, driver: &Driver, device: c_int) -> u64;
    fn defaults(&self, compute_units: u32) -> Defaults;
    /// What [`Calls::load`] takes to load `mover.c`.
    fn mover(&self, target: Target) -> Result<Cow<'static, [u8]>, String>;

    /// The context that the vendor's libraries share, if there are contexts. It is never released.
    fn context(&self, device: c_int) -> Result<Handle, Failure>;
    fn enter(&self, device: c_int, context: Handle) -> Result<(), Failure>;
    /// With no size, it chooses what libomptarget does.
    fn set_limit(&self, limit: Limit, bytes: Option<usize>) -> Result<(), Failure>;

    /// # Safety
    /// The function is loaded.
    unsafe fn allow_shared(&self, function: Handle, bytes: u32) -> Result<(), Failure>;
    /// # Safety
    /// The function is loaded.
    unsafe fn best_threads(&self, function: Handle, shared_bytes: u32) -> Result<u32, Failure>;
    /// # Safety
    /// The stream is alive, and both ranges stay so until the copy has run.
    unsafe fn copy(&self, dst: u64, src: u64, len: usize, stream: Handle) -> Result<(), Failure>;
    /// # Safety
    /// As for `copy`. On each side, the row pitch is at least a row and divides the slice pitch.
    unsafe fn copy_box(&self, rect: &Rect, way: Direction, stream: Handle) -> Result<(), Failure>;
}

impl Deref for Driver {
    type Target = Calls;

    fn deref(&self) -> &Calls {
        &self.calls
    }
}

impl Driver {
    /// Loads the library, once.
    pub fn of(kind: DeviceKind) -> Result<&'static Self, String> {
        static CUDA: LazyLock<Result<Driver, String>> = LazyLock::new(cuda::load);
        static HIP: LazyLock<Result<Driver, String>> = LazyLock::new(hip::load);
        if kind == DeviceKind::Hip { &HIP } else { &CUDA }.as_ref().map_err(Clone::clone)
    }

    /// Also initialises it, once. No other call may come before that has succeeded.
    pub fn open(kind: DeviceKind) -> Result<&'static Self, String> {
        let driver = Self::of(kind)?;
        let refuse = |failure: Failure| {
            let is_bare = [calls::NO_DEVICE, calls::INVALID_DEVICE].contains(&failure.code);
            let what = if is_bare { "finds no GPU" } else { "did not start" };
            format!("{} {what}: {}", driver.facts.title, failure.text())
        };
        // SAFETY: the call takes no pointer.
        let start = || unsafe { call!(driver.init(0)) }.map_err(refuse);
        driver.started.get_or_init(start).clone().map(|()| driver)
    }

    pub fn ask(&self, device: c_int, which: Attribute) -> Result<u32, Failure> {
        self.ask_by_number(device, self.vendor.attribute(which))
    }

    pub fn ask_by_number(&self, device: c_int, number: c_uint) -> Result<u32, Failure> {
        // SAFETY: the call only writes its result.
        unsafe { fetch!(self.attribute(number, device)) }
    }
}
