//! What a host and its coprocessor share under `ferry check`.
//!
//! Each byte of device memory has a [`mark`]. The host sets the marks, and the rewritten kernels
//! test them before each access. All of it lies in the coprocessor's heap, at fixed offsets.

use core::ops::Range;
use core::sync::atomic::{AtomicU32, AtomicU64};

/// The addresses of a checked heap. Only the pages that are used take memory.
pub const HEAP_LEN: u64 = 512 << 30;
pub const BOARD: u64 = 64 << 30;
/// The coprocessor moves its images' variables here, where the host can see them.
pub const VARIABLES: Range<u64> = 65 << 30..96 << 30;
/// Inaccessible to kernels, but for the board's islands.
pub const SPACED: Range<u64> = 96 << 30..192 << 30;
pub const PACKED: Range<u64> = 192 << 30..288 << 30;
/// How far a byte's mark lies after it.
pub const TO_MARKS: u64 = PACKED.end - BOARD;

const _: () = assert!(PACKED.end + TO_MARKS <= HEAP_LEN);

pub mod mark {
    pub const FINE: u8 = 0;
    /// Nothing has sent or written it. It holds [`poison`](super::poison).
    pub const UNSET: u8 = 1;
    /// Set in the marks that a write does not clear.
    pub const FORBIDDEN: u8 = 0x80;
    pub const OUTSIDE: u8 = FORBIDDEN;
    pub const FREED: u8 = FORBIDDEN | 1;
    /// Only in a sighting: the access has crashed.
    pub const CRASHED: u8 = 0xff;

    /// The host has a newer value. The mark keeps a part of the old one, so that a write by code
    /// that was not rewritten shows.
    pub const fn stale(value: u8) -> u8 {
        0x40 | value & 0x3f
    }

    pub const fn is_stale(mark: u8) -> bool {
        mark & 0xc0 == 0x40
    }
}

/// Negative as an integer, no valid address, and nothing that `memset` can make.
pub const POISON: [u8; 8] = [0xd3, 0xb9, 0xf7, 0xfb, 0xc5, 0xad, 0xf5, 0xfd];

pub const fn poison(address: u64) -> u8 {
    POISON[address as usize % POISON.len()]
}

/// Zeros are an empty board. Each count follows the entries that it covers.
#[repr(C)]
pub struct Board {
    pub island_count: AtomicU32,
    pub sightings_made: AtomicU32,
    pub sightings_read: AtomicU32,
    pub segment_count: AtomicU32,
    /// Counts the host's changes to the marks that could make a kernel wrong that was right.
    pub news: AtomicU32,
    /// The bits of [`Gaps`].
    pub gaps: AtomicU32,
    /// The address and length of each accessible part of [`SPACED`].
    pub islands: [[AtomicU64; 2]; 2048],
    /// A ring.
    pub sightings: [Sighting; 1024],
    pub segments: [Segment; 4096],
}

/// An access that went wrong.
#[repr(C)]
pub struct Sighting {
    pub address: AtomicU64,
    /// The fingerprint of the image with the instruction, or zero.
    pub image: AtomicU64,
    /// Its address in that image and those of its callers, as far as known, and then zeros.
    pub code: [AtomicU64; 4],
    pub len: AtomicU64,
    pub mark: AtomicU32,
    pub is_write: AtomicU32,
}

/// An image's variables, and the offset in the heap at which they appear too.
#[repr(C)]
pub struct Segment {
    pub address: AtomicU64,
    pub len: AtomicU64,
    pub offset: AtomicU64,
}

bitflags::bitflags! {
    /// Why a coprocessor has left code as it was.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Gaps: u32 {
        const PROCESSOR = 1;
        const ADDRESSES = 1 << 1;
        const EXCEPTIONS = 1 << 2;
        const STRIPPED = 1 << 3;
        const MASKED = 1 << 4;
        const SAMPLED = 1 << 5;
    }
}
