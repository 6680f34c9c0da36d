//! Device memory and its marks, as the host sees them.

use std::ops::Range;

use ferry_abi::check::{POISON, TO_MARKS, mark};

/// Kernels may change both meanwhile. Any value is valid, and none is used as an index or address,
/// so slices serve, which compare far faster than atomics.
#[derive(Clone, Copy)]
pub struct View {
    start: usize,
    pub len: usize,
}

impl View {
    /// # Safety
    /// The range lies in the host's window on the marked part of a checked heap.
    pub unsafe fn new(start: usize, len: usize) -> Self {
        Self { start, len }
    }

    pub fn part(self, Range { start, end }: Range<usize>) -> Self {
        assert!(start <= end && end <= self.len);
        Self { start: self.start + start, len: end - start }
    }

    pub fn bytes<'a>(self) -> &'a mut [u8] {
        // SAFETY: promised to `new`, and the window is never unmapped.
        unsafe { std::slice::from_raw_parts_mut(self.start as _, self.len) }
    }

    pub fn marks<'a>(self) -> &'a mut [u8] {
        Self { start: self.start + TO_MARKS as usize, ..self }.bytes()
    }

    /// The poison of each 8 bytes from the start.
    fn pattern(self) -> [u8; 8] {
        u64::from_le_bytes(POISON).rotate_right(8 * (self.start % 8) as u32).to_le_bytes()
    }

    pub fn poison(self) {
        let (words, rest) = self.bytes().as_chunks_mut();
        words.fill(self.pattern());
        rest.copy_from_slice(&self.pattern()[..rest.len()]);
    }

    /// The length is a multiple of 8.
    pub fn first_unpoisoned(self) -> Option<usize> {
        let ((words, _), pattern) = (self.bytes().as_chunks(), u64::from_le_bytes(self.pattern()));
        let mut changes = words.iter().map(|word| u64::from_le_bytes(*word) ^ pattern).enumerate();
        changes
            .find(|(_, bits)| *bits != 0)
            .map(|(index, bits)| 8 * index + bits.trailing_zeros() as usize / 8)
    }

    pub fn unset(self) {
        self.poison();
        self.marks().fill(mark::UNSET);
    }

    /// Gives back the memory of its whole pages, whose bytes and marks become zero.
    pub fn discard(self) {
        if self.len < super::pages::PAGE {
            return;
        }
        for slice in [self.bytes(), self.marks()] {
            let Range { start, end } =
                super::pages::whole_pages(slice.as_ptr().addr(), slice.len());
            let advice = rustix::mm::Advice::LinuxRemove;
            // SAFETY: the pages are the view's own. If they stay, they are reused.
            let _ = unsafe { rustix::mm::madvise(start as _, end - start, advice) };
        }
    }
}
