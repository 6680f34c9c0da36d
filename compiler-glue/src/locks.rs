//! Counts the users of page-locked host ranges, for the plugin API and liboffload.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ferry_host_rt::{Device, Error, HostAddr};
use parking_lot::Mutex;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{len} bytes at {start} are not a range of memory")]
    NoRange { start: HostAddr, len: usize },
    #[error(
        "{len} bytes at {start} overlap a part of the {other_len} locked bytes at {other}; lock \
         the whole range first"
    )]
    Overlaps { start: HostAddr, len: usize, other: HostAddr, other_len: usize },
    #[error("{0} is not in locked memory, or has been unlocked already")]
    NotLocked(HostAddr),
    #[error(transparent)]
    Device(#[from] Error),
}

/// One device's locked ranges. They do not overlap.
#[derive(Default)]
pub struct Locks {
    ranges: Mutex<BTreeMap<HostAddr, Locked>>,
    count: AtomicUsize,
}

struct Locked {
    len: usize,
    users: usize,
}

impl Locks {
    pub fn is_empty(&self) -> bool {
        self.count.load(Relaxed) == 0
    }

    pub fn holds(&self, start: HostAddr, len: usize) -> bool {
        let ranges = self.ranges.lock();
        let before = ranges.range(..=start).next_back();
        before.is_some_and(|(at, one)| (start.0 - at.0).saturating_add(len) <= one.len)
    }

    /// A range inside a locked one becomes a further user of that.
    pub fn lock(
        &self,
        device: &'static Device,
        start: HostAddr,
        len: usize,
    ) -> Result<(), Refusal> {
        let end = start.0.checked_add(len).filter(|_| len > 0 && start.0 != 0);
        let end = HostAddr(end.ok_or(Refusal::NoRange { start, len })?);
        let mut ranges = self.ranges.lock();
        match ranges.range_mut(..end).next_back().filter(|(at, one)| at.plus(one.len) > start) {
            Some((at, one)) if *at <= start && end <= at.plus(one.len) => one.users += 1,
            Some((at, one)) => {
                return Err(Refusal::Overlaps { start, len, other: *at, other_len: one.len });
            }
            None => {
                set_locked(device, start, len, true)?;
                ranges.insert(start, Locked { len, users: 1 });
                self.count.store(ranges.len(), Relaxed);
            }
        }
        Ok(())
    }

    /// Takes any address in the range. Its last user unlocks it.
    pub fn unlock(&self, device: &'static Device, inside: HostAddr) -> Result<(), Refusal> {
        let mut ranges = self.ranges.lock();
        let found = ranges.range_mut(..=inside).next_back();
        let found = found.filter(|(at, one)| inside < at.plus(one.len));
        let (&start, one) = found.ok_or(Refusal::NotLocked(inside))?;
        one.users -= 1;
        if let Locked { len, users: 0 } = *one {
            ranges.remove(&start);
            self.count.store(ranges.len(), Relaxed);
            set_locked(device, start, len, false)?;
        }
        Ok(())
    }

    pub fn unlock_all(&self, device: &'static Device) -> Result<(), Error> {
        let ranges = std::mem::take(&mut *self.ranges.lock());
        self.count.store(0, Relaxed);
        ranges.into_iter().try_for_each(|(start, one)| set_locked(device, start, one.len, false))
    }
}

fn set_locked(device: &'static Device, at: HostAddr, len: usize, on: bool) -> Result<(), Error> {
    device.backend()?.set_locked(at.0, len, on).map_err(|error| device.failure(error))
}
