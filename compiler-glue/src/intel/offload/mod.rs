//! One offload, from acquire to its status.

mod asynchronous;

use std::cell::Cell;
use std::ffi::{CStr, c_int};

pub use asynchronous::{TASK_CALLBACK, TaskCallback, signal};
use ferry_abi::intel::{FORTRAN_TRACEBACK, OMP_ASYNC, Outcome, Status, VarDesc, VarDesc2};
use ferry_host_rt::DeviceKind;
use ferry_host_rt::backend::Shape;

use super::failure::{Result, Site, complain, stop};
use super::job::Job;
use super::lane::{Completion, Ending};
use super::lower::{Mode, lower};
use super::report::Report;
use super::resident::FrameKey;
use super::seat::Seat;
use super::streams;
use super::target::Target;

/// What acquire knows of an offload.
#[derive(Clone, Copy)]
pub struct Terms {
    pub target: &'static Target,
    /// The address of the caller's status, or zero.
    pub status: usize,
    pub site: Site,
    pub is_optional: bool,
    pub is_openmp: bool,
    /// A wait for stream 0 covers the other devices too.
    pub on_any_device: bool,
    pub shape: Shape,
}

/// What `OFFLOAD` points to on the host.
pub struct Offload {
    pub terms: Terms,
    job: Job,
}

/// The arguments of the offload call itself.
pub struct Call<'a> {
    pub name: &'a CStr,
    pub is_empty: bool,
    pub items: &'a [VarDesc],
    pub names: &'a [VarDesc2],
    /// `None` waits for the stream.
    pub waits: Option<&'a [usize]>,
    pub skips_null_waits: bool,
    /// The signal's key, or with `OMP_ASYNC` the task.
    pub signal: Option<usize>,
    pub stream: i64,
    pub frame: FrameKey,
    pub flags: u32,
}

thread_local! {
    static SPARE: Cell<Option<Box<Offload>>> = const { Cell::new(None) };
}

impl Call<'_> {
    fn is_async(&self) -> bool {
        self.signal.is_some()
            || self.flags & OMP_ASYNC != 0
            || (self.stream != 0 && self.waits.is_some())
    }
}

impl Terms {
    /// # Safety
    /// The status, if there is one, is live.
    pub unsafe fn set_status(&self, result: Outcome, data_sent: usize, data_received: usize) {
        let device_number = self.target.number as i32;
        // SAFETY: passed on from the caller.
        if let Some(status) = unsafe { (self.status as *mut Status).as_mut() } {
            *status = Status { result, device_number, data_sent, data_received };
        }
    }
}

impl Offload {
    pub fn new(terms: Terms) -> Box<Self> {
        let Some(mut spare) = SPARE.try_with(Cell::take).ok().flatten() else {
            return Box::new(Self { terms, job: Job::default() });
        };
        spare.terms = terms;
        spare
    }

    fn recycle(mut self: Box<Self>) {
        self.job.clear();
        let _ = SPARE.try_with(|spare| spare.set(Some(self)));
    }

    /// Tells whether the offload succeeded, or if it is asynchronous whether it has started.
    ///
    /// # Safety
    /// The items are valid, and what they name and the status stay live until the offload ends.
    pub unsafe fn perform(mut self: Box<Self>, call: &Call<'_>) -> bool {
        let report = Report::start();
        // SAFETY: passed on from the caller.
        unsafe {
            self.job.names.set(call.names);
            (self.job.site, self.job.is_openmp) = (self.terms.site, self.terms.is_openmp);
            let outcome = match self.prepare(call) {
                Ok(after) if call.is_async() => {
                    self.start(call, after, report);
                    return true;
                }
                Ok(after) => {
                    // They are in the way, but this offload does not depend on their success.
                    let _ = Completion::wait_all(&after);
                    self.job.run(self.terms.target, self.terms.shape, false)
                }
                Err(failure) => Err(failure),
            };
            let ending = self.conclude(outcome, call.name, call.flags, report);
            if call.is_async() {
                self.record_signal(call).finish(ending);
            }
            self.recycle();
            ending.is_ok()
        }
    }

    /// Does all that depends on the caller's descriptors and values. Returns the offloads that
    /// still have to finish first.
    ///
    /// # Safety
    /// As for [`Self::perform`].
    unsafe fn prepare(&mut self, call: &Call<'_>) -> Result<Vec<Completion>> {
        let (target, is_async) = (self.terms.target, call.is_async());
        let mut after = self.take_waits(call)?;
        let job = &mut self.job;
        let drops_values = call.flags & OMP_ASYNC != 0;
        let mode =
            Mode { is_openmp: self.terms.is_openmp, is_async, drops_values, frame: call.frame };
        // SAFETY: passed on from the caller.
        unsafe { job.decoded.decode(call.items) }
            .map_err(|(item, mistake)| job.names.mistake(item, &mistake))?;
        // SAFETY: as above.
        unsafe { lower(job, call.items.len(), target, mode) }?;
        if !call.is_empty || job.needs_region {
            job.region = Some(target.region(call.name)?);
            job.seat = match call.stream {
                _ if target.device.info().kind != DeviceKind::Emu => None,
                0 => Seat::of_this_thread(),
                stream => streams::seat_of(stream),
            };
        }
        target.promises.add_awaited(target.device, &job.decoded.clauses, &mut after);
        after.extend(self.blockers());
        Ok(after)
    }

    /// Sets the status, or ends the program where the ABI has no status for the failure.
    ///
    /// # Safety
    /// The status, if there is one, is live.
    unsafe fn conclude(
        &mut self,
        outcome: Result,
        name: &CStr,
        flags: u32,
        report: Option<Report>,
    ) -> Ending {
        let Self { terms, job } = self;
        let Err(failure) = outcome else {
            // SAFETY: passed on from the caller.
            unsafe { terms.set_status(Outcome::Success, job.sent, job.received) };
            report
                .into_iter()
                .for_each(|report| report.finish(terms.target.number, terms.site, job));
            return Ok(());
        };
        job.abandon(terms.target);
        let message =
            format!("{}region {name:?}: {}", terms.site, job.names.complete(&failure.message));
        if flags & FORTRAN_TRACEBACK != 0 {
            fortran_traceback(failure.outcome.unwrap_or(Outcome::Error));
        }
        let is_survived = |outcome: &Outcome| {
            terms.status != 0
                || (terms.is_optional && *outcome == Outcome::OutOfMemory)
                || failure.is_old_news
        };
        let Some(outcome) = failure.outcome.filter(is_survived) else { stop(message) };
        if !failure.is_old_news {
            complain(message);
        }
        // SAFETY: passed on from the caller.
        unsafe { terms.set_status(outcome, 0, 0) };
        Err(outcome)
    }
}

fn fortran_traceback(outcome: Outcome) {
    type Traceback = unsafe extern "C" fn(c_int) -> c_int;
    // SAFETY: a symbol of this name is the Fortran runtime's.
    unsafe {
        let routine = ferry_target_rt::find_function::<Traceback>(c"for__continue_traceback");
        routine.map(|routine| routine(outcome as c_int));
    }
}
