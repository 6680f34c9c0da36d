//! Turns what the coprocessor has seen into findings that name a variable.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use ferry_abi::check::{Sighting, mark};
use ferry_target_rt::check::access::WIDEST;
use rustc_hash::FxHashMap;

use super::finding::{Action, Clause, Facts, Finding, Kind, Log, Place, Route, Storage};
use super::ledger::Ledger;
use super::names::{Owner, Site};
use super::signals::readable;
use super::{allocations, pages};
use crate::observe::{Call, Code, report};
use crate::plan::POINTER;
use crate::{Image, MapFlags};

/// An access this far past a pointer into no known object is still taken to be through it.
const REACH: usize = 64 << 20;
/// How much of each variable is searched for the pointer.
const MOST_SEARCHED: usize = 16 << 20;

/// The loaded images by fingerprint. One goes to a file when a finding points into it.
#[derive(Default)]
pub struct Images(FxHashMap<u64, (Image, Option<String>)>);

impl Images {
    pub fn add(&mut self, image: &Image) {
        let fingerprint = ferry_target_rt::check::fingerprint(image.bytes());
        self.0.entry(fingerprint).or_insert_with(|| (image.clone(), None));
    }

    fn place(&mut self, fingerprint: u64, stack: &[u64]) -> Place {
        let file = self.0.get_mut(&fingerprint).and_then(|(image, file)| {
            if file.is_none() {
                let path = report::path(&format!("{fingerprint:x}"))?;
                std::fs::write(&path, image.bytes()).ok()?;
                *file = Some(path.file_name()?.to_string_lossy().into());
            }
            file.clone()
        });
        let known = stack.iter().take_while(|address| **address != 0);
        let stack = known.filter_map(|&address| Some(Code { file: file.clone()?, address }));
        Place { source: None, stack: stack.collect() }
    }
}

/// What is needed to judge a sighting.
pub struct Scene<'a> {
    pub call: &'a Call<'a>,
    pub site: Site,
    pub images: &'a mut Images,
    pub log: &'a mut Log,
}

impl Ledger {
    pub fn read_sightings(&mut self, scene: &mut Scene<'_>) {
        let board = self.heap.board();
        let (read, made) = (board.sightings_read.load(Relaxed), board.sightings_made.load(Acquire));
        for index in (0..made.wrapping_sub(read) as usize).take(board.sightings.len()) {
            self.judge(&board.sightings[(read as usize + index) % board.sightings.len()], scene);
        }
        if read != made {
            board.sightings_read.store(made, Release);
        }
    }

    fn judge(&mut self, sighting: &Sighting, scene: &mut Scene<'_>) {
        let (address, mark) = (sighting.address.load(Relaxed), sighting.mark.load(Relaxed) as u8);
        let (image, stack) =
            (sighting.image.load(Relaxed), sighting.code.each_ref().map(|code| code.load(Relaxed)));
        let code = stack[0] ^ stack[1] << 32;
        let action =
            if sighting.is_write.load(Relaxed) != 0 { Action::Write } else { Action::Read };
        let Scene { call, site, images, log } = scene;
        let mut complete = |finding: Finding| Finding {
            access: images.place(image, &stack),
            region: site.value.clone(),
            facts: Facts { action, ..finding.facts },
            ..finding
        };
        if let Some((owner, kind, ended)) = self.owner_of(address, mark) {
            log.add((kind, owner.clause.key(), image ^ code), self.launches, || {
                let facts = owner.facts(address, sighting.len.load(Relaxed));
                complete(Finding { ended, ..Finding::new(kind, &owner.clause.value, facts) })
            });
        } else if mark == mark::CRASHED && self.is_hosts(address as usize) {
            let key = (Kind::Unmapped, 0, image ^ code);
            log.add(key, 0, || complete(self.unmapped(address as usize, call, site)));
        }
    }

