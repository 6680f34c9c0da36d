//! A stream with its staging memory, and the ways of waiting for it.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use ferry_abi::transfer::Move;

use super::calls::{EVENT_SLEEPS, EVENT_UNTIMED};
use super::device::Gpu;
use super::failure::Failure;
use super::kernel::{GpuKernel, Stopwatch};
use super::mover::{Job, Mover, is_left_to_the_driver};
use super::objects::{Buffer, Context, Event, RawStream};
use super::reduction::Scratch;
use crate::DeviceError;
use crate::backend::{Convention, FENCES, Launch, QUEUE_STAGING, Queue, Space};

const PAGE: usize = 4096;
/// What follows the staging buffer in pinned memory, a cache line apart.
const FLAG_AT: usize = QUEUE_STAGING;
const ENVIRONMENT_AT: usize = FLAG_AT + 128;
const PINNED: usize = ENVIRONMENT_AT + 128;

/// A crashed kernel never raises the flag, so the driver is asked this often.
const QUERY_EVERY: Duration = Duration::from_micros(50);
/// A query takes the driver's lock, which other threads' copies need.
const POLL_EVERY: Duration = Duration::from_micros(5);
/// After this long, waking from sleep adds too little to be worth a core.
const SLEEP_AFTER: Duration = Duration::from_millis(5);

/// What a queue keeps between loans.
pub struct Lane {
    stream: RawStream,
    pinned: Buffer,
    fences: Vec<Event>,
    alarm: Event,
    ticket: u32,
    scratch: Scratch,
    words: Vec<u64>,
}

impl Lane {
    pub fn open(context: Context) -> Result<Self, Failure> {
        let lane = Self {
            stream: RawStream::new(context)?,
            pinned: Buffer::new(context, Space::Host, PAGE + PINNED)?,
            fences: (0..FENCES)
                .map(|_| Event::new(context, EVENT_UNTIMED))
                .collect::<Result<_, _>>()?,
            alarm: Event::new(context, EVENT_UNTIMED | EVENT_SLEEPS)?,
            ticket: 0,
            scratch: Scratch::default(),
            words: Vec::with_capacity(64),
        };
        lane.flag().store(lane.ticket, Ordering::Relaxed);
        Ok(lane)
    }

    fn staging(&self) -> u64 {
        self.pinned.addr.next_multiple_of(PAGE as u64)
    }

    fn flag(&self) -> &AtomicU32 {
        // SAFETY: the word is aligned and inside `pinned`; the host reaches it only from here.
        unsafe { AtomicU32::from_ptr((self.staging() + FLAG_AT as u64) as *mut u32) }
    }

    fn wait_for_flag(&self) -> Result<(), Failure> {
        let start = Instant::now();
        let mut next_query = QUERY_EVERY;
        while self.flag().load(Ordering::Acquire) != self.ticket {
            let waited = start.elapsed();
            if waited < next_query {
                std::hint::spin_loop();
            } else if self.stream.is_idle()? {
                break;
            } else if waited < SLEEP_AFTER || self.flag().load(Ordering::Acquire) == self.ticket {
                std::thread::yield_now();
                next_query = waited + QUERY_EVERY;
            } else {
                self.alarm.record(&self.stream)?;
                return self.alarm.synchronize();
            }
        }
        Ok(())
    }
}

/// What was last put on the stream since the last wait.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tail {
    Nothing,
    Kernel,
    Other,
}

/// A lane while one thread has it, with the device's context current.
pub struct GpuQueue<'a> {
    gpu: &'a Gpu,
    lane: &'a mut Lane,
    tail: Tail,
    /// Kept back, so that it can raise the flag if it proves to be the last.
    held: Option<(&'a Mover, Job)>,
    may_have_printed: bool,
    stopwatch: Option<Stopwatch>,
    last_poll: Option<Instant>,
}

impl<'a> GpuQueue<'a> {
    pub fn new(gpu: &'a Gpu, lane: &'a mut Lane) -> Self {
        Self {
            gpu,
            lane,
            tail: Tail::Nothing,
            held: None,
            may_have_printed: false,
            stopwatch: None,
            last_poll: None,
        }
    }

    /// Makes way for work of the kind `next`.
    fn begin(&mut self, next: Tail) -> Result<(), Failure> {
        self.tail = next;
        match self.held.take() {
            // SAFETY: the caller of `copy` keeps the moves valid until it has waited.
            Some((mover, job)) => unsafe { mover.launch(&self.lane.stream, &job) },
            None => Ok(()),
        }
    }

    fn suits_the_mover(&self, moves: &[Move]) -> bool {
        let is_upload =
            |one: &Move| one.src.wrapping_sub(self.lane.staging()) < QUEUE_STAGING as u64;
        let small = || moves.iter().filter(|one| !is_left_to_the_driver(one));
        small().count() > 2
            || small().any(|one| one.rows > 1)
            || self.gpu.polls && !moves.iter().any(is_left_to_the_driver) && !small().all(is_upload)
    }

