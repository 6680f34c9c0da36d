//! Follows the engine's calls.

use std::ops::Range;

use super::blame::Scene;
use super::finding::{Action, Facts, Finding, Gap, Kind, Storage};
use super::launch::FEW;
use super::ledger::{Ledger, rows};
use super::lock::this_thread;
use super::names::{Names, Owner, Site};
use super::{STATE, State, allocations, notes, stepping};
use crate::backend::{Module, Space};
use crate::observe::{self, Call, Interface, Mapping, Observer, Outcome, Step};
use crate::plan::POINTER;
use crate::{
    Device, DeviceKind, Error, Image, Item, Label, Location, MapFlags, Named, Program, Transfer,
};

/// After so many first runs of a construct, the host is followed step by step.
const STEPPED_RUNS: u64 = 2;
/// So many first mappings of a clause are examined for notes when they end.
const NOTED_ENDS: u64 = 2;

pub struct Checker;

/// A call that is under way.
pub struct Current {
    site: Site,
    earlier_runs: u64,
    /// The host addresses of its mappings, and of those that its kernel can reach.
    named: Vec<usize>,
    reach: Vec<usize>,
    /// Those that it has made, until their marks are set.
    fresh: Vec<usize>,
}

struct Work<'a> {
    state: &'a mut State,
    current: &'a mut Current,
    call: &'a Call<'a>,
}

fn work<T>(call: &Call<'_>, work: impl FnOnce(&mut Work<'_>) -> T) -> Option<T> {
    let with_state = |state: &mut State| {
        state.ledgers.get(&call.device.number())?;
        let mut current = state.calls.get_mut(&this_thread())?.pop()?;
        let result = work(&mut Work { state, current: &mut current, call });
        state.calls.entry(this_thread()).or_default().push(current);
        Some(result)
    };
    STATE.with(with_state)?
}

impl Observer for Checker {
    fn loaded(&self, device: &Device, image: &Image, _: &dyn Module) {
        STATE.with(|state| {
            state.images.add(image);
            state.unseen_globals.insert(device.number());
        });
    }

    fn unloading(&self, device: &Device, program: &Program) {
        STATE.with(|state| {
            state.names = Names::default();
            if let Some(ledger) = state.ledgers.get_mut(&device.number()) {
                program.globals.iter().for_each(|global| drop(ledger.remove(global.host.0)));
            }
        });
    }

    fn begin(&self, call: &Call<'_>) -> Result<(), Error> {
        stepping::stop();
        if call.device.info().kind != DeviceKind::Emu {
            STATE.with(|state| state.log.admit(Gap::SharedMemory));
            return Ok(());
        }
        let window = call.device.backend()?.window();
        let has_new_globals = STATE.with(|state| {
            let site = state.names.site(call.origin);
            let [named, reach, fresh] = state.spare_lists.pop().unwrap_or_default();
            let current = Current { site, earlier_runs: site.count_use(), named, reach, fresh };
            state.calls.entry(this_thread()).or_default().push(current);
            state.ledger(call.device, window).map(drop)?;
            Ok::<_, Error>(state.unseen_globals.remove(&call.device.number()))
        });
        if has_new_globals.transpose()? == Some(true) {
            let mappings = call.device.globals();
            work(call, |work| mappings.iter().for_each(|mapping| work.add_global(mapping)));
        }
        work(call, |work| call.items.iter().try_for_each(|item| work.check_range(item)))
            .unwrap_or(Ok(()))
    }

    fn mapped(&self, call: &Call<'_>, mappings: &[Mapping]) {
        work(call, |work| work.mapped(mappings));
    }

    fn before(&self, call: &Call<'_>, step: &Step<'_>) -> Result<(), Error> {
        work(call, |work| work.before(step)).unwrap_or(Ok(()))
    }

    fn after(&self, call: &Call<'_>, step: &Step<'_>, error: Option<&Error>) {
        work(call, |work| {
            match error {
                None => work.after(step),
                Some(Error::Lost { .. }) => {
                    work.read_sightings();
                    work.state.log.stop();
                }
                Some(_) => {}
            }
            work.state.let_go();
        });
    }

