//! What is legal but worth telling: values that a mapping's end loses, and mappings that never end.

use std::collections::BTreeMap;

use ferry_abi::check::{Gaps, mark};

use super::finding::{Facts, Finding, Gap, Kind, Log, Storage};
use super::ledger::Ledger;
use super::mirror::Mirror;
use super::names::{Owner, Site};

/// A run of this many unwritten bytes is more than a struct's padding.
const LEAST_UNWRITTEN: usize = 16;
/// So many mappings or references from one clause, at the end, have piled up.
const PILE: u64 = 2;

fn note(log: &mut Log, kind: Kind, owner: Owner, offset: usize, site: Site) {
    log.add((kind, owner.clause.key(), 0), 0, || {
        let facts = owner.facts(owner.device + offset as u64, 1);
        Finding { ended: site.value.clone(), ..Finding::new(kind, &owner.clause.value, facts) }
    });
}

/// A mapping has ended at `site`, after any copy back.
pub fn ended(mirror: &mut Mirror, was_returned: bool, site: Site, log: &mut Log) {
    let (owner, view) = (mirror.owner, mirror.view);
    mirror.open(mirror.host());
    if was_returned {
        let is_unwritten = |(index, marks): &(usize, &[u8; LEAST_UNWRITTEN])| {
            let run = || view.part(index * LEAST_UNWRITTEN..(index + 1) * LEAST_UNWRITTEN);
            **marks == [mark::UNSET; LEAST_UNWRITTEN] && run().first_unpoisoned().is_none()
        };
        if let Some((index, _)) = view.marks().as_chunks().0.iter().enumerate().find(is_unwritten) {
            note(log, Kind::UnwrittenCopy, owner, index * LEAST_UNWRITTEN, site);
        }
    } else if let Some(offset) = mirror.was_sent.then(|| mirror.first_dropped()).flatten() {
        note(log, Kind::DroppedWrites, owner, offset, site);
    }
}

impl Ledger {
    pub fn note_leftovers(&self, log: &mut Log) {
        let mut groups: BTreeMap<usize, (Owner, Facts)> = BTreeMap::new();
        for owner in self.heap.slots().filter(|slot| !slot.is_free).filter_map(|slot| slot.owner) {
            let (_, facts) = groups.entry(owner.clause.key()).or_insert((owner, Facts::default()));
            facts.ranges += 1;
            facts.size += owner.len as u64;
            facts.references =
                facts.references.max(self.mirrors.get(&owner.host).map_or(1, |one| one.references));
        }
        for (key, (owner, facts)) in groups {
            let kind = if facts.ranges.max(facts.references) >= PILE {
                Kind::PilingUp
            } else {
                Kind::LeftAtExit
            };
            if owner.clause.value.storage != Storage::Private {
                log.add((kind, key, 0), 0, || Finding::new(kind, &owner.clause.value, facts));
            }
        }
    }

    pub fn admit_gaps(&self, log: &mut Log) {
        let gaps = Gaps::from_bits_truncate(
            self.heap.board().gaps.load(std::sync::atomic::Ordering::Relaxed),
        );
        let found = [
            (gaps.contains(Gaps::PROCESSOR), Gap::Processor),
            (gaps.contains(Gaps::ADDRESSES), Gap::Addresses),
            (gaps.contains(Gaps::EXCEPTIONS), Gap::Exceptions),
            (gaps.contains(Gaps::STRIPPED), Gap::Stripped),
            (gaps.contains(Gaps::MASKED), Gap::MaskedAccesses),
            (gaps.contains(Gaps::SAMPLED) || self.heap.has_spared, Gap::Sampled),
            (self.heap.has_packed(), Gap::Packed),
        ];
        found.into_iter().filter(|(holds, _)| *holds).for_each(|(_, gap)| log.admit(gap));
    }
}
