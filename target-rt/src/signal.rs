//! One way to wait for another thread or process: spin, then yield, then sleep.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use rustix::thread::futex;

/// How long a waiter stays awake, in the hope of saving a sleep and a wake-up.
#[derive(Clone, Copy, Debug)]
pub struct Patience {
    /// The first stretch, in which it keeps its core.
    pub spin: Duration,
    /// The next, in which any other thread that wants the core gets it.
    pub yielding: Duration,
}

impl Patience {
    pub const NONE: Self = Self { spin: Duration::ZERO, yielding: Duration::ZERO };

    /// Polls until `done` or until patience runs out, and tells which.
    pub fn poll(self, mut done: impl FnMut() -> bool) -> bool {
        // Reading the clock costs as much as a poll, and most waits end before the first reading.
        let mut burst = |polls: u32| {
            (0..polls).any(|_| {
                done() || {
                    std::hint::spin_loop();
                    false
                }
            })
        };
        if burst(if self.spin.is_zero() { 1 } else { 16 }) {
            return true;
        }
        let start = Instant::now();
        let may_yield = yielding_pays(start);
        let spin = if may_yield || self.spin.is_zero() { self.spin } else { SPIN_INSTEAD };
        let mut now = start;
        while now < start + spin {
            if burst(16) {
                return true;
            }
            now = Instant::now();
        }
        while may_yield && now < start + spin + self.yielding {
            std::thread::yield_now();
            let before = std::mem::replace(&mut now, Instant::now());
            if now - before > TIME_SLICE {
                stop_yielding(now, now - before);
                return burst(1);
            }
            if burst(2) {
                return true;
            }
        }
        false
    }
}

/// A yield that lasts this long gave the core to a thread that keeps it as long as it may.
const TIME_SLICE: Duration = Duration::from_micros(600);
/// A thread that may not yield spins this long, which covers its partner's waking up.
const SPIN_INSTEAD: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);

thread_local! {
    /// When this thread may yield again, and how long that pause is.
    static PAUSE: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
}

/// False for a while after a yield has cost this thread a whole time slice. On a busy machine each
/// would, whereas a thread that sleeps gets its core back as soon as it is woken.
pub fn yielding_pays(now: Instant) -> bool {
    PAUSE.get().is_none_or(|(end, _)| now > end)
}

fn stop_yielding(now: Instant, lost: Duration) {
    let repeated = PAUSE.get().filter(|(end, _)| now < *end + 4 * lost);
    let pause = (4 * repeated.map_or(lost, |(_, pause)| pause)).min(LONGEST_PAUSE);
    PAUSE.set(Some((now + pause, pause)));
}

/// Runs `work` with further signals blocked: bit 0 of `mask` is signal 1. A thread or process that
/// it starts inherits that.
pub fn with_mask<T>(mask: u64, work: impl FnOnce() -> T) -> T {
    // SAFETY: all zeros is a valid set, whose first word is the kernel's mask.
    let before = unsafe {
        let [mut blocked, mut before]: [libc::sigset_t; 2] = std::mem::zeroed();
        (&raw mut blocked).cast::<u64>().write(mask);
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        before
    };
    let outcome = work();
    // SAFETY: the call above filled the set.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut()) };
    outcome
}

/// A word that can be waited for, also from another process. All zeros is a valid value.
#[repr(C)]
#[derive(Debug, Default)]
pub struct Signal {
    value: AtomicU32,
    sleepers: AtomicU32,
}

impl Signal {
    pub const fn new() -> Self {
        Self { value: AtomicU32::new(0), sleepers: AtomicU32::new(0) }
    }

    pub fn get(&self) -> u32 {
        self.value.load(Ordering::Acquire)
    }

    /// Publishes `value`, with a system call only if someone sleeps.
    pub fn set(&self, value: u32) {
        self.value.store(value, Ordering::SeqCst);
        if self.sleepers.load(Ordering::SeqCst) != 0 {
            self.wake();
        }
    }

    /// Wakes all sleepers, whatever another process has made of their count.
    pub fn wake(&self) {
        let _ = futex::wake(&self.value, futex::Flags::empty(), i32::MAX as u32);
    }

    /// Waits until the value is no longer `old`, and returns the new one.
    pub fn wait(&self, old: u32, patience: Patience) -> u32 {
        patience.poll(|| self.get() != old);
        while self.get() == old {
            self.sleep(old, None);
        }
        self.get()
    }

    /// Sleeps until the value is `wanted`. Gives up when `check`, called every `period`, fails.
    pub fn sleep_until<E>(
        &self,
        wanted: u32,
        period: Duration,
        mut check: impl FnMut() -> Result<(), E>,
    ) -> Result<(), E> {
        let mut seen = self.get();
        while seen != wanted {
            self.sleep(seen, Some(period));
            seen = self.get();
            if seen != wanted {
                check()?;
            }
        }
        Ok(())
    }

    /// Sleeps while the value is `old`, for at most `limit`. It may return early.
    pub fn sleep(&self, old: u32, limit: Option<Duration>) {
        let limit = limit.and_then(|limit| futex::Timespec::try_from(limit).ok());
        self.sleepers.fetch_add(1, Ordering::SeqCst);
        let _ = futex::wait(&self.value, futex::Flags::empty(), old, limit.as_ref());
        self.sleepers.fetch_sub(1, Ordering::SeqCst);
    }
}
