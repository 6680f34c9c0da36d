//! The mapping table. It decides what a construct must do, and never touches a device.
//!
//! A construct goes through [`Table::claim`], gets its allocations, then goes through
//! [`Table::plan_entry`], [`Table::plan_exit`] and [`Table::settle`]. Between those steps the table
//! can be unlocked: what a plan uses is pinned, and what it fills or empties is busy.

mod claim;
mod copies;
mod entry;
mod resident;
mod starts;
#[cfg(test)]
mod tests;

pub use copies::LONGEST_DESCRIPTOR;
use entry::EntryId;
pub use entry::{Entry, Lifetime};
pub use resident::Epoch;

use crate::address_map::AddressMap;
use crate::plan::{POINTER, Plan};
use crate::{DeviceAddr, Error, HostAddr, Item, Label, MapFlags};

#[derive(Default)]
pub struct Table {
    entries: Vec<Entry>,
    vacant: Vec<EntryId>,
    by_begin: starts::Starts,
    /// The attached pointers, by host address.
    pointers: AddressMap<Attachment>,
    /// Entries found lately, by a hash of the address asked for. Stale ones do no harm.
    recent: Recent,
    passes: u64,
    unsettled_plans: usize,
    epoch: Epoch,
    leases: usize,
    /// Unified shared memory: data that is not mapped is used where it is.
    pub shares_host_memory: bool,
}

#[derive(Clone, Copy)]
struct Attachment {
    value: DeviceAddr,
    /// The fingerprint of the rest of its descriptor on the device, or zero.
    bounds: u64,
}

struct Recent([EntryId; 256]);

impl Default for Recent {
    fn default() -> Self {
        Self([0; 256])
    }
}

impl Recent {
    fn of(&mut self, address: HostAddr) -> &mut EntryId {
        &mut self.0[(address.0 >> 6).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56]
    }
}

/// What a plan holds in the table until it settles.
#[derive(Default)]
pub struct Claims {
    id: u64,
    uses: Vec<Use>,
    links: Vec<Link>,
    /// For each of the plan's allocations, the entry that it is for, if it is not private.
    owners: Vec<Option<EntryId>>,
    pinned: Vec<EntryId>,
    written: Vec<EntryId>,
}

/// An item's range and the entry that serves it.
#[derive(Clone, Copy)]
struct Use {
    item: u32,
    entry: EntryId,
}

/// An item's pointer, the entry that holds it and the entry that it points into.
#[derive(Clone, Copy)]
struct Link {
    item: u32,
    holder: Option<EntryId>,
    pointee: Option<EntryId>,
}

impl Claims {
    /// Whether other plans may have to wait for this one.
    pub fn blocks_others(&self) -> bool {
        !self.written.is_empty()
    }
}

impl Table {
    fn entry(&self, id: EntryId) -> &Entry {
        &self.entries[id as usize]
    }

    fn entry_mut(&mut self, id: EntryId) -> &mut Entry {
        &mut self.entries[id as usize]
    }

    /// The lowest entry that shares a byte with a range that is not empty.
    fn first_overlap(&mut self, begin: HostAddr, len: usize) -> Option<EntryId> {
        let guess = *self.recent.of(begin);
        if self.entries.get(guess as usize).is_some_and(|entry| entry.contains(begin, 1)) {
            return Some(guess);
        }
        let reaches = |(_, id): &(usize, EntryId)| self.entry(*id).end() > begin.0;
        let (start, last) = self.by_begin.at_or_before(begin.0 + len - 1).filter(reaches)?;
        if start <= begin.0 {
            *self.recent.of(begin) = last;
            return Some(last);
        }
        let earlier = self.by_begin.at_or_before(begin.0).filter(reaches);
        earlier.or_else(|| self.by_begin.at_or_after(begin.0)).map(|(_, id)| id)
    }

    /// The entry that a pointer belongs to: one that holds its target, or one whose range, extended
    /// to its base address, does.
    fn pointed_into(&mut self, pointer: HostAddr) -> Option<EntryId> {
        if pointer.0 == 0 || pointer.0 == usize::MAX {
            return None;
        }
        self.first_overlap(pointer, 1).or_else(|| {
            let before = self.by_begin.at_or_before(pointer.0).map(|(_, id)| id);
            let after = self.by_begin.at_or_after(pointer.0).map(|(_, id)| id);
            let before = before.filter(|id| pointer < self.entry(*id).base);
            after.filter(|id| pointer >= self.entry(*id).base).or(before)
        })
    }

