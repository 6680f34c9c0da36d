//! A started GPU: its context, memory and queues.

use std::collections::HashSet;
use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use ferry_abi::openmp::DeviceEnvironment;
use parking_lot::{Condvar, Mutex};

use super::Card;
use super::callback::Bounces;
use super::calls::{ALREADY_LOCKED, LOCKED_PORTABLY};
use super::clock::Clock;
use super::driver::{Attribute, Limit};
use super::failure::{Failure, call, fetch, released, unless};
use super::geometry::Policy;
use super::module::GpuModule;
use super::mover::Mover;
use super::objects::{Context, RawStream};
use super::queue::{GpuQueue, Lane};
use super::stream::GpuStream;
use crate::backend::{
    Backend, Interop, MAX_QUEUES, Module, Place, Queue, Space, Stream, Timestamps, Window,
};
use crate::output::print_line;
use crate::{DeviceAddr, DeviceError, Image, Target, settings};

const HEAP_SIZE: &str = "LIBOMPTARGET_HEAP_SIZE";
const USUAL_HEAP: u64 = 512 << 20;

pub struct Gpu {
    pub context: Context,
    target: Target,
    pub policy: Policy,
    /// What every image is told, less its own indirect table.
    pub environment: DeviceEnvironment,
    /// Whether small work ends with a flag that the host polls.
    pub polls: bool,
    /// The size of the heap of an image that needs one from the host.
    pub heap_bytes: u64,
    pub clock: Clock,
    pub bounces: Bounces,
    /// Whether an image that calls the host has been loaded.
    has_callers: AtomicBool,
    mover: OnceLock<Mover>,
    /// Held while the mover is loaded.
    mover_was_refused: Mutex<bool>,
    lanes: Mutex<Lanes>,
    lane_returned: Condvar,
    /// The ranges that Ferry locked, as opposed to the program.
    locked: Mutex<HashSet<usize>>,
}

#[derive(Default)]
struct Lanes {
    idle: Vec<Lane>,
    opened: usize,
}

impl Gpu {
    pub(super) fn start(card: &Card, place: Place) -> Result<Arc<Self>, DeviceError> {
        let Card { driver, device, target, .. } = *card;
        let defaults = driver.vendor.defaults(card.ask(Attribute::ComputeUnits)?);
        let gpu = Self {
            target,
            policy: Policy::from_environment(defaults)?,
            environment: environment(card, place)?,
            polls: polls(card)?,
            context: Context { driver, device, raw: driver.vendor.context(device)? },
            heap_bytes: settings::size(HEAP_SIZE)?.unwrap_or(USUAL_HEAP.min(card.info.memory / 64)),
            clock: Clock::default(),
            bounces: Bounces::default(),
            has_callers: false.into(),
            mover: OnceLock::new(),
            mover_was_refused: false.into(),
            lanes: Mutex::default(),
            lane_returned: Condvar::new(),
            locked: Mutex::default(),
        };
        gpu.context.enter()?;
        gpu.set_limit("LIBOMPTARGET_STACK_SIZE", Limit::Stack)?;
        gpu.set_limit(HEAP_SIZE, Limit::Heap)?;
        Ok(Arc::new(gpu))
    }

    fn set_limit(&self, name: &str, limit: Limit) -> Result<(), DeviceError> {
        let wanted = settings::size(name)?;
        let set = self.context.driver.vendor.set_limit(limit, wanted.map(|bytes| bytes as usize));
        set.map_err(|failure| {
            let Some(bytes) = wanted else { return failure.into() };
            let why = failure.text();
            DeviceError::Failed(format!("the GPU refuses {name}={bytes}: {why}; set it lower"))
        })
    }

    /// A free waits for every kernel, and can hold up the copies that a calling one waits for.
    pub fn may_free_at_any_time(&self) -> bool {
        !self.has_callers.load(Ordering::Relaxed)
    }

    /// `None` if the driver cannot compile it, as where its PTX compiler is not installed.
    pub fn mover(&self) -> Option<&Mover> {
        self.mover.get().or_else(|| {
            let mut was_refused = self.mover_was_refused.lock();
            let warn = |why: &String| {
                print_line(&format!("ferry: small and strided copies will be slow, because {why}"));
            };
            let mover = (!*was_refused).then(|| self.load_mover().inspect_err(warn).ok()).flatten();
            *was_refused = mover.is_none();
            mover
        })
    }

    /// Tries again, since the cause may have been a lack of memory.
    pub fn required_mover(&self) -> Result<&Mover, DeviceError> {
        let refuse = |why| DeviceError::Failed(format!("this operation cannot run, because {why}"));
        let _turn = self.mover.get().is_none().then(|| self.mover_was_refused.lock());
        self.load_mover().map_err(refuse)
    }

    fn load_mover(&self) -> Result<&Mover, String> {
        if let Some(mover) = self.mover.get() {
            return Ok(mover);
        }
        let mover = Mover::load(self.context, self.target).map_err(|why| {
            format!("{} did not load the copy kernel: {why}", self.context.driver.facts.title)
        })?;
        Ok(self.mover.get_or_init(|| mover))
    }

