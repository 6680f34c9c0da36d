//! Carries out a plan's copies and its launch with as few device operations as it can.
//!
//! What the host reaches through the device's window is copied in place. The rest is packed into
//! staging memory, so that a region's small copies travel as one transfer each way, with one wait.

mod bulk;
mod sheet;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use bulk::BulkBuffers;
use ferry_abi::transfer::Move;
use ferry_target_rt::copy::carry_out;
use sheet::{Direction, Sheet};

use crate::backend::{Backend, FENCES, Launch, QUEUE_STAGING, Queue, Window};
use crate::plan::{POINTER, Patch, Transfer, Transfers};
use crate::{DeviceError, HostAddr};

/// Up to this many bytes one way fit in a half of a queue's own staging.
const SMALL: usize = QUEUE_STAGING / 2 - (16 << 10);

/// Lists that one thread reuses from batch to batch.
#[derive(Default)]
pub struct Scratch {
    direct: Vec<Move>,
    sheets: [Sheet; FENCES],
}

pub struct Batch<'a> {
    pub backend: &'a dyn Backend,
    pub window: Option<Window>,
    pub bulk: &'a BulkBuffers,
    /// Tells host ranges that the device reaches itself, and that need no staging.
    pub is_pinned: &'a dyn Fn(HostAddr, usize) -> bool,
}

/// Staging memory, cut into equal sheets that are filled in turn.
#[derive(Clone, Copy)]
struct Ring {
    start: usize,
    sheet_len: usize,
    sheets: usize,
}

