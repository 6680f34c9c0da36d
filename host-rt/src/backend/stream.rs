//! Work that a device does while the host goes on.

use std::any::Any;
use std::sync::Arc;

use ferry_abi::transfer::Rect;

use super::Launch;
use crate::{DeviceAddr, DeviceError};

/// Which ends of a copy are this device's memory. The others are any memory of the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Upload,
    Download,
    Within,
    /// Neither end is.
    Outside,
}

impl Direction {
    /// Whether the destination, and whether the source, is the device's.
    pub fn ends(self) -> [bool; 2] {
        [Self::Upload, Self::Download].map(|this| self == this || self == Self::Within)
    }
}

/// No operation is empty, and its ranges have been checked.
#[derive(Clone, Copy)]
pub enum Operation<'a> {
    Copy(Rect, Direction),
    /// Copies `min(len, *size - skip)` bytes within the device, or none if that is not positive.
    /// `size` is a `u64`, read when the operation runs.
    CopyUpTo {
        dst: DeviceAddr,
        src: DeviceAddr,
        len: u64,
        size: DeviceAddr,
        skip: u64,
    },
    /// Fills the destination of a rectangle, whose source means nothing. Each row starts the
    /// pattern anew and holds a whole number of them. Neither need be aligned.
    Fill(Rect, &'a [u8]),
    Launch(Launch<'a>, &'a [u64]),
}

pub type HostFunction = Box<dyn FnOnce() + Send>;

/// Starts what it is given without being waited for, in order. Dropping it neither waits nor
/// cancels. Any thread may call it.
pub trait Stream: Send + Sync {
    /// A pattern or arguments are consumed during the call.
    ///
    /// # Safety
    /// The memory and the kernel live until the operation has finished, and the arguments are the
    /// kernel's.
    unsafe fn submit(&self, operation: &Operation<'_>) -> Result<(), DeviceError>;

    /// Runs a function after what has been submitted; what follows waits for it.
    fn call(&self, function: HostFunction) -> Result<(), DeviceError>;

    /// Marks all that has been submitted. Only a timed mark knows when it was reached.
    fn mark(&self, timed: bool) -> Result<Arc<dyn Mark>, DeviceError>;

    /// Makes what follows wait for a mark, which may be of any device.
    fn follow(&self, mark: Arc<dyn Mark>) -> Result<(), DeviceError>;

    fn is_idle(&self) -> Result<bool, DeviceError>;

    /// Returns when all has finished, and what kernels printed is out.
    fn wait(&self) -> Result<(), DeviceError>;
}

/// A place in a stream, which it may outlive.
pub trait Mark: Any + Send + Sync {
    fn is_reached(&self) -> Result<bool, DeviceError>;
    fn wait(&self) -> Result<(), DeviceError>;
    /// When a timed mark was reached, on the device's clock. Call it after `wait`.
    fn nanos(&self) -> Result<Option<u64>, DeviceError>;
}

/// One moment on both clocks, in nanoseconds. The host's is `CLOCK_MONOTONIC`.
#[derive(Clone, Copy, Debug)]
pub struct Timestamps {
    pub device: u64,
    pub host: u64,
}

impl Timestamps {
    /// For a device that has no clock of its own.
    pub fn of_host() -> Self {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
        let host = now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64;
        Self { device: host, host }
    }
}
