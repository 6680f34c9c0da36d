//! The worksharing calls of clang and icx: they ask for bounds, and run the loop themselves.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::Ident;
use super::context::{Context, Place, current};
use super::fork::nothing;
use super::schedule::{Schedule, block, dealt, stretch};
use super::settings::settings;

bindings! {
    "__kmpc_for_static_init_4" => static_init::<i32>,
    "__kmpc_for_static_init_4u" => static_init::<u32>,
    "__kmpc_for_static_init_8" => static_init::<i64>,
    "__kmpc_for_static_init_8u" => static_init::<u64>,
    "__kmpc_dist_for_static_init_4" => dist_static_init::<i32>,
    "__kmpc_dist_for_static_init_4u" => dist_static_init::<u32>,
    "__kmpc_dist_for_static_init_8" => dist_static_init::<i64>,
    "__kmpc_dist_for_static_init_8u" => dist_static_init::<u64>,
    "__kmpc_team_static_init_4" => team_static_init::<i32>,
    "__kmpc_team_static_init_4u" => team_static_init::<u32>,
    "__kmpc_team_static_init_8" => team_static_init::<i64>,
    "__kmpc_team_static_init_8u" => team_static_init::<u64>,
    "__kmpc_dispatch_init_4" => dispatch_init::<i32>,
    "__kmpc_dispatch_init_4u" => dispatch_init::<u32>,
    "__kmpc_dispatch_init_8" => dispatch_init::<i64>,
    "__kmpc_dispatch_init_8u" => dispatch_init::<u64>,
    "__kmpc_dist_dispatch_init_4" => dist_dispatch_init::<i32>,
    "__kmpc_dist_dispatch_init_4u" => dist_dispatch_init::<u32>,
    "__kmpc_dist_dispatch_init_8" => dist_dispatch_init::<i64>,
    "__kmpc_dist_dispatch_init_8u" => dist_dispatch_init::<u64>,
    "__kmpc_dispatch_next_4" | "__kmpc_dispatch_next_4u" => dispatch_next::<i32>,
    "__kmpc_dispatch_next_8" | "__kmpc_dispatch_next_8u" => dispatch_next::<i64>,
    "__kmpc_for_static_fini" | "__kmpc_dist_for_static_fini" | "__kmpc_dispatch_deinit" => nothing,
}

/// The type of a loop variable.
pub trait Index: Copy + PartialOrd {
    /// The signed type of its width, for steps and chunk sizes.
    type Step: Index + Into<i64>;
    fn widen(self) -> u64;
    fn narrow(wide: u64) -> Self;
}

macro_rules! index {
    ($($index:ty: $step:ty),+) => {$(
        impl Index for $index {
            type Step = $step;
            fn widen(self) -> u64 {
                self as u64
            }
            fn narrow(wide: u64) -> Self {
                wide as Self
            }
        }
    )+};
}
index!(i32: i32, u32: i32, i64: i64, u64: i64);

// libomp's `sched_type`, without the bits of the modifiers.
const KIND_MASK: i32 = 0xffff;
const STATIC_CHUNKED: i32 = 33;
const DYNAMIC: i32 = 35;
const GUIDED: i32 = 36;
const RUNTIME: i32 = 37;
const AUTO: i32 = 38;
const STATIC_CHUNKED_SIMD: i32 = 45;
const GUIDED_SIMD: i32 = 46;
const RUNTIME_SIMD: i32 = 47;
const DISTRIBUTE_CHUNKED: i32 = 91;
const DISTRIBUTE: i32 = 92;

fn decode(kind: i32, chunk: impl Into<i64>) -> Schedule {
    let chunk = chunk.into().max(1) as u64;
    match kind & KIND_MASK {
        STATIC_CHUNKED | STATIC_CHUNKED_SIMD | DISTRIBUTE_CHUNKED => Schedule::Cyclic(chunk),
        DYNAMIC => Schedule::Dynamic(chunk),
        GUIDED | GUIDED_SIMD | AUTO => Schedule::Guided(chunk),
        RUNTIME | RUNTIME_SIMD => settings().schedule,
        _ => Schedule::Blocks,
    }
}

/// The values of a loop variable, in wrapping 64-bit arithmetic.
#[derive(Clone, Copy, Default)]
struct Loop {
    first: u64,
    step: i64,
    trips: u64,
}

