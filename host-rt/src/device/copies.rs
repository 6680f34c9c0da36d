//! Copies and fills between any two places, outside the mapping table.

use ferry_abi::transfer::Move;

use super::construct::{Workspace, with_workspace};
use super::{Device, Started};
use crate::observe::{self, Kind, Origin, Step};
use crate::plan::Transfer;
use crate::{DeviceAddr, Error, HostAddr};

/// The most host memory that a fill, or a copy between devices, borrows.
const BOUNCE: usize = 8 << 20;

/// `rows` runs of `len` bytes, with the distance from one to the next on each side.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    pub len: usize,
    pub rows: usize,
    pub dst_pitch: usize,
    pub src_pitch: usize,
}

impl Rows {
    pub fn one(len: usize) -> Self {
        Self { len, rows: 1, dst_pitch: len, src_pitch: len }
    }

    pub fn of(one: &Move) -> Self {
        let [len, rows, dst_pitch, src_pitch] =
            [one.len, one.rows, one.dst_pitch, one.src_pitch].map(|count| count as usize);
        Self { len, rows, dst_pitch, src_pitch }
    }

    fn upload(&self, dst: DeviceAddr, src: HostAddr) -> Transfer {
        let (rows, host_pitch, device_pitch) = (self.rows, self.src_pitch, self.dst_pitch);
        Transfer { rows, host_pitch, device_pitch, ..Transfer::contiguous(src, dst, self.len) }
    }

    fn download(&self, dst: HostAddr, src: DeviceAddr) -> Transfer {
        Transfer {
            host_pitch: self.dst_pitch,
            device_pitch: self.src_pitch,
            ..self.upload(src, dst)
        }
    }

    fn extent(&self, pitch: usize) -> usize {
        (self.rows - 1).saturating_mul(pitch).saturating_add(self.len)
    }
}

/// One end of a copy.
#[derive(Clone, Copy)]
pub enum Location {
    Host(HostAddr),
    Device(&'static Device, DeviceAddr),
}

impl Location {
    pub fn plus(self, bytes: usize) -> Self {
        match self {
            Self::Host(addr) => Self::Host(addr.plus(bytes)),
            Self::Device(device, addr) => Self::Device(device, addr.plus(bytes)),
        }
    }

