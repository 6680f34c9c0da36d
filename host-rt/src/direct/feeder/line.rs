//! The jobs of a stream, and the threads that take turns at running them.

use std::cell::Cell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use ferry_target_rt::signal::Patience;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::job::Job;
use crate::direct::perform::Performer;
use crate::{DeviceError, Error};

/// The longest that a job waits for the stream's thread.
const NAP: Duration = Duration::from_micros(200);
/// After this many naps with no new job, the thread sleeps until it is woken.
const NAPS: u32 = 10;
/// After this long it ends.
const LINGER: Duration = Duration::from_secs(1);
/// Kernels of `host` run on it, and get as much as on the coprocessor.
const STACK: usize = 16 << 20;
/// The most brief launches that go to the device together.
const BATCH: usize = 64;
const BRIEF: Duration = Duration::from_micros(20);
/// How many streams one thread runs inside each other, as they wait for each other's events.
const DEPTH: u32 = 32;

pub struct Line {
    pub performer: Performer,
    state: Mutex<State>,
    /// Both count jobs, and change only under the lock.
    submitted: AtomicU64,
    done: AtomicU64,
    has_failed: AtomicBool,
    progress: Condvar,
    alarm: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    /// The list for the jobs that are running, while none is.
    spare: Vec<Job>,
    /// The thread that is running jobs.
    runner: Option<libc::pthread_t>,
    worker: Worker,
    /// Not yet reported, with the count of jobs before it. Later device work is dropped until then.
    failure: Option<(u64, DeviceError)>,
    /// Launches still to go one by one, because a batch was not brief after all.
    caution: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Worker {
    #[default]
    Absent,
    Asleep,
    Watching,
}

thread_local!(static NESTING: Cell<u32> = const { Cell::new(0) });

impl Line {
    pub fn new(performer: Performer) -> Self {
        let (state, submitted, done, has_failed, progress, alarm) = Default::default();
        Self { performer, state, submitted, done, has_failed, progress, alarm }
    }

    pub fn submitted(&self) -> u64 {
        self.submitted.load(Acquire)
    }

    /// Whether all has been done, and went well.
    pub fn is_drained(&self) -> bool {
        self.submitted() <= self.done.load(Acquire) && !self.has_failed.load(Relaxed)
    }

    /// One who asks is waiting, so the stream's thread naps no longer.
    pub fn has_done(&self, count: u64) -> bool {
        self.done.load(Acquire) >= count || {
            self.alarm.notify_one();
            false
        }
    }

    /// Returns how many jobs there have been.
    pub fn push(self: &Arc<Self>, job: Job) -> Result<u64, DeviceError> {
        let mut state = self.state.lock();
        self.rouse(&mut state)?;
        state.jobs.push_back(job);
        let count = self.submitted.load(Relaxed) + 1;
        self.submitted.store(count, Release);
        Ok(count)
    }

    fn rouse(self: &Arc<Self>, state: &mut State) -> Result<(), DeviceError> {
        match state.worker {
            Worker::Watching => {}
            Worker::Asleep => _ = self.alarm.notify_one(),
            Worker::Absent => {
                let (line, thread) = (self.clone(), std::thread::Builder::new().stack_size(STACK));
                let spawn = || thread.name("ferry-queue".into()).spawn(move || line.work());
                ferry_target_rt::crew::unpinned(spawn).map_err(|error| {
                    DeviceError::Failed(format!("cannot start a thread for a queue: {error}"))
                })?;
            }
        }
        state.worker = Worker::Watching;
        Ok(())
    }

    pub fn wait_until(self: &Arc<Self>, count: u64) -> Result<(), DeviceError> {
        let is_done = || self.done.load(Acquire) >= count;
        if is_done() {
            return Ok(());
        }
        let mut state = self.state.lock();
        while !is_done() {
            if state.runner == Some(this_thread()) {
                return Err(DeviceError::Failed(
                    "a host function waits for its own queue, which waits for it".into(),
                ));
            }
            if state.runner.is_none() && NESTING.get() < DEPTH {
                self.run_until(&mut state, count);
                continue;
            }
            if NESTING.get() >= DEPTH {
                self.rouse(&mut state)?;
            }
            let patience = Patience { spin: Duration::ZERO, yielding: NAP };
            if !MutexGuard::unlocked(&mut state, || patience.poll(is_done))
                && !is_done()
                && (state.runner.is_some() || NESTING.get() >= DEPTH)
            {
                self.progress.wait(&mut state);
            }
        }
        if state.jobs.is_empty() { Ok(()) } else { self.rouse(&mut state) }
    }

