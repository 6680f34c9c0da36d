//! An operation that waits its turn, with its own copy of what it borrowed.

use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use ferry_abi::transfer::Rect;
use smallvec::SmallVec;

use super::observed::Observed;
use crate::backend::{Convention, HostFunction, Kernel, Launch, Mark, Operation, Shape};

pub enum Job {
    Copy(Operation<'static>),
    Fill(Rect, SmallVec<[u8; 32]>),
    Launch(OwnLaunch),
    Observed(Box<Observed>),
    Call(HostFunction),
    Follow(Arc<dyn Mark>),
    /// Ends a batch of launches, and perhaps notes the time.
    Mark(Option<Arc<OnceLock<u64>>>),
}

pub struct OwnLaunch {
    kernel: NonNull<dyn Kernel>,
    shape: Shape,
    convention: Convention,
    args: SmallVec<[u64; 8]>,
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

    pub fn operation(&self) -> Option<Operation<'_>> {
        match self {
            Self::Copy(copy) => Some(*copy),
            Self::Fill(rect, pattern) => Some(Operation::Fill(*rect, pattern)),
            _ => self.as_launch().map(|(launch, args)| Operation::Launch(launch, args)),
        }
    }

    pub fn as_launch(&self) -> Option<(Launch<'_>, &[u64])> {
        let Self::Launch(OwnLaunch { kernel, shape, convention, args }) = self else { return None };
        // SAFETY: promised to `Job::of`.
        let kernel = unsafe { kernel.as_ref() };
        Some((Launch { kernel, shape: *shape, convention: *convention }, args))
    }

    pub fn is_brief_launch(&self) -> bool {
        self.as_launch().is_some_and(|(launch, _)| launch.kernel.is_brief(&launch.shape))
    }
}
