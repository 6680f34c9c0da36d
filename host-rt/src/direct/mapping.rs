//! A buffer's elements where the host can use them.

use std::ops::{Deref, DerefMut, RangeBounds};

use bytemuck::Pod;

use super::error::{Error, Result};
use super::{Buffer, Queue, View};
use crate::backend::Space;

/// What the host does with a mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// What it writes may be lost.
    Read,
    ReadWrite,
    /// It sets every element, so their old values need not be fetched.
    Overwrite,
}

/// A mapping that borrows nothing. Its elements are ready when the queue has finished.
pub struct RawMapping<T> {
    start: *mut T,
    /// Where the host cannot see the buffer itself.
    copy: Option<Buffer<T>>,
    access: Access,
}

// SAFETY: the pointer is only handed out.
unsafe impl<T: Send> Send for RawMapping<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for RawMapping<T> {}

impl<T> RawMapping<T> {
    pub fn as_ptr(&self) -> *mut T {
        self.start
    }

    pub fn access(&self) -> Access {
        self.access
    }
}

/// A part of a buffer as a slice. Dropping it queues the copy back, if one is needed.
pub struct Mapping<'a, T: Pod> {
    queue: &'a Queue,
    view: View<'a, T>,
    raw: RawMapping<T>,
}

impl Queue {
    /// Waits for all work on the buffer, on any queue, and lends a range of it to the host.
    pub fn map<'a, T: Pod>(
        &'a self,
        buffer: &'a mut Buffer<T>,
        range: impl RangeBounds<usize>,
        access: Access,
    ) -> Result<Mapping<'a, T>> {
        let view = buffer.slice(range)?;
        view.users.map(|users| users.wait(self.device())).transpose()?;
        let raw = self.start_map(view, access)?;
        self.finish().map(|()| Mapping { queue: self, view, raw })
    }

    /// Queues what it takes to show a view to the host.
    pub fn start_map<T: Pod>(&self, view: View<'_, T>, access: Access) -> Result<RawMapping<T>> {
        self.require_own_view(&view)?;
        if view.is_empty() {
            return Err(Error::Invalid("an empty range cannot be mapped".into()));
        }
        let seen = match view.device() {
            // Observers see only copies.
            Some(_) if crate::observe::is_on() => None,
            Some(device) => device.backend()?.window().and_then(|it| it.reach(view.addr, 1)),
            None => Some(view.addr),
        };
        if let Some(seen) = seen {
            return Ok(RawMapping { start: seen as *mut T, copy: None, access });
        }
        let copy = Buffer::new(self.device(), Space::Host, view.len())?;
        if access != Access::Overwrite {
            self.copy(&copy, view)?;
        }
        Ok(RawMapping { start: copy.address().0 as *mut T, copy: Some(copy), access })
    }

    /// Queues the copy back into the view that was mapped. Drop the mapping afterwards.
    pub fn start_unmap<T: Pod>(&self, view: View<'_, T>, mapping: &RawMapping<T>) -> Result {
        self.require_own_view(&view)?;
        match &mapping.copy {
            Some(copy) if mapping.access != Access::Read => self.copy(view, copy),
            _ => Ok(()),
        }
    }
}

impl<T: Pod> Mapping<'_, T> {
    /// Like dropping it, but tells if the copy back is refused.
    pub fn unmap(mut self) -> Result {
        let outcome = self.queue.start_unmap(self.view, &self.raw);
        self.raw.access = Access::Read;
        outcome
    }
}

impl<T: Pod> Drop for Mapping<'_, T> {
    fn drop(&mut self) {
        // Only a lost device refuses, and its next use reports that.
        let _ = self.queue.start_unmap(self.view, &self.raw);
    }
}

impl<T: Pod> Deref for Mapping<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the buffer is borrowed exclusively, and no work was left on it.
        unsafe { std::slice::from_raw_parts(self.raw.start, self.view.len()) }
    }
}

impl<T: Pod> DerefMut for Mapping<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.raw.start, self.view.len()) }
    }
}
