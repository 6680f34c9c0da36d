//! A range of addresses from which a CPU device's memory is handed out.

use std::ffi::c_void;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use super::huge_pages::{HUGE_PAGE, HugePages};
use super::process::{is_under_valgrind, memory_file};
use crate::backend::window::{Annex, Window};
use crate::gaps::Gaps;
use crate::ranges::Ranges;
use crate::{DeviceAddr, DeviceError};

const GRANULE: u64 = 64 << 10;
/// Larger allocations start at different offsets in their first granule. Arrays that a loop walks
/// together would otherwise fight over the same cache sets, most of all on huge pages.
const LARGEST_PLAIN: u64 = 256 << 10;
const COLOUR_STEP: u64 = 4096 + 256;
const COLOURS: u64 = GRANULE / COLOUR_STEP;
const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// It is never unmapped: a device lasts as long as the process.
pub struct Arena {
    pub window: Window,
    /// What another process maps, if one does.
    pub file: Option<OwnedFd>,
    limit: u64,
    sharing: Sharing,
    /// Under `ulimit -v`, the program gets all the addresses that allocations do not take.
    /// Valgrind would search every mapped page for pointers.
    maps_on_demand: bool,
    /// The free offsets, and the bytes in use.
    accounts: Mutex<(Gaps, u64)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    /// This process alone uses it.
    None,
    /// Another process uses it at the same addresses.
    SameAddress,
    /// Another process uses it at addresses that fault in this one.
    ThroughWindow,
}

/// The most addresses that one arena may have. A coprocessor maps its heap in one piece, beside the
/// shared arena and its own stacks.
fn widest_span() -> u64 {
    let addresses = getrlimit(Resource::As).current.map_or(u64::MAX, |all| all / 2);
    let file = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
    (addresses.min(file).min(1 << 43) / HUGE_PAGE).max(1) * HUGE_PAGE
}

impl Arena {
    /// The size nearest to `wanted` that the process's limits allow a device.
    pub fn fit(wanted: u64) -> u64 {
        wanted.min(widest_span() / 8 * 7)
    }

    pub fn new(limit: u64, sharing: Sharing) -> Result<Self, DeviceError> {
        if sharing == Sharing::ThroughWindow && crate::check::is_on() {
            let refuse = |error| {
                DeviceError::Failed(format!("cannot reserve addresses for checking ({error})"))
            };
            return Self::map(ferry_abi::check::HEAP_LEN, limit, sharing).map_err(refuse);
        }
        Self::within(widest_span(), limit, sharing)
    }

