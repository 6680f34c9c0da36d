//! A stream for devices whose driver has none.
//!
//! Handing work to another thread costs more than most operations do. So a small copy on an idle
//! stream is done at once, a thread that waits runs the jobs itself, and the stream's own thread is
//! not woken for each: it naps while work keeps coming, and takes what nobody has waited for.

mod job;
mod line;
mod observed;

use std::ffi::CStr;
use std::sync::{Arc, OnceLock};

use job::Job;
use line::Line;
use observed::Observed;

use super::perform::Performer;
use crate::backend::{HostFunction, Mark, Operation, Stream, Timestamps};
use crate::{Device, DeviceError, Error};

/// Copying this much takes about as long as waking a thread.
const AT_ONCE: u64 = 256 << 10;

pub struct Feeder(Arc<Line>);

impl Feeder {
    pub fn new(device: &'static Device) -> Result<Self, Error> {
        Ok(Self(Arc::new(Line::new(Performer { device, window: device.backend()?.window() }))))
    }

    /// Like [`Stream::submit`], and observers see the operation when it runs.
    ///
    /// # Safety
    /// As for that.
    #[cold]
    pub unsafe fn submit_observed(
        &self,
        operation: &Operation<'_>,
        kernel: Option<&CStr>,
        queue: u32,
    ) -> Result<(), DeviceError> {
        // SAFETY: the caller's promise.
        let observed = Observed::new(unsafe { Job::of(operation) }, kernel, queue);
        self.0.push(Job::Observed(observed.into())).map(drop)
    }
}

impl Stream for Feeder {
    unsafe fn submit(&self, operation: &Operation<'_>) -> Result<(), DeviceError> {
        let is_small = match operation {
            Operation::Copy(rect, _) | Operation::Fill(rect, _) => rect.bytes() <= AT_ONCE,
            Operation::CopyUpTo { len, .. } => *len <= AT_ONCE,
            Operation::Launch(..) => false,
        };
        // SAFETY: the caller's promise.
        unsafe {
            if is_small && self.0.is_drained() {
                return self.0.performer.perform(operation).map_err(line::as_device_error);
            }
            self.0.push(Job::of(operation)).map(drop)
        }
    }

    fn call(&self, function: HostFunction) -> Result<(), DeviceError> {
        self.0.push(Job::Call(function)).map(drop)
    }

    fn mark(&self, timed: bool) -> Result<Arc<dyn Mark>, DeviceError> {
        let time = timed.then(Arc::<OnceLock<u64>>::default);
        let place = if self.0.is_drained() {
            time.iter().for_each(|time| note_time(time));
            0
        } else {
            self.0.push(Job::Mark(time.clone()))?
        };
        Ok(Arc::new(Place { line: self.0.clone(), place, time }))
    }

    fn follow(&self, mark: Arc<dyn Mark>) -> Result<(), DeviceError> {
        if mark.is_reached()? { Ok(()) } else { self.0.push(Job::Follow(mark)).map(drop) }
    }

    fn is_idle(&self) -> Result<bool, DeviceError> {
        Ok(self.0.has_done(self.0.submitted()))
    }

    fn wait(&self) -> Result<(), DeviceError> {
        self.0.wait_until(self.0.submitted())?;
        self.0.take_failure()
    }
}

fn note_time(time: &OnceLock<u64>) {
    let _ = time.set(Timestamps::of_host().device);
}

struct Place {
    line: Arc<Line>,
    /// How many jobs lead up to it.
    place: u64,
    time: Option<Arc<OnceLock<u64>>>,
}

impl Mark for Place {
    fn is_reached(&self) -> Result<bool, DeviceError> {
        Ok(self.line.has_done(self.place))
    }

    fn wait(&self) -> Result<(), DeviceError> {
        self.line.wait_until(self.place)?;
        self.line.failure_before(self.place)
    }

    fn nanos(&self) -> Result<Option<u64>, DeviceError> {
        Ok(self.time.as_ref().and_then(|time| time.get().copied()))
    }
}
