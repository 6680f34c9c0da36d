//! Chooses the core on which a lane's thread waits for its host.
//!
//! Alone on another core than the host's, both can spin, and a round trip costs a few cache misses.
//! If that core has other work, such as the program's own spinning OpenMP threads, each request
//! waits for a turn there; sharing the host's core and yielding to each other is then far faster.
//! Linux finds neither place by itself, since threads that yield all look busy.

use std::ops::Range;
use std::time::{Duration, Instant};

use crate::crew;
use crate::mailbox::{Lane, NO_SEAT};
use crate::signal::{Patience, yielding_pays};

/// A yield between the regions of a burst would hand the core to any thread that spins there.
const SPIN: Duration = Duration::from_micros(10);
/// Long enough to bridge the host's work between the regions of a loop.
const STAY_AWAKE: Duration = Duration::from_millis(1);
/// A yield that takes this long gave the core to a thread that had work.
const SLOW_YIELD: Duration = Duration::from_micros(5);
/// How long to put up with the host's core before trying another again. It doubles with each try
/// that has not paid, which takes this many requests that were waited for undisturbed.
const RETRY: Range<Duration> = Duration::from_micros(250)..Duration::from_millis(20);
const PAID: u32 = 40;
/// A move costs tens of microseconds, so it takes this many requests in a row that speak for it.
const EVIDENCE: u32 = 3;

pub struct Seating<'a> {
    lane: &'a Lane,
    /// Requests in a row that came from this thread's own core, or that found it busy.
    shared: u32,
    crowded: u32,
    undisturbed: u32,
    retry: Duration,
    stay_until: Instant,
}

impl<'a> Seating<'a> {
    pub fn new(lane: &'a Lane) -> Self {
        let (retry, stay_until) = (RETRY.start, Instant::now());
        Self { lane, shared: 0, crowded: 0, undisturbed: 0, retry, stay_until }
    }

    /// Waits for the request after the one with the ticket `served`, and returns its ticket.
    pub fn next_request(&mut self, served: u32) -> u32 {
        let spin = self.choose_seat();
        let posted = self.lane.posted();
        let (mut last, mut polls, mut was_crowded) = (None::<Instant>, 0_u32, false);
        Patience { spin, yielding: STAY_AWAKE }.poll(|| {
            // The first polls are spared the clock: most requests come within them.
            polls += 1;
            if polls > 16 || spin.is_zero() {
                let now = Instant::now();
                was_crowded |= last.replace(now).is_some_and(|before| now - before > SLOW_YIELD);
            }
            posted.get() != served
        });
        self.crowded = if was_crowded { self.crowded + 1 } else { 0 };
        self.undisturbed =
            self.undisturbed.saturating_add((!was_crowded && !spin.is_zero()).into());
        posted.wait(served, Patience::NONE)
    }

    /// Moves if the evidence says so, and tells how long spinning is worth it from there.
    fn choose_seat(&mut self) -> Duration {
        let (own, hosts) = (crew::core(), self.lane.seats.host.get());
        self.shared = if own == hosts { self.shared.saturating_add(1) } else { 0 };
        let is_crowded = self.crowded >= EVIDENCE && own != hosts && hosts != NO_SEAT;
        // A thread that sleeps between requests is placed well enough by each wake-up.
        if let Some(now) = (is_crowded || self.shared >= EVIDENCE).then(Instant::now)
            && yielding_pays(now)
        {
            if is_crowded {
                crew::move_to(hosts);
                let has_paid = std::mem::take(&mut self.undisturbed) >= PAID;
                self.retry = if has_paid { RETRY.start } else { RETRY.end.min(2 * self.retry) };
                (self.crowded, self.stay_until) = (0, now + self.retry);
            } else if now > self.stay_until {
                crew::leave_core();
                (self.shared, self.crowded, self.stay_until) = (0, 0, now + STAY_AWAKE);
            }
        }
        let own = crew::core();
        self.lane.seats.target.set(own);
        if own == hosts || hosts == NO_SEAT { Duration::ZERO } else { SPIN }
    }
}