    /// The memory that the host and all its devices of one kind use at the same addresses.
    pub fn common(limit: u64, sharing: Sharing) -> Result<&'static Self, DeviceError> {
        static MADE: Mutex<Vec<(u32, Sharing, &Arena)>> = Mutex::new(Vec::new());
        // A forked child must not hand out what is still its parent's.
        let (mut made, process) = (MADE.lock(), std::process::id());
        if let Some((.., arena)) = made.iter().find(|one| (one.0, one.1) == (process, sharing)) {
            return Ok(arena);
        }
        let is_tight = getrlimit(Resource::As).current.is_some();
        let span = (widest_span() / if is_tight { 4 } else { 1 }).next_multiple_of(HUGE_PAGE);
        let arena = Box::leak(Box::new(Self::within(span, limit.min(span), sharing)?));
        made.push((process, sharing, arena));
        Ok(arena)
    }

    fn within(span: u64, limit: u64, sharing: Sharing) -> Result<Self, DeviceError> {
        // Spare addresses keep fragmentation from refusing what the limit allows.
        let len = limit.saturating_mul(2).max(64 * HUGE_PAGE).min(span).next_multiple_of(HUGE_PAGE);
        Self::map(len, limit, sharing).map_err(|error| {
            DeviceError::Failed(format!(
                "cannot reserve addresses for {} of device memory ({error}); lower FERRY_EMU_MEMORY",
                crate::error::Bytes(limit)
            ))
        })
    }

    fn map(len: u64, limit: u64, sharing: Sharing) -> Result<Self, Errno> {
        let maps_on_demand = getrlimit(Resource::As).current.is_some() || is_under_valgrind();
        let take = || if maps_on_demand { Ok(far_addresses(len)) } else { reserve(len) };
        let start = take()?;
        let host = if sharing == Sharing::ThroughWindow { take()? } else { start };
        let file =
            (sharing != Sharing::None).then(|| memory_file("ferry-memory", len)).transpose()?;
        let has_annex = sharing == Sharing::ThroughWindow && !crate::check::is_on();
        let annex = || Annex { huge_pages: HugePages::new(len), variables: Ranges::new() };
        let annex = has_annex.then(|| &*Box::leak(Box::new(annex())));
        let window = Window { start, len, host: host as usize, annex };
        let mut free = Gaps::default();
        // The granule between the two keeps large allocations off the small pages at the start.
        free.give(0, HUGE_PAGE - GRANULE);
        free.give(HUGE_PAGE, len - HUGE_PAGE);
        let accounts = Mutex::new((free, 0));
        let arena = Self { window, file, limit, sharing, maps_on_demand, accounts };
        if !maps_on_demand {
            // SAFETY: the mapping replaces only the reservation just made.
            unsafe { arena.show(0, len, MapFlags::FIXED) }?;
        }
        Ok(arena)
    }

    /// Maps a part in this process.
    ///
    /// # Safety
    /// With `FIXED`, nothing uses the addresses.
    unsafe fn show(&self, offset: u64, len: u64, placing: MapFlags) -> Result<(), Errno> {
        let (at, len) = ((self.window.host as u64 + offset) as *mut c_void, len as usize);
        let flags = placing | MapFlags::NORESERVE;
        // A small program would take longer to clear a huge page than to do its work.
        let small = (HUGE_PAGE.saturating_sub(offset) as usize).min(len);
        // SAFETY: the caller's promise.
        unsafe {
            match &self.file {
                Some(file) => mm::mmap(at, len, READ_WRITE, flags | MapFlags::SHARED, file, offset),
                None => mm::mmap_anonymous(at, len, READ_WRITE, flags | MapFlags::PRIVATE),
            }?;
            // Both are hints. A core dump would have to touch every page of the file.
            let _ = mm::madvise(at.byte_add(small), len - small, Advice::LinuxHugepage);
            let _ = mm::madvise(at, len, Advice::LinuxDontDump);
            if self.sharing == Sharing::ThroughWindow {
                let _ = mm::madvise(at, len, Advice::LinuxDontFork);
            }
        }
        Ok(())
    }

    pub fn alloc(&self, len: usize) -> Result<DeviceAddr, DeviceError> {
        let (free, used) = &mut *self.accounts.lock();
        if len as u64 > self.limit - *used {
            return Err(DeviceError::OutOfMemory);
        }
        let start = free.take(footprint(len)).ok_or(DeviceError::OutOfMemory)?;
        // SAFETY: the mapping replaces no other.
        let show = || unsafe { self.show(start, footprint(len), MapFlags::FIXED_NOREPLACE) };
        if self.maps_on_demand && show().is_err() {
            free.give(start, footprint(len));
            return Err(DeviceError::OutOfMemory);
        }
        *used += len as u64;
        let colour = if len as u64 > LARGEST_PLAIN { start / GRANULE % COLOURS } else { 0 };
        Ok(DeviceAddr(self.window.start + start + colour * COLOUR_STEP))
    }

    /// # Safety
    /// `alloc` gave `addr` for this `len`, and nothing uses the memory any more.
    pub unsafe fn free(&self, addr: DeviceAddr, len: usize) {
        let start = (addr.0 - self.window.start) / GRANULE * GRANULE;
        let advice = if self.file.is_some() { Advice::LinuxRemove } else { Advice::LinuxDontNeed };
        let pages = (self.window.host as u64 + start) as *mut c_void;
        // SAFETY: the pages are the allocation's own. If they stay, they are reused.
        unsafe {
            let _ = mm::madvise(pages, footprint(len) as usize, advice);
            if self.maps_on_demand {
                let _ = mm::munmap(pages, footprint(len) as usize);
            }
        }
        self.window.annex.inspect(|annex| annex.huge_pages.forget(start..start + footprint(len)));
        let (free, used) = &mut *self.accounts.lock();
        free.give(start, footprint(len));
        *used -= len as u64;
    }

    pub fn free_bytes(&self) -> u64 {
        self.limit - self.accounts.lock().1
    }
}

/// The addresses that an allocation takes, with room for its colour.
fn footprint(len: usize) -> u64 {
    (len.max(1) as u64).next_multiple_of(GRANULE)
        + if len as u64 > LARGEST_PLAIN { GRANULE } else { 0 }
}

/// A new range, far from where Linux puts a process's own mappings.
fn far_addresses(len: u64) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0x2000_0000_0000);
    NEXT.fetch_add(len + HUGE_PAGE, Ordering::Relaxed)
}

/// Takes inaccessible addresses, which a coprocessor must have free too.
fn reserve(len: u64) -> Result<u64, Errno> {
    /// ThreadSanitizer keeps the far addresses for itself, and leaves the program these.
    static NEXT_LOW: AtomicU64 = AtomicU64::new(16 << 30);
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
    // SAFETY: without MAP_FIXED, the mapping replaces no other.
    let take =
        |hint: u64| unsafe { mm::mmap_anonymous(hint as _, len as _, ProtFlags::empty(), flags) };
    let hint = far_addresses(len);
    let taken = take(hint)?;
    if taken as u64 == hint {
        return Ok(hint);
    }
    // SAFETY: the mapping has just been made.
    unsafe { mm::munmap(taken, len as usize) }?;
    take(NEXT_LOW.fetch_add(len + HUGE_PAGE, Ordering::Relaxed)).map(|at| at as u64)
}
