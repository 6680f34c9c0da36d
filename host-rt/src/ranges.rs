//! Ranges of addresses that are looked up far more often than they change.
//!
//! A lock and a search cost several times a small copy. So each thread remembers its last answers,
//! and checks them with one load.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use parking_lot::RwLock;

const REMEMBERED: usize = 16;

/// No two sets share a version, except for zero, which they have while they are new and empty.
static VERSIONS: AtomicU64 = AtomicU64::new(1);

/// The ranges do not overlap.
pub struct Ranges<V> {
    /// Each range's end and value, by its start.
    map: RwLock<BTreeMap<u64, (u64, V)>>,
    version: AtomicU64,
}

/// A range with its value, or a gap between ranges.
#[derive(Clone, Copy)]
struct Answer<T> {
    version: u64,
    start: u64,
    end: u64,
    value: Option<T>,
}

/// One thread's answers, from any number of sets.
pub struct Recent<T>([Cell<Answer<T>>; REMEMBERED]);

impl<T> Recent<T> {
    pub const fn new() -> Self {
        Self(
            [const { Cell::new(Answer { version: 0, start: 0, end: 0, value: None }) }; REMEMBERED],
        )
    }
}

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<V> Default for Ranges<V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<V> Ranges<V> {
    pub const fn new() -> Self {
        Self { map: RwLock::new(BTreeMap::new()), version: AtomicU64::new(0) }
    }

    pub fn insert(&self, range: Range<u64>, value: V) {
        self.change(|map| map.insert(range.start, (range.end, value)));
    }

    pub fn remove(&self, start: u64) -> Option<V> {
        self.change(|map| map.remove(&start)).map(|(_, value)| value)
    }

    pub fn clear(&self) {
        self.change(std::mem::take);
    }

    fn change<T>(&self, edit: impl FnOnce(&mut BTreeMap<u64, (u64, V)>) -> T) -> T {
        let mut map = self.map.write();
        self.version.store(VERSIONS.fetch_add(1, Relaxed), Release);
        edit(&mut map)
    }

    /// False also while another thread is changing them.
    pub fn are_none(&self) -> bool {
        self.map.try_read().is_some_and(|map| map.is_empty())
    }

    /// The range that holds an address, and what `read` makes of its value. All callers with one
    /// [`Recent`] must read alike.
    #[inline(always)]
    pub fn holding<T: Copy>(
        &self,
        address: u64,
        Recent(answers): &Recent<T>,
        read: fn(&V) -> T,
    ) -> Option<(Range<u64>, T)> {
        let slot = ((address >> 8).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % REMEMBERED;
        let Answer { version, start, end, .. } = answers[slot].get();
        if version != self.version.load(Acquire) || !(start..end).contains(&address) {
            answers[slot].set(self.search(address, read));
        }
        let Answer { start, end, value, .. } = answers[slot].get();
        Some((start..end, value?))
    }

    #[cold]
    fn search<T>(&self, address: u64, read: fn(&V) -> T) -> Answer<T> {
        let map = self.map.read();
        let version = self.version.load(Relaxed);
        match map.range(..=address).next_back() {
            Some((&start, (end, value))) if address < *end => {
                Answer { version, start, end: *end, value: Some(read(value)) }
            }
            before => {
                let start = before.map_or(0, |(_, (end, _))| *end);
                let end = map.range(address..).next().map_or(u64::MAX, |(next, _)| *next);
                Answer { version, start, end, value: None }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn remembered_answers_are_those_of_a_plain_list(
            steps in prop::collection::vec((0..2_usize, 0..4_u8, 0..2048_u64), 0..200),
        ) {
            let (sets, mut lists) = ([Ranges::new(), Ranges::new()], [[None; 16]; 2]);
            let recent = Recent::new();
            for (set, action, address) in steps {
                let start = address / 128 * 128;
                let listed = &mut lists[set][address as usize / 128];
                match action {
                    0 => sets[set].insert(start..address + 1, *listed.insert(address)),
                    1 => assert_eq!(sets[set].remove(start), listed.take()),
                    _ => assert_eq!(
                        sets[set].holding(address, &recent, |last| *last),
                        listed.filter(|last| address <= *last).map(|last| (start..last + 1, last))
                    ),
                }
            }
        }
    }
}
