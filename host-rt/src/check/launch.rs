//! Around a launch: marks what the host has changed, and then closes what the device may have.

use std::time::Instant;

use super::finding::{Gap, Log};
use super::ledger::Ledger;
use super::names::Site;
use super::pages;

/// Up to this many mappings, a kernel is taken to reach them all.
pub const FEW: usize = 32;
/// A region's first launches are checked whatever that costs.
const FIRST_LAUNCHES: u64 = 8;

/// Rough costs in nanoseconds. Counting, not timing, keeps a busy machine from checking less.
const PER_MAPPING: u64 = 60;
const BYTES_PER_NANOSECOND: u64 = 16;
const PER_PROTECTION: u64 = 4000;
const PER_STEP: u64 = 8000;
const FREE_STEPS: u64 = 5000;
const ALLOWANCE: u64 = 5_000_000;

/// Keeps the comparing to a share of the run's time.
pub struct Pace {
    start: Instant,
    spent: u64,
    is_resting: bool,
}

impl Default for Pace {
    fn default() -> Self {
        Self { start: Instant::now(), spent: 0, is_resting: false }
    }
}

impl Pace {
    /// How many instructions of the host may have been followed by now, for each cause.
    pub fn steps(&self) -> u64 {
        FREE_STEPS + self.start.elapsed().as_nanos() as u64 / 8 / PER_STEP
    }

    fn add(&mut self, bytes: usize) {
        self.spent += PER_MAPPING + bytes as u64 / BYTES_PER_NANOSECOND;
    }

    /// A comparison after a rest only takes note, so rests must not alternate with them.
    fn allows(&mut self, earlier_launches: u64) -> bool {
        let allowed = ALLOWANCE + self.start.elapsed().as_nanos() as u64 / 3;
        let spent = self.spent + pages::changes() * PER_PROTECTION;
        self.is_resting = spent > if self.is_resting { allowed / 8 * 7 } else { allowed };
        !self.is_resting || earlier_launches < FIRST_LAUNCHES
    }
}

impl Ledger {
    /// `reach` starts as the mappings that the region names, and ends as those that it can reach.
    pub fn before_launch(
        &mut self,
        (site, earlier_launches): (Site, u64),
        reach: &mut Vec<usize>,
        args: &[u64],
        pace: &mut Pace,
        log: &mut Log,
    ) {
        self.launches += 1;
        let (launch, has_few) = (self.launches, self.mirrors.len() <= FEW);
        if !pace.allows(earlier_launches) {
            log.admit(Gap::Paced);
            self.lapse = launch;
            return reach.clear();
        }
        if has_few {
            reach.clear();
            reach.extend(self.mirrors.keys());
        } else {
            reach.extend(self.globals());
            reach.extend(args.iter().filter_map(|arg| Some(self.mirror_at(*arg)?.owner.host)));
        }
        let (mut next, mut targets) = (0, Vec::new());
        while let Some(host) = reach.get(next) {
            next += 1;
            let Some(mirror) = self.mirrors.get_mut(host).filter(|one| one.launch.0 != launch)
            else {
                continue;
            };
            (mirror.launch, mirror.superseded) = ((launch, Some(site)), 0..0);
            if mirror.is_watched() {
                // The device may have written since, so what the host wrote need not be newer.
                let has_lapsed = std::mem::replace(&mut mirror.compared, launch) < self.lapse;
                pace.add(mirror.find_host_writes(!has_lapsed));
                if std::mem::replace(&mut mirror.announced, mirror.stale_markings)
                    != mirror.announced
                {
                    self.heap.announce();
                }
            }
            if !has_few {
                targets.extend(mirror.pointers.values().map(|pointer| pointer.on_device));
                reach.extend(targets.drain(..).filter_map(|target| self.pointed_to(target)));
            }
        }
    }

    /// The mapping that a pointer leads to, which may start after it.
    fn pointed_to(&mut self, address: u64) -> Option<usize> {
        Some(self.heap.nearest(address).filter(|slot| !slot.is_free)?.owner?.host)
    }

    /// `is_busy` tells the host ranges that a copy or a system call is using.
    pub fn after_launch(
        &mut self,
        reach: &[usize],
        is_busy: impl Fn(std::ops::Range<usize>) -> bool,
        pace: &mut Pace,
        log: &mut Log,
    ) {
        for host in reach {
            if let Some(mirror) =
                self.mirrors.get_mut(host).filter(|one| !is_busy(one.pages.range()))
            {
                mirror.close_pages().map_or_else(|| log.admit(Gap::Paced), |bytes| pace.add(bytes));
            }
        }
        if pages::is_at_limit() {
            log.admit(Gap::MemoryAreas);
        }
    }
}
