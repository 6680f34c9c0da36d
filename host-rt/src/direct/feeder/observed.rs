//! Shows a queue's operations to observers, when they run.

use std::ffi::{CStr, CString};

use ferry_abi::transfer::Rect;

use super::job::Job;
use crate::backend::{Direction, Operation};
use crate::device::observe_copy;
use crate::direct::perform::Performer;
use crate::direct::transfers::location;
use crate::observe::{self, Kind, Origin, Step};
use crate::{DeviceAddr, Error, Rows};

pub struct Observed {
    job: Job,
    kernel: Option<CString>,
    queue: u32,
    caller: usize,
}

impl Observed {
    pub fn new(job: Job, kernel: Option<&CStr>, queue: u32) -> Self {
        Self { job, kernel: kernel.map(CString::from), queue, caller: observe::caller() }
    }

    fn origin(&self, kind: Kind) -> Origin<'_> {
        let (kernel, queue, caller) = (self.kernel.as_deref(), Some(self.queue), self.caller);
        Origin { kernel, queue, caller, ..Origin::of(kind) }
    }

    /// # Safety
    /// As for [`Performer::perform`].
    pub unsafe fn run(&self, performer: &Performer) -> Result<(), Error> {
        let device = performer.device;
        // SAFETY: the caller's promise.
        unsafe {
            match self.job.operation().expect("only operations are observed") {
                Operation::Copy(rect, direction) => self.copy(performer, rect, direction),
                Operation::CopyUpTo { dst, src, len, size, skip } => {
                    let len = observe::unobserved(|| performer.filled(size, skip, len))?;
                    self.copy(performer, Rect::contiguous(dst.0, src.0, len), Direction::Within)
                }
                Operation::Fill(rect, pattern) => rect.runs().try_for_each(|run| {
                    let (addr, len) = (DeviceAddr(run.plane.dst), run.plane.len as usize);
                    let step = |_: Option<&()>| Step::Fill { addr, len, value: pattern[0] };
                    let work = || performer.perform(&Operation::Fill(run, pattern));
                    observe::routine(device, &self.origin(Kind::Fill), step, work)
                }),
                Operation::Launch(launch, args) => {
                    let step =
                        |_: Option<&()>| Step::Launch { launch: &launch, args, riders: None };
                    let work = || performer.perform(&Operation::Launch(launch, args));
                    observe::routine(device, &self.origin(Kind::Region), step, work)
                }
            }
        }
    }

    unsafe fn copy(&self, performer: &Performer, rect: Rect, way: Direction) -> Result<(), Error> {
        let [dst, src] = way.ends().map(|is_inside| is_inside.then_some(performer.device));
        rect.planes().filter(|plane| plane.len > 0).try_for_each(|plane| {
            let one = Operation::Copy(Rect { plane, slices: 1, ..rect }, way);
            let (dst, src) = (location(dst, plane.dst), location(src, plane.src));
            // SAFETY: the caller's promise.
            let work = || unsafe { performer.perform(&one) };
            observe_copy(&self.origin(Kind::Copy), dst, src, Rows::of(&plane), work)
        })
    }
}
