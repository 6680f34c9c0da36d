//! Lets a kernel that keeps running as before go without its tests for most launches.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ferry_abi::check::Gaps;
use ferry_abi::protocol::Call;
use parking_lot::Mutex;

use super::{Heap, image};

/// Every launch is tested until the kernel has had so many and has taken so long.
const FIRST: (u32, Duration) = (8, Duration::from_millis(4));
/// A shorter kernel costs little beside its launch.
const SHORT: Duration = Duration::from_micros(5);
const ONE_IN: u32 = 5;

#[derive(Default)]
struct Record {
    launches: u32,
    /// The shortest, since a busy machine must not check less.
    time: Option<Duration>,
    /// The host's news and the trip count at the last launch.
    circumstances: (u32, u64),
}

/// Each kernel's record, and how many tested launches are running.
static KERNELS: Mutex<(BTreeMap<u64, Record>, u32)> = Mutex::new((BTreeMap::new(), 0));

/// A launch that runs with tests, until this is dropped.
pub struct Tested {
    entry: u64,
    start: Instant,
}

pub fn choose(heap: &Heap, call: &Call<'_>) -> Option<Tested> {
    let (records, running) = &mut *KERNELS.lock();
    let record = records.entry(call.entry).or_default();
    record.launches = record.launches.wrapping_add(1);
    let now = (heap.board().news.load(Relaxed), call.trip_count);
    let is_as_before = std::mem::replace(&mut record.circumstances, now) == now;
    let is_costly = |time: Duration| time >= SHORT && time * record.launches >= FIRST.1;
    let is_spared = is_as_before
        && record.launches > FIRST.0
        && !record.launches.is_multiple_of(ONE_IN)
        && record.time.is_some_and(is_costly);
    *running += u32::from(!is_spared);
    image::set_untested(*running == 0);
    if is_spared {
        heap.admit(Gaps::SAMPLED);
    }
    (!is_spared).then(|| Tested { entry: call.entry, start: Instant::now() })
}

impl Drop for Tested {
    fn drop(&mut self) {
        let (time, (records, running)) = (self.start.elapsed(), &mut *KERNELS.lock());
        *running -= 1;
        let record = records.entry(self.entry).or_default();
        record.time = Some(record.time.map_or(time, |best| best.min(time)));
    }
}
