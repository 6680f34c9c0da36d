//! The stacks of a group's items. They are one mapping: a guard page for each would exhaust Linux's
//! memory areas on a machine with many cores.

use std::cell::Cell;

use corosensei::stack::{Stack, StackPointer};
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

    pub fn get(&self, index: usize) -> ItemStack {
        let mapping = self.0.as_ref().filter(|mapping| index < mapping.count);
        ItemStack(mapping.expect("each item has a stack").start + index * STACK)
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
        // SAFETY: every item that ran on it has ended.
        let _ = unsafe { mm::munmap(self.start as _, self.count * STACK) };
    }
}

/// Holds its lowest address.
pub struct ItemStack(usize);

// SAFETY: the range is aligned and this item's alone. It has no guard page: the manual states its
// size as a limit of the kernel, which is trusted code.
unsafe impl Stack for ItemStack {
    fn base(&self) -> StackPointer {
        self.limit().saturating_add(STACK)
    }

    fn limit(&self) -> StackPointer {
        StackPointer::new(self.0).expect("a mapping is not at zero")
    }
}