impl Batch<'_> {
    /// Uploads, launches and downloads, in that order, and leaves `transfers` empty.
    ///
    /// # Safety
    /// Each transfer and patch lies in live memory on both sides, and the launch is sound.
    pub unsafe fn run(
        &self,
        transfers: &mut Transfers,
        launch: Option<(&Launch<'_>, &[u64])>,
        scratch: &mut Scratch,
    ) -> Result<(), DeviceError> {
        // SAFETY: the caller's promise.
        unsafe { self.upload_in_place(transfers, &mut scratch.direct) };
        self.take_reachable(&mut transfers.downloads, Direction::Down, &mut scratch.direct);
        if launch.is_some() || !transfers.is_empty() {
            let is_small = |list: &[Transfer]| bytes(list) <= SMALL;
            let brief = launch.is_none_or(|(launch, _)| launch.kernel.is_brief(&launch.shape))
                && is_small(&transfers.uploads)
                && is_small(&transfers.downloads);
            let outcome = self.backend.with_queue(brief, &mut |queue| {
                // SAFETY: the caller's promise.
                unsafe { self.run_queued(queue, transfers, launch, &mut scratch.sheets) }
            });
            transfers.clear();
            outcome?;
        }
        // SAFETY: the caller's promise; the window shows the device's side.
        unsafe { carry_out(&scratch.direct) };
        Ok(())
    }

    fn reach(&self, device: u64, len: usize, bytes: usize) -> Option<u64> {
        self.window.as_ref()?.reach_for_copy(device, len, bytes)
    }

    /// Turns the transfers that the window reaches into moves for the host itself.
    fn take_reachable(
        &self,
        list: &mut Vec<Transfer>,
        direction: Direction,
        moves: &mut Vec<Move>,
    ) {
        moves.clear();
        list.retain(|one| {
            let extent = (one.rows - 1) * one.device_pitch + one.len;
            let seen = self.reach(one.device.0, extent, one.bytes());
            let host = (one.host.0 as u64, one.host_pitch);
            moves.extend(seen.map(|seen| direction.between(host, (seen, one.device_pitch), one)));
            seen.is_none()
        });
    }

    unsafe fn upload_in_place(&self, transfers: &mut Transfers, moves: &mut Vec<Move>) {
        self.take_reachable(&mut transfers.uploads, Direction::Up, moves);
        // SAFETY: the caller's promise; the window shows the device's side.
        unsafe { carry_out(moves) };
        transfers.patches.retain(|patch| {
            let seen = self.reach(patch.at.0, POINTER, POINTER);
            // SAFETY: as above.
            seen.inspect(|at| unsafe { (*at as *mut u64).write_unaligned(patch.value.0) }).is_none()
        });
    }

    unsafe fn run_queued(
        &self,
        queue: &mut dyn Queue,
        transfers: &mut Transfers,
        launch: Option<(&Launch<'_>, &[u64])>,
        sheets: &mut [Sheet; FENCES],
    ) -> Result<(), DeviceError> {
        let Transfers { uploads, patches, downloads } = transfers;
        let staging = queue.staging().as_ptr() as usize;
        let half = |index: usize| {
            let sheet_len = QUEUE_STAGING / 2;
            Ring { start: staging + index * sheet_len, sheet_len, sheets: 1 }
        };
        separate_long_rows(uploads);
        separate_long_rows(downloads);
        order_uploads(uploads, patches);
        let lease = self.bulk.lease(self.backend, self.staged_bytes(uploads))?;
        let ring = lease.as_ref().map_or(half(0), bulk::Lease::ring);
        // SAFETY: the caller's promise, and the ring is staging memory that only this batch uses.
        unsafe {
            self.upload(queue, ring, uploads, patches, &mut sheets[0])?;
            if lease.is_some() {
                queue.set_fence(0)?;
            }
            if let Some((launch, args)) = launch {
                queue.launch(launch, args)?;
            }
        }
        // A bulk buffer is not held through a kernel, which can run for hours.
        if let Some(_lease) = lease {
            queue.wait_fence(0)?;
        }
        let staged = self.staged_bytes(downloads);
        if staged > SMALL
            && launch.is_some_and(|(launch, _)| !launch.kernel.is_brief(&launch.shape))
        {
            queue.wait()?;
        }
        downloads.sort_unstable_by_key(|one| one.device);
        let lease = self.bulk.lease(self.backend, staged)?;
        let ring = lease.as_ref().map_or(half(1), bulk::Lease::ring);
        // SAFETY: as above.
        unsafe { self.download(queue, ring, downloads, sheets) }
    }

    fn goes_direct(&self, one: &Transfer) -> bool {
        one.rows == 1 && one.len > SMALL / 4 && (self.is_pinned)(one.host, one.len)
    }

    fn staged_bytes(&self, list: &[Transfer]) -> usize {
        let staged = list.iter().filter(|one| !self.goes_direct(one));
        staged.map(|one| one.bytes() + size_of::<Move>()).sum()
    }

    /// The host fills one sheet while the device empties the ones before it.
    unsafe fn upload(
        &self,
        queue: &mut dyn Queue,
        ring: Ring,
        mut rest: &mut [Transfer],
        patches: &[Patch],
        sheet: &mut Sheet,
    ) -> Result<(), DeviceError> {
        let mut turn = 0;
        while !rest.is_empty() {
            let slot = turn % ring.sheets;
            if turn >= ring.sheets {
                queue.wait_fence(slot)?;
            }
            let direct = |one: &Transfer| patches.is_empty() && self.goes_direct(one);
            rest = sheet.lay_out(ring.sheet(slot), Direction::Up, rest, &direct);
            // SAFETY: the caller's promise; the device has finished with this sheet.
            unsafe {
                sheet.copy_host_side();
                sheet.apply(patches);
                sheet.submit(queue)?;
            }
            if !rest.is_empty() {
                queue.set_fence(slot)?;
            }
            turn += 1;
        }
        Ok(())
    }

    /// The device fills sheets while the host empties the ones before. Ends with the batch's wait.
    unsafe fn download(
        &self,
        queue: &mut dyn Queue,
        ring: Ring,
        mut rest: &mut [Transfer],
        sheets: &mut [Sheet; FENCES],
    ) -> Result<(), DeviceError> {
        if rest.is_empty() {
            return queue.wait();
        }
        let (mut submitted, mut emptied) = (0, 0);
        while !rest.is_empty() || emptied < submitted {
            while !rest.is_empty() && submitted - emptied < ring.sheets {
                let (slot, direct) =
                    (submitted % ring.sheets, |one: &Transfer| self.goes_direct(one));
                rest = sheets[slot].lay_out(ring.sheet(slot), Direction::Down, rest, &direct);
                // SAFETY: the caller's promise; the host has finished with this sheet.
                unsafe { sheets[slot].submit(queue) }?;
                if !rest.is_empty() {
                    queue.set_fence(slot)?;
                }
                submitted += 1;
            }
            let slot = emptied % ring.sheets;
            emptied += 1;
            if rest.is_empty() && emptied == submitted {
                queue.wait()
            } else {
                queue.wait_fence(slot)
            }?;
            // SAFETY: the caller's promise; the device has filled this sheet.
            unsafe { sheets[slot].copy_host_side() };
        }
        Ok(())
    }
}

impl Ring {
    fn sheet(&self, slot: usize) -> Range<usize> {
        let start = self.start + slot * self.sheet_len;
        start..start + self.sheet_len
    }
}

fn bytes(list: &[Transfer]) -> usize {
    list.iter().map(Transfer::bytes).sum()
}

/// A sheet splits a strided transfer only between rows, so each row has to fit in one.
fn separate_long_rows(list: &mut Vec<Transfer>) {
    for index in 0..list.len() {
        let one = list[index];
        if one.rows > 1 && one.len > SMALL / 2 {
            list[index].rows = 1;
            list.extend((1..one.rows).map(|row| one.some_rows(row, row + 1)));
        }
    }
}

/// Sorts by device address, covers every patch with an upload, and sends no byte twice.
fn order_uploads(uploads: &mut Vec<Transfer>, patches: &mut [Patch]) {
    patches.sort_unstable_by_key(|patch| patch.at);
    let cover = |patch: &Patch| Transfer::contiguous(HostAddr::of(&patch.value), patch.at, POINTER);
    uploads.extend(patches.iter().map(cover));
    uploads.sort_unstable_by_key(|one| (one.device, std::cmp::Reverse(one.len)));
    let mut sent_up_to = 0;
    uploads.retain_mut(|one| {
        if one.rows > 1 {
            return true;
        }
        let (start, end) = (one.device.0, one.device.0 + one.len as u64);
        *one = one.part((sent_up_to.clamp(start, end) - start) as usize, one.len);
        sent_up_to = sent_up_to.max(end);
        one.len > 0
    });
}