    pub fn lend<T>(
        &self,
        work: impl FnOnce(&mut dyn Queue) -> Result<T, DeviceError>,
    ) -> Result<T, DeviceError> {
        self.context.enter()?;
        let mut lane = self.take_lane()?;
        let result = work(&mut GpuQueue::new(self, &mut lane));
        self.lanes.lock().idle.push(lane);
        self.lane_returned.notify_one();
        result
    }

    fn take_lane(&self) -> Result<Lane, Failure> {
        let mut lanes = self.lanes.lock();
        self.lane_returned
            .wait_while(&mut lanes, |lanes| lanes.idle.is_empty() && lanes.opened == MAX_QUEUES);
        if let Some(lane) = lanes.idle.pop() {
            return Ok(lane);
        }
        lanes.opened += 1;
        drop(lanes);
        Lane::open(self.context).inspect_err(|_| {
            self.lanes.lock().opened -= 1;
            self.lane_returned.notify_one();
        })
    }
}

fn environment(card: &Card, place: Place) -> Result<DeviceEnvironment, DeviceError> {
    let ask = |which| card.ask(which).map(u64::from);
    let shared_bytes = settings::size("LIBOMPTARGET_SHARED_MEMORY_SIZE")?.unwrap_or(0);
    Ok(DeviceEnvironment {
        debug_kind: settings::count("LIBOMPTARGET_DEVICE_RTL_DEBUG")?.unwrap_or(0),
        device_count: place.count,
        device_number: place.number,
        shared_bytes: shared_bytes.min(i32::MAX as u64) as u32,
        clock_frequency: card.driver.vendor.ticks_per_second(card.driver, card.device),
        hardware_parallelism: ask(Attribute::ComputeUnits)? * ask(Attribute::ThreadsPerUnit)?
            / ask(Attribute::Lanes)?.max(1),
        ..DeviceEnvironment::default()
    })
}

fn polls(card: &Card) -> Result<bool, DeviceError> {
    let Some(setting) = card.driver.facts.wait_setting else { return Ok(false) };
    let wanted = settings::read(setting, "flag or stream", |text| match text {
        "flag" => Some(true),
        "stream" => Some(false),
        _ => None,
    })?;
    // Without this, the host may touch managed memory only after a real synchronisation.
    let safe = card.ask(Attribute::ConcurrentManagedAccess)? != 0;
    Ok(safe && wanted.unwrap_or(true))
}

impl Backend for Arc<Gpu> {
    fn alloc(&self, space: Space, len: usize) -> Result<DeviceAddr, DeviceError> {
        self.context.enter()?;
        Ok(DeviceAddr(self.context.alloc(space, len)?))
    }

    unsafe fn free(&self, space: Space, addr: DeviceAddr, _: usize) -> Result<(), DeviceError> {
        // SAFETY: the caller vouches for the address.
        released(unsafe { self.context.free(space, addr.0) })
    }

    fn free_memory(&self) -> u64 {
        // SAFETY: the call only writes its two results.
        let free = self.context.enter().and_then(|it| unsafe { fetch!(it.free_memory(&mut 0)) });
        free.unwrap_or(0) as u64
    }

    fn window(&self) -> Option<Window> {
        None
    }

    fn load(
        &self,
        image: &Image,
        indirect: &[(u64, &CStr)],
    ) -> Result<Box<dyn Module>, DeviceError> {
        if crate::calls::has_client(image) {
            self.has_callers.store(true, Ordering::Relaxed);
            // Loading it later could wait for a kernel that waits for the host.
            self.context.enter()?;
            self.mover();
        }
        Ok(Box::new(GpuModule::load(self.clone(), image, indirect)?))
    }

    fn with_queue(
        &self,
        _brief: bool,
        work: &mut dyn FnMut(&mut dyn Queue) -> Result<(), DeviceError>,
    ) -> Result<(), DeviceError> {
        self.lend(work)
    }

    fn stream(&self) -> Result<Option<Box<dyn Stream>>, DeviceError> {
        Ok(Some(Box::new(GpuStream::new(self.clone())?)))
    }

    fn timestamps(&self) -> Result<Timestamps, DeviceError> {
        self.context.enter()?;
        Ok(self.clock.anchor(self.context, true)?.time)
    }

    fn set_locked(&self, host: usize, len: usize, locked: bool) -> Result<(), DeviceError> {
        let mut ours = self.locked.lock();
        if locked {
            let driver = self.context.enter()?;
            // SAFETY: the driver checks the range, and does not change its contents.
            let result = unsafe { call!(driver.lock(host, len, LOCKED_PORTABLY)) };
            if unless(ALREADY_LOCKED, result)?.is_some() {
                ours.insert(host);
            }
        } else if ours.remove(&host) {
            // SAFETY: this address was registered above.
            released(unsafe { call!((self.context.enter_anyway()).unlock(host)) })?;
        }
        Ok(())
    }

    fn interop(&self) -> Result<Option<Box<dyn Interop>>, DeviceError> {
        self.context.enter()?;
        Ok(Some(Box::new(RawStream::new(self.context)?)))
    }
}

impl Interop for RawStream {
    fn device(&self) -> usize {
        self.context.device as usize
    }

    fn context(&self) -> usize {
        self.context.raw
    }

    fn stream(&self) -> usize {
        self.raw
    }

    fn wait(&self) -> Result<(), DeviceError> {
        released(self.context.enter().and_then(|_| self.synchronize()))
    }
}