/// Where a call takes a loop's inclusive bounds from, and puts the caller's share.
struct Bounds<'a, T: Index> {
    /// Whether the share holds the last iteration.
    is_last: Option<&'a mut i32>,
    lower: &'a mut T,
    upper: &'a mut T,
    /// The distance from one of the caller's chunks to its next.
    stride: &'a mut T::Step,
}

impl Loop {
    #[inline]
    fn new<T: Index>(lower: T, upper: T, step: T::Step) -> Self {
        let step = step.into();
        let (low, high) = if step < 0 { (upper, lower) } else { (lower, upper) };
        let distance = high.widen().wrapping_sub(low.widen());
        let trips = match step.unsigned_abs() {
            _ if high < low => 0,
            0 | 1 => distance.saturating_add(1),
            step => distance / step + 1,
        };
        Self { first: lower.widen(), step, trips }
    }

    fn span(self, trips: u64) -> u64 {
        trips.wrapping_mul(self.step as u64)
    }

    fn at(self, trip: u64) -> u64 {
        self.first.wrapping_add(self.span(trip))
    }

    /// The inclusive bounds of `trips`. For none, the lower is one step past the loop's end.
    fn bounds<T: Index>(self, trips: Range<u64>) -> (T, T) {
        let trips = if trips.is_empty() { self.trips..self.trips } else { trips };
        (T::narrow(self.at(trips.start)), T::narrow(self.at(trips.end.wrapping_sub(1))))
    }

    fn ends_with(self, trips: &Range<u64>) -> bool {
        !trips.is_empty() && trips.end == self.trips
    }

    /// The block of the caller's team, and whether it holds the last iteration.
    fn of_team(self, context: &Context) -> (Self, bool) {
        context.scope.get().launch.is_combined.raise();
        let trips = block(self.trips, context.scope.get().team);
        let part = Self { first: self.at(trips.start), trips: trips.end - trips.start, ..self };
        (part, self.ends_with(&trips))
    }

    /// Writes the first stretch of `place` to `out`.
    #[inline]
    fn share<T: Index>(self, schedule: Schedule, place: Place, holds_last: bool, out: Bounds<T>) {
        let (trips, stride, is_last) = match schedule {
            // Even a lone thread gets true chunks: for a chunk of 1, clang steps by the stride.
            Schedule::Cyclic(chunk) if self.trips > 0 => {
                let last_chunk = (self.trips - 1) / chunk;
                let stride = chunk.saturating_mul(place.count.into()).min(self.trips);
                let is_last = last_chunk % u64::from(place.count) == u64::from(place.index);
                (dealt(self.trips, chunk, place, 0), stride, is_last)
            }
            _ => {
                let trips = block(self.trips, place);
                (trips.clone(), self.trips.max(1), self.ends_with(&trips))
            }
        };
        (*out.lower, *out.upper) = self.bounds(trips);
        *out.stride = Index::narrow(self.span(stride));
        set_flag(out.is_last, is_last && holds_last);
    }
}

fn set_flag(flag: Option<&mut i32>, value: bool) {
    if let Some(flag) = flag {
        *flag = value.into();
    }
}

extern "C" fn static_init<T: Index>(
    _: Ident,
    _: i32,
    kind: i32,
    is_last: Option<&mut i32>,
    lower: &mut T,
    upper: &mut T,
    stride: &mut T::Step,
    step: T::Step,
    chunk: T::Step,
) {
    let place = current(|context| match kind & KIND_MASK {
        DISTRIBUTE | DISTRIBUTE_CHUNKED => context.scope.get().team,
        STATIC_CHUNKED => {
            context.scope.get().launch.wants_balance.raise();
            context.thread
        }
        _ => context.thread,
    });
    let whole = Loop::new(*lower, *upper, step);
    whole.share(decode(kind, chunk), place, true, Bounds { is_last, lower, upper, stride });
}

extern "C" fn dist_static_init<T: Index>(
    _: Ident,
    _: i32,
    kind: i32,
    is_last: Option<&mut i32>,
    lower: &mut T,
    upper: &mut T,
    team_upper: &mut T,
    stride: &mut T::Step,
    step: T::Step,
    chunk: T::Step,
) {
    current(|context| {
        let (part, holds_last) = Loop::new(*lower, *upper, step).of_team(context);
        *team_upper = part.bounds(0..part.trips).1;
        let out = Bounds { is_last, lower, upper, stride };
        part.share(decode(kind, chunk), context.thread, holds_last, out);
    });
}

