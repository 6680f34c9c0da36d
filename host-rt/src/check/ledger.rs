//! One device's memory and mappings, kept in step with what the engine does to them.

use std::collections::BTreeMap;
use std::ops::Range;

use ferry_abi::check::mark;

use super::finding::{Gap, Log, Storage};
use super::heap::Heap;
use super::mirror::Mirror;
use super::names::Owner;
use super::view::View;
use crate::Transfer;
use crate::observe::Patch;
use crate::plan::POINTER;

/// Of a range that nothing has sent, only so much is poisoned, since that takes the memory.
const MOST_UNSET: usize = 1 << 30;

pub struct Ledger {
    pub heap: Heap,
    /// By host address.
    pub mirrors: BTreeMap<usize, Box<Mirror>>,
    /// The host addresses of globals and of associated ranges, by device address.
    pub ties: BTreeMap<u64, usize>,
    pub launches: u64,
    /// The last launch before which a mapping went without its comparison.
    pub lapse: u64,
}

/// The host and device address of each row.
pub fn rows(transfer: &Transfer) -> impl Iterator<Item = (usize, u64)> {
    let Transfer { host, device, host_pitch, device_pitch, .. } = *transfer;
    (0..transfer.rows)
        .map(move |row| (host.0 + row * host_pitch, device.plus(row * device_pitch).0))
}

impl Ledger {
    pub fn new(heap: Heap) -> Self {
        let (mirrors, ties, launches, lapse) = Default::default();
        Self { heap, mirrors, ties, launches, lapse }
    }

    /// Nothing is known of a constant, since it has no marks.
    pub fn add(&mut self, owner: Owner, is_tied: bool) -> Option<&mut Mirror> {
        let view = self.heap.view(owner.device, owner.len)?;
        let mirror = Mirror::new(owner, view, self.heap.addresses(), self.launches);
        if is_tied {
            self.ties.insert(owner.device, owner.host);
        } else {
            self.heap.slot(owner.device)?.owner = Some(owner);
        }
        Some(self.mirrors.entry(owner.host).insert_entry(Box::new(mirror)).into_mut())
    }

    pub fn remove(&mut self, host: usize) -> Option<Box<Mirror>> {
        let mirror = self.mirrors.remove(&host)?;
        self.ties.remove(&mirror.owner.device);
        Some(mirror)
    }

    pub fn meeting(&mut self, host: Range<usize>) -> impl Iterator<Item = &mut Mirror> {
        let earlier = self.mirrors.range_mut(..host.end).rev().map(|(_, mirror)| &mut **mirror);
        earlier.take_while(move |mirror| mirror.host().end > host.start)
    }

    /// The live mapping that holds a device address.
    pub fn mirror_at(&mut self, address: u64) -> Option<&mut Mirror> {
        let holds = |host: &usize| {
            let owner = self.mirrors.get(host).map(|mirror| mirror.owner);
            owner.is_some_and(|owner| address.wrapping_sub(owner.device) < owner.len as u64)
        };
        let tied = self.ties.range(..=address).next_back().map(|(_, host)| *host).filter(holds);
        let host = tied.or_else(|| Some(self.heap.slot(address)?.owner?.host))?;
        let mirror = self.mirrors.get_mut(&host)?;
        (address.wrapping_sub(mirror.owner.device) < mirror.owner.len as u64).then_some(mirror)
    }

    pub fn unset(&mut self, address: u64, len: usize, log: &mut Log) {
        if len > MOST_UNSET {
            log.admit(Gap::HugeOutput);
        }
        self.heap.stain(address);
        self.heap.view(address, len.min(MOST_UNSET)).into_iter().for_each(View::unset);
    }

    /// Marks a new mapping as holding nothing, unless all of it has been sent.
    pub fn settle(&mut self, host: usize, log: &mut Log) {
        if let Some(mirror) = self.mirrors.get_mut(&host)
            && std::mem::take(&mut mirror.is_fresh)
            && let Owner { clause, device, len, .. } = mirror.owner
            && !self.heap.spares(len, clause.uses())
        {
            self.unset(device, len, log);
        }
    }

    pub fn before_write(&mut self, address: u64, len: usize, log: &mut Log) {
        let partly_sent =
            self.mirror_at(address).filter(|one| one.is_fresh && len != one.owner.len);
        if let Some(host) = partly_sent.map(|mirror| mirror.owner.host) {
            self.settle(host, log);
        }
    }

    /// The engine has written device memory.
    pub fn written(&mut self, address: u64, len: usize) {
        if let Some(mirror) = self.mirror_at(address) {
            let start = (address - mirror.owner.device) as usize;
            mirror.was_sent = true;
            mirror.level(start..mirror.owner.len.min(start + len));
            if std::mem::take(&mut mirror.is_fresh) {
                return;
            }
        }
        // Only forbidden marks stay.
        for mark in self.heap.view(address, len).map_or(&mut [][..], View::marks) {
            *mark *= u8::from(*mark & mark::FORBIDDEN != 0);
        }
    }

    pub fn patched(&mut self, Patch { at, value }: Patch) {
        self.written(at.0, POINTER);
        if let Some(mirror) = self.mirror_at(at.0) {
            mirror.attach((at.0 - mirror.owner.device) as usize, value.0);
        }
    }

    pub fn downloaded(&mut self, host: usize, address: u64, len: usize) {
        if let Some(mirror) = self.mirror_at(address)
            && host.wrapping_sub(mirror.owner.host) as u64 == address - mirror.owner.device
        {
            mirror.downloaded(mirror.offsets(&(host..host + len)));
        }
    }

    pub fn fetched_elsewhere(&mut self, transfer: &Transfer) {
        for host in rows(transfer).map(|(start, _)| start..start + transfer.len) {
            self.meeting(host.clone()).for_each(|one| one.fetched_elsewhere(one.offsets(&host)));
        }
    }

    pub fn globals(&self) -> impl Iterator<Item = usize> {
        let is_global = |host: &usize| {
            self.mirrors
                .get(host)
                .is_some_and(|one| one.owner.clause.value.storage == Storage::Global)
        };
        self.ties.values().copied().filter(is_global)
    }
}
