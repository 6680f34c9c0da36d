//! An operation that waits its turn, with its own copy of what it borrowed.

use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use ferry_abi::transfer::Rect;
use smallvec::SmallVec;

use crate::backend::{Convention, HostFunction, Kernel, Launch, Mark, Operation, Shape};

pub enum Job {
    Copy(Operation<'static>),
    Fill(Rect, SmallVec<[u8; 32]>),
    Launch(OwnLaunch),
    Call(HostFunction),
    Follow(Arc<dyn Mark>),
    /// Ends a batch of launches, and perhaps notes the time.
    Mark(Option<Arc<OnceLock<u64>>>),
}

pub struct OwnLaunch {
    kernel: NonNull<dyn Kernel>,
    shape: Shape,
    convention: Convention,
    pub args: SmallVec<[u64; 8]>,
}

// SAFETY: a kernel is `Sync`.
unsafe impl Send for OwnLaunch {}

impl Job {
    /// # Safety
    /// A launch's kernel outlives the job.
    pub unsafe fn of(operation: &Operation<'_>) -> Self {
        match *operation {
            Operation::Copy(rect, direction) => Self::Copy(Operation::Copy(rect, direction)),
            Operation::CopyUpTo { dst, src, len, size, skip } => {
                Self::Copy(Operation::CopyUpTo { dst, src, len, size, skip })
            }
            Operation::Fill(rect, pattern) => Self::Fill(rect, SmallVec::from_slice(pattern)),
            Operation::Launch(Launch { kernel, shape, convention }, args) => {
                let (kernel, args) = (kernel.into(), SmallVec::from_slice(args));
                Self::Launch(OwnLaunch { kernel, shape, convention, args })
            }
        }
    }

    pub fn as_launch(&self) -> Option<&OwnLaunch> {
        if let Self::Launch(launch) = self { Some(launch) } else { None }
    }

    pub fn is_brief_launch(&self) -> bool {
        self.as_launch().is_some_and(|own| own.get().kernel.is_brief(&own.shape))
    }
}

impl OwnLaunch {
    pub fn get(&self) -> Launch<'_> {
        // SAFETY: promised to `Job::of`.
        let kernel = unsafe { self.kernel.as_ref() };
        Launch { kernel, shape: self.shape, convention: self.convention }
    }
}
