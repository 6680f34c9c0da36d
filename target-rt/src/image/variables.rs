//! Moves an image's variables into memory that the host can reach.

use std::ops::Range;

use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, elf};
use rustix::mm::{self, Advice, MremapFlags};

const PAGE: u64 = 4096;

/// The whole pages that stay writable once it is loaded at `base`.
pub fn pages(bytes: &[u8], base: u64) -> Range<u64> {
    let header = elf::FileHeader64::<LE>::parse(bytes);
    let (mut writable, mut constants_end) = (0..0, 0);
    for segment in header.and_then(|header| header.program_headers(LE, bytes)).unwrap_or_default() {
        let start = segment.p_vaddr(LE);
        let end = start.saturating_add(segment.p_memsz(LE)).min(isize::MAX as u64);
        match segment.p_type(LE) {
            elf::PT_LOAD if segment.p_flags(LE) & elf::PF_W != 0 => writable = start..end,
            elf::PT_GNU_RELRO => constants_end = end,
            _ => {}
        }
    }
    let end = writable.end.next_multiple_of(PAGE);
    base + (writable.start.max(constants_end) / PAGE * PAGE).min(end)..base + end
}

/// Has these pages keep their addresses and contents, and lie in the shared memory at `home`.
///
/// # Safety
/// Nothing is using them, and `home` is as much of a shared mapping that nothing needs.
pub unsafe fn move_to(pages: Range<u64>, home: u64) -> rustix::io::Result<()> {
    type Page = [u8; PAGE as usize];
    let len = (pages.end - pages.start) as usize;
    // SAFETY: the caller's promise.
    unsafe {
        mm::madvise(home as _, len, Advice::LinuxRemove)?;
        for offset in (0..len as u64).step_by(PAGE as usize) {
            let page = &*((pages.start + offset) as *const Page);
            if *page != [0; PAGE as usize] {
                ((home + offset) as *mut Page).write(*page);
            }
        }
        show(home, len, pages.start)
    }
}

/// Maps a part of a shared mapping at a second address too.
///
/// # Safety
/// Nothing needs what is at that address.
pub(crate) unsafe fn show(shared: u64, len: usize, at: u64) -> rustix::io::Result<()> {
    // SAFETY: the caller's promise. With no old length, a shared mapping is duplicated and stays.
    unsafe { mm::mremap_fixed(shared as _, 0, len, MremapFlags::MAYMOVE, at as _) }.map(drop)
}