extern "C" fn team_static_init<T: Index>(
    _: Ident,
    _: i32,
    is_last: Option<&mut i32>,
    lower: &mut T,
    upper: &mut T,
    stride: &mut T::Step,
    step: T::Step,
    chunk: T::Step,
) {
    let team = current(|context| context.scope.get().team);
    let whole = Loop::new(*lower, *upper, step);
    whole.share(
        decode(DISTRIBUTE_CHUNKED, chunk),
        team,
        true,
        Bounds { is_last, lower, upper, stride },
    );
}

/// A thread's progress through a loop whose chunks it asks for one by one.
#[derive(Clone, Copy, Default)]
pub struct Dispatch {
    whole: Loop,
    schedule: Schedule,
    round: u64,
    /// Whether `whole` ends with the last iteration of all teams.
    holds_last: bool,
    /// What [`Team::claimed`](super::sync::Team::claimed) is when this loop starts.
    claimed_before: u64,
}

impl Dispatch {
    fn start(context: &Context, whole: Loop, holds_last: bool, schedule: Schedule) {
        if schedule != Schedule::Blocks {
            context.scope.get().launch.wants_balance.raise();
        }
        let previous = context.dispatch.get();
        let claimed_before = match previous.schedule {
            Schedule::Blocks | Schedule::Cyclic(_) => previous.claimed_before,
            _ => previous.claimed_before + previous.whole.trips,
        };
        context.dispatch.set(Self { whole, schedule, round: 0, holds_last, claimed_before });
    }

    fn next(&mut self, context: &Context) -> Range<u64> {
        let (trips, round) = (self.whole.trips, self.round);
        self.round += 1;
        let (least, divisor, team) = match (self.schedule, context.team) {
            (Schedule::Blocks, _) | (_, None) => return stretch(trips, 0, context.thread, round),
            (Schedule::Cyclic(chunk), _) => return stretch(trips, chunk, context.thread, round),
            (Schedule::Dynamic(chunk), Some(team)) => (chunk, None, team),
            (Schedule::Guided(chunk), Some(team)) => (chunk, Some(2 * context.thread.count), team),
        };
        // One counter serves all the region's loops, even under `nowait`: a claim never goes past
        // its loop's end, and no thread starts a loop before the previous one is all claimed.
        let mut claim = 0..0;
        let _ = team.claimed.fetch_update(Relaxed, Relaxed, |claimed| {
            let start = (claimed - self.claimed_before).min(trips);
            let left = trips - start;
            let size = divisor.map_or(0, |divisor| left / u64::from(divisor)).max(least).min(left);
            claim = start..start + size;
            (size > 0).then_some(claimed + size)
        });
        claim
    }
}

extern "C" fn dispatch_init<T: Index>(
    _: Ident,
    _: i32,
    kind: i32,
    lower: T,
    upper: T,
    step: T::Step,
    chunk: T::Step,
) {
    let whole = Loop::new(lower, upper, step);
    current(|context| Dispatch::start(context, whole, true, decode(kind, chunk)));
}

extern "C" fn dist_dispatch_init<T: Index>(
    _: Ident,
    _: i32,
    kind: i32,
    is_last: Option<&mut i32>,
    lower: T,
    upper: T,
    step: T::Step,
    chunk: T::Step,
) {
    current(|context| {
        let (part, holds_last) = Loop::new(lower, upper, step).of_team(context);
        set_flag(is_last, holds_last);
        Dispatch::start(context, part, holds_last, decode(kind, chunk));
    });
}

extern "C" fn dispatch_next<T: Index>(
    _: Ident,
    _: i32,
    is_last: Option<&mut i32>,
    lower: &mut T,
    upper: &mut T,
    step: Option<&mut T::Step>,
) -> i32 {
    current(|context| {
        let mut dispatch = context.dispatch.get();
        let trips = dispatch.next(context);
        context.dispatch.set(dispatch);
        if trips.is_empty() {
            return 0;
        }
        set_flag(is_last, dispatch.holds_last && dispatch.whole.ends_with(&trips));
        (*lower, *upper) = dispatch.whole.bounds(trips);
        if let Some(step) = step {
            *step = Index::narrow(dispatch.whole.step as u64);
        }
        1
    })
}
