//! Typed memory of a device, and views of it.

use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use bytemuck::Pod;

use super::Queue;
use super::error::{Error, Result, overflow};
use super::in_use::{self, InUse, Users};
use crate::backend::Space;
use crate::{Device, DeviceAddr};

/// An array on a device. Dropping it never waits: its memory is freed when queued work has
/// finished with it.
pub struct Buffer<T> {
    memory: InUse<Allocation>,
    len: usize,
    space: Space,
    element: PhantomData<T>,
}

struct Allocation(&'static Device, DeviceAddr);

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: `InUse` has waited for the work. A device that cannot free is lost, and its next
        // use reports that.
        let _ = unsafe { self.0.free(self.1) };
    }
}

impl<T: Pod> Buffer<T> {
    /// Room for `len` elements, whose values are unspecified.
    pub fn new(device: &'static Device, space: Space, len: usize) -> Result<Self> {
        const { assert!(size_of::<T>() > 0 && align_of::<T>() <= 256) };
        let bytes = len.checked_mul(size_of::<T>()).filter(|bytes| *bytes < 1 << 62);
        let bytes = bytes.ok_or_else(overflow)?;
        in_use::sweep();
        let addr = device.alloc(space, bytes).or_else(|error| match error {
            crate::Error::OutOfMemory { .. } if in_use::reclaim() => device.alloc(space, bytes),
            other => Err(other),
        })?;
        Ok(Self { memory: InUse::new(Allocation(device, addr)), len, space, element: PhantomData })
    }

    /// A copy of `data` in the memory of the queue's device.
    pub fn from_slice(queue: &Queue, data: &[T]) -> Result<Self> {
        let buffer = Self::new(queue.device(), Space::Device, data.len())?;
        queue.write(&buffer, data).map(|()| buffer)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Where kernels find it.
    pub fn address(&self) -> DeviceAddr {
        self.memory.get().1
    }

    pub fn view(&self) -> View<'_, T> {
        let Allocation(device, addr) = *self.memory.get();
        let (home, users) = (Some((device, self.space)), Some(&self.memory.users));
        View { home, addr: addr.0, len: self.len, users, element: PhantomData }
    }

    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View<'_, T>> {
        self.view().slice(range)
    }
}

/// A range of elements that operations can use: a part of a [`Buffer`], or a program's global.
#[derive(Clone, Copy)]
pub struct View<'a, T> {
    /// `None` for the program's own memory.
    pub(super) home: Option<(&'static Device, Space)>,
    pub(super) addr: u64,
    len: usize,
    pub(super) users: Option<&'a Users>,
    element: PhantomData<T>,
}

impl<'a, T: Pod> From<&'a Buffer<T>> for View<'a, T> {
    fn from(buffer: &'a Buffer<T>) -> Self {
        buffer.view()
    }
}

impl<'a, T: Pod> View<'a, T> {
    /// # Safety
    /// The elements stay live, and others leave them alone, until each operation on the view has
    /// finished. They are writable if one writes them.
    pub unsafe fn of_host(start: *const T, len: usize) -> Self {
        Self { home: None, addr: start as u64, len, users: None, element: PhantomData }
    }

    /// # Safety
    /// The elements are the device's memory, and stay so until each operation on the view has
    /// finished.
    pub unsafe fn of_device(
        device: &'static Device,
        space: Space,
        start: DeviceAddr,
        len: usize,
    ) -> Self {
        Self { home: Some((device, space)), addr: start.0, len, users: None, element: PhantomData }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Where kernels find its first element.
    pub fn address(&self) -> DeviceAddr {
        DeviceAddr(self.addr)
    }

    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        let after = |index: &usize| index.checked_add(1).ok_or_else(overflow);
        let start = match range.start_bound() {
            Bound::Included(start) => *start,
            Bound::Excluded(before) => after(before)?,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => after(last)?,
            Bound::Excluded(end) => *end,
            Bound::Unbounded => self.len,
        };
        if start > end || end > self.len {
            return Err(Error::Invalid(format!(
                "the range {start}..{end} is not inside a buffer of {} {}",
                self.len,
                unit::<T>()
            )));
        }
        Ok(Self { addr: self.addr + (start * size_of::<T>()) as u64, len: end - start, ..self })
    }

    /// The same bytes as elements of another type. Any left over at the end are dropped.
    pub fn cast<U: Pod>(self) -> View<'a, U> {
        let Self { home, addr, users, .. } = self;
        View { home, addr, len: self.bytes() / size_of::<U>(), users, element: PhantomData }
    }

    pub(super) fn kept_by(self, users: &'a Users) -> Self {
        Self { users: Some(users), ..self }
    }

    pub(super) fn bytes(&self) -> usize {
        self.len * size_of::<T>()
    }
}

/// What a count of `T` is called in a message.
pub(super) fn unit<T>() -> &'static str {
    if size_of::<T>() == 1 { "bytes" } else { "elements" }
}
