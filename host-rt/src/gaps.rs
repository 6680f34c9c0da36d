//! The free parts of a range. Each call takes logarithmic time, however many there are.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Gaps {
    len_by_start: BTreeMap<u64, u64>,
    by_len: BTreeSet<(u64, u64)>,
}

impl Gaps {
    /// Cuts `len` from the start of the smallest gap that has room.
    pub fn take(&mut self, len: u64) -> Option<u64> {
        let &(room, start) = self.by_len.range((len, 0)..).next()?;
        self.remove(start);
        self.insert(start + len, room - len);
        Some(start)
    }

    /// Adds a range that is in no gap, and joins it to its neighbours.
    pub fn give(&mut self, mut start: u64, mut len: u64) {
        len += self.remove(start + len);
        if let Some((&before, &room)) = self.len_by_start.range(..start).next_back()
            && before + room == start
        {
            (start, len) = (before, len + self.remove(before));
        }
        self.insert(start, len);
    }

    fn insert(&mut self, start: u64, len: u64) {
        if len > 0 {
            self.len_by_start.insert(start, len);
            self.by_len.insert((len, start));
        }
    }

    /// Returns its length, or zero if no gap starts there.
    fn remove(&mut self, start: u64) -> u64 {
        let len = self.len_by_start.remove(&start).unwrap_or(0);
        self.by_len.remove(&(len, start));
        len
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_refuses_only_what_fits_nowhere(steps in prop::collection::vec((1..40_u64, any::<bool>()), 1..100)) {
            let (mut gaps, mut is_taken, mut live) = (Gaps::default(), [false; 200], Vec::new());
            gaps.give(0, 200);
            for (len, frees) in steps {
                if frees && !live.is_empty() {
                    let (start, len): (u64, u64) = live.swap_remove(len as usize % live.len());
                    is_taken[start as usize..][..len as usize].fill(false);
                    gaps.give(start, len);
                } else if let Some(start) = gaps.take(len) {
                    let cells = &mut is_taken[start as usize..][..len as usize];
                    prop_assert!(!cells.contains(&true));
                    cells.fill(true);
                    live.push((start, len));
                } else {
                    prop_assert!(is_taken.windows(len as usize).all(|cells| cells.contains(&true)));
                }
            }
        }
    }
}
