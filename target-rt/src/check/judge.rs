//! Decides whether an access that has met a mark is a bug, and tells the host if so.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};

use ferry_abi::check::{mark, poison};
use iced_x86::InstructionInfoFactory;
use parking_lot::Mutex;

use super::access::{Access, Purpose};
use super::assembler::{ALWAYS, Assembler};
use super::{DISTANCE, HEAP, PAGE, image};

/// An instruction is let through for the rest of a launch after this many wrong or harmless
/// meetings with marks. The number halves with each launch in which that happens.
const MOST_MEETINGS: u32 = 1024;
const FEWEST_MEETINGS: u32 = 4;
const MOST_SIGHTINGS: u32 = 8;
/// Accesses closer than this are taken to be to the same variable.
const NEAR: u64 = 256;

/// An instruction with a test before it.
pub struct Site {
    code: u64,
    access: Access,
    /// Where the call of [`enter`] starts, on a multiple of 8, and where it returns to.
    call: u64,
    resume: u64,
    purpose: OnceLock<Purpose>,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    launch: u64,
    meetings: u32,
    sightings: u32,
    last: u64,
    mutings: u32,
}

pub struct Sighting {
    pub mark: u8,
    pub address: u64,
    pub len: usize,
    pub is_write: bool,
}

static LAUNCH: AtomicU64 = AtomicU64::new(0);
/// The words of code that jumps have replaced.
static MUTED: Mutex<Vec<(&AtomicU64, u64)>> = Mutex::new(Vec::new());

#[cold]
pub fn next_launch() {
    LAUNCH.fetch_add(1, Relaxed);
    MUTED.lock().drain(..).for_each(|(word, before)| word.store(before, Relaxed));
}

impl Site {
    pub fn new(code: u64, access: Access, call: u64, resume: u64) -> Self {
        Self { code, access, call, resume, purpose: OnceLock::new(), tally: Mutex::default() }
    }

    fn purpose(&self) -> Purpose {
        *self.purpose.get_or_init(|| match image::source_of(self.code) {
            Some((image, _)) if self.access.reads => {
                Purpose::of(image.code_at(self.code), &mut InstructionInfoFactory::new())
            }
            _ => Purpose::Use,
        })
    }

    fn count(&self, sighting: Option<Sighting>, frame: *const [u64; 2]) {
        let (tally, launch) = (&mut *self.tally.lock(), LAUNCH.load(Relaxed));
        if tally.launch != launch {
            *tally = Tally { launch, mutings: tally.mutings, ..Tally::default() };
        }
        if let Some(sighting) = sighting.filter(|_| tally.sightings < MOST_SIGHTINGS)
            && std::mem::replace(&mut tally.last, sighting.address).abs_diff(sighting.address)
                > NEAR
        {
            tally.sightings += 1;
            sighting.tell(callers(self.code, frame));
        }
        tally.meetings += 1;
        if tally.meetings == MOST_MEETINGS.unbounded_shr(tally.mutings).max(FEWEST_MEETINGS) {
            tally.mutings += 1;
            self.mute();
        }
    }

    fn mute(&self) {
        let mut jump = Assembler::at(self.call);
        jump.jump(ALWAYS, self.resume);
        // SAFETY: the code is aligned, writable and never freed. Its first instruction is as long
        // as the jump, so a thread that is running it meets either whole.
        let word = unsafe { AtomicU64::from_ptr(self.call as *mut u64) };
        let mut muted = MUTED.lock();
        let mut bytes = word.load(Relaxed).to_le_bytes();
        bytes[..jump.bytes.len()].copy_from_slice(&jump.bytes);
        muted.push((word, word.swap(u64::from_le_bytes(bytes), Relaxed)));
    }
}

