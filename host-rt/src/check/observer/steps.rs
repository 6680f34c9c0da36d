//! A call's copies, allocations and launches.

use std::ops::Range;

use super::Current;
use super::Work;
use crate::backend::Space;
use crate::check::State;
use crate::check::finding::{Action, Facts, Finding, Kind, Storage};
use crate::check::ledger::rows;
use crate::observe::Step;
use crate::plan::POINTER;
use crate::{Device, Error, Item, Label, Location, MapFlags, Transfer};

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
    pub fn before(&mut self, step: &Step<'_>) -> Result<(), Error> {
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

    pub fn read_sightings(&mut self) {
        let (ledger, mut scene) = self.parts();
        ledger.read_sightings(&mut scene);
    }

    pub fn after(&mut self, step: &Step<'_>) {
        let State { ledgers, log, .. } = self.state;
        for_each_written(step, self.call.device, |device, address, len| {
            ledgers.get_mut(&device).into_iter().for_each(|ledger| ledger.written(address, len));
        });
        if let Step::Download { transfers } = *step {
            let others =
                ledgers.iter_mut().filter(|(number, _)| **number != self.call.device.number());
            for (_, other) in others {
                transfers.iter().for_each(|transfer| other.fetched_elsewhere(transfer));
            }
        }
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
}
