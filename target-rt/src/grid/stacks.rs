//! The stacks of a group's items. They are one mapping: a guard page for each would exhaust Linux's
//! memory areas on a machine with many cores.

use std::cell::Cell;

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

/// More than the 512 KiB that a GPU allows an item. Its odd counts of pages and of lines spread the
/// stacks over the sets of the TLB and of the caches.
const STACK: usize = (580 << 10) + 320;

struct Mapping {
    start: usize,
    count: usize,
}

thread_local!(static SPARE: Cell<Option<Mapping>> = const { Cell::new(None) });

/// Goes back to its thread when dropped.
pub struct Stacks(Option<Mapping>);

impl Stacks {
    pub fn borrow(count: usize) -> Self {
        let spare = SPARE.try_with(Cell::take).ok().flatten();
        Self(spare.filter(|spare| spare.count >= count).or_else(|| Some(Mapping::new(count))))
    }

    /// The end of a stack, which is aligned for calls.
    pub fn top(&self, index: usize) -> *mut usize {
        let mapping = self.0.as_ref().filter(|mapping| index < mapping.count);
        (mapping.expect("each item has a stack").start + (index + 1) * STACK) as *mut usize
    }
}

impl Drop for Stacks {
    fn drop(&mut self) {
        let _ = SPARE.try_with(|spare| spare.set(self.0.take()));
    }
}

impl Mapping {
    fn new(count: usize) -> Self {
        let (len, access) = (count * STACK, ProtFlags::READ | ProtFlags::WRITE);
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::STACK;
        // SAFETY: the mapping is new, and the advice is a hint about it.
        let start = unsafe {
            mm::mmap_anonymous(std::ptr::null_mut(), len, access, flags)
                .inspect(|start| _ = mm::madvise(*start, len, Advice::LinuxNoHugepage))
        };
        let start = start.unwrap_or_else(|error| {
            crate::fail(&format!(
                "cannot reserve stacks for a group of {count} items with a barrier ({error}); raise \
                 `ulimit -v`, or use smaller groups"
            ))
        });
        Self { start: start as usize, count }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: no item runs on it any more.
        let _ = unsafe { mm::munmap(self.start as _, self.count * STACK) };
    }
}
