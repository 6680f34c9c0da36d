//! Memory that the program manages itself: allocations, and their ties to host addresses.

use super::Device;
use super::construct::{Workspace, with_workspace};
use crate::backend::Space;
use crate::observe::{self, Kind, Origin, Step};
use crate::plan::Allocation;
use crate::pool::Block;
use crate::ranges::{Ranges, Recent};
use crate::table::{Entry, Lifetime};
use crate::{DeviceAddr, DeviceError, Error, HostAddr, Item, MapFlags};

#[derive(Default)]
pub struct Allocations(Ranges<Record>);

#[derive(Clone, Copy)]
struct Record {
    space: Space,
    len: usize,
    block: Option<Block>,
}

impl Allocations {
    #[inline]
    fn holding(&self, addr: DeviceAddr) -> Option<(DeviceAddr, (Space, usize))> {
        thread_local!(static RECENT: Recent<(Space, usize)> = const { Recent::new() });
        let (range, found) =
            RECENT.with(|recent| self.0.holding(addr.0, recent, |one| (one.space, one.len)))?;
        Some((DeviceAddr(range.start), found))
    }

    /// The length of the allocation that starts at `addr`.
    fn len_at(&self, addr: DeviceAddr) -> Option<usize> {
        self.holding(addr).filter(|(start, _)| *start == addr).map(|(_, (_, len))| len)
    }

    /// False also while another thread is changing them.
    pub fn are_none(&self) -> bool {
        self.0.are_none()
    }

    pub fn is_pinned(&self, host: HostAddr, len: usize) -> bool {
        self.reaches(host, len) == Some(Space::Host)
    }

    fn reaches(&self, host: HostAddr, len: usize) -> Option<Space> {
        let addr = DeviceAddr(host.0 as u64);
        let (start, (space, whole)) = self.holding(addr)?;
        (len as u64 <= start.plus(whole).0 - addr.0).then_some(space)
    }
}

impl Device {
    pub fn alloc(&'static self, space: Space, len: usize) -> Result<DeviceAddr, Error> {
        let step =
            |addr: Option<&_>| Step::Alloc { space, len, addr: addr.copied().unwrap_or_default() };
        observe::routine(self, &Origin::of(Kind::Alloc), step, || self.add_allocation(space, len))
    }

    fn add_allocation(&'static self, space: Space, len: usize) -> Result<DeviceAddr, Error> {
        let (started, what) = (self.ready()?, || "an allocation".to_owned());
        let mut room = Allocation::for_range(0, HostAddr(256), HostAddr(256), len.max(64));
        if space == Space::Device {
            self.allocate(started, &mut room, &what)?;
        } else {
            room.addr = started.backend.alloc(space, len).map_err(|error| match error {
                DeviceError::OutOfMemory => self.out_of_memory(started, what(), len),
                other => self.failure(other),
            })?;
        }
        let record = Record { space, len, block: room.block };
        self.allocations.0.insert(room.addr.0..room.addr.plus(len.max(1)).0, record);
        Ok(room.addr)
    }

    /// Refuses a range that starts in an allocation from [`Self::alloc`] and ends past it.
    #[inline]
    pub fn check_range(&self, addr: DeviceAddr, len: usize) -> Result<(), Error> {
        match self.allocations.holding(addr) {
            Some((start, (_, whole))) if len as u64 > start.plus(whole).0 - addr.0 => {
                Err(Error::NotDeviceMemory { device: self.to_string(), addr, len })
            }
            _ => Ok(()),
        }
    }

    /// Whether `addr` is the start of a live allocation from [`Self::alloc`].
    pub fn owns(&self, addr: DeviceAddr) -> bool {
        self.allocations.len_at(addr).is_some()
    }

