//! A CPU device's queues: each gathers commands, and delivers them when it is waited for.

use std::any::Any;
use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ferry_abi::protocol::{Call, CallFlags, Command, GridCall, Reply};
use ferry_abi::transfer::Move;
use ferry_target_rt::crew;
use ferry_target_rt::mailbox::{LANE_WORDS, LANES};
use parking_lot::{Mutex, MutexGuard};

use super::coprocessor::{Coprocessor, Due, Request, SOON};
use super::module::CpuKernel;
use super::pace::Pace;
use super::{Cpu, Link};
use crate::DeviceError;
use crate::backend::{Convention, Launch, MAX_QUEUES, QUEUE_STAGING, Queue, Shape, Space};

const _: () = assert!(MAX_QUEUES <= LANES);

/// How long a brief request waits for the first lane before it opens another.
const QUEUEING: Duration = Duration::from_millis(2);

#[derive(Default)]
#[repr(align(128))]
pub struct Lane {
    state: Mutex<LaneState>,
    /// Its holder has promised to be brief.
    is_express: AtomicBool,
}

#[derive(Default)]
struct LaneState {
    /// Zero until the lane is first used.
    staging: u64,
    ticket: u32,
    words: Vec<u64>,
    args: Vec<u64>,
}

pub struct CpuQueue<'a> {
    device: &'a Cpu,
    lane: usize,
    state: MutexGuard<'a, LaneState>,
    /// The launch that has not been waited for: its pace, its trip count, and if it runs alone.
    running: Option<(*const Pace, u64, bool)>,
    due: Due,
    posted: Option<Request>,
}

thread_local!(static OWN_LANE: Cell<Option<usize>> = const { Cell::new(None) });

/// Has the coprocessor's thread with this number run all that `work` asks of it.
pub fn on_coprocessor_thread<T>(number: Option<usize>, work: impl FnOnce() -> T) -> T {
    let before = OWN_LANE.replace(number.filter(|number| *number < MAX_QUEUES));
    let outcome = work();
    OWN_LANE.set(before);
    outcome
}

impl Cpu {
    pub fn queue(&self, brief: bool) -> Result<CpuQueue<'_>, DeviceError> {
        let (lane, mut state) = self.take_lane(brief);
        self.lanes[lane].is_express.store(brief, Relaxed);
        if state.staging == 0 {
            state.staging = self.arena(Space::Host).alloc(QUEUE_STAGING)?.0;
            if let Link::Coprocessor(coprocessor) = &self.link {
                coprocessor.open(lane);
            }
        }
        state.words.clear();
        let due = if brief { Due::AtOnce } else { Due::Soon };
        Ok(CpuQueue { device: self, lane, state, running: None, due, posted: None })
    }

    fn take_lane(&self, brief: bool) -> (usize, MutexGuard<'_, LaneState>) {
        if let Some(lane) = OWN_LANE.get() {
            return (lane, self.lanes[lane].state.lock());
        }
        let first = &self.lanes[0];
        // Brief requests take turns on the coprocessor's one thread that is awake, which is far
        // cheaper than waking a thread for each.
        let takes_turns =
            brief && matches!(self.link, Link::Coprocessor(_)) && first.is_express.load(Relaxed);
        let turn = takes_turns.then(|| first.state.try_lock_for(QUEUEING)).flatten();
        let mut turn = turn.map(|state| (0, state));
        loop {
            let mut lanes = self.lanes.iter().enumerate();
            match turn
                .or_else(|| lanes.find_map(|(index, lane)| Some((index, lane.state.try_lock()?))))
            {
                Some(taken) => return taken,
                None => turn = first.state.try_lock_for(QUEUEING).map(|state| (0, state)),
            }
        }
    }
}

