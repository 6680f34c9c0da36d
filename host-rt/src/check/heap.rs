//! Device memory under check: each allocation between forbidden zones, and slow to be reused.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use ferry_abi::check::{BOARD, Board, PACKED, SPACED, VARIABLES, mark};
use rustc_hash::FxHashMap;

use super::names::{Owner, Site};
use super::pages::PAGE;
use super::view::View;
use crate::backend::Window;
use crate::plan::Allocation;

/// The zone on each side is a quarter of the allocation, within these bounds.
const ZONE: Range<usize> = 64..4096;
/// The zone before a section covers this much of the array that precedes it.
const LONGEST_LEAD: usize = 64 << 10;
/// So much of each zone is poisoned, to show writes by code that has no tests.
const CANARY: usize = 32;
/// The first few slots and the large ones are islands. Each costs the coprocessor two memory areas.
const SMALL_ISLANDS: usize = 48;
const LARGE: usize = 64 << 10;
/// An island has this much more zone on each side, so that a short overrun does not end the run.
const BEACH: usize = 8 << 10;
const LEAST_SEA: u64 = 16 << 20;
/// Of each size, the first slots to be freed are never reused, and so many or so much later wait.
const RETIRED: usize = 4;
const WAITING: (usize, usize) = (32, 128 << 10);
/// After its first uses, a large slot or clause gets its marks only now and then.
const FIRST_USES: u64 = 4;
const ONE_IN: u64 = 16;
/// Free slots give their memory back above this, plus twice the most that was ever in use.
const IDLE: usize = 64 << 20;

pub struct Slot {
    start: u64,
    size: usize,
    /// What was last handed out.
    pub used: Range<u64>,
    pub owner: Option<Owner>,
    pub ended: Option<Site>,
    pub is_free: bool,
    /// An overrun has been reported, so the canaries have nothing to add.
    pub is_overrun: bool,
    /// All marks in `used` are known to be fine.
    is_blank: bool,
    uses: u64,
}

#[derive(Default)]
struct Class {
    retired: usize,
    free: VecDeque<u64>,
}

pub struct Heap {
    window: Window,
    limit: usize,
    /// The islands and the packed slots, each in order.
    slots: [Vec<Slot>; 2],
    classes: FxHashMap<usize, Class>,
    in_use: usize,
    peak: usize,
    idle: usize,
    /// The index of the slot that was found last.
    recent: usize,
    pub has_spared: bool,
}

impl Heap {
    pub fn new(window: Window, limit: usize) -> Self {
        let (slots, classes) = Default::default();
        Self {
            window,
            limit,
            slots,
            classes,
            in_use: 0,
            peak: 0,
            idle: 0,
            recent: 0,
            has_spared: false,
        }
    }

