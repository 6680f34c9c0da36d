//! What a thread knows about the construct it is in.

use std::cell::{Cell, UnsafeCell};
use std::mem::MaybeUninit;
use std::ptr::null;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use super::loops::Dispatch;
use super::settings::settings;
use super::shape::{Clauses, Shape};
use super::sync::Team;
use super::{Hints, Report};

/// A fact that any thread may note. Noting it again does not disturb the others' caches.
pub struct Flag(AtomicBool);

impl Flag {
    const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    pub fn get(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub fn raise(&self) {
        if !self.get() {
            self.0.store(true, Relaxed);
        }
    }
}

/// One run of a kernel.
pub struct Launch<'a> {
    pub kernel: &'a (dyn Fn() + Sync),
    pub hints: Hints,
    pub uneven: bool,
    pub needs_team: Flag,
    /// It reached a loop whose schedule is not plain `static`, or whose body is a parallel region.
    pub wants_balance: Flag,
    /// It reached a loop that one call shares among teams and threads.
    pub is_combined: Flag,
    /// The work that was spread over threads, or 0 if none was.
    spread_nanos: AtomicU64,
}

impl<'a> Launch<'a> {
    pub const fn new(kernel: &'a (dyn Fn() + Sync), hints: Hints, uneven: bool) -> Self {
        Self {
            kernel,
            hints,
            uneven,
            needs_team: Flag::new(),
            wants_balance: Flag::new(),
            is_combined: Flag::new(),
            spread_nanos: AtomicU64::new(0),
        }
    }

    /// Runs one of `shares` like parts. Timing it alone leaves out the cost of waking the others.
    pub fn time_share(&self, shares: usize, share: impl FnOnce()) {
        let start = Instant::now();
        share();
        self.spread_nanos.fetch_add(nanos(start.elapsed()) * shares as u64, Relaxed);
    }

    pub fn report(&self, start: Instant) -> Report {
        let work_nanos = match self.spread_nanos.load(Relaxed) {
            0 => nanos(start.elapsed()),
            spread => spread,
        };
        Report { work_nanos, needs_team: self.needs_team.get() }
    }
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}

/// One of several teams or threads.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub index: u32,
    pub count: u32,
}

impl Place {
    pub const ONLY: Self = Self { index: 0, count: 1 };
}

/// The part of a context that nested constructs inherit.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub launch: &'a Launch<'a>,
    pub in_league: bool,
    pub team: Place,
    /// The number of enclosing parallel regions.
    pub level: u32,
    /// Whether one of them has several threads.
    pub active: bool,
    /// What `omp_get_thread_limit` answers.
    pub thread_limit: u32,
    /// The most threads that a parallel region gets.
    pub most_threads: u32,
    /// The number that it asks for when it has no clause.
    pub default_threads: u32,
    /// In a GPU-style kernel over libomp, what libomp counts as the level of this construct.
    pub libomp_level: Option<u32>,
}

impl Scope<'_> {
    pub fn in_team(self, index: u32, shape: Shape) -> Self {
        Self {
            in_league: true,
            team: Place { index, count: shape.teams },
            thread_limit: shape.thread_limit,
            most_threads: shape.threads,
            default_threads: shape.threads,
            ..self
        }
    }

    pub fn in_parallel(self, threads: u32) -> Self {
        Self { level: self.level + 1, active: self.active || threads > 1, ..self }
    }
}

pub struct Context<'a> {
    pub scope: Cell<Scope<'a>>,
    pub thread: Place,
    /// What it shares with the other threads of its parallel region, if there are any.
    pub team: Option<&'a Team>,
    /// Clauses that were announced for the next construct.
    pub next_teams: Cell<Option<Clauses>>,
    pub next_threads: Cell<u32>,
    pub has_forked: Cell<bool>,
    /// The `single` constructs that this thread has met.
    pub singles: Cell<u32>,
    pub dispatch: Cell<Dispatch>,
}