    /// The host's own view of the range, if it has one.
    #[inline(always)]
    fn simplify(self, len: usize, bytes: usize) -> Result<Self, Error> {
        let Self::Device(device, addr) = self else { return Ok(self) };
        let started = device.ready()?;
        device.check_range(addr, len)?;
        let seen =
            started.window.as_ref().and_then(|window| window.reach_for_copy(addr.0, len, bytes));
        Ok(seen.map_or(self, |seen| Self::Host(HostAddr(seen as usize))))
    }
}

/// Copies between any two places, and returns when the bytes have arrived.
///
/// # Safety
/// Both ranges are live, and they do not overlap.
pub unsafe fn copy(dst: Location, src: Location, shape: Rows) -> Result<(), Error> {
    if shape.len == 0 || shape.rows == 0 {
        return Ok(());
    }
    // SAFETY: the caller's promise.
    let work = || unsafe { copy_rows(dst, src, shape) };
    if observe::is_on() {
        observe_copy(&Origin::of(Kind::Copy), dst, src, shape, work)
    } else {
        work()
    }
}

/// Shows observers the copy that `work` makes.
#[cold]
pub(crate) fn observe_copy(
    origin: &Origin<'_>,
    dst: Location,
    src: Location,
    shape: Rows,
    work: impl FnOnce() -> Result<(), Error>,
) -> Result<(), Error> {
    let one;
    let (device, step) = match (dst, src) {
        (Location::Host(_), Location::Host(_)) => return work(),
        (Location::Device(device, to), Location::Host(from)) => {
            one = [shape.upload(to, from)];
            (device, Step::Upload { transfers: &one, patches: &[] })
        }
        (Location::Host(to), Location::Device(device, from)) => {
            one = [shape.download(to, from)];
            (device, Step::Download { transfers: &one })
        }
        (_, Location::Device(device, _)) => (device, Step::Copy { dst, src, shape }),
    };
    observe::routine(device, origin, |_| step, work)
}

unsafe fn copy_rows(dst: Location, src: Location, shape: Rows) -> Result<(), Error> {
    let Rows { len, rows, dst_pitch, src_pitch } = shape;
    let as_move = |dst: u64, src: u64| Move {
        rows: rows as u64,
        dst_pitch: dst_pitch as u64,
        src_pitch: src_pitch as u64,
        ..Move::contiguous(dst, src, len as u64)
    };
    let bytes = len.saturating_mul(rows);
    let dst = dst.simplify(shape.extent(dst_pitch), bytes)?;
    let src = src.simplify(shape.extent(src_pitch), bytes)?;
    // SAFETY: the caller's promise covers each arm.
    unsafe {
        match (dst, src) {
            (Location::Host(to), Location::Host(from)) => {
                ferry_target_rt::copy::carry_out(&[as_move(to.0 as u64, from.0 as u64)]);
                Ok(())
            }
            (Location::Device(device, to), Location::Host(from)) => {
                device.transfer(device.ready()?, Some(shape.upload(to, from)), None)
            }
            (Location::Host(to), Location::Device(device, from)) => {
                device.transfer(device.ready()?, None, Some(shape.download(to, from)))
            }
            (Location::Device(device, to), Location::Device(other, from))
                if std::ptr::eq(device, other) =>
            {
                device.copy_within(as_move(to.0, from.0))
            }
            (dst, src) => copy_through_host(dst, src, shape),
        }
    }
}

unsafe fn copy_through_host(dst: Location, src: Location, shape: Rows) -> Result<(), Error> {
    let len = shape.len.min(BOUNCE);
    let rows = shape.rows.min(BOUNCE / len);
    let mut buffer = Vec::<u8>::with_capacity(len * rows);
    let between = Location::Host(HostAddr::of(buffer.as_mut_ptr()));
    for row in (0..shape.rows).step_by(rows) {
        for start in (0..shape.len).step_by(len) {
            let part =
                Rows { len: len.min(shape.len - start), rows: rows.min(shape.rows - row), ..shape };
            // SAFETY: the part lies inside both of the caller's ranges, and fits the buffer.
            unsafe {
                copy(
                    between,
                    src.plus(row * shape.src_pitch + start),
                    Rows { dst_pitch: len, ..part },
                )?;
                copy(
                    dst.plus(row * shape.dst_pitch + start),
                    between,
                    Rows { src_pitch: len, ..part },
                )?;
            }
        }
    }
    Ok(())
}

/// Sets `len` bytes to `value`.
///
/// # Safety
/// The range is live.
pub unsafe fn fill(dst: Location, value: u8, len: usize) -> Result<(), Error> {
    // SAFETY: the caller's promise.
    let work = || unsafe { fill_by_doubling(dst, value, len) };
    let Location::Device(device, addr) = dst else { return work() };
    observe::routine(device, &Origin::of(Kind::Fill), |_| Step::Fill { addr, len, value }, work)
}

unsafe fn fill_by_doubling(dst: Location, value: u8, len: usize) -> Result<(), Error> {
    if let Location::Host(host) = dst.simplify(len, len)? {
        // SAFETY: the caller's promise.
        unsafe { host.as_ptr::<u8>().write_bytes(value, len) };
        return Ok(());
    }
    let seed = vec![value; len.min(64 << 10)];
    // SAFETY: each copy stays in the range, and doubles the part that is set.
    unsafe {
        copy(dst, Location::Host(HostAddr::of(seed.as_ptr())), Rows::one(seed.len()))?;
        let mut done = seed.len();
        while done < len {
            copy(dst.plus(done), dst, Rows::one(done.min(len - done)))?;
            done *= 2;
        }
    }
    Ok(())
}

impl Device {
    /// # Safety
    /// Both sides of each transfer are live.
    pub(super) unsafe fn transfer(
        &self,
        started: &Started,
        upload: Option<Transfer>,
        download: Option<Transfer>,
    ) -> Result<(), Error> {
        with_workspace(|Workspace { plan, scratch }| {
            plan.transfers.uploads.extend(upload);
            plan.transfers.downloads.extend(download);
            // SAFETY: the caller's promise.
            unsafe { self.execute(started, &mut plan.transfers, None, scratch, &[]) }
        })
    }

    unsafe fn copy_within(&'static self, one: Move) -> Result<(), Error> {
        let outcome = self.ready()?.backend.with_queue(false, &mut |queue| {
            let table = queue.staging().cast::<Move>();
            // SAFETY: the staging is aligned and ours until the wait; the rest is the caller's promise.
            unsafe {
                table.write(one);
                queue.copy(&[one], table.as_ptr() as u64)?;
            }
            queue.wait()
        });
        outcome.map_err(|error| self.failure(error))
    }
}
