//! One device's server: who serves its ports, and when.
//!
//! The thread that waits for a kernel serves them. A thread of the server's own stands in where
//! nobody waits, and sleeps otherwise.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use ferry_abi::rpc::{
    EMISSARY_BUFFER, EMISSARY_TRAY, OFFLOAD_HOST_CALL, RPC_SUCCESS, libc as opcodes,
};
use ferry_target_rt::calls::{Doorbell, nap, wait_until};
use ferry_target_rt::crew;
use ferry_target_rt::signal::Patience;
use parking_lot::{Mutex, ReentrantMutex};

use super::channel::{Channel, Dialect};
use super::emissary::{self, Warp};
use super::memory::Memory;
use super::{Fault, Port, c_library, callbacks, files};
use crate::backend::{Adapter, Backend, Space};
use crate::{DeviceError, DeviceKind};

const AWAKE: Patience =
    Patience { spin: Duration::from_micros(2), yielding: Duration::from_micros(500) };
/// How often a thread that waits for a kernel looks whether the device still lives.
const WATCH: Duration = Duration::from_millis(20);
const MOST_REPORTS: usize = 5;
const STACK: usize = 8 << 20;

thread_local!(static IS_SERVING: Cell<bool> = const { Cell::new(false) });

pub struct Server {
    pub adapter: &'static dyn Adapter,
    pub backend: &'static dyn Backend,
    pub memory: Memory,
    first: OnceLock<&'static Channel>,
    started: OnceLock<Result<Started, DeviceError>>,
    /// The loaded clients, and those of them that cannot ring the doorbell.
    clients: AtomicUsize,
    silent_clients: AtomicUsize,
    /// Held while a kernel starts, and through a driver call that would wait for kernels.
    gate: ReentrantMutex<()>,
    running: AtomicUsize,
    /// How many reasons the server's own thread has to serve, and how often it has been round.
    attended: AtomicUsize,
    rounds: AtomicU64,
    /// Held while the spool is emptied.
    printer: Mutex<()>,
    refusals: AtomicUsize,
    is_lost: AtomicBool,
}

struct Started {
    doorbell: &'static Doorbell,
    thread: Thread,
}