    pub fn take_failure(&self) -> Result<(), DeviceError> {
        if !self.has_failed.load(Relaxed) {
            return Ok(());
        }
        let mut state = self.state.lock();
        self.has_failed.store(false, Relaxed);
        state.failure.take().map_or(Ok(()), |(_, error)| Err(error))
    }

    pub fn failure_before(&self, count: u64) -> Result<(), DeviceError> {
        let failure = self.has_failed.load(Relaxed).then(|| self.state.lock().failure.clone());
        failure.flatten().filter(|(at, _)| *at < count).map_or(Ok(()), |(_, error)| Err(error))
    }

    /// The life of the stream's own thread.
    fn work(&self) {
        let mut state = self.state.lock();
        let (mut seen, mut naps) = (0, 0);
        loop {
            if state.runner.is_none() && !state.jobs.is_empty() {
                self.run_until(&mut state, u64::MAX);
            }
            let submitted = self.submitted();
            naps = if std::mem::replace(&mut seen, submitted) == submitted { naps + 1 } else { 0 };
            if naps < NAPS {
                self.alarm.wait_for(&mut state, NAP);
                continue;
            }
            state.worker = Worker::Asleep;
            self.alarm.wait_for(&mut state, LINGER);
            if state.worker == Worker::Asleep {
                state.worker = Worker::Absent;
                return;
            }
            naps = 0;
        }
    }

    fn run_until(&self, state: &mut MutexGuard<'_, State>, count: u64) {
        state.runner = Some(this_thread());
        NESTING.set(NESTING.get() + 1);
        let (mut batch, mut done) = (std::mem::take(&mut state.spare), self.done.load(Relaxed));
        while done < count && !state.jobs.is_empty() {
            let most =
                if state.caution > 0 { 1 } else { (count - done).min(BATCH as u64) as usize };
            let brief =
                state.jobs.iter().take(most).take_while(|job| job.is_brief_launch()).count();
            let (len, is_dropped) = (brief.max(1), state.failure.is_some());
            batch.extend(state.jobs.drain(..len));
            let start = (len > 1).then(Instant::now);
            let outcome =
                MutexGuard::unlocked(state, || self.run(&mut batch, brief > 0, is_dropped));
            // Only a batch's last kernel is timed, so a slow one can hide before it.
            let was_slow = start.is_some_and(|start| start.elapsed() > BRIEF * len as u32);
            state.caution = if was_slow { BATCH } else { state.caution.saturating_sub(1) };
            if let Err(error) = outcome {
                state.failure.get_or_insert((done, error));
                self.has_failed.store(true, Relaxed);
            }
            done += len as u64;
            self.done.store(done, Release);
            self.progress.notify_all();
        }
        NESTING.set(NESTING.get() - 1);
        (state.spare, state.runner) = (batch, None);
    }

    /// Runs one job or several launches, and empties the list.
    fn run(&self, batch: &mut Vec<Job>, brief: bool, is_dropped: bool) -> Result<(), DeviceError> {
        if brief && !is_dropped {
            // SAFETY: promised to `submit`.
            let outcome =
                unsafe { self.performer.launch(batch.iter().filter_map(Job::as_launch), true) };
            batch.clear();
            return outcome.map_err(as_device_error);
        }
        match batch.drain(..).next().expect("a batch has a job") {
            Job::Call(function) => catch_unwind(AssertUnwindSafe(function))
                .map_err(|_| DeviceError::Failed("a host function panicked".into())),
            Job::Follow(mark) => mark.wait(),
            Job::Mark(time) => {
                time.iter().for_each(|time| super::note_time(time));
                Ok(())
            }
            _ if is_dropped => Ok(()),
            // SAFETY: promised to `submit`.
            Job::Observed(job) => unsafe { job.run(&self.performer) }.map_err(as_device_error),
            job => {
                let operation = job.operation().expect("the other jobs are operations");
                // SAFETY: as above.
                unsafe { self.performer.perform(&operation) }.map_err(as_device_error)
            }
        }
    }
}

fn this_thread() -> libc::pthread_t {
    // SAFETY: pthread_self has no preconditions.
    unsafe { libc::pthread_self() }
}

pub fn as_device_error(error: Error) -> DeviceError {
    match error {
        Error::Lost { reason, .. } => DeviceError::Lost { reason, address: None },
        other => DeviceError::Failed(other.to_string()),
    }
}
