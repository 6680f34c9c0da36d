//! The list of workers, and how a caller hands one a job.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};
use std::sync::{Once, OnceLock};
use std::time::Duration;

use super::thread::{Thread, core, cores};
use crate::coprocessor::faults;
use crate::signal::{Patience, Signal};

const PATIENCE: Patience =
    Patience { spin: Duration::from_micros(3), yielding: Duration::from_millis(1) };
/// On `emu` an idle worker sits on the core that the host wants back.
const IDLE: Patience = Patience { spin: Duration::ZERO, ..PATIENCE };

type Job<'a> = &'a (dyn Fn(usize) + Sync);

/// A pointer to a worker. Workers are never freed.
#[derive(Default)]
struct Link(AtomicPtr<Worker>);

impl Link {
    fn get(&self) -> Option<&'static Worker> {
        // SAFETY: a link is null or points to a leaked worker.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    fn set(&self, worker: Option<&'static Worker>) {
        self.0.store(worker.map_or(null_mut(), Worker::as_ptr), Release);
    }
}

static FIRST: Link = Link(AtomicPtr::new(null_mut()));

/// All that the worker's thread touches, apart from the rest so that a job moves one cache line.
#[derive(Default)]
#[repr(align(128))]
struct Desk {
    /// A `Job` on the caller's stack. Whoever swaps it out, worker or caller, does it.
    offer: AtomicPtr<()>,
    number: AtomicUsize,
    /// The lane whose request the job is a part of.
    lane: AtomicU32,
    bell: Signal,
    /// Where the worker was when the bell last rang.
    core: AtomicU32,
    /// 0 from an offer until its job is done, then 1.
    finished: Signal,
}

#[derive(Default)]
struct Worker {
    desk: Desk,
    thread: OnceLock<Thread>,
    enlisted: AtomicBool,
    next: Link,
    next_in_squad: Link,
}

impl Worker {
    fn as_ptr(&'static self) -> *mut Self {
        std::ptr::from_ref(self).cast_mut()
    }

    /// Starts a worker, already enlisted, at the end of the list.
    #[cold]
    fn hire() -> Option<&'static Self> {
        extern "C" fn forget_workers() {
            FIRST.set(None);
        }
        extern "C" fn live(worker: *mut c_void) -> *mut c_void {
            let _ = rustix::thread::set_name(c"ferry-worker");
            // SAFETY: a worker whose thread has started is never freed.
            unsafe { &*worker.cast::<Worker>() }.desk.serve()
        }
        static FORK_HANDLER: Once = Once::new();
        FORK_HANDLER.call_once(|| {
            // SAFETY: the handler only stores to an atomic.
            unsafe { libc::pthread_atfork(None, None, Some(forget_workers)) };
        });

        let worker = Box::new(Self { enlisted: AtomicBool::new(true), ..Self::default() });
        let worker: &'static Self = Box::leak(worker);
        worker.desk.core.store(core(), Relaxed);
        // SAFETY: the function gets the worker that it expects.
        let Some(thread) = (unsafe { Thread::spawn(live, worker.as_ptr().cast()) }) else {
            // SAFETY: no thread started, so this is the only reference to the leaked box.
            drop(unsafe { Box::from_raw(worker.as_ptr()) });
            return None;
        };
        worker.thread.get_or_init(|| thread);
        let mut link = &FIRST;
        while link.0.compare_exchange(null_mut(), worker.as_ptr(), AcqRel, Acquire).is_err() {
            link = &link.get()?.next;
        }
        Some(worker)
    }

    fn try_enlist(&self) -> bool {
        !self.enlisted.load(Relaxed) && !self.enlisted.swap(true, Acquire)
    }

    /// The kernel can leave two threads that yield to each other on one core for seconds, while
    /// another core is idle.
    fn move_off(&self, core: u32) {
        if let Some(thread) = self.thread.get().filter(|_| self.desk.core.load(Relaxed) == core) {
            self.desk.core.store(u32::MAX, Relaxed);
            thread.keep_off(Some(core));
        }
    }

    fn offer(&self, job: &Job, number: usize) {
        self.desk.finished.set(0);
        self.desk.number.store(number, Relaxed);
        self.desk.lane.store(faults::LANE.get(), Relaxed);
        self.desk.offer.store(std::ptr::from_ref(job).cast_mut().cast(), Release);
        self.desk.bell.set(self.desk.bell.get().wrapping_add(1));
    }
}

impl Desk {
    fn take_offer(&self) -> *mut () {
        self.offer.swap(null_mut(), Acquire)
    }

    fn serve(&self) -> ! {
        faults::keep_a_stack_for_them();
        let mut rings = 0;
        loop {
            rings = self.bell.wait(rings, IDLE);
            self.core.store(core(), Relaxed);
            // SAFETY: the caller keeps a job that it could not take back until `finished` is set.
            if let Some(job) = unsafe { self.take_offer().cast::<Job>().as_ref() } {
                faults::LANE.set(self.lane.load(Relaxed));
                job(self.number.load(Relaxed));
                self.finished.set(1);
            }
        }
    }
}

/// The workers that one caller has enlisted.
pub struct Squad {
    first: Link,
    len: usize,
}

impl Squad {
    /// Enlists up to `wanted` of the first `among` workers, and starts those that do not exist yet.
    pub fn enlist(wanted: usize, among: usize) -> Self {
        let (first, mut len) = (Link::default(), 0);
        let (mut candidate, mut tail) = (FIRST.get(), &first);
        for _ in 0..among {
            if len == wanted {
                break;
            }
            let worker = match candidate {
                Some(worker) => {
                    candidate = worker.next.get();
                    if !worker.try_enlist() {
                        continue;
                    }
                    worker
                }
                None => match Worker::hire() {
                    Some(worker) => worker,
                    None => break,
                },
            };
            tail.set(Some(worker));
            tail = &worker.next_in_squad;
            len += 1;
        }
        tail.set(None);
        Self { first, len }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    fn members(&self) -> impl Iterator<Item = &'static Worker> {
        // `successors` reads each link before it yields the worker, which may then be released.
        std::iter::successors(self.first.get(), |worker| worker.next_in_squad.get())
    }

    /// Runs `job(0)` here and `job(n)` on the nth worker, or with `steal` here if that one is late.
    pub fn run(self, steal: bool, job: Job) {
        let unwinding = AbortOnDrop;
        let own_core = core();
        for (worker, number) in self.members().zip(1..) {
            if number < cores() {
                worker.move_off(own_core);
            }
            worker.offer(&job, number);
        }
        job(0);
        for (Worker { desk, .. }, number) in self.members().zip(1..).filter(|_| steal) {
            if !desk.offer.load(Relaxed).is_null() && !desk.take_offer().is_null() {
                job(number);
                desk.finished.set(1);
            }
        }
        for worker in self.members() {
            worker.desk.finished.wait(0, PATIENCE);
        }
        std::mem::forget(unwinding);
    }
}

impl Drop for Squad {
    fn drop(&mut self) {
        self.members().for_each(|worker| worker.enlisted.store(false, Release));
    }
}

/// Stops a panic from freeing a job that other threads still use, or from leaving them waiting.
struct AbortOnDrop;

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        std::process::abort();
    }
}
