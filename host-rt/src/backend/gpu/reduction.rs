//! The launch environment and buffer that a reduction across teams needs.

use ferry_abi::openmp::LaunchEnvironment;

use super::failure::Failure;
use super::objects::{Buffer, RawStream};
use crate::backend::Space;

/// The buffer starts this far behind the environment.
const HEADER: usize = 256;
const SMALLEST: usize = 64 << 10;
/// Anything larger, as a reduction over an array needs, goes back to the driver after use.
const LARGEST_KEPT: usize = 32 << 20;

/// One queue's. It is filled once: LLVM's device runtime ends each reduction by zeroing the
/// counters, and writes a slot of the buffer before it reads it.
#[derive(Default)]
pub struct Scratch {
    current: Option<Buffer>,
    /// Smaller ones that could not be freed. Each is at most half of the next.
    outgrown: Vec<Buffer>,
}

impl Scratch {
    /// The device address of an environment whose buffer has at least `len` bytes.
    ///
    /// # Safety
    /// `pinned` is pinned memory that only this scratch uses, and `stream` is always the same.
    pub unsafe fn environment(
        &mut self,
        len: usize,
        stream: &RawStream,
        pinned: *mut LaunchEnvironment,
        may_free: bool,
    ) -> Result<u64, Failure> {
        match &self.current {
            Some(buffer) if buffer.len >= HEADER + len => return Ok(buffer.addr),
            Some(_) => stream.synchronize()?,
            None => {}
        }
        self.outgrown.extend(self.current.take().filter(|_| !may_free));
        let len = if may_free { len } else { len.next_power_of_two() };
        let buffer = Buffer::new(stream.context, Space::Device, HEADER + len.max(SMALLEST))?;
        let reduction_buffer = buffer.addr + HEADER as u64;
        // SAFETY: no earlier copy still reads `pinned`, and the buffer has room for it.
        unsafe {
            pinned.write(LaunchEnvironment { counters: [0; 2], reduction_buffer });
            stream.copy(buffer.addr, pinned as u64, size_of::<LaunchEnvironment>() as u64)?;
        }
        Ok(self.current.insert(buffer).addr)
    }

    /// Called when the stream's kernels have finished.
    pub fn trim(&mut self) {
        self.current.take_if(|buffer| buffer.len > LARGEST_KEPT);
    }
}
