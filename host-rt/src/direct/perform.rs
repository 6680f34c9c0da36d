//! Carries out copies and fills from the host, for a device whose driver has no streams.

use std::mem::MaybeUninit;

use ferry_abi::transfer::{Move, Rect};
use ferry_target_rt::copy::carry_out;
use smallvec::SmallVec;

use super::transfers::location;
use crate::backend::{Direction, Launch, Operation, Space, Window};
use crate::{Device, DeviceAddr, Error, Rows};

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
    /// As for [`Stream::submit`](crate::backend::Stream::submit).
    pub unsafe fn perform(&self, operation: &Operation<'_>) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe {
            match *operation {
                Operation::Copy(rect, direction) => self.copy(rect, direction),
                Operation::Fill(rect, pattern) => self.fill(rect, pattern),
                Operation::CopyUpTo { dst, src, len, size, skip } => {
                    let len = self.filled(size, skip, len)?;
                    self.copy(Rect::contiguous(dst.0, src.0, len), Direction::Within)
                }
                Operation::Launch(launch, args) => self.launch([(launch, args)].into_iter(), false),
            }
        }
    }

    /// Runs kernels with one wait for all.
    ///
    /// # Safety
    /// As for [`Self::perform`].
    pub unsafe fn launch<'a>(
        &self,
        mut launches: impl Iterator<Item = (Launch<'a>, &'a [u64])>,
        are_brief: bool,
    ) -> Result<(), Error> {
        let outcome = self.device.backend()?.with_queue(are_brief, &mut |queue| {
            // SAFETY: the caller's promise.
            launches.try_for_each(|(launch, args)| unsafe { queue.launch(&launch, args) })?;
            queue.wait()
        });
        outcome.map_err(|error| self.device.failure(error))
    }

    /// How much a [`Operation::CopyUpTo`] copies.
    ///
    /// # Safety
    /// `size` is a live `u64` of the device's.
    pub unsafe fn filled(&self, size: DeviceAddr, skip: u64, len: u64) -> Result<u64, Error> {
        let mut filled = 0_u64;
        let read = Rect::contiguous(&raw mut filled as u64, size.0, 8);
        // SAFETY: the caller's promise.
        unsafe { self.copy(read, Direction::Download) }?;
        Ok(filled.saturating_sub(skip).min(len))
    }

    /// Where the host sees an address of the device. One allocation is in view whole or not at all.
    fn reach(&self, addr: u64, len: u64, bytes: u64) -> Option<u64> {
        let space = || self.device.space_of(DeviceAddr(addr));
        let is_shared = || space().is_some_and(|space| space != Space::Device).then_some(addr);
        let reach = |window: &Window| window.reach_for_copy(addr, len as usize, bytes as usize);
        self.window.as_ref().and_then(reach).or_else(is_shared)
    }

    unsafe fn copy(&self, mut rect: Rect, direction: Direction) -> Result<(), Error> {
        let Rect { plane: Move { len, rows, dst_pitch, src_pitch, .. }, slices, .. } = rect;
        let bytes = rect.bytes();
        let out_of_reach = |addr: &mut u64, pitch: u64, slice_pitch: u64, is_inside: bool| {
            let extent =
                slices.saturating_sub(1) * slice_pitch + rows.saturating_sub(1) * pitch + len;
            let seen = if is_inside { self.reach(*addr, extent, bytes) } else { Some(*addr) };
            seen.map(|seen| *addr = seen).is_none().then_some(self.device)
        };
        let [to_inside, from_inside] = direction.ends();
        let dst = out_of_reach(&mut rect.plane.dst, dst_pitch, rect.dst_slice_pitch, to_inside);
        let src = out_of_reach(&mut rect.plane.src, src_pitch, rect.src_slice_pitch, from_inside);
        // SAFETY: the caller's promise.
        unsafe { copy_planes(dst, src, rect) }
    }

    unsafe fn fill(&self, rect: Rect, pattern: &[u8]) -> Result<(), Error> {
        let Move { len, rows, dst_pitch, .. } = rect.plane;
        let tile_len = (len as usize / 4).min(TILE).max(len.min(256) as usize);
        let tile_len = tile_len.next_multiple_of(pattern.len());
        let (mut near, mut far) = (MaybeUninit::<[u8; TILE]>::uninit(), Vec::<u8>::new());
        far.reserve(if tile_len > TILE { tile_len } else { 0 });
        let start = if tile_len > TILE { far.as_mut_ptr() } else { near.as_mut_ptr().cast() };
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
                crate::copy(location(dst, one.dst), location(src, one.src), Rows::of(&one))
            })?,
        }
    }
    Ok(())
}
