//! The start and the end of a call's mappings.

use super::Work;
use crate::check::finding::{Action, Facts, Finding, Kind, Storage};
use crate::check::names::Owner;
use crate::check::{State, allocations, notes};
use crate::observe::{self, Interface, Mapping};
use crate::{Error, Item, MapFlags, Named};

/// So many first mappings of a clause are examined for notes when they end.
const NOTED_ENDS: u64 = 2;

impl Work<'_> {
    fn mapping_owner(&mut self, mapping: &Mapping, item: Option<&Item>, storage: Storage) -> Owner {
        let Item { flags, pointer, .. } = item.copied().unwrap_or_default();
        let Mapping { base, begin, len, label, device, .. } = *mapping;
        self.owner(
            &Item { base, label, pointer, ..Item::new(begin, len, flags) },
            device.0,
            storage,
        )
    }

    pub fn add_new_globals(&mut self) {
        let number = self.call.device.number();
        for (host, mapping) in self.state.new_globals.remove(&number).into_iter().flatten() {
            let owner = self.mapping_owner(&mapping, None, Storage::Global);
            let State { ledgers, initial_values, .. } = self.state;
            if let Some(mirror) = ledgers.get_mut(&number).and_then(|one| one.add(owner, true)) {
                let initial = initial_values.get(&host).filter(|value| value.len() == owner.len);
                mirror.watch_global(initial.map(|value| &**value));
            }
        }
    }

    /// Refuses a clause that names more than the host has.
    pub fn check_range(&mut self, item: &Item) -> Result<(), Error> {
        let makes = item.has(MapFlags::ACQUIRE) && self.call.origin.interface != Interface::Intel;
        let copies = item.has(MapFlags::TO | MapFlags::FROM);
        if item.len == 0
            || item.has(MapFlags::LITERAL | MapFlags::ATTACH | MapFlags::IMPLICIT)
            || !(makes || copies)
        {
            return Ok(());
        }
        let site = self.current.site;
        let refusal = match allocations::holding(item.begin.0, false).map(|extent| extent.range) {
            Some(object) if item.extent() > object.end - item.begin.0 => {
                let owner = self.owner(item, 0, Storage::Mapped);
                let (offset, size) = ((item.begin.0 - object.start) as i64, object.len() as u64);
                let facts = Facts {
                    action: Action::Map,
                    offset,
                    size,
                    ..owner.facts(0, item.extent() as u64)
                };
                self.state.log.add((Kind::OutOfBounds, owner.clause.key(), 0), 0, || Finding {
                    access: site.value.clone(),
                    ..Finding::new(Kind::OutOfBounds, &owner.clause.value, facts)
                });
                "is longer than its host allocation"
            }
            None if copies
                && self
                    .state
                    .report_device_pointer(item.begin.0, Action::Map, || site.value.clone()) =>
            {
                "is device memory, which cannot be mapped"
            }
            _ => return Ok(()),
        };
        self.state.log.stop();
        Err(Error::Other(format!("{} {refusal}", Named::of(item))))
    }

    pub fn mapped(&mut self, mappings: &[Mapping]) {
        let mut next = 0;
        for mapping in mappings {
            self.current.named.push(mapping.begin.0);
            if mapping.is_new {
                self.current.fresh.push(mapping.begin.0);
                let item = self.call.item_at(mapping.begin, next).inspect(|index| next = *index);
                let owner = self.mapping_owner(
                    mapping,
                    item.map(|index| &self.call.items[index]),
                    Storage::Mapped,
                );
                self.ledger()
                    .add(owner, false)
                    .into_iter()
                    .for_each(|mirror| mirror.is_fresh = true);
            }
        }
        for item in self.call.items.iter().filter(|item| item.has(MapFlags::PRIVATE)) {
            let address = item.device.plus(item.begin.0.wrapping_sub(item.base.0)).0;
            let owner = self.owner(item, address, Storage::Private);
            let site = self.current.site;
            if let Some(slot) = self.ledger().heap.slot(address) {
                (slot.owner, slot.ended) = (Some(owner), Some(site));
            }
        }
    }

    pub fn settle(&mut self) {
        let State { ledgers, log, .. } = self.state;
        let Some(ledger) = ledgers.get_mut(&self.call.device.number()) else { return };
        for host in self.current.fresh.drain(..) {
            ledger.settle(host, log);
        }
    }

    pub fn unmapping(&mut self, mappings: &[Mapping]) {
        self.settle();
        if self.call.origin.kind != observe::Kind::Region
            && mappings.iter().any(|one| one.is_new || one.ends)
        {
            self.ledger().heap.announce();
        }
        let (call, site) = (self.call, self.current.site);
        let (ledger, mut scene) = self.parts();
        for mapping in mappings {
            if mapping.ends
                && let Some(mut mirror) = ledger.remove(mapping.begin.0)
            {
                ledger.read_canaries(mapping.device.0, &mut scene);
                ledger
                    .heap
                    .slot(mapping.device.0)
                    .into_iter()
                    .for_each(|slot| slot.ended = Some(site));
                if mirror.owner.clause.count_use() < NOTED_ENDS && !scene.log.body.has_stopped {
                    let returns = |item: &Item| {
                        item.has(MapFlags::FROM) && mirror.host().contains(&item.begin.0)
                    };
                    let was_returned = call.items.iter().any(returns);
                    notes::ended(&mut mirror, was_returned, site, scene.log);
                }
            } else if let Some(mirror) = ledger.mirrors.get_mut(&mapping.begin.0) {
                mirror.references = mapping.count;
                if !mirror.is_watched() {
                    mirror.watch();
                    // An Intel region can make a mapping, write to it and keep it.
                    if mirror.launch.1.is_some() {
                        mirror.close_pages();
                    }
                    ledger.heap.stain(mapping.device.0);
                }
            }
        }
    }
}