    /// The launch that will raise the flag, if the work ends in a way that allows one.
    fn take_last_job(&mut self) -> Option<(&'a Mover, Job)> {
        if !self.gpu.polls || self.may_have_printed {
            return None;
        }
        match self.tail {
            Tail::Kernel => Some((self.gpu.mover()?, Job::new(&[], 0))),
            _ => self.held.take_if(|(_, job)| job.can_signal()),
        }
    }

    fn dyn_ptr(&mut self, kernel: &GpuKernel) -> Result<u64, Failure> {
        let Some(len) = kernel.reduction_bytes() else { return Ok(u64::MAX) };
        let pinned = (self.lane.staging() + ENVIRONMENT_AT as u64) as *mut _;
        let may_free = self.gpu.may_free_at_any_time();
        // SAFETY: that part of the lane's pinned memory has no other use.
        unsafe { self.lane.scratch.environment(len, &self.lane.stream, pinned, may_free) }
    }
}

impl Queue for GpuQueue<'_> {
    fn staging(&self) -> NonNull<u8> {
        NonNull::new(self.lane.staging() as *mut u8).expect("an allocation is not at address 0")
    }

    unsafe fn copy(&mut self, moves: &[Move], table: u64) -> Result<(), DeviceError> {
        if moves.is_empty() {
            return Ok(());
        }
        self.begin(Tail::Other)?;
        let mover = self.suits_the_mover(moves).then(|| self.gpu.mover()).flatten();
        let rest = moves.iter().filter(|one| mover.is_none() || is_left_to_the_driver(one));
        for one in rest.filter(|one| one.len > 0) {
            for row in 0..one.rows {
                let (dst, src) = (one.dst + row * one.dst_pitch, one.src + row * one.src_pitch);
                // SAFETY: the caller vouches for every move.
                unsafe { self.lane.stream.copy(dst, src, one.len) }?;
            }
        }
        self.held = mover.map(|mover| (mover, Job::new(moves, table)));
        Ok(())
    }

    unsafe fn launch(&mut self, launch: &Launch<'_>, args: &[u64]) -> Result<(), DeviceError> {
        let kernel = GpuKernel::of(launch);
        self.begin(Tail::Kernel)?;
        self.lane.words.clear();
        match launch.convention {
            Convention::LaunchEnvironment => {
                let dyn_ptr = self.dyn_ptr(kernel)?;
                self.lane.words.push(dyn_ptr);
            }
            // A table passed by value is laid out like one parameter for each word.
            Convention::Plain | Convention::Table | Convention::Grid { .. } => {}
        }
        self.lane.words.extend_from_slice(args);
        self.may_have_printed |= kernel.may_print;
        self.stopwatch = Some(kernel.stopwatch(&launch.shape));
        // SAFETY: the caller vouches for the kernel and its arguments.
        unsafe { kernel.launch(self.gpu, &self.lane.stream, launch, &self.lane.words) }
    }

    fn set_fence(&mut self, fence: usize) -> Result<(), DeviceError> {
        self.begin(Tail::Other)?;
        Ok(self.lane.fences[fence].record(&self.lane.stream)?)
    }

    fn wait_fence(&mut self, fence: usize) -> Result<(), DeviceError> {
        Ok(self.lane.fences[fence].synchronize()?)
    }

    fn poll(&mut self) -> Result<bool, DeviceError> {
        if self.tail == Tail::Nothing {
            return Ok(true);
        }
        if self.last_poll.is_some_and(|last| last.elapsed() < POLL_EVERY) {
            return Ok(false);
        }
        // Whoever polls may have used another device since the last call.
        self.gpu.context.enter()?;
        self.begin(Tail::Other)?;
        let is_idle = self.lane.stream.is_idle()?;
        self.last_poll = (!is_idle).then(Instant::now);
        Ok(is_idle)
    }

    fn wait(&mut self) -> Result<(), DeviceError> {
        if let Some((mover, mut job)) = self.take_last_job() {
            self.lane.ticket = self.lane.ticket.wrapping_add(1);
            job.signal(self.lane.flag().as_ptr() as u64, self.lane.ticket);
            // SAFETY: the flag is pinned, and the caller of `copy` vouched for the moves.
            unsafe { mover.launch(&self.lane.stream, &job) }?;
            self.lane.wait_for_flag()?;
        } else if self.tail != Tail::Nothing {
            self.begin(Tail::Other)?;
            // Only a real synchronisation makes the driver write out what kernels printed.
            self.lane.stream.synchronize()?;
        }
        if let Some(stopwatch) = self.stopwatch.take() {
            stopwatch.stop();
        }
        if std::mem::take(&mut self.may_have_printed) {
            // The driver prints through the C library, which may buffer.
            crate::output::flush_host();
        }
        self.tail = Tail::Nothing;
        Ok(())
    }
}

impl Drop for GpuQueue<'_> {
    fn drop(&mut self) {
        // After an error, work may still be using memory that the caller is about to release.
        if self.tail != Tail::Nothing {
            let _ = self.lane.stream.synchronize();
        }
        if self.gpu.may_free_at_any_time() {
            self.lane.scratch.trim();
        }
    }
}
