//! Gives a coprocessor's large arrays huge pages when they are first copied.
//!
//! Linux uses small pages for a memory file unless its administrator says otherwise, and both
//! processes would fault on each of them. `MADV_COLLAPSE` (Linux 6.1) needs no such setting, but
//! commits the memory, so it waits for a copy that would do that too.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ferry_target_rt::crew;

pub const HUGE_PAGE: u64 = 2 << 20;

/// Whether each huge page of an arena has been asked for.
pub struct HugePages(Box<[AtomicBool]>);

impl HugePages {
    pub fn new(len: u64) -> Self {
        // SAFETY: zero is `false`. Zeroed memory costs nothing until it is used.
        Self(unsafe { Box::new_zeroed_slice((len / HUGE_PAGE) as usize).assume_init() })
    }

    /// Asks for those that lie within these offsets of the arena that this process sees at `start`.
    #[cold]
    pub fn ask(&self, start: usize, offsets: Range<u64>) {
        let numbers =
            offsets.start.div_ceil(HUGE_PAGE) as usize..(offsets.end / HUGE_PAGE) as usize;
        let is_new = |number: &usize| !self.0[*number].load(Relaxed);
        let new: Vec<usize> = numbers.filter(is_new).collect();
        crew::share(new.len(), &|index| {
            self.0[new[index]].store(true, Relaxed);
            let page = (start + new[index] * HUGE_PAGE as usize) as *mut libc::c_void;
            let mut is_resident = 0;
            // SAFETY: none of the calls changes what the memory holds. If one fails, the pages stay
            // small.
            unsafe {
                // Moving what a kernel has written already would cost more than it saves.
                libc::mincore(page, 1, &mut is_resident);
                if is_resident & 1 == 0 {
                    // Only a range that has a page is collapsed.
                    libc::madvise(page, 1, libc::MADV_POPULATE_READ);
                    libc::madvise(page, HUGE_PAGE as usize, libc::MADV_COLLAPSE);
                }
            }
        });
    }

    /// Their memory has been given back.
    pub fn forget(&self, offsets: Range<u64>) {
        let numbers =
            (offsets.start / HUGE_PAGE) as usize..offsets.end.div_ceil(HUGE_PAGE) as usize;
        self.0[numbers].iter().for_each(|is_asked| is_asked.store(false, Relaxed));
    }
}