/// An instruction's address and those of its callers, which code without optimisation tells. There
/// even `std::max` is a function, and its line is of no use.
fn callers(code: u64, frame: *const [u64; 2]) -> impl Iterator<Item = u64> {
    let frames = std::iter::successors(Some((code, frame)), |&(code, frame)| {
        image::source_of(code).filter(|(image, original)| image.has_frame(*original))?;
        // SAFETY: the function keeps its caller's frame pointer and its return address there.
        let [outer, return_address] = unsafe { frame.read() };
        Some((return_address.wrapping_sub(1), outer as _))
    });
    frames.map(|(code, _)| code)
}

impl Sighting {
    /// `stack` starts with the address of the instruction, or of its copy.
    pub fn tell(&self, stack: impl IntoIterator<Item = u64>) {
        static TURN: Mutex<()> = Mutex::new(());
        let Some(board) = HEAP.get().map(super::Heap::board) else { return };
        let _turn = TURN.lock();
        let (made, room) = (board.sightings_made.load(Relaxed), board.sightings.len());
        // A crash is the last word, and has a place kept for it.
        let kept = usize::from(self.mark != mark::CRASHED);
        if made.wrapping_sub(board.sightings_read.load(Acquire)) as usize + kept >= room {
            return;
        }
        let entry = &board.sightings[made as usize % room];
        let mut stack = stack.into_iter().map_while(image::source_of).peekable();
        let image = stack.peek().map_or(0, |(image, _)| image.fingerprint);
        let mut stack =
            stack.map_while(|(its, at)| (its.fingerprint == image).then(|| at - its.base)).fuse();
        entry.address.store(self.address, Relaxed);
        entry.len.store(self.len as u64, Relaxed);
        entry.image.store(image, Relaxed);
        entry.code.iter().for_each(|code| code.store(stack.next().unwrap_or(0), Relaxed));
        entry.mark.store(self.mark.into(), Relaxed);
        entry.is_write.store(self.is_write.into(), Relaxed);
        board.sightings_made.store(made.wrapping_add(1), Release);
    }
}

/// Bytes of device memory with their marks. Other threads may be changing both.
#[derive(Clone, Copy)]
pub struct Marked {
    start: u64,
    bytes: &'static [AtomicU8],
    marks: &'static [AtomicU8],
}

impl Marked {
    /// # Safety
    /// The range lies in the heap or among an image's variables.
    pub unsafe fn new(Range { start, end }: Range<u64>) -> Self {
        // SAFETY: the caller's promise. A byte is read only if its mark shows that it is there.
        let at = |address| unsafe { std::slice::from_raw_parts(address as _, (end - start) as _) };
        Self { start, bytes: at(start), marks: at(start - DISTANCE) }
    }

    fn mark(self, at: usize) -> u8 {
        self.marks[at].load(Relaxed)
    }

    pub fn is_fine(self) -> bool {
        // SAFETY: any bits are a valid word, and a mark that changes meanwhile may count or not.
        let (head, words, tail) = unsafe { self.marks.align_to::<AtomicU64>() };
        words.iter().all(|word| word.load(Relaxed) == 0)
            && head.iter().chain(tail).all(|mark| mark.load(Relaxed) == mark::FINE)
    }

    fn widened(self, to: u64) -> Self {
        let end = self.start + self.marks.len() as u64;
        // SAFETY: memory comes in whole pages.
        unsafe { Self::new(self.start / to * to..end.next_multiple_of(to)) }
    }

    fn parts(self, len: usize) -> impl Iterator<Item = Self> {
        let chunks = self.bytes.chunks(len).zip(self.marks.chunks(len));
        let starts = (self.start..).step_by(len);
        chunks.zip(starts).map(|((bytes, marks), start)| Self { start, bytes, marks })
    }

    fn clear(self, is_chosen: impl Fn(u8) -> bool) {
        let chosen = self.marks.iter().filter(|mark| is_chosen(mark.load(Relaxed)));
        chosen.for_each(|mark| mark.store(mark::FINE, Relaxed));
    }

