//! Copies and fills. Each is checked here, once for every device.

use bytemuck::Pod;
use ferry_abi::transfer::{Move, Rect};
use ferry_target_rt::copy::carry_out;

use super::buffer::unit;
use super::error::{Error, Result};
use super::layout::{self, Extent, Layout};
use super::{Queue, View, perform};
use crate::backend::{Direction, Operation, Space};
use crate::{DeviceAddr, HostAddr, Location, Rows};

impl Queue {
    /// Copies `src` to the device after what is queued, and returns when that has finished.
    pub fn write<'a, T: Pod>(&self, dst: impl Into<View<'a, T>>, src: &[T]) -> Result {
        // SAFETY: the slice is borrowed until the wait has ended.
        self.lend(|| self.copy(dst.into(), unsafe { View::of_host(src.as_ptr(), src.len()) }))
    }

    /// Copies from the device after what is queued, and returns when that has finished.
    pub fn read<'a, T: Pod>(&self, dst: &mut [T], src: impl Into<View<'a, T>>) -> Result {
        // SAFETY: as in `write`.
        self.lend(|| self.copy(unsafe { View::of_host(dst.as_mut_ptr(), dst.len()) }, src.into()))
    }

    pub fn to_vec<'a, T: Pod>(&self, src: impl Into<View<'a, T>>) -> Result<Vec<T>> {
        let src = src.into();
        let mut copy = vec![T::zeroed(); src.len()];
        self.read(&mut copy, src).map(|()| copy)
    }

    /// Like [`Self::write`], for a box.
    pub fn write_rect<'a, T: Pod>(
        &self,
        (dst, dst_layout): (impl Into<View<'a, T>>, Layout),
        (src, src_layout): (&[T], Layout),
        extent: Extent,
    ) -> Result {
        // SAFETY: as in `write`.
        let src = unsafe { View::of_host(src.as_ptr(), src.len()) };
        self.lend(|| self.copy_rect((dst.into(), dst_layout), (src, src_layout), extent))
    }

    /// Like [`Self::read`], for a box.
    pub fn read_rect<'a, T: Pod>(
        &self,
        (dst, dst_layout): (&mut [T], Layout),
        (src, src_layout): (impl Into<View<'a, T>>, Layout),
        extent: Extent,
    ) -> Result {
        // SAFETY: as in `write`.
        let dst = unsafe { View::of_host(dst.as_mut_ptr(), dst.len()) };
        self.lend(|| self.copy_rect((dst, dst_layout), (src.into(), src_layout), extent))
    }

    /// Queues a copy between views of one length that do not overlap. If one is on another device,
    /// it waits for the queue and copies at once.
    pub fn copy<'a, T: Pod>(
        &self,
        dst: impl Into<View<'a, T>>,
        src: impl Into<View<'a, T>>,
    ) -> Result {
        let (dst, src) = (dst.into(), src.into());
        if !check_pair(&dst, &src)? {
            return Ok(());
        }
        self.start_copy(&dst, &src, Rect::contiguous(dst.addr, src.addr, dst.bytes() as u64))
    }

    /// Like [`Self::copy`], for boxes. They may interleave if their pitches agree.
    pub fn copy_rect<'a, T: Pod>(
        &self,
        (dst, dst_layout): (impl Into<View<'a, T>>, Layout),
        (src, src_layout): (impl Into<View<'a, T>>, Layout),
        extent: Extent,
    ) -> Result {
        let (dst, src) = (dst.into(), src.into());
        let to = dst_layout.place::<T>(extent, dst.addr, dst.len())?;
        let from = src_layout.place::<T>(extent, src.addr, src.len())?;
        let size = in_bytes::<T>(extent);
        if may_meet(&dst, &src) {
            if dst.home.is_some() && dst.addr == src.addr && !to.has_pitches_of(&from) {
                return Err(Error::Invalid(
                    "a copy within one buffer needs the same pitches on both sides".into(),
                ));
            }
            if to.overlaps(&from, size) {
                return Err(Error::Overlap);
            }
        }
        self.start_copy(&dst, &src, layout::between(&to, &from, size))
    }

    /// Queues a copy of what is filled of `src`. When the copy runs, the first element of `filled`
    /// tells how many bytes that is, counted from `skip` bytes before `src`.
    pub fn copy_filled<'a, T: Pod>(
        &self,
        dst: impl Into<View<'a, T>>,
        src: impl Into<View<'a, T>>,
        (filled, skip): (impl Into<View<'a, u64>>, usize),
    ) -> Result {
        let (dst, src, filled) = (dst.into(), src.into(), filled.into());
        [dst, src].iter().try_for_each(|view| self.require_own_view(view))?;
        self.require_own_view(&filled)?;
        if filled.is_empty() || !filled.addr.is_multiple_of(8) {
            return Err(Error::Invalid("the size must be 8 aligned bytes of a buffer".into()));
        }
        if !check_pair(&dst, &src)? {
            return Ok(());
        }
        let (len, size, skip) = (dst.bytes() as u64, filled.address(), skip as u64);
        let copy = Operation::CopyUpTo { dst: dst.address(), src: src.address(), len, size, skip };
        // SAFETY: the views are this device's, and are held.
        unsafe { self.submit(&copy) }?;
        self.hold([dst.users, src.users, filled.users]);
        Ok(())
    }

    /// Queues a fill with a pattern that divides the view's length.
    pub fn fill<'a, T: Pod>(&self, dst: impl Into<View<'a, T>>, pattern: &[T]) -> Result {
        let dst = dst.into();
        let rect = Rect::contiguous(dst.addr, dst.addr, dst.bytes() as u64);
        self.start_fill(&dst, dst.len(), rect, pattern)
    }

    /// Like [`Self::fill`], for each row of a box.
    pub fn fill_rect<'a, T: Pod>(
        &self,
        (dst, layout): (impl Into<View<'a, T>>, Layout),
        extent: Extent,
        pattern: &[T],
    ) -> Result {
        let dst = dst.into();
        let placed = layout.place::<T>(extent, dst.addr, dst.len())?;
        let rect = layout::between(&placed, &placed, in_bytes::<T>(extent));
        self.start_fill(&dst, extent[0], rect, pattern)
    }

    fn start_fill<T: Pod>(&self, dst: &View<T>, row: usize, rect: Rect, pattern: &[T]) -> Result {
        self.require_own_view(dst)?;
        if pattern.is_empty() || !row.is_multiple_of(pattern.len()) {
            let (len, unit) = (pattern.len(), unit::<T>());
            return Err(Error::Invalid(format!("a pattern of {len} {unit} does not divide {row}")));
        }
        if row > 0 {
            // SAFETY: the box lies in the view, which is this device's and is held.
            unsafe { self.submit(&Operation::Fill(rect, bytemuck::cast_slice(pattern))) }?;
            self.hold([dst.users]);
        }
        Ok(())
    }

    /// Refuses memory that is not this device's.
    pub fn require_own_view<T>(&self, view: &View<T>) -> Result {
        let refuse = || Error::Invalid(format!("the memory is not that of {}", self.device()));
        self.require_own("the buffer", view.home.ok_or_else(refuse)?.0)
    }

    fn start_copy<T: Pod>(&self, dst: &View<T>, src: &View<T>, rect: Rect) -> Result {
        let is_own =
            |view: &View<T>| view.home.is_some_and(|home| std::ptr::eq(home.0, self.device()));
        let is_foreign = |view: &View<T>| !is_own(view) && view.device().is_some();
        let inside =
            |view: &View<T>| is_own(view) && view.home.is_some_and(|home| home.1 != Space::Host);
        let direction = match (inside(dst), inside(src)) {
            _ if is_foreign(dst) || is_foreign(src) => {
                self.finish()?;
                // SAFETY: the box lies in both views, which are borrowed until it is copied.
                return Ok(unsafe { perform::copy_planes(dst.device(), src.device(), rect) }?);
            }
            (true, true) => Direction::Within,
            (true, false) => Direction::Upload,
            (false, true) => Direction::Download,
            (false, false) => Direction::Outside,
        };
        // SAFETY: the box lies in both views, which are held or were promised to last.
        unsafe { self.submit(&Operation::Copy(rect, direction)) }?;
        self.hold([dst.users, src.users]);
        Ok(())
    }
}