    pub fn board(&self) -> &'static Board {
        // SAFETY: the window is never unmapped, and every field is atomic.
        unsafe { &*((self.window.host + BOARD as usize) as *const Board) }
    }

    /// Has each kernel's next launch run with tests.
    pub fn announce(&self) {
        self.board().news.fetch_add(1, Relaxed);
    }

    /// Whether to leave out marks that would cost more than the range's copies.
    pub fn spares(&mut self, len: usize, uses: u64) -> bool {
        let spares = len >= LARGE && uses >= FIRST_USES && !uses.is_multiple_of(ONE_IN);
        self.has_spared |= spares;
        spares
    }

    /// Takes note that an allocation's marks may be set.
    pub fn stain(&mut self, address: u64) {
        self.slot(address).into_iter().for_each(|slot| slot.is_blank = false);
    }

    pub fn addresses(&self) -> Range<u64> {
        self.window.start + SPACED.start..self.window.start + PACKED.end
    }

    fn holds(&self, address: u64) -> bool {
        self.addresses().contains(&address)
    }

    pub fn has_packed(&self) -> bool {
        !self.slots[1].is_empty()
    }

    /// A range of the slots, or of an image's variables.
    pub fn view(&self, address: u64, len: usize) -> Option<View> {
        let in_image = || {
            let board = self.board();
            let segments = board.segments.iter().take(board.segment_count.load(Acquire) as usize);
            segments.rev().find_map(|segment| {
                let offset = address.wrapping_sub(segment.address.load(Relaxed));
                (offset < segment.len.load(Relaxed))
                    .then(|| segment.offset.load(Relaxed).wrapping_add(offset))
            })
        };
        let offset = if self.holds(address) { address - self.window.start } else { in_image()? };
        let is_inside =
            offset >= VARIABLES.start && len as u64 <= PACKED.end.checked_sub(offset)?;
        // SAFETY: that has just been checked.
        is_inside.then(|| unsafe { View::new(self.window.host + offset as usize, len) })
    }

    fn view_of(&self, Range { start, end }: Range<u64>) -> View {
        self.view(start, (end - start) as usize).expect("slots lie in the heap")
    }

    fn area_of(&self, address: u64) -> usize {
        usize::from(address >= self.window.start + PACKED.start)
    }

    /// The slot that an address lies in.
    pub fn slot(&mut self, address: u64) -> Option<&mut Slot> {
        let slots = &mut self.slots[self.area_of(address)];
        let holds = |slot: &Slot| address.wrapping_sub(slot.start) < slot.size as u64;
        if !slots.get(self.recent).is_some_and(holds) {
            self.recent = slots.partition_point(|slot| slot.start <= address).checked_sub(1)?;
        }
        Some(&mut slots[self.recent]).filter(|slot| holds(slot))
    }

    /// The slot that an access has most likely strayed from.
    pub fn nearest(&mut self, address: u64) -> Option<&mut Slot> {
        let (is_held, area) = (self.holds(address), self.area_of(address));
        let slots = &mut self.slots[area];
        let after = slots.partition_point(|slot| slot.start <= address);
        let distance = |slot: &&mut Slot| {
            let base = slot.used.start.saturating_sub(slot.owner.map_or(0, |one| one.lead) as u64);
            let beyond = address.saturating_sub(slot.used.end);
            let is_inside = slot.used.contains(&address);
            // A loop more often runs too far than starts too early.
            (!is_inside, slot.is_free, beyond.max(2 * base.saturating_sub(address)))
        };
        let near = after.saturating_sub(1)..slots.len().min(after + 1);
        slots[near].iter_mut().filter(|_| is_held).min_by_key(distance)
    }

    pub fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter().flatten()
    }

    pub fn allocate(&mut self, room: &Allocation) -> Option<u64> {
        let len = Some(room.len).filter(|len| *len <= self.limit - self.in_use)?;
        let zone = (len / 4).clamp(ZONE.start, ZONE.end);
        let before = zone + room.lead.min(LONGEST_LEAD);
        let need = before + room.align + len + zone;
        let size = need.next_multiple_of(1 << (need.ilog2() - 3));
        let start = self.take_free(size).or_else(|| self.add_slot(size))?;
        let first = start + before as u64;
        let begin = first + ((room.skew as u64).wrapping_sub(first) & (room.align as u64 - 1));
        let (used, slot) = (begin..begin + len as u64, self.slot(start)?);
        let is_blank =
            std::mem::replace(&mut slot.is_blank, true) && (slot.uses == 0 || slot.used == used);
        slot.uses += 1;
        (slot.used, slot.owner, slot.ended) = (used.clone(), None, None);
        (slot.is_free, slot.is_overrun) = (false, false);
        for zone in [start..begin, used.end..start + size as u64] {
            self.view_of(zone).marks().fill(mark::OUTSIDE);
        }
        if !is_blank {
            self.view_of(used.clone()).marks().fill(mark::FINE);
        }
        self.canaries(&used).into_iter().for_each(|(_, canary)| canary.poison());
        self.in_use += len;
        self.peak = self.peak.max(self.in_use);
        Some(begin)
    }

    fn take_free(&mut self, size: usize) -> Option<u64> {
        let class = self.classes.get_mut(&size)?;
        let start = (class.free.len() > WAITING.0.min(WAITING.1 / size))
            .then(|| class.free.pop_front())??;
        self.idle = self.idle.saturating_sub(size);
        if class.retired == RETIRED {
            return Some(start);
        }
        class.retired += 1;
        let used = self.slot(start)?.used.clone();
        self.shrink(used);
        None
    }

    /// Gives back the memory of a free range, but for its start.
    fn shrink(&self, used: Range<u64>) {
        self.view_of(used.end.min(used.start + LARGE as u64)..used.end).discard();
    }

    fn add_slot(&mut self, size: usize) -> Option<u64> {
        let (board, count) = (self.board(), self.slots[0].len());
        let end = |area: usize| self.slots[area].last().map(|slot| slot.start + slot.size as u64);
        let sea = LEAST_SEA.max(size as u64);
        let island = end(0).unwrap_or(self.window.start + SPACED.start) + sea;
        let island = island.next_multiple_of(PAGE as u64);
        let island_len = (size + 2 * BEACH).next_multiple_of(PAGE) as u64;
        let entry = board.islands.get(count).filter(|_| {
            (count < SMALL_ISLANDS || size >= LARGE)
                && island + island_len + LEAST_SEA < self.window.start + SPACED.end
        });
        let start = if let Some([address, len]) = entry {
            address.store(island, Relaxed);
            len.store(island_len, Relaxed);
            board.island_count.store(count as u32 + 1, Release);
            let start = island + BEACH as u64;
            for beach in [island..start, start + size as u64..island + island_len] {
                self.view_of(beach).marks().fill(mark::OUTSIDE);
            }
            start
        } else {
            Some(end(1).unwrap_or(self.window.start + PACKED.start))
                .filter(|start| start + size as u64 <= self.window.start + PACKED.end)?
        };
        let (used, owner, ended, is_free, is_overrun) = Default::default();
        let slot =
            Slot { start, size, used, owner, ended, is_free, is_overrun, is_blank: true, uses: 0 };
        self.slots[self.area_of(start)].push(slot);
        Some(start)
    }

    /// The canaries on both sides of a range, with their addresses.
    fn canaries(&self, used: &Range<u64>) -> [(u64, View); 2] {
        [used.end, used.start - CANARY as u64].map(|at| (at, self.view_of(at..at + CANARY as u64)))
    }

    /// Makes an allocation as short as the program has asked for.
    pub fn shorten(&mut self, address: u64, len: usize) {
        let Some(slot) = self.slot(address) else { return };
        slot.is_blank = false;
        let used = address..slot.used.end.min(address + len as u64);
        let spare = used.end..std::mem::replace(&mut slot.used, used.clone()).end;
        self.in_use -= (spare.end - spare.start) as usize;
        self.view_of(spare).marks().fill(mark::OUTSIDE);
        self.canaries(&used)[0].1.poison();
    }

    /// The first byte around an allocation that has been written, if that is news.
    pub fn overrun(&mut self, address: u64) -> Option<u64> {
        let used =
            self.slot(address).filter(|slot| !slot.is_overrun && !slot.is_free)?.used.clone();
        self.canaries(&used)
            .into_iter()
            .find_map(|(address, canary)| Some(address + canary.first_unpoisoned()? as u64))
    }

    pub fn free(&mut self, address: u64) {
        let Some(slot) = self.slot(address) else { return };
        slot.is_free = true;
        let (start, size, used, uses) = (slot.start, slot.size, slot.used.clone(), slot.uses);
        let view = self.view_of(used);
        if !self.spares(view.len, uses) {
            view.marks().fill(mark::FREED);
            self.stain(start);
        }
        self.in_use -= view.len;
        self.classes.entry(size).or_default().free.push_back(start);
        self.idle += size;
        if self.idle > IDLE + 2 * self.peak {
            self.idle = 0;
            let large = self.slots().filter(|slot| slot.is_free && slot.size > LARGE);
            large.for_each(|slot| self.shrink(slot.used.clone()));
        }
    }
}