    fn unmapping(&self, call: &Call<'_>, mappings: &[Mapping]) {
        work(call, |work| work.unmapping(mappings));
    }

    fn end(&self, call: &Call<'_>, outcome: Outcome<'_>) {
        let steps = work(call, |work| {
            let steps = (matches!(outcome, Outcome::Done) && work.is_exposed())
                .then(|| work.state.pace.steps());
            work.current.named.clear();
            steps
        });
        STATE.with(|state| {
            let current = state.calls.get_mut(&this_thread()).and_then(Vec::pop);
            state.spare_lists.extend(current.map(|one| [one.named, one.reach, one.fresh]));
        });
        if let Some(steps) = steps.flatten() {
            stepping::follow_from(call.origin.return_address(), steps);
        }
    }

    fn finish(&self) {
        stepping::stop();
        STATE.with(|State { ledgers, log, is_forked, .. }| {
            if *is_forked && ledgers.is_empty() {
                return;
            }
            for ledger in ledgers.values_mut() {
                ledger.admit_gaps(log);
                if !log.body.has_stopped {
                    ledger.note_leftovers(log);
                }
                ledger.mirrors.values_mut().for_each(|mirror| mirror.host_freed());
            }
            log.save();
        });
    }
}

fn host_range(transfer: &Transfer) -> Range<usize> {
    transfer.host.0
        ..transfer.host.0.saturating_add((transfer.rows - 1) * transfer.host_pitch + transfer.len)
}

/// The rows of device memory that a step writes.
fn for_each_written(step: &Step<'_>, own: &Device, mut visit: impl FnMut(u32, u64, usize)) {
    match *step {
        Step::Upload { transfers, .. } => {
            for transfer in transfers {
                rows(transfer).for_each(|(_, address)| visit(own.number(), address, transfer.len));
            }
        }
        Step::Copy { dst: Location::Device(device, start), shape, .. } => {
            (0..shape.rows).for_each(|row| {
                visit(device.number(), start.plus(row * shape.dst_pitch).0, shape.len)
            });
        }
        Step::Fill { addr, len, .. } => visit(own.number(), addr.0, len),
        _ => {}
    }
}