/// One of a count, until it is dropped.
pub struct Counted(&'static AtomicUsize);

impl Counted {
    fn new(count: &'static AtomicUsize) -> Self {
        count.fetch_add(1, SeqCst);
        Self(count)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

/// An image's hold on a channel.
pub struct Tenancy {
    pub channel: &'static Channel,
    _counts: (Counted, Option<Counted>),
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        self.channel.is_taken.store(false, Release);
    }
}

/// What a round of the ports came to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Round {
    Idle,
    /// Only calls that have been put off.
    Waiting,
    Served,
}

impl Server {
    pub fn new(adapter: &'static dyn Adapter, backend: &'static dyn Backend) -> Self {
        Self {
            adapter,
            backend,
            memory: Memory::new(adapter.info(), backend),
            first: OnceLock::new(),
            started: OnceLock::new(),
            clients: AtomicUsize::new(0),
            silent_clients: AtomicUsize::new(0),
            gate: ReentrantMutex::new(()),
            running: AtomicUsize::new(0),
            attended: AtomicUsize::new(0),
            rounds: AtomicU64::new(0),
            printer: Mutex::new(()),
            refusals: AtomicUsize::new(0),
            is_lost: AtomicBool::new(false),
        }
    }

    pub fn is_gpu(&self) -> bool {
        self.adapter.info().kind.is_gpu()
    }

    /// Whether a kernel runs on the thread that waits for it.
    pub fn is_in_process(&self) -> bool {
        self.adapter.info().kind == DeviceKind::Host
    }

    pub fn has_clients(&self) -> bool {
        self.clients.load(Relaxed) != 0
    }

    pub fn doorbell(&self) -> &'static Doorbell {
        self.started().doorbell
    }

    fn started(&self) -> &Started {
        self.started.wait().as_ref().expect("a server with clients has started")
    }

    fn channels(&self) -> impl Iterator<Item = &'static Channel> {
        std::iter::successors(self.first.get().copied(), |channel| channel.next.get().copied())
    }

    /// Sets aside all that serving a new client will need. Call it while no kernel can start.
    pub fn admit(&'static self, dialect: Dialect) -> Result<Tenancy, DeviceError> {
        self.started.get_or_init(|| self.start()).as_ref().map_err(Clone::clone)?;
        let is_free = |one: &&Channel| one.dialect == dialect && !one.is_taken.swap(true, AcqRel);
        let spare = self.channels().find(is_free).inspect(|channel| channel.reset());
        let channel = spare.map_or_else(|| self.add_channel(dialect), Ok)?;
        let is_silent = dialect != Dialect::Ferry || self.is_gpu();
        let silent = is_silent.then(|| Counted::new(&self.silent_clients));
        Ok(Tenancy { channel, _counts: (Counted::new(&self.clients), silent) })
    }

    fn add_channel(&self, dialect: Dialect) -> Result<&'static Channel, DeviceError> {
        // A CPU's trays are paged in as they are used, and a GPU's are pinned.
        let (lanes, tray_len) = match self.is_gpu() {
            true => (self.adapter.properties()?.lanes.clamp(32, 64) as usize, 1 << 10),
            false => (1, (64 << 10) + 256),
        };
        let tray_len = if dialect == Dialect::Ferry { tray_len } else { 0 };
        let channel = &*Box::leak(Box::new(Channel::new(self.backend, dialect, lanes, tray_len)?));
        let mut end = &self.first;
        while end.set(channel).is_err() {
            end = &end.wait().next;
        }
        Ok(channel)
    }

    fn start(&'static self) -> Result<Started, DeviceError> {
        self.memory.prepare()?;
        let doorbell = self.backend.alloc(Space::Host, size_of::<Doorbell>())?.0 as *mut Doorbell;
        // SAFETY: the allocation is new and never freed, and any bytes are valid in it.
        let doorbell = unsafe {
            doorbell.cast::<u8>().write_bytes(0, Doorbell::HEAD);
            &*doorbell
        };
        self.attended.store(self.is_in_process().into(), Relaxed);
        let builder = thread::Builder::new().name("ferry-calls".into()).stack_size(STACK);
        let spawned = crew::unpinned(|| builder.spawn(|| self.stand_in())).map_err(|error| {
            DeviceError::Failed(format!("cannot start the thread for host calls: {error}"))
        })?;
        Ok(Started { doorbell, thread: spawned.thread().clone() })
    }

    /// The life of the server's own thread.
    fn stand_in(&self) {
        let is_needless = || self.attended.load(SeqCst) == 0 || self.is_lost.load(Relaxed);
        loop {
            if !is_needless() {
                self.serve(true, &is_needless);
            }
            thread::park();
        }
    }

    /// Has the server's own thread serve until the result is dropped.
    pub fn attend(&'static self) -> Counted {
        let reason = Counted::new(&self.attended);
        self.started().thread.unpark();
        reason
    }

    /// Counts a kernel as running until the result is dropped.
    pub fn enter(&'static self) -> Counted {
        let _gate = self.is_gpu().then(|| self.gate.lock());
        let running = Counted::new(&self.running);
        if !self.is_in_process() {
            self.doorbell().spool.set_open(emissary::prints_plainly());
        }
        if self.silent_clients.load(Relaxed) != 0 {
            self.doorbell().ring();
        }
        running
    }

    /// Makes a driver call that may wait for every kernel, and keep the server's copies waiting
    /// behind it, at a time when no kernel waits for the server.
    pub fn between_kernels<T>(
        &self,
        work: impl FnOnce() -> Result<T, DeviceError>,
    ) -> Result<T, DeviceError> {
        if !self.is_gpu() || !self.has_clients() {
            return work();
        }
        if IS_SERVING.get() {
            return Err(DeviceError::Failed(
                "a handler of host calls cannot allocate, free or load on the GPU whose kernel \
                 waits for it; do that before the kernel starts"
                    .into(),
            ));
        }
        let mut gate = None;
        let is_quiet = || {
            gate = Some(self.gate.lock()).filter(|_| self.is_deserted());
            gate.is_some()
        };
        // A stream does not report the end of a kernel that has crashed.
        let check = || self.memory.check_device().unwrap_or_else(|error| self.note(&error));
        wait_until(Duration::ZERO, is_quiet, check);
        work()
    }

    fn is_deserted(&self) -> bool {
        self.running.load(SeqCst) == 0 || self.is_lost.load(Relaxed)
    }

    /// Notes a device's end, after which nothing waits for its kernels.
    pub fn note(&self, error: &DeviceError) {
        self.is_lost.fetch_or(matches!(error, DeviceError::Lost { .. }), Relaxed);
    }

    /// Serves until `has_ended`.
    pub fn serve(&self, is_stand_in: bool, has_ended: &dyn Fn() -> bool) {
        let (doorbell, was_serving) = (self.doorbell(), IS_SERVING.replace(true));
        let is_deserted = || {
            has_ended();
            self.is_deserted()
        };
        let (mut idle_since, mut patience) = (None, AWAKE);
        loop {
            let (rung, mut round, mut ended) = (doorbell.bell.get(), Round::Idle, false);
            doorbell.seat.set(crew::core());
            let is_busy = patience.poll(|| {
                ended = has_ended();
                if !ended {
                    round = self.round(is_stand_in, &is_deserted);
                }
                ended || round == Round::Served
            });
            if ended {
                break;
            }
            if is_busy {
                (idle_since, patience) = (None, AWAKE);
                continue;
            }
            let has_silent_kernel = self.silent_clients.load(Relaxed) != 0 && !self.is_deserted();
            let limit = match round == Round::Waiting || has_silent_kernel {
                true => Some(nap(idle_since.get_or_insert_with(Instant::now).elapsed())),
                false => (!is_stand_in).then_some(WATCH),
            };
            self.empty_spool();
            doorbell.bell.sleep(rung, limit);
            patience = Patience::NONE;
        }
        IS_SERVING.set(was_serving);
    }

    /// Serves what an ended kernel has sent without waiting for an answer.
    pub fn drain(&self) {
        self.empty_spool();
        self.round(true, &|| self.is_deserted());
    }

    /// The same for a thread that must not call the driver. The server's own thread is attending.
    pub fn await_drain(&self) {
        // The round in progress may have passed the port already.
        let wanted = self.rounds.load(Acquire) + 2;
        let is_done = || self.rounds.load(Acquire) >= wanted || self.is_lost.load(Relaxed);
        self.doorbell().ring();
        wait_until(Duration::ZERO, is_done, || self.doorbell().ring());
    }

    /// A thorough round also waits for what other threads are serving, unless its kernel does.
    fn round(&self, is_thorough: bool, is_deserted: &dyn Fn() -> bool) -> Round {
        let mut round = Round::Idle;
        for channel in self.channels() {
            channel.pending().for_each(|index| {
                let lock = &channel.ports[index];
                let waits = || is_thorough && !is_emissary(channel.header(index).1);
                let warp = lock.try_lock().or_else(|| waits().then(|| lock.lock()));
                round = round.max(match warp.filter(|_| channel.is_pending(index)) {
                    Some(mut warp) => {
                        self.serve_port(channel, Port::open(channel, index, is_deserted), &mut warp)
                    }
                    // The thread that has it may put it off and leave.
                    None => Round::Waiting,
                });
            });
        }
        if is_thorough {
            self.rounds.fetch_add(1, Release);
        }
        round
    }

    fn serve_port(&self, channel: &Channel, mut port: Port<'_>, warp: &mut Warp) -> Round {
        let opcode = port.opcode();
        self.empty_spool();
        let outcome = if warp.is_waiting() {
            warp.resume(self, &mut port)
        } else if let Some(status) = callbacks::offer(&mut port) {
            let failed = || Fault::Refused(format!("its callback returned {status:#x}"));
            (status == RPC_SUCCESS).then_some(()).ok_or_else(failed)
        } else if is_emissary(opcode) {
            warp.start(self, &mut port)
        } else if opcode == OFFLOAD_HOST_CALL {
            c_library::serve(self, &mut port, opcodes::HOST_CALL)
        } else {
            let number = channel.libc_opcode(opcode).ok_or_else(c_library::unknown);
            number.and_then(|number| c_library::serve(self, &mut port, number))
        };
        match outcome {
            Ok(()) if warp.is_waiting() => return Round::Waiting,
            Ok(()) => port.close(),
            Err(fault) => {
                self.refuse(&format!("a host call with opcode {opcode:#x} was refused: {fault}"));
                port.abandon();
            }
        }
        Round::Served
    }

    fn empty_spool(&self) {
        let spool = &self.doorbell().spool;
        if !spool.is_empty() {
            let _alone = self.printer.lock();
            spool.empty(|stream, text| {
                if let Err(why) = files::write(stream, text) {
                    self.refuse(&format!("a kernel's fprintf was refused: {why}"));
                }
            });
        }
    }

    /// Reports at once, since the kernel may never end, and makes the launch fail.
    pub fn refuse(&self, refusal: &str) {
        if !self.is_lost.load(Relaxed) && self.refusals.fetch_add(1, Relaxed) < MOST_REPORTS {
            super::report(refusal);
        }
    }

    /// Puts out what kernels have printed, and fails if a call was refused since the last time.
    pub fn conclude(&self) -> Result<(), DeviceError> {
        if !self.is_in_process() {
            crate::output::flush_host();
        }
        let refused =
            if self.refusals.load(Relaxed) == 0 { 0 } else { self.refusals.swap(0, Relaxed) };
        match refused {
            0 => Ok(()),
            1 => Err("the host refused a call from the kernel, as reported above".into()),
            _ => {
                Err(format!("the host refused {refused} calls from the kernel, as reported above"))
            }
        }
        .map_err(DeviceError::Failed)
    }
}

fn is_emissary(opcode: u32) -> bool {
    opcode == EMISSARY_TRAY || opcode == EMISSARY_BUFFER
}