    /// # Safety
    /// Nothing uses the allocation any more.
    pub unsafe fn free(&'static self, addr: DeviceAddr) -> Result<(), Error> {
        let len = observe::is_on().then(|| self.allocations.len_at(addr));
        let step = |_: Option<&()>| Step::Free { addr, len: len.flatten().unwrap_or(0) };
        // SAFETY: the caller's promise.
        let work = || unsafe { self.remove_allocation(addr) };
        observe::routine(self, &Origin::of(Kind::Free), step, work)
    }

    unsafe fn remove_allocation(&'static self, addr: DeviceAddr) -> Result<(), Error> {
        let started = self.ready()?;
        let refuse =
            || Error::Other(format!("{addr} was not allocated on {self}, or has been freed"));
        let Record { space, len, block } = self.allocations.0.remove(addr.0).ok_or_else(refuse)?;
        let Some(block) = block else {
            // SAFETY: the record is that of a back-end allocation; the rest is the caller's promise.
            return unsafe { started.backend.free(space, addr, len) }
                .map_err(|error| self.failure(error));
        };
        with_workspace(|Workspace { plan, .. }| {
            plan.releases.push(block);
            self.release(started, &mut plan.releases);
        });
        Ok(())
    }

    /// Whether kernels can use this host range where it is.
    pub fn reaches(&self, host: HostAddr, len: usize) -> bool {
        self.info().shares_host_memory || self.allocations.reaches(host, len).is_some()
    }

    /// The space of the allocation from [`Self::alloc`] that holds an address.
    pub(crate) fn space_of(&self, addr: DeviceAddr) -> Option<Space> {
        self.allocations.holding(addr).map(|(_, (space, _))| space)
    }

    /// The device address that a host address is mapped to.
    pub fn lookup(&'static self, host: HostAddr) -> Result<Option<DeviceAddr>, Error> {
        self.with_mapping(host, |entry| entry.translate(host))
    }

    /// The mapping that holds a host address. It has no name, since that would allocate.
    pub fn mapping(&'static self, host: HostAddr) -> Result<Option<crate::trace::Row>, Error> {
        self.with_mapping(host, |entry| {
            crate::trace::Row::of(&Entry { label: Default::default(), ..*entry })
        })
    }

    /// Unlike [`Self::mapping`], it waits for nothing: the data may still be on its way.
    pub fn is_mapped(&self, host: HostAddr) -> bool {
        self.table.lock().lookup(host).is_some()
    }

    fn with_mapping<T>(
        &'static self,
        host: HostAddr,
        read: impl FnOnce(&Entry) -> T,
    ) -> Result<Option<T>, Error> {
        self.ready()?;
        let mut table = self.table.lock();
        while table.must_wait(&[Item::new(host, 1, MapFlags::empty())]) {
            self.table_changed.wait(&mut table);
        }
        Ok(table.lookup(host).map(read))
    }

    /// Every mapping, in the order of host addresses.
    pub fn mappings(&self) -> Vec<crate::trace::Row> {
        crate::trace::list(&self.table.lock())
    }

    /// Maps a host range to memory of the program's own, until [`Self::disassociate`].
    pub fn associate(
        &'static self,
        host: HostAddr,
        len: usize,
        device: DeviceAddr,
    ) -> Result<(), Error> {
        self.ready()?;
        if len == 0 || host.0.checked_add(len).is_none() {
            return Err(Error::Other(format!("{len} bytes at {host} are not a range of memory")));
        }
        let item = Item::new(host, len, MapFlags::empty());
        let step = |_: Option<&()>| Step::Associate { host, len, addr: device };
        observe::routine(self, &Origin::of(Kind::Associate), step, || {
            self.table.lock().bind(&item, device, Lifetime::Associated).map(drop)
        })
    }

    pub fn disassociate(&'static self, host: HostAddr) -> Result<(), Error> {
        let work = || self.table.lock().unbind(host, Lifetime::Associated);
        observe::routine(
            self,
            &Origin::of(Kind::Disassociate),
            |_| Step::Disassociate { host },
            work,
        )
    }
}
