//! Carries out copies and fills from the host, for a device whose driver has no streams.

use ferry_abi::transfer::{Move, Rect};
use ferry_target_rt::copy::carry_out;
use smallvec::SmallVec;

use super::transfers::location;
use crate::backend::{Direction, Operation, Window};
use crate::{Device, Error, HostAddr, Rows};

/// A fill is copies of this much of its pattern, which stays in the nearest cache.
const TILE: usize = 16 << 10;
/// How many planes are shared among the cores at a time.
const PLANES: usize = 512;

#[derive(Clone, Copy)]
pub struct Performer {
    pub device: &'static Device,
    pub window: Option<Window>,
}

impl Performer {
    /// # Safety
    /// As for [`Stream::submit`](crate::backend::Stream::submit). It is not a launch.
    pub unsafe fn perform(&self, operation: &Operation<'_>) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe {
            match *operation {
                Operation::Copy(rect, direction) => self.copy(rect, direction),
                Operation::Fill(rect, pattern) => self.fill(rect, pattern),
                Operation::CopyUpTo { dst, src, len, size, skip } => {
                    let mut filled = 0_u64;
                    let read = Rect::contiguous(&raw mut filled as u64, size.0, 8);
                    self.copy(read, Direction::Download)?;
                    let len = filled.saturating_sub(skip).min(len);
                    self.copy(Rect::contiguous(dst.0, src.0, len), Direction::Within)
                }
                Operation::Launch(..) => unreachable!("the feeder launches"),
            }
        }
    }

    /// Where the host sees an address of the device. One allocation is in view whole or not at all.
    fn reach(&self, addr: u64) -> Option<u64> {
        let is_shared = || self.device.reaches(HostAddr(addr as usize), 1).then_some(addr);
        self.window.and_then(|window| window.reach(addr, 1)).or_else(is_shared)
    }

    unsafe fn copy(&self, mut rect: Rect, direction: Direction) -> Result<(), Error> {
        let out_of_reach = |addr: &mut u64, is_inside: bool| {
            let seen = if is_inside { self.reach(*addr) } else { Some(*addr) };
            seen.map(|seen| *addr = seen).is_none().then_some(self.device)
        };
        let is = |this| direction == this || direction == Direction::Within;
        let dst = out_of_reach(&mut rect.plane.dst, is(Direction::Upload));
        let src = out_of_reach(&mut rect.plane.src, is(Direction::Download));
        // SAFETY: the caller's promise.
        unsafe { copy_planes(dst, src, rect) }
    }

    unsafe fn fill(&self, rect: Rect, pattern: &[u8]) -> Result<(), Error> {
        let Move { len, rows, dst_pitch, .. } = rect.plane;
        let tile_len = (len as usize / 4).min(TILE).max(len.min(256) as usize);
        let tile_len = tile_len.next_multiple_of(pattern.len());
        let mut tile = SmallVec::<[u8; TILE]>::with_capacity(tile_len);
        let start = tile.as_mut_ptr();
        // SAFETY: each copy stays in the capacity, and doubles the part that is set.
        unsafe {
            start.copy_from_nonoverlapping(pattern.as_ptr(), pattern.len());
            let mut set = pattern.len();
            while set < tile_len {
                start.add(set).copy_from_nonoverlapping(start, set.min(tile_len - set));
                set *= 2;
            }
        }
        let (src, tile_len) = (start as u64, tile_len as u64);
        let (tiles, rest) = (len / tile_len, len % tile_len);
        // SAFETY: the tiles of a row and its rest make up that row.
        let repeat = |dst, len, (rows, dst_pitch), (slices, dst_slice_pitch)| unsafe {
            let plane = Move { dst, src, len, rows, dst_pitch, src_pitch: 0 };
            self.copy(
                Rect { plane, slices, dst_slice_pitch, src_slice_pitch: 0 },
                Direction::Upload,
            )
        };
        let (by_row, by_slice) = ((rows, dst_pitch), (rect.slices, rect.dst_slice_pitch));
        if tiles == 1 {
            repeat(rect.plane.dst, tile_len, by_row, by_slice)?;
        } else {
            rect.planes()
                .try_for_each(|plane| repeat(plane.dst, tile_len, (tiles, tile_len), by_row))?;
        }
        if rest == 0 { Ok(()) } else { repeat(rect.plane.dst + len - rest, rest, by_row, by_slice) }
    }
}

/// Copies between two devices, where `None` is the host, and returns when the bytes have arrived.
///
/// # Safety
/// Both boxes are live, and they do not overlap.
pub unsafe fn copy_planes(
    dst: Option<&'static Device>,
    src: Option<&'static Device>,
    rect: Rect,
) -> Result<(), Error> {
    let mut planes = rect.planes();
    // SAFETY: the caller's promise.
    unsafe {
        match (dst, src) {
            (None, None) if rect.slices == 1 => carry_out(&[rect.plane]),
            (None, None) => {
                for _ in (0..rect.slices).step_by(PLANES) {
                    carry_out(&planes.by_ref().take(PLANES).collect::<SmallVec<[Move; 32]>>());
                }
            }
            _ => planes.try_for_each(|one| {
                let [len, rows, dst_pitch, src_pitch] =
                    [one.len, one.rows, one.dst_pitch, one.src_pitch].map(|n| n as usize);
                let shape = Rows { len, rows, dst_pitch, src_pitch };
                crate::copy(location(dst, one.dst), location(src, one.src), shape)
            })?,
        }
    }
    Ok(())
}
