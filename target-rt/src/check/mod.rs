//! The coprocessor's part of `ferry check`.
//!
//! Each image's functions are copied with a test of the [marks](ferry_abi::check::mark) before
//! every access. A mark lies at a fixed distance from its byte, which the `gs` segment adds, so a
//! test is one comparison. Memory that is not the device's heap has marks of zero.

pub mod access;
mod assembler;
mod contents;
mod faults;
mod image;
mod judge;
mod rewrite;
mod routines;
mod sampling;

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

pub use faults::Handler;
use ferry_abi::check::{BOARD, Board, Gaps, PACKED, SPACED, TO_MARKS};
use ferry_abi::protocol::Call;
pub use image::fingerprint;
pub(crate) use image::{Checked, adopt};
use parking_lot::Mutex;
pub(crate) use routines::binding;
use rustix::io::Errno;
use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};

/// How far below an address of this process its mark is. Linux puts nothing that far from its
/// stacks, libraries and heaps.
const DISTANCE: u64 = 8 << 40;
pub const PAGE: u64 = 4096;

struct Heap {
    start: u64,
    /// Whether `gs` leads to the marks.
    has_marks: bool,
}

static HEAP: OnceLock<Heap> = OnceLock::new();

impl Heap {
    fn board(&self) -> &'static Board {
        // SAFETY: the heap is never unmapped, and every field is atomic.
        unsafe { &*((self.start + BOARD) as *const Board) }
    }

    fn admit(&self, gap: Gaps) {
        self.board().gaps.fetch_or(gap.bits(), Relaxed);
    }

    /// Makes a part of the heap appear at another address too.
    ///
    /// # Safety
    /// Nothing needs what is at that address.
    unsafe fn show(&self, offset: u64, len: u64, at: u64) -> Result<(), Errno> {
        // SAFETY: the caller's promise.
        unsafe { crate::image::variables::show(self.start + offset, len as usize, at) }
    }
}

/// Starts checking. The threads that run kernels must be started by this one, afterwards.
pub(crate) fn start(heap: u64) {
    let mut heap = Heap { start: heap, has_marks: false };
    match reach_marks(&heap) {
        Ok(()) => heap.has_marks = true,
        Err(gap) => heap.admit(gap),
    }
    let (spaced, len) = (heap.start + SPACED.start, SPACED.end - SPACED.start);
    // SAFETY: nothing is there yet.
    let _ = unsafe { mm::mprotect(spaced as _, len as usize, MprotectFlags::empty()) };
    let _ = HEAP.set(heap);
    faults::catch();
}

fn reach_marks(heap: &Heap) -> Result<(), Gaps> {
    const FSGSBASE: u64 = 2;
    // SAFETY: getauxval has no preconditions.
    let ask = |key| unsafe { libc::getauxval(key) };
    let (features, program) = (ask(libc::AT_HWCAP2), ask(libc::AT_PHDR));
    if features & FSGSBASE == 0 || !is_x86_feature_detected!("xsave") {
        return Err(Gaps::PROCESSOR);
    }
    let (marks, len) =
        ((heap.start + SPACED.start).wrapping_sub(DISTANCE), PACKED.end - SPACED.start);
    if program < DISTANCE || map_blank(marks, len, MapFlags::FIXED_NOREPLACE).is_err() {
        return Err(Gaps::ADDRESSES);
    }
    // SAFETY: the addresses have just been reserved, and nothing on Linux uses `gs`.
    unsafe {
        heap.show(SPACED.start + TO_MARKS, len, marks).map_err(|_| Gaps::ADDRESSES)?;
        std::arch::asm!("wrgsbase {}", in(reg) DISTANCE.wrapping_neg(), options(nostack));
    }
    Ok(())
}

/// Maps marks of zero, which take no memory.
fn map_blank(at: u64, len: u64, placing: MapFlags) -> Result<(), Errno> {
    let flags = placing | MapFlags::PRIVATE | MapFlags::NORESERVE;
    // SAFETY: the addresses are those of marks.
    unsafe { mm::mmap_anonymous(at as _, len as usize, ProtFlags::READ, flags) }.map(drop)
}

/// Keep the result until the kernel has ended.
#[inline]
pub(crate) fn before_kernel(call: &Call<'_>) -> Option<impl Drop> {
    let heap = HEAP.get()?;
    open_islands(heap.board());
    judge::next_launch();
    sampling::choose(heap, call)
}

#[cold]
fn open_islands(board: &Board) {
    static OPENED: Mutex<usize> = Mutex::new(0);
    let mut opened = OPENED.lock();
    let listed = board.islands.iter().take(board.island_count.load(Acquire) as usize);
    for [address, len] in listed.skip(*opened) {
        let (access, len) = (MprotectFlags::READ | MprotectFlags::WRITE, len.load(Relaxed));
        // SAFETY: the range lies in the heap, and only gains rights.
        let outcome = unsafe { mm::mprotect(address.load(Relaxed) as _, len as usize, access) };
        if let Err(error) = outcome {
            crate::fail(&format!("cannot open device memory ({error}); raise vm.max_map_count"));
        }
        *opened += 1;
    }
}