impl CpuQueue<'_> {
    pub fn push(&mut self, command: Command<'_>) {
        command.encode(&mut self.state.words);
    }

    fn push_call(&mut self, kernel: &CpuKernel, launch: &Launch<'_>, solo: bool, args: &[u64]) {
        let Shape { teams, threads: [threads, ..], trip_count, .. } = launch.shape;
        let mut flags = CallFlags::empty();
        flags.set(CallFlags::TEAMS, teams.is_some());
        flags.set(CallFlags::SOLO, solo);
        let image = if launch.convention == Convention::Table { 0 } else { kernel.image };
        let LaneState { words, args: all_args, .. } = &mut *self.state;
        all_args.clear();
        // CPU kernels have no launch environment, which all ones stands for.
        all_args.extend((launch.convention == Convention::LaunchEnvironment).then_some(u64::MAX));
        all_args.extend_from_slice(args);
        let (entry, teams, args) = (kernel.entry, teams.map_or(0, |teams| teams[0]), &all_args[..]);
        Command::Call(Call { image, entry, flags, trip_count, teams, threads, args }).encode(words);
    }

    pub fn deliver(&mut self) -> Result<Reply, DeviceError> {
        let words = &self.state.words;
        let reply = match &self.device.link {
            _ if words.is_empty() => Ok(Reply::default()),
            Link::InProcess(executor) => {
                // SAFETY: those who pushed the commands promised that they are sound.
                unsafe { executor.execute(words) }.map_err(DeviceError::Failed)
            }
            Link::Coprocessor(coprocessor) => {
                self.request(coprocessor).and_then(|request| coprocessor.collect(request))
            }
        };
        self.state.words.clear();
        reply
    }

    /// Posts the commands, unless polling has done that.
    fn request(&mut self, coprocessor: &Coprocessor) -> Result<Request, DeviceError> {
        let LaneState { ticket, words, .. } = &mut *self.state;
        if words.len() > LANE_WORDS {
            return Err(DeviceError::Failed(format!(
                "a region has more than {LANE_WORDS} words of arguments; pass fewer variables"
            )));
        }
        self.posted.take().map_or_else(|| coprocessor.post(self.lane, ticket, words, self.due), Ok)
    }
}

impl Queue for CpuQueue<'_> {
    fn staging(&self) -> NonNull<u8> {
        NonNull::new(self.state.staging as *mut u8).expect("a lent queue has staging")
    }

    unsafe fn copy(&mut self, moves: &[Move], table: u64) -> Result<(), DeviceError> {
        self.push(Command::Copy { table, count: moves.len() as u64 });
        Ok(())
    }

    unsafe fn launch(&mut self, launch: &Launch<'_>, args: &[u64]) -> Result<(), DeviceError> {
        let kernel: &CpuKernel =
            (launch.kernel as &dyn Any).downcast_ref().expect("a CPU device's kernel");
        let (trip_count, teams) = (launch.shape.trip_count, launch.shape.teams);
        let solo = kernel.pace.is_short(trip_count);
        if let Convention::Grid { .. } = launch.convention {
            let (entry, groups) = (kernel.entry, teams.unwrap_or([1; 3]));
            let Shape { threads: size, shared_bytes, .. } = launch.shape;
            self.push(Command::Grid(GridCall { entry, solo, groups, size, shared_bytes, args }));
        } else {
            self.push_call(kernel, launch, solo, args);
        }
        if kernel.pace.expected(trip_count) > SOON * crew::cores() as u32 {
            self.due = Due::Later;
        }
        self.running = Some((&raw const kernel.pace, trip_count, solo && teams.is_some()));
        Ok(())
    }

    fn set_fence(&mut self, _: usize) -> Result<(), DeviceError> {
        Ok(())
    }

    fn wait_fence(&mut self, _: usize) -> Result<(), DeviceError> {
        self.wait()
    }

    fn poll(&mut self) -> Result<bool, DeviceError> {
        match &self.device.link {
            Link::Coprocessor(coprocessor) if !self.state.words.is_empty() => {
                let request = self.request(coprocessor)?;
                coprocessor.has_answered(self.posted.insert(request))
            }
            _ => self.wait().map(|()| true),
        }
    }

    fn wait(&mut self) -> Result<(), DeviceError> {
        let reply = self.deliver()?;
        if let Some((pace, trip_count, solo)) = self.running.take() {
            // SAFETY: a launch's kernel stays loaded until it has been waited for.
            unsafe { &*pace }.record(trip_count, solo, reply);
        }
        Ok(())
    }
}