/// Copies at once, beside whatever queues are doing.
#[inline(always)]
pub fn copy<T: Pod>(dst: View<'_, T>, src: View<'_, T>) -> Result {
    if check_pair(&dst, &src)? {
        let (to, from, len) = (dst.addr, src.addr, dst.bytes());
        // SAFETY: both views are borrowed until they are copied.
        unsafe {
            match (dst.device(), src.device()) {
                (None, None) => carry_out(&[Move::contiguous(to, from, len as u64)]),
                (dst, src) => crate::copy(location(dst, to), location(src, from), Rows::one(len))?,
            }
        }
    }
    Ok(())
}

impl<T: Pod> View<'_, T> {
    /// The device that holds it, unless the host can use its address.
    pub(super) fn device(&self) -> Option<&'static crate::Device> {
        self.home.filter(|(_, space)| *space == Space::Device).map(|(device, _)| device)
    }
}

pub(super) fn location(device: Option<&'static crate::Device>, addr: u64) -> Location {
    device.map_or(Location::Host(HostAddr(addr as usize)), |device| {
        Location::Device(device, DeviceAddr(addr))
    })
}

fn in_bytes<T>([width, height, depth]: Extent) -> [u64; 3] {
    [width * size_of::<T>(), height, depth].map(|count| count as u64)
}

/// Different devices may give out the same addresses.
fn may_meet<T: Pod>(dst: &View<T>, src: &View<T>) -> bool {
    dst.device().zip(src.device()).is_none_or(|(one, other)| std::ptr::eq(one, other))
}

/// Tells whether there is anything to copy.
#[inline]
fn check_pair<T: Pod>(dst: &View<T>, src: &View<T>) -> Result<bool> {
    if dst.len() != src.len() {
        let (from, to, unit) = (src.len(), dst.len(), unit::<T>());
        return Err(Error::Invalid(format!("the source has {from} {unit}, the destination {to}")));
    }
    let len = dst.bytes() as u64;
    if dst.addr.max(src.addr).checked_add(len).is_none() {
        return Err(super::error::overflow());
    }
    if dst.addr.abs_diff(src.addr) < len && may_meet(dst, src) {
        return Err(Error::Overlap);
    }
    Ok(!dst.is_empty())
}
