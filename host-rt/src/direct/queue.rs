//! Queues and events.

use std::cell::Cell;
use std::ffi::CStr;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::View;
use super::error::{Error, Result};
use super::feeder::Feeder;
use super::in_use::{self, Users};
use crate::backend::{Mark, Operation, Stream};
use crate::{Device, DeviceError, observe, output};

/// Runs operations in order while the caller goes on. Any thread may use it. Dropping it neither
/// waits nor cancels.
///
/// An operation that is refused changes nothing. One that fails later is reported by the next wait.
pub struct Queue {
    device: &'static Device,
    stream: Arc<dyn Stream>,
    /// The same stream, and the queue's number for observers.
    observed: Option<(Arc<Feeder>, u32)>,
}

thread_local!(static IS_HOST_FUNCTION: Cell<bool> = const { Cell::new(false) });

impl Queue {
    pub fn new(device: &'static Device) -> Result<Self> {
        static OBSERVED_QUEUES: AtomicU32 = AtomicU32::new(0);
        observe::read_settings()?;
        // Observers need to see each operation end, which a driver's stream does not show.
        if !observe::is_on()
            && let Some(own) = explain(device, device.backend()?.stream())?
        {
            return Ok(Self { device, stream: own.into(), observed: None });
        }
        let feeder = Arc::new(Feeder::new(device)?);
        let observed =
            observe::is_on().then(|| (feeder.clone(), OBSERVED_QUEUES.fetch_add(1, Relaxed)));
        Ok(Self { device, stream: feeder, observed })
    }

    pub fn device(&self) -> &'static Device {
        self.device
    }

    /// Returns when all that was queued has finished.
    pub fn finish(&self) -> Result {
        let outcome = self.stream.wait();
        in_use::sweep();
        explain(self.device, outcome)
    }

    pub fn is_idle(&self) -> Result<bool> {
        explain(self.device, self.stream.is_idle())
    }

    /// An event that happens when all that was queued has finished.
    pub fn event(&self) -> Result<Event> {
        self.mark(false)
    }

    /// Like [`Self::event`], and the event knows when it happened.
    pub fn timed_event(&self) -> Result<Event> {
        self.mark(true)
    }

    fn mark(&self, timed: bool) -> Result<Event> {
        Ok(Event { device: self.device, mark: explain(self.device, self.stream.mark(timed))? })
    }

    /// Makes later operations wait for an event of any queue.
    pub fn wait_for(&self, event: &Event) -> Result {
        explain(self.device, self.stream.follow(event.mark.clone()))
    }

    /// Queues a function of the host's, which later operations wait for. It must not use a device.
    pub fn call(&self, function: impl FnOnce() + Send + 'static) -> Result {
        let marked = || {
            let before = IS_HOST_FUNCTION.replace(true);
            let outcome = catch_unwind(AssertUnwindSafe(function));
            IS_HOST_FUNCTION.set(before);
            outcome.unwrap_or_else(|panic| resume_unwind(panic));
        };
        explain(self.device, self.stream.call(Box::new(marked)))
    }

    /// Queues work on borrowed memory, and returns when the queue has finished with it.
    pub(super) fn lend(&self, start: impl FnOnce() -> Result) -> Result {
        if IS_HOST_FUNCTION.get() {
            return Err(Error::Invalid("a queue's host function cannot wait for a copy".into()));
        }
        start().and_then(|()| self.finish())
    }

    /// Queues an operation with no checks.
    ///
    /// # Safety
    /// As for [`Stream::submit`].
    pub unsafe fn submit(&self, operation: &Operation<'_>) -> Result {
        // SAFETY: the caller's promise.
        unsafe { self.submit_named(operation, None) }
    }

    /// Like [`Self::submit`], with the kernel's name for observers.
    ///
    /// # Safety
    /// As for that.
    #[inline]
    pub unsafe fn submit_named(&self, operation: &Operation<'_>, name: Option<&CStr>) -> Result {
        if let Operation::Launch(..) = operation {
            output::flush_host();
        }
        // SAFETY: the caller's promise.
        let outcome = unsafe {
            match &self.observed {
                None => self.stream.submit(operation),
                Some((feeder, number)) => feeder.submit_observed(operation, name, *number),
            }
        };
        explain(self.device, outcome)
    }

    /// Keeps a view's memory for all that has been queued, which may reach it through a pointer.
    pub fn keep<T>(&self, view: View<'_, T>) {
        self.hold([view.users]);
    }

    /// Keeps these alive for what has been queued.
    pub(super) fn hold<'a>(&self, all: impl IntoIterator<Item = Option<&'a Users>>) {
        all.into_iter().flatten().for_each(|users| users.add(&self.stream));
    }

    pub(super) fn require_own(&self, what: &'static str, owner: &Device) -> Result {
        require_same(what, owner, self.device)
    }
}

pub(super) fn require_same(what: &'static str, owner: &Device, device: &Device) -> Result {
    if std::ptr::eq(owner, device) {
        return Ok(());
    }
    Err(Error::OtherDevice { what, owner: owner.to_string(), device: device.to_string() })
}

pub(super) fn explain<T>(
    device: &Device,
    outcome: std::result::Result<T, DeviceError>,
) -> Result<T> {
    outcome.map_err(|error| device.failure(error).into())
}

/// A place in a queue, which it may outlive.
#[derive(Clone)]
pub struct Event {
    device: &'static Device,
    mark: Arc<dyn Mark>,
}

impl Event {
    pub fn has_happened(&self) -> Result<bool> {
        explain(self.device, self.mark.is_reached())
    }

    pub fn wait(&self) -> Result {
        let outcome = self.mark.wait();
        in_use::sweep();
        explain(self.device, outcome)
    }

    /// Waits, and tells when it happened on the clock of [`timestamps`](super::timestamps).
    pub fn nanos(&self) -> Result<u64> {
        self.wait()?;
        let refuse = || Error::Invalid("the event has no time; ask for a timed one".into());
        explain(self.device, self.mark.nanos())?.ok_or_else(refuse)
    }
}
