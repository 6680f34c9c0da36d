//! The stacks of a group's items. They are one mapping: a guard page for each would exhaust Linux's
//! memory areas on a machine with many cores.

use std::cell::Cell;
use std::ops::Range;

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
        let start = start as usize;
        (0..count)
            .for_each(|index| tell_valgrind(start + index * STACK..start + (index + 1) * STACK));
        Self { start, count }
    }
}

/// Valgrind would take a switch to a stack so near for one huge frame. Elsewhere this does nothing.
fn tell_valgrind(stack: Range<usize>) {
    const STACK_REGISTER: usize = 0x1501;
    let request = [STACK_REGISTER, stack.start, stack.end - 1, 0, 0, 0];
    // SAFETY: the rotations add up to whole turns. They mark a request, whose answer comes in rdx.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") &raw const request,
            inout("rdx") 0_usize => _,
        );
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: no item runs on it any more.
        let _ = unsafe { mm::munmap(self.start as _, self.count * STACK) };
    }
}
