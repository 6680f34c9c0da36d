//! Finds copies that moved nothing new, by comparing each with the one before it of the same range.
//!
//! Hashing costs about as much as copying. So all copies are compared only while that takes half a
//! percent of the run; beyond that, short runs of them are, at growing intervals.

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::summary::Flow;
use crate::{DeviceAddr, HostAddr, Transfer};

/// Scalars and descriptors are shorter, and not worth a word.
pub const SHORTEST: usize = 513;
const MOST_RANGES: usize = 50_000;
/// The nanoseconds of hashing that even the shortest run can afford.
const ALLOWANCE: u64 = 2_000_000;
const BYTES_PER_NANOSECOND: u64 = 4;
/// How many copies of a range are hashed after a chosen one: its way back, and its next way there.
const FOLLOWERS: u8 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Up,
    Down,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Range {
    pub device: u32,
    pub host: HostAddr,
    pub len: usize,
    /// Zero for a mapping, which is the same data wherever it is placed.
    pub place: DeviceAddr,
}

#[derive(Default)]
struct Past {
    was_mapped: bool,
    way: Option<Way>,
    hash: Option<u64>,
    /// The latest copy brought back what the one before it had taken, if that is known.
    was_returned: Option<bool>,
    followers: u8,
}

#[derive(Default)]
pub struct Audit {
    ranges: FxHashMap<Range, Past>,
    /// The time that hashing is reckoned to have taken. A clock would make short runs differ.
    spent: u64,
}

impl Audit {
    fn past(&mut self, range: Range) -> &mut Past {
        if self.ranges.len() >= MOST_RANGES && !self.ranges.contains_key(&range) {
            self.ranges.clear();
        }
        self.ranges.entry(range).or_default()
    }

    /// Notes a new mapping, and tells whether the range had one before.
    pub fn is_mapped_again(&mut self, range: Range) -> bool {
        std::mem::replace(&mut self.past(range).was_mapped, true)
    }

    /// Notes a copy that `flow` has counted, and tells whether its hash is wanted.
    pub fn admit(&mut self, range: Range, way: Way, flow: &mut Flow, elapsed: u64) -> bool {
        let is_affordable = self.spent <= ALLOWANCE + elapsed / 200;
        let is_due = flow.copies.is_power_of_two() && flow.copies.ilog2().is_multiple_of(3);
        let past = self.past(range);
        flow.successors += u64::from(past.way.is_some());
        let is_wanted = is_affordable || is_due || past.followers > 0;
        past.followers =
            if is_affordable || is_due { FOLLOWERS } else { past.followers.saturating_sub(1) };
        if is_wanted {
            self.spent = self.spent.saturating_add(range.len as u64 / BYTES_PER_NANOSECOND + 100);
        } else {
            (past.way, past.hash, past.was_returned) = (Some(way), None, None);
        }
        is_wanted
    }

    /// `is_needed` says that the receiving side is known to have held other bytes.
    pub fn judge(&mut self, range: Range, way: Way, hash: u64, is_needed: bool, flow: &mut Flow) {
        let past = self.past(range);
        let is_same = past.hash == Some(hash) && !is_needed;
        // An input that has come back unchanged is sent again, and does not return.
        let is_return = match (is_same, past.way, way) {
            (true, Some(Way::Down), Way::Up) => past.was_returned.map(|was| !was),
            (_, Some(before), _) => past.hash.map(|_| is_same && before != way),
            (_, None, _) => Some(false),
        };
        if let Some(is_return) = is_return.filter(|_| past.hash.is_some()) {
            flow.compared += 1;
            flow.returned += u64::from(is_return);
            flow.repeated += u64::from(is_same && !is_return);
        }
        (past.way, past.hash, past.was_returned) = (Some(way), Some(hash), is_return);
    }
}

/// # Safety
/// The transfer's rows are readable at `start`, with this pitch.
pub unsafe fn hash(transfer: &Transfer, start: HostAddr, pitch: usize) -> u64 {
    (0..transfer.rows).fold(0, |seed, row| {
        // SAFETY: the caller's promise.
        let bytes =
            unsafe { std::slice::from_raw_parts(start.plus(row * pitch).as_ptr(), transfer.len) };
        xxh3_64_with_seed(bytes, seed)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const RANGE: Range = Range { device: 0, host: HostAddr(4096), len: 4096, place: DeviceAddr(0) };

    /// The flows up and down after these copies, and how many were hashed.
    fn after(spent: u64, copies: impl Iterator<Item = (Way, u64)>) -> ([Flow; 2], usize) {
        let (mut audit, mut flows) = (Audit { spent, ..Audit::default() }, [Flow::default(); 2]);
        let hashed = copies.filter(|&(way, hash)| {
            let flow = &mut flows[way as usize];
            flow.copies += 1;
            let is_wanted = audit.admit(RANGE, way, flow, 0);
            if is_wanted {
                audit.judge(RANGE, way, hash, false, flow);
            }
            is_wanted
        });
        let hashed = hashed.count();
        (flows, hashed)
    }

    #[test]
    fn an_input_mapped_both_ways_is_resent_and_returned() {
        let ([up, down], _) = after(0, (0..10).flat_map(|_| [(Way::Up, 1), (Way::Down, 1)]));
        assert_eq!([up.repeated, up.returned, down.repeated, down.returned], [9, 0, 0, 10]);
    }

    #[test]
    fn data_that_both_sides_change_is_no_waste() {
        let ([up, down], _) = after(0, (0..10).flat_map(|_| [(Way::Up, 1), (Way::Down, 2)]));
        assert_eq!([up.repeated, up.returned, down.repeated, down.returned], [0; 4]);
    }

    #[test]
    fn a_run_of_hashes_that_starts_on_the_way_back_misleads_nobody() {
        let (mut audit, mut up) = (Audit::default(), Flow::default());
        audit.past(RANGE).way = Some(Way::Up);
        audit.judge(RANGE, Way::Down, 1, false, &mut Flow::default());
        audit.judge(RANGE, Way::Up, 1, false, &mut up);
        assert_eq!([up.compared, up.returned], [0, 0]);
    }

    #[test]
    fn with_no_time_left_a_few_copies_still_show_a_round_trip() {
        let copies = (0..10_000).flat_map(|step| [(Way::Up, step), (Way::Down, step + 1)]);
        let ([up, down], hashed) = after(u64::MAX, copies);
        assert!(hashed <= 20 && up.compared >= 4, "{hashed}, {up:?}");
        assert_eq!([up.returned, up.successors, down.returned], [up.compared, 9_999, 0]);
    }
}
