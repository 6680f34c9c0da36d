//! Carries out moves with the CPU, on several cores when they are large.

use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};
use std::sync::LazyLock;

use ferry_abi::transfer::Move;

use crate::crew;

/// The least work that repays handing a share to another core.
const SHARE: u64 = 96 << 10;
/// More threads than this only queue for the memory bus.
const MAX_SHARES: u64 = 8;
/// What reaching a row costs, counted in bytes copied.
const ROW_COST: u64 = 128;
/// `memcpy` is fastest for pieces that fit a core's cache, and changes its method for larger ones.
const PIECE: usize = 256 << 10;
/// A batch this large only flushes the caches, so its stores go past them. It is half as much again
/// as the last cache, whose size `sysconf` overstates on AMD's processors.
static UNCACHED: LazyLock<u64> = LazyLock::new(|| {
    let size = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/cache/index3/size");
    let kib = size.ok().and_then(|size| size.trim_end().strip_suffix('K')?.parse::<u64>().ok());
    kib.map_or(u64::MAX, |kib| kib.saturating_mul(1536)).clamp(LEAST_UNCACHED, 48 << 20)
});
const LEAST_UNCACHED: u64 = 6 << 20;

/// # Safety
/// Every move's source is readable and its destination writable, and no source overlaps a
/// destination.
#[inline]
pub unsafe fn carry_out(moves: &[Move]) {
    // SAFETY: the caller's promise.
    unsafe {
        match *moves {
            [] => {}
            [Move { dst, src, len: len @ ..SHARE, rows: 1, .. }] => {
                (dst as *mut u8).copy_from_nonoverlapping(src as *const u8, len as usize);
            }
            _ => share_out(moves),
        }
    }
}

unsafe fn share_out(moves: &[Move]) {
    let cost = |one: &Move| (one.len + ROW_COST) * one.rows;
    let total = moves.iter().map(cost).sum::<u64>();
    let (worth, uncached) = (total / SHARE, total >= LEAST_UNCACHED && total >= *UNCACHED);
    let shares = if worth < 2 { 1 } else { worth.min(MAX_SHARES).min(crew::cores() as u64) };
    if shares == 1 {
        // SAFETY: the caller's promise.
        return moves.iter().for_each(|one| unsafe { copy_rows(one, uncached) });
    }
    crew::share(shares as usize, &|share| {
        let share = share as u64;
        let small = part(moves.len() as u64, share, shares);
        for (index, one) in (0..).zip(moves) {
            // A large move is cut as a teams loop would cut it, so each core keeps its own part.
            if cost(one) >= SHARE / 4 {
                // SAFETY: a slice lies inside its move, and no other share has it.
                unsafe { copy_rows(&slice(one, share, shares), uncached) };
            } else if small.contains(&index) {
                // SAFETY: the caller's promise; only this share has the index.
                unsafe { copy_rows(one, uncached) };
            }
        }
    });
}

fn part(total: u64, share: u64, shares: u64) -> std::ops::Range<u64> {
    total * share / shares..total * (share + 1) / shares
}

fn slice(one: &Move, share: u64, shares: u64) -> Move {
    if one.rows >= 4 * shares {
        let rows = part(one.rows, share, shares);
        let (dst, src) = (rows.start * one.dst_pitch, rows.start * one.src_pitch);
        return Move {
            dst: one.dst + dst,
            src: one.src + src,
            rows: rows.end - rows.start,
            ..*one
        };
    }
    let lines = part(one.len.div_ceil(64), share, shares);
    let (start, end) = (lines.start * 64, (lines.end * 64).min(one.len));
    Move { dst: one.dst + start, src: one.src + start, len: end - start, ..*one }
}

/// # Safety
/// As for [`carry_out`].
unsafe fn copy_rows(one: &Move, uncached: bool) {
    let row = |row: u64| {
        ((one.dst + row * one.dst_pitch) as *mut u8, (one.src + row * one.src_pitch) as *const u8)
    };
    let rows = (0..one.rows).map(row);
    // SAFETY: the caller's promise.
    unsafe {
        // With the length known, a scalar or a column's element is one load and one store.
        match one.len as usize {
            4 => rows.for_each(|(dst, src)| dst.copy_from_nonoverlapping(src, 4)),
            8 => rows.for_each(|(dst, src)| dst.copy_from_nonoverlapping(src, 8)),
            len @ ..=PIECE => rows.for_each(|(dst, src)| dst.copy_from_nonoverlapping(src, len)),
            len if uncached => rows.for_each(|(dst, src)| copy_past_caches(dst, src, len)),
            len => rows.for_each(|(dst, src)| {
                for at in (0..len).step_by(PIECE) {
                    dst.add(at).copy_from_nonoverlapping(src.add(at), PIECE.min(len - at));
                }
            }),
        }
    }
}

/// Saves the read of each destination line that an ordinary store causes.
///
/// # Safety
/// As for `copy_nonoverlapping`, and `len` is at least 64.
unsafe fn copy_past_caches(dst: *mut u8, src: *const u8, len: usize) {
    let start = dst.align_offset(64);
    let end = len - (len - start) % 64;
    // SAFETY: the three parts make up the range, and the middle one is aligned and then fenced.
    unsafe {
        dst.copy_from_nonoverlapping(src, start);
        for line in (start..end).step_by(64) {
            let words = src.add(line).cast::<[__m128i; 4]>().read_unaligned();
            for (index, word) in words.into_iter().enumerate() {
                _mm_stream_si128(dst.add(line).cast::<__m128i>().add(index), word);
            }
        }
        _mm_sfence();
        dst.add(end).copy_from_nonoverlapping(src.add(end), len - end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_past_the_caches_takes_any_alignment() {
        let source: Vec<u8> = (1..=255).collect();
        for (skip, len) in (0..64).flat_map(|skip| [(skip, 64), (skip, 150)]) {
            let mut copy = [0_u8; 256];
            // SAFETY: both ranges lie inside their arrays.
            unsafe { copy_past_caches(copy.as_mut_ptr().add(skip), source.as_ptr(), len) };
            assert_eq!(copy[skip..skip + len], source[..len]);
            assert_eq!(copy.iter().filter(|byte| **byte != 0).count(), len);
        }
    }

    #[test]
    fn shared_moves_copy_exactly_their_bytes() {
        let source: Vec<u8> = (0..3_000_000_u32).map(|i| (i % 251) as u8 + 1).collect();
        let mut copy = vec![0_u8; source.len()];
        let mut expected = copy.clone();
        let mut shapes =
            vec![(0, 700_001, 1, 0), (800_000, 8, 4000, 100), (1_300_000, 90_001, 3, 100_000)];
        shapes.extend((0..500).map(|i| (2_000_000 + 1000 * i, 1 + i, 1, 0)));
        let moves = shapes.iter().map(|&(at, len, rows, pitch)| {
            for start in (0..rows).map(|row| (at + row * pitch) as usize) {
                let run = start..start + len as usize;
                expected[run.clone()].copy_from_slice(&source[run]);
            }
            let (dst, src) = (copy.as_mut_ptr() as u64 + at, source.as_ptr() as u64 + at);
            Move { dst, src, len, rows, dst_pitch: pitch, src_pitch: pitch }
        });
        // SAFETY: every move lies inside the two vectors.
        unsafe { carry_out(&moves.collect::<Vec<_>>()) };
        assert!(copy == expected);
    }
}