impl Work<'_> {
    fn ledger(&mut self) -> &mut Ledger {
        self.parts().0
    }

    fn parts(&mut self) -> (&mut Ledger, Scene<'_>) {
        let State { ledgers, images, log, .. } = self.state;
        let ledger = ledgers.get_mut(&self.call.device.number()).expect("the call has begun");
        (ledger, Scene { call: self.call, site: self.current.site, images, log })
    }

    fn owner(&mut self, item: &Item, device: u64, storage: Storage) -> Owner {
        let State { names, log, .. } = self.state;
        let mut clause = names.clause(self.call, self.current.site, item, storage);
        if storage == Storage::Mapped {
            clause = names.locate(clause, item, log);
        }
        let is_mapping = matches!(storage, Storage::Mapped | Storage::Global);
        let lead = item.begin.0.saturating_sub(item.base.0);
        Owner {
            clause,
            device,
            len: item.extent(),
            host: if is_mapping { item.begin.0 } else { 0 },
            lead,
        }
    }

    fn mapping_owner(&mut self, mapping: &Mapping, item: Option<&Item>, storage: Storage) -> Owner {
        let Item { flags, pointer, .. } = item.copied().unwrap_or_default();
        let Mapping { base, begin, len, label, device, .. } = *mapping;
        self.owner(
            &Item { base, label, pointer, ..Item::new(begin, len, flags) },
            device.0,
            storage,
        )
    }

    fn add_global(&mut self, mapping: &Mapping) {
        if !self.ledger().mirrors.contains_key(&mapping.begin.0) {
            let owner = self.mapping_owner(mapping, None, Storage::Global);
            self.ledger().add(owner, true).into_iter().for_each(|mirror| mirror.watch_global());
        }
    }

    /// Refuses a clause that names more than the host has.
    fn check_range(&mut self, item: &Item) -> Result<(), Error> {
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

    fn mapped(&mut self, mappings: &[Mapping]) {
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

    fn settle(&mut self) {
        let State { ledgers, log, .. } = self.state;
        let Some(ledger) = ledgers.get_mut(&self.call.device.number()) else { return };
        for host in self.current.fresh.drain(..) {
            ledger.settle(host, log);
        }
    }

    fn before(&mut self, step: &Step<'_>) -> Result<(), Error> {
        let device = self.call.device;
        match *step {
            Step::Upload { transfers, .. } | Step::Download { transfers } => {
                for transfer in transfers {
                    if self.call.items.is_empty() {
                        self.check_copy(
                            device,
                            transfer.device.0,
                            (transfer.rows - 1) * transfer.device_pitch + transfer.len,
                        )?;
                        let place = || self.current.site.value.clone();
                        if self.state.report_device_pointer(transfer.host.0, Action::Copy, place) {
                            self.state.log.stop();
                            return Err(Error::Other(format!(
                                "{} is not the host's",
                                transfer.host
                            )));
                        }
                    }
                    self.state.hold(host_range(transfer));
                }
            }
            Step::Copy { dst, src, shape } => {
                for (end, pitch) in [(dst, shape.dst_pitch), (src, shape.src_pitch)] {
                    if let Location::Device(device, address) = end {
                        self.check_copy(device, address.0, (shape.rows - 1) * pitch + shape.len)?;
                    }
                }
            }
            Step::Fill { addr, len, .. } => self.check_copy(device, addr.0, len)?,
            Step::Free { addr, len: 0 } => self.check_use(device, addr.0, 0, Action::Free)?,
            Step::Free { addr, .. } => {
                let (ledger, mut scene) = self.parts();
                ledger.heap.announce();
                ledger.read_canaries(addr.0, &mut scene);
                ledger.heap.slot(addr.0).into_iter().for_each(|slot| slot.ended = Some(scene.site));
            }
            Step::Launch { args, .. } => {
                self.settle();
                let State { ledgers, log, pace, .. } = self.state;
                let Current { site, earlier_runs, named, reach, .. } = self.current;
                reach.clone_from(named);
                log.body.regions += 1;
                if let Some(ledger) = ledgers.get_mut(&device.number()) {
                    ledger.before_launch((site, *earlier_runs), reach, args, pace, log);
                }
            }
            _ => {}
        }
        let State { ledgers, log, .. } = self.state;
        let mut prepare = |device: u32, address: u64, len: usize| {
            ledgers
                .get_mut(&device)
                .into_iter()
                .for_each(|ledger| ledger.before_write(address, len, log));
        };
        for_each_written(step, device, &mut prepare);
        Ok(())
    }

    fn check_copy(&mut self, device: &Device, address: u64, len: usize) -> Result<(), Error> {
        self.check_use(device, address, len, Action::Copy)
    }

    /// Refuses a routine on device memory that is not there.
    fn check_use(
        &mut self,
        device: &Device,
        address: u64,
        len: usize,
        action: Action,
    ) -> Result<(), Error> {
        let (State { ledgers, log, .. }, site) = (&mut *self.state, self.current.site);
        let slot =
            ledgers.get_mut(&device.number()).and_then(|ledger| ledger.heap.nearest(address));
        let Some((slot, owner)) = slot.and_then(|slot| slot.owner.map(|owner| (slot, owner)))
        else {
            return Ok(());
        };
        let kind = match slot.used.end.checked_sub(address) {
            _ if slot.is_free => Kind::UseAfterFree,
            Some(room) if address >= slot.used.start && len as u64 <= room => return Ok(()),
            _ => Kind::OutOfBounds,
        };
        log.add((kind, owner.clause.key(), site.key() as u64), self.current.earlier_runs, || {
            Finding {
                access: site.value.clone(),
                ended: slot.ended.map(|site| site.value.clone()).unwrap_or_default(),
                ..Finding::new(
                    kind,
                    &owner.clause.value,
                    Facts { action, ..owner.facts(address, len as u64) },
                )
            }
        });
        Err(Error::NotDeviceMemory {
            device: device.to_string(),
            addr: crate::DeviceAddr(address),
            len,
        })
    }

    fn read_sightings(&mut self) {
        let (ledger, mut scene) = self.parts();
        ledger.read_sightings(&mut scene);
    }

    fn after(&mut self, step: &Step<'_>) {
        let State { ledgers, log, .. } = self.state;
        for_each_written(step, self.call.device, |device, address, len| {
            ledgers.get_mut(&device).into_iter().for_each(|ledger| ledger.written(address, len));
        });
        let Some(ledger) = ledgers.get_mut(&self.call.device.number()) else { return };
        match *step {
            Step::Upload { patches, .. } => {
                for patch in patches {
                    // The patch is in place, and must stay so if the rest is poisoned.
                    ledger.before_write(patch.at.0, POINTER, log);
                    let view = ledger.heap.view(patch.at.0, POINTER);
                    view.inspect(|view| view.bytes().copy_from_slice(&patch.value.0.to_le_bytes()));
                    ledger.patched(*patch);
                }
            }
            Step::Download { transfers } => {
                for transfer in transfers {
                    rows(transfer)
                        .for_each(|(host, address)| ledger.downloaded(host, address, transfer.len));
                }
            }
            Step::Launch { .. } => self.after_launch(),
            Step::Alloc { space: Space::Device, len, addr } => {
                ledger.heap.shorten(addr.0, len);
                ledger.heap.announce();
                ledger.unset(addr.0, len, log);
                let item = Item { len, label: Label::default(), ..Item::default() };
                let owner = self.owner(&item, addr.0, Storage::Allocated);
                self.ledger()
                    .heap
                    .slot(addr.0)
                    .into_iter()
                    .for_each(|slot| slot.owner = Some(owner));
            }
            Step::Associate { host, len, addr } if !ledger.mirrors.contains_key(&host.0) => {
                let owner =
                    self.owner(&Item::new(host, len, MapFlags::empty()), addr.0, Storage::Mapped);
                self.ledger().add(owner, true).into_iter().for_each(|mirror| mirror.watch());
            }
            Step::Disassociate { host } => drop(ledger.remove(host.0)),
            _ => {}
        }
    }

    fn after_launch(&mut self) {
        self.read_sightings();
        let named = std::mem::take(&mut self.current.named);
        let (ledger, mut scene) = self.parts();
        for host in &named {
            if let Some(address) = ledger.mirrors.get(host).map(|mirror| mirror.owner.device) {
                ledger.read_canaries(address, &mut scene);
            }
        }
        self.current.named = named;
        self.close_pages();
    }

    fn close_pages(&mut self) {
        let State { ledgers, log, pace, held, .. } = self.state;
        let is_busy = |pages: Range<usize>| {
            held.iter().any(|(_, held)| held.start < pages.end && pages.start < held.end)
        };
        if let Some(ledger) = ledgers.get_mut(&self.call.device.number()) {
            ledger.after_launch(&self.current.reach, is_busy, pace, log);
        }
    }

    fn unmapping(&mut self, mappings: &[Mapping]) {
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

    /// Whether the host could now read old values without a fault, after one of the call's first runs.
    fn is_exposed(&mut self) -> bool {
        if self.current.earlier_runs >= STEPPED_RUNS
            || self.call.origin.kind == observe::Kind::Alloc
        {
            return false;
        }
        let Some(Ledger { mirrors, .. }) = self.state.ledgers.get(&self.call.device.number())
        else {
            return false;
        };
        let is_exposed = match mirrors.len() {
            0..=FEW => mirrors.values().any(|mirror| mirror.launch.0 > 0 && mirror.is_exposed()),
            _ => self
                .current
                .named
                .iter()
                .filter_map(|host| mirrors.get(host))
                .any(|mirror| mirror.is_exposed()),
        };
        if is_exposed {
            self.state.log.admit(Gap::HostReads);
        }
        is_exposed
    }
}