    /// Whether a byte no longer holds what its mark says.
    fn belies(self, is_chosen: impl Fn(u8) -> bool) -> bool {
        (0..self.marks.len()).any(|at| match (self.mark(at), || self.bytes[at].load(Relaxed)) {
            (other, _) if !is_chosen(other) => false,
            (mark::UNSET, byte) => byte() != poison(self.start + at as u64),
            (stale, byte) => stale != mark::stale(byte()),
        })
    }

    /// Clears the marks of what a library has written. One byte may match by chance, so its
    /// neighbours count too. Tells whether there was any.
    fn catch_up(self) -> bool {
        let is_unset = |mark| mark == mark::UNSET;
        let (near, pages) = (self.widened(64), self.widened(PAGE));
        let (was_unset, was_stale) = (near.belies(is_unset), near.belies(mark::is_stale));
        if was_unset {
            let written = pages.parts(4).filter(|word| word.belies(is_unset));
            written.for_each(|word| word.clear(is_unset));
        }
        if was_stale {
            pages.clear(mark::is_stale);
        }
        was_unset || was_stale
    }

    /// What is wrong with an access to all of it. A write's marks are cleared.
    pub fn examine(self, reads: bool, writes: bool, purpose: Purpose) -> Option<Sighting> {
        let len = self.marks.len();
        let forbidden = purpose.first_needed(len, |at| self.mark(at) & mark::FORBIDDEN != 0);
        let unusable = || {
            let stale = purpose.first_needed(len, |at| mark::is_stale(self.mark(at)));
            stale.or_else(|| purpose.first_missing(len, |at| self.mark(at) == mark::UNSET))
        };
        let wrong = forbidden.or_else(|| {
            let _ = reads && self.catch_up();
            reads.then(unusable)?
        });
        let sighting = wrong.map(|at| {
            // Of a stale value, often only the last bytes differ.
            let start = forbidden.unwrap_or(if len <= 8 { 0 } else { at / 4 * 4 });
            let (address, is_write) = (self.start + start as u64, writes && forbidden.is_some());
            Sighting { mark: self.mark(at), address, len: len - start, is_write }
        });
        if writes {
            self.clear(|mark| mark != mark::FINE && mark & mark::FORBIDDEN == 0);
        }
        sighting.filter(|sighting| sighting.mark != mark::FINE)
    }
}

extern "C" fn judge(address: u64, site: &Site, frame: *const [u64; 2]) {
    let Access { len, reads, writes, .. } = site.access;
    if !super::routines::has_marks(address, len) {
        return site.count(None, frame);
    }
    // SAFETY: that has just been checked.
    let marked = unsafe { Marked::new(address..address + len as u64) };
    match marked.examine(reads, writes, site.purpose()) {
        None if marked.is_fine() => {}
        sighting => site.count(sighting, frame),
    }
}

/// Calls [`judge`], and keeps the flags and all registers but its two arguments.
#[unsafe(naked)]
pub unsafe extern "C" fn enter() {
    std::arch::naked_asm!(
        "pushfq",
        ".irp saved, rax, rcx, rdx, r8, r9, r10, r11, rbp",
        "push \\saved",
        ".endr",
        "mov rbp, rsp",
        // The x87, SSE, AVX and AVX-512 registers. The area's header must start as zeros.
        "sub rsp, 2688",
        "and rsp, -64",
        ".irp offset, 512, 520, 528, 536, 544, 552, 560, 568",
        "mov qword ptr [rsp + \\offset], 0",
        ".endr",
        "mov eax, 0xe7",
        "xor edx, edx",
        "xsave64 [rsp]",
        "cld",
        "mov rdx, [rbp]",
        "call {judge}",
        "mov eax, 0xe7",
        "xor edx, edx",
        "xrstor64 [rsp]",
        "mov rsp, rbp",
        ".irp saved, rbp, r11, r10, r9, r8, rdx, rcx, rax",
        "pop \\saved",
        ".endr",
        "popfq",
        "ret",
        judge = sym judge,
    )
}
