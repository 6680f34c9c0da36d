//! Where the host sees a device's memory.

use super::cpu::{HUGE_PAGE, HugePages};
use crate::ranges::{Ranges, Recent};

/// The device addresses `start..start + len`, which the host sees at `host` onwards.
#[derive(Clone, Copy)]
pub struct Window {
    pub start: u64,
    pub len: u64,
    pub host: usize,
    pub(super) annex: Option<&'static Annex>,
}

/// What belongs to the window on another process.
pub struct Annex {
    pub huge_pages: HugePages,
    /// Where the host sees the variables of each image.
    pub variables: Ranges<u64>,
}

impl Window {
    /// Where the host sees a range of device addresses, if all of it is inside.
    pub fn reach(&self, device: u64, len: usize) -> Option<u64> {
        let offset = device.checked_sub(self.start)?;
        (offset.checked_add(len as u64)? <= self.len).then(|| self.host as u64 + offset)
    }

    /// The same for a range of which this many bytes are about to be copied. It can also be among an
    /// image's variables.
    #[inline(always)]
    pub fn reach_for_copy(&self, device: u64, len: usize, bytes: usize) -> Option<u64> {
        let Some(seen) = self.reach(device, len) else { return self.annex?.reach(device, len) };
        if bytes as u64 >= HUGE_PAGE.max(len as u64 / 2)
            && let Some(annex) = self.annex
        {
            let offset = device - self.start;
            annex.huge_pages.ask(self.host, offset..offset + len as u64);
        }
        Some(seen)
    }
}

impl Annex {
    #[inline(never)]
    fn reach(&self, device: u64, len: usize) -> Option<u64> {
        thread_local!(static RECENT: Recent<u64> = const { Recent::new() });
        let (range, home) =
            RECENT.with(|recent| self.variables.holding(device, recent, |home| *home))?;
        (len as u64 <= range.end - device).then(|| home + (device - range.start))
    }
}