    fn owner_of(&mut self, address: u64, mark: u8) -> Option<(Owner, Kind, Place)> {
        let kind = match mark {
            mark::UNSET => Kind::Uninitialized,
            _ if mark::is_stale(mark) => Kind::StaleOnDevice,
            _ => Kind::OutOfBounds,
        };
        if let Some(mirror) = self.mirror_at(address).filter(|_| kind != Kind::OutOfBounds) {
            return Some((mirror.owner, kind, Place::default()));
        }
        let before = self.ties.range(..=address).next_back();
        let global = before.and_then(|(_, host)| Some(self.mirrors.get(host)?.owner));
        if let Some(owner) = global.filter(|owner| {
            let is_just_past = address - owner.device < (owner.len + WIDEST) as u64;
            mark == mark::OUTSIDE && owner.clause.value.storage == Storage::Global && is_just_past
        }) {
            return Some((owner, kind, Place::default()));
        }
        let slot = self.heap.nearest(address)?;
        slot.is_overrun |= kind == Kind::OutOfBounds;
        let kind = if slot.is_free { Kind::UseAfterFree } else { kind };
        Some((slot.owner?, kind, slot.ended.map(|site| site.value.clone()).unwrap_or_default()))
    }

    /// Finds the writes around a mapping that code without tests has made.
    pub fn read_canaries(&mut self, address: u64, Scene { site, log, .. }: &mut Scene<'_>) {
        if let Some(address) = self.heap.overrun(address)
            && let Some((owner, kind, _)) = self.owner_of(address, mark::OUTSIDE)
        {
            log.add((kind, owner.clause.key(), site.key() as u64), self.launches, || {
                let facts = Facts { action: Action::Write, ..owner.facts(address, 1) };
                Finding {
                    region: site.value.clone(),
                    ..Finding::new(kind, &owner.clause.value, facts)
                }
            });
        }
    }

    fn is_hosts(&mut self, address: usize) -> bool {
        address >= pages::PAGE
            && (self.meeting(address..address.saturating_add(1)).next().is_some()
                || readable(address, 1).is_some())
    }

    fn unmapped(&mut self, address: usize, call: &Call<'_>, site: Site) -> Finding {
        let object = allocations::holding(address, false).map(|extent| extent.range);
        // Pointers into the same object count even if they point past the access.
        let distance = |pointer: usize| match &object {
            Some(object) => {
                (object.start..=object.end).contains(&pointer).then(|| address.abs_diff(pointer))
            }
            None => address.checked_sub(pointer).filter(|distance| *distance < REACH),
        };
        let mut best =
            (usize::MAX, Clause { interface: call.origin.interface, ..Clause::default() }, None);
        for item in call.items.iter().filter(|item| item.device.0 == item.base.0 as u64) {
            if let Some(distance) =
                distance(item.base.0).filter(|found| *found < best.0 && !item.has(MapFlags::ATTACH))
            {
                best = (
                    distance,
                    Clause { name: item.label.text(), place: site.value.clone(), ..best.1 },
                    None,
                );
            }
        }
        let in_slots = self.heap.slots().filter(|slot| !slot.is_free).filter_map(|slot| slot.owner);
        let globals = self.globals().map(|host| self.mirrors[&host].owner);
        for owner in in_slots.chain(globals) {
            let Some(view) = self.heap.view(owner.device, owner.len.min(MOST_SEARCHED)) else {
                continue;
            };
            let skipped = view.len.min(owner.device.wrapping_neg() as usize % POINTER);
            let (words, _) = view.bytes()[skipped..].as_chunks::<POINTER>();
            let distances = words.iter().map(|word| distance(usize::from_le_bytes(*word)));
            let nearest =
                distances.zip(0..).filter_map(|(found, index)| Some((found?, index))).min();
            if let Some((distance, index)) = nearest.filter(|(found, _)| *found < best.0) {
                let is_itself =
                    owner.len == POINTER && owner.clause.value.storage == Storage::Global;
                let member =
                    (!is_itself).then_some((owner.lead + skipped + index * POINTER) as u64);
                best = (distance, owner.clause.value.clone(), member);
            }
        }
        let mapped = self.meeting(address..address + 1).next();
        let mapped_as =
            mapped.map(|mirror| mirror.owner.clause.value.name.clone().unwrap_or_default());
        let (distance, clause, member) = best;
        let facts = Facts {
            offset: if distance == usize::MAX { 0 } else { distance as i64 },
            size: object.map_or(0, |object| object.len() as u64),
            route: Some(Route { member, mapped_as }),
            ..Facts::default()
        };
        Finding::new(Kind::Unmapped, &clause, facts)
    }
}