    fn insert(&mut self, entry: Entry) -> EntryId {
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.entries.push(Entry::default());
            self.entries.len() as EntryId - 1
        });
        self.by_begin.insert(entry.begin.0, id);
        *self.recent.of(entry.begin) = id;
        *self.entry_mut(id) = entry;
        id
    }

    fn remove(&mut self, id: EntryId) {
        let Entry { begin, len, has_pointers, .. } = *self.entry(id);
        if has_pointers {
            self.pointers.remove_range(begin.0..begin.0 + len);
        }
        self.by_begin.remove(begin.0);
        self.entry_mut(id).len = 0;
        self.vacant.push(id);
    }

    /// Whether another plan is still filling or emptying something that the items touch.
    pub fn must_wait(&mut self, items: &[Item]) -> bool {
        let mapped = |item: &&Item| !item.has(MapFlags::LITERAL | MapFlags::PRIVATE);
        self.meets_lease(items)
            || self.unsettled_plans > 0
                && items.iter().filter(mapped).any(|item| {
                    let len = if item.has(MapFlags::ATTACH) { 0 } else { item.extent() };
                    self.is_busy(item.begin, len)
                        || (item.pointer.0 != 0 && self.is_busy(item.pointer, POINTER))
                })
    }

    fn is_busy(&mut self, mut begin: HostAddr, len: usize) -> bool {
        if len == 0 {
            return self.pointed_into(begin).is_some_and(|id| self.entry(id).is_busy());
        }
        let end = begin.0 + len;
        while begin.0 < end
            && let Some(id) = self.first_overlap(begin, end - begin.0)
        {
            if self.entry(id).is_busy() {
                return true;
            }
            begin = HostAddr(self.entry(id).end());
        }
        false
    }

    /// Tells the table that the plan's copies to the device have finished.
    pub fn uploaded(&mut self, plan: &mut Plan) {
        for id in plan.claims.written.drain(..) {
            self.entries[id as usize].writers -= 1;
        }
    }

    /// Ends a plan whose copies have all finished, and adds the memory it frees to its releases.
    pub fn settle(&mut self, plan: &mut Plan) {
        self.uploaded(plan);
        for id in plan.claims.pinned.drain(..) {
            let entry = self.entry_mut(id);
            entry.pins -= 1;
            if entry.pins == 0 && entry.is_ending() {
                plan.releases.extend(entry.block);
                self.remove(id);
            }
        }
        plan.releases.extend(plan.allocations.drain(..).filter_map(|unused| unused.block));
        plan.claims.uses.clear();
        plan.claims.links.clear();
        plan.claims.owners.clear();
        self.unsettled_plans -= 1;
    }

    /// The mapping that holds a host address.
    pub fn lookup(&mut self, host: HostAddr) -> Option<&Entry> {
        let id = self.first_overlap(HostAddr(host.0.min(usize::MAX - 1)), 1)?;
        Some(self.entry(id)).filter(|entry| !entry.is_ending())
    }

    /// The mappings that a plan uses, each with whether the plan made it.
    pub fn claimed<'a>(&'a self, claims: &'a Claims) -> impl Iterator<Item = (&'a Entry, bool)> {
        let entries = claims.pinned.iter().map(|id| self.entry(*id));
        entries.map(|entry| (entry, entry.creator == claims.id))
    }

    pub fn mappings(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.len > 0)
    }

    /// Maps a range to memory that the table does not own, until [`Self::unbind`].
    ///
    /// Tells whether it is new; binding the same addresses again changes nothing.
    pub fn bind(
        &mut self,
        item: &Item,
        device: DeviceAddr,
        lifetime: Lifetime,
    ) -> Result<bool, Error> {
        let Item { base, begin, len, label, .. } = *item;
        let Some(id) = self.first_overlap(begin, len) else {
            let entry = Entry { base, begin, len, label, ..Entry::default() };
            self.insert(Entry { device, span: device, lifetime, ..entry });
            return Ok(true);
        };
        let entry = self.entry(id);
        if (entry.begin, entry.len, entry.device) == (begin, len, device) {
            return Ok(false);
        }
        let (asked, mapped) = (crate::Named::of(item), entry.named());
        Err(Error::Other(format!("{asked} overlaps the mapping of {mapped}; end that one first")))
    }

    pub fn unbind(&mut self, begin: HostAddr, lifetime: Lifetime) -> Result<(), Error> {
        let refuse = |why: &str| Err(Error::Other(format!("{begin} {why}")));
        let found = self.by_begin.at_or_before(begin.0).filter(|(start, _)| *start == begin.0);
        let Some((_, id)) = found.filter(|(_, id)| self.entry(*id).lifetime == lifetime) else {
            return refuse("is not the start of a range that was associated with device memory");
        };
        let entry = self.entry_mut(id);
        if lifetime == Lifetime::Associated && entry.counts[1] > 0 {
            return refuse("is held by an ompx_hold map; end that construct first");
        }
        (entry.lifetime, entry.counts, entry.implied) = (Lifetime::Counted, [0, 0], 0);
        if entry.pins == 0 {
            self.remove(id);
        }
        self.epoch.0 += 1;
        Ok(())
    }

    /// An empty table, in which nothing that was surveyed in this one counts as resident.
    pub fn successor(&self) -> Self {
        Self { epoch: Epoch(self.epoch.0 + 1), ..Self::default() }
    }

    /// Labels point into programs, so they go when one does.
    pub fn forget_labels(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.label = Label::default());
        // Its regions go too, and others may take their addresses.
        self.epoch.0 += 1;
    }
}
