//! Makes the host's pages of a mapping inaccessible, so that the next access to each shows.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicU64};

use rustix::mm::{self, MprotectFlags};

pub const PAGE: usize = 4096;
/// Each run of closed pages costs two of the process's memory areas, of which Linux allows 65,530.
const MOST_RUNS: isize = 8192;

static RUNS: AtomicIsize = AtomicIsize::new(0);
static CHANGES: AtomicU64 = AtomicU64::new(0);

pub fn any_closed() -> bool {
    RUNS.load(Relaxed) > 0
}

pub fn is_at_limit() -> bool {
    RUNS.load(Relaxed) >= MOST_RUNS
}

/// How often protections have changed.
pub fn changes() -> u64 {
    CHANGES.load(Relaxed)
}

pub fn whole_pages(start: usize, len: usize) -> Range<usize> {
    let first = start.next_multiple_of(PAGE);
    first..first.max((start + len) / PAGE * PAGE)
}

/// Whole pages of writable memory that no stack lies in.
#[derive(Default)]
pub struct Pages {
    start: usize,
    is_closed: Vec<bool>,
    closed: usize,
}

impl Pages {
    pub fn within(start: usize, len: usize) -> Self {
        let range = whole_pages(start, len);
        Self { start: range.start, is_closed: vec![false; range.len() / PAGE], closed: 0 }
    }

    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.is_closed.len() * PAGE
    }

    pub fn are_all_closed(&self) -> bool {
        self.closed == self.is_closed.len()
    }

    pub fn is_closed(&self, address: usize) -> bool {
        self.is_closed.get(address.wrapping_sub(self.start) / PAGE) == Some(&true)
    }

    /// The first address from this one onwards that is not in a closed page.
    pub fn next_open(&self, address: usize) -> usize {
        if !self.is_closed(address) {
            return address;
        }
        let first = (address - self.start) / PAGE;
        let open = || self.is_closed[first..].iter().position(|is_closed| !is_closed);
        let open = (!self.are_all_closed()).then(open).flatten();
        open.map_or(self.range().end, |open| self.start + (first + open) * PAGE)
    }

    pub fn close(&mut self, range: Range<usize>) {
        if !is_at_limit() {
            self.set(range, true);
        }
    }

    /// Opens the pages that a range touches, and tells whether any was closed.
    pub fn open(&mut self, range: Range<usize>) -> bool {
        let before = self.closed;
        // Opening a part splits an area, and opening all does not.
        if before > 0 && (is_at_limit() || !self.set(range, false)) {
            self.set(self.range(), false);
        }
        self.closed != before
    }

    fn set(&mut self, range: Range<usize>, close: bool) -> bool {
        let index = |address: usize| address.saturating_sub(self.start);
        let last = index(range.end).div_ceil(PAGE).min(self.is_closed.len());
        let first = (index(range.start) / PAGE).min(last);
        let changed = self.is_closed[first..last].iter().filter(|now| **now != close).count();
        if changed == 0 {
            return true;
        }
        let access =
            if close { MprotectFlags::empty() } else { MprotectFlags::READ | MprotectFlags::WRITE };
        // SAFETY: the fault handler opens a page again before any access to it goes on.
        if unsafe { mm::mprotect((self.start + first * PAGE) as _, (last - first) * PAGE, access) }
            .is_err()
        {
            return false;
        }
        let runs_before = self.runs_starting(first..last + 1);
        self.is_closed[first..last].fill(close);
        self.closed = if close { self.closed + changed } else { self.closed - changed };
        RUNS.fetch_add(self.runs_starting(first..last + 1) - runs_before, Relaxed);
        CHANGES.fetch_add(1, Relaxed);
        true
    }

    fn runs_starting(&self, pages: Range<usize>) -> isize {
        let is_closed = |page: usize| self.is_closed.get(page) == Some(&true);
        pages.filter(|page| is_closed(*page) && !is_closed(page.wrapping_sub(1))).count() as isize
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        self.open(self.range());
    }
}