/// The context of a region whose start and end are separate calls, with the one it interrupts.
#[repr(C)]
struct Detached(Context<'static>, *const Context<'static>);

/// How many of them nest before one is allocated.
const SLOTS: usize = 4;

thread_local! {
    static CURRENT: Cell<*const Context<'static>> = const { Cell::new(null()) };
    /// None of these has a destructor, since registering one takes the loader's lock.
    static DETACHED: UnsafeCell<[MaybeUninit<Detached>; SLOTS]> =
        const { UnsafeCell::new([const { MaybeUninit::uninit() }; SLOTS]) };
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    /// For code that runs outside a launch, such as constructors.
    static OUTSIDE: Context<'static> = {
        const NONE: Hints = Hints { trip_count: 0, teams: 0, threads: 0, has_teams: false, solo: false };
        static LAUNCH: Launch = Launch::new(&|| (), NONE, false);
        Context::initial(&LAUNCH)
    };
}

/// Gives `body` the calling thread's context.
#[inline]
pub fn current<T>(body: impl for<'a> FnOnce(&'a Context<'a>) -> T) -> T {
    let mut context = CURRENT.get();
    if context.is_null() {
        context = OUTSIDE.with(std::ptr::from_ref);
    }
    // SAFETY: a context is current only while it and all that it refers to are alive, and `body`
    // cannot keep the reference.
    body(unsafe { &*context })
}

impl<'a> Context<'a> {
    #[inline]
    pub fn new(scope: Scope<'a>, thread: Place, team: Option<&'a Team>) -> Self {
        Self {
            scope: Cell::new(scope),
            thread,
            team,
            next_teams: Cell::default(),
            next_threads: Cell::new(0),
            has_forked: Cell::new(false),
            singles: Cell::new(0),
            dispatch: Cell::default(),
        }
    }

    /// The context in which a kernel starts.
    pub fn initial(launch: &'a Launch<'a>) -> Self {
        let settings = settings();
        let thread_limit = match launch.hints.threads {
            0 => settings.thread_limit,
            clause => clause.min(settings.thread_limit),
        };
        let scope = Scope {
            launch,
            in_league: false,
            team: Place::ONLY,
            level: 0,
            active: false,
            thread_limit,
            most_threads: thread_limit,
            default_threads: settings.threads,
            libomp_level: None,
        };
        Self::new(scope, Place::ONLY, None)
    }

    /// Makes this the calling thread's context while `body` runs.
    #[inline]
    pub fn enter(&self, body: impl FnOnce(&Self)) {
        CURRENT.with(|current| {
            let outer = current.replace(std::ptr::from_ref(self).cast());
            body(self);
            current.set(outer);
        });
    }

    /// Makes this the calling thread's context until [`leave`].
    ///
    /// # Safety
    /// `leave` is called before the context that is current now ends.
    pub unsafe fn enter_until_left(self) {
        // SAFETY: what it refers to outlives the current context, and so its use.
        let context = unsafe { std::mem::transmute::<Self, Context<'static>>(self) };
        let (detached, depth) = (Detached(context, CURRENT.get()), DEPTH.replace(DEPTH.get() + 1));
        let place: *const Detached = match depth {
            // SAFETY: the slot is this thread's, and no context that is in use has its depth.
            ..SLOTS => unsafe { (*DETACHED.with(UnsafeCell::get))[depth].write(detached) },
            _ => Box::into_raw(Box::new(detached)),
        };
        CURRENT.set(place.cast());
    }
}

/// # Safety
/// The current context came from [`Context::enter_until_left`].
pub unsafe fn leave() {
    let detached = CURRENT.get().cast::<Detached>();
    DEPTH.set(DEPTH.get() - 1);
    // SAFETY: the caller's promise; at this depth it was boxed.
    unsafe {
        CURRENT.set((*detached).1);
        if DEPTH.get() >= SLOTS {
            drop(Box::from_raw(detached.cast_mut()));
        }
    }
}
