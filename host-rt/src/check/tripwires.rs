//! Breakpoints on the ways that a followed thread has not taken.
//!
//! A time loop is followed only in its first rounds, but the read that lacks an update often comes
//! after it, or in every tenth round. A breakpoint costs nothing until then, and fires once.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicUsize};

use ferry_target_rt::unwind::File;
use rustix::mm::{self, MprotectFlags};

use super::pages::PAGE;

const INT3: u8 = 0xcc;
const PLACES: usize = 4096;
/// A search of the table looks at so many places.
const TRIES: usize = 16;

/// An instruction that a followed thread has run, or could have.
struct Place {
    address: AtomicUsize,
    /// Its first byte, if that has ever been replaced, and else `INT3`.
    original: AtomicU8,
}

/// Signal handlers use it, also in a forked child, so it has no lock and never shrinks.
static TABLE: [Place; PLACES] =
    [const { Place { address: AtomicUsize::new(0), original: AtomicU8::new(INT3) } }; PLACES];
/// The code of the executable, and of the libraries that have constructs. Others, such as the C
/// library, may run with signals blocked.
static PROGRAMS_CODE: [OnceLock<Range<usize>>; 16] = [const { OnceLock::new() }; 16];

fn is_programs(address: usize) -> bool {
    PROGRAMS_CODE.iter().map_while(OnceLock::get).any(|code| code.contains(&address))
}

/// Allows breakpoints in the file of a construct, and in the executable. Not for a signal handler.
pub fn allow_around(construct: usize) {
    // SAFETY: getauxval has no preconditions.
    let entry = unsafe { libc::getauxval(libc::AT_ENTRY) } as usize;
    let new = [entry, construct].into_iter().filter(|address| !is_programs(*address));
    for File { segment, .. } in new.filter_map(File::holding) {
        let _ = PROGRAMS_CODE.iter().any(|place| place.set(segment.clone()).is_ok());
    }
}

fn places(address: usize) -> impl Iterator<Item = &'static Place> {
    let first = address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    (first..first + TRIES).map(|index| &TABLE[index % PLACES])
}

/// Its place, if it has had none so far and there is room.
fn claim(address: usize) -> Option<&'static Place> {
    places(address).find_map(|place| {
        match place.address.compare_exchange(0, address, AcqRel, Acquire) {
            Ok(_) => Some(Some(place)),
            Err(other) => (other == address).then_some(None),
        }
    })?
}

/// A branch has gone one way. The other gets a breakpoint, unless it has been taken or had one.
pub fn branched(taken: usize, other: usize) {
    if !is_programs(taken) || !is_programs(other) {
        return;
    }
    claim(taken);
    let Some(place) = claim(other) else { return };
    let access = MprotectFlags::READ | MprotectFlags::WRITE | MprotectFlags::EXEC;
    // SAFETY: an instruction starts there, in a private mapping. A thread that is running it meets
    // either its first byte or the breakpoint.
    unsafe {
        if mm::mprotect((other / PAGE * PAGE) as _, PAGE, access).is_ok() {
            let first = AtomicU8::from_ptr(other as _);
            place.original.store(first.load(Relaxed), Release);
            first.store(INT3, Release);
        }
    }
}

/// The byte that a breakpoint at this address stands, or stood, for.
fn original(address: usize) -> Option<u8> {
    let place = places(address).find(|place| place.address.load(Acquire) == address)?;
    Some(place.original.load(Acquire)).filter(|byte| *byte != INT3)
}

/// Takes away the breakpoint at an instruction that is about to run. Tells whether it ever had one.
pub fn remove(code: usize) -> bool {
    let restore = |byte: &u8| {
        // SAFETY: the page has been made writable. If another library has since taken its place,
        // the byte is no breakpoint, and is not written.
        let first = unsafe { AtomicU8::from_ptr(code as _) };
        if first.load(Relaxed) == INT3 {
            first.store(*byte, Release);
        }
    };
    original(code).inspect(restore).is_some()
}

/// Turns a copy of the code at `start` into what the compiler wrote.
pub fn hide(start: usize, copy: &mut [u8]) {
    for (byte, address) in copy.iter_mut().zip(start..).filter(|(byte, _)| **byte == INT3) {
        *byte = original(address).unwrap_or(INT3);
    }
}
