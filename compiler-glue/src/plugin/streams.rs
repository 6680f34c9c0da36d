//! Work that is outstanding in an `__tgt_async_info`, events, and the driver's own handles.

use std::ffi::{c_char, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use ferry_abi::plugin::{AsyncInfo, NativeHandles, WholeAsyncInfo};
use ferry_host_rt::backend::Interop;
use ferry_host_rt::direct::{Event, Queue};
use ferry_host_rt::observe;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::gathered::{Gathered, Round};
use super::{Error, Plugin, Result, Seat, given};
use crate::handles::{Handle, Handles};

/// An event is empty until it is recorded behind outstanding work.
static EVENTS: Handles<Mutex<Option<Point>>> = Handles::new();

#[derive(Clone)]
enum Point {
    Gathered(Round),
    Queued(Event),
}

/// What the first word of an info stands for.
#[derive(Clone)]
enum Held {
    Gathered(Arc<Gathered>),
    /// From `init_async_info` on a CPU device.
    Queue(Arc<Queue>),
    /// From there on a GPU: the word is the driver's stream, which `interop` hands to libraries.
    Foreign(Arc<dyn Interop>),
}

/// Where an operation goes.
pub enum Route {
    /// It runs during the call.
    Now,
    Gathered(Arc<Gathered>),
    Queue(Arc<Queue>),
}

/// What one device has for its infos.
#[derive(Default)]
pub struct Infos {
    held: Mutex<FxHashMap<usize, Held>>,
    spare: Mutex<Vec<Arc<Gathered>>>,
    /// The most infos that have gathered work at one time.
    most_gathering: AtomicUsize,
    /// Whether copies cost a device operation. If not, nothing is gained by gathering them.
    gathers: OnceLock<bool>,
    /// The driver's context and device.
    native: OnceLock<[usize; 2]>,
}

impl Infos {
    pub fn have_overlapped(&self) -> bool {
        self.most_gathering.load(Relaxed) > 1
    }

    fn give(&self, held: Held) -> usize {
        let word = match &held {
            Held::Gathered(gathered) => Arc::as_ptr(gathered) as usize,
            Held::Queue(queue) => Arc::as_ptr(queue) as usize,
            Held::Foreign(foreign) => foreign.stream(),
        };
        self.held.lock().insert(word, held);
        word
    }
}

impl Seat {
    #[inline]
    pub fn route(&self, info: Option<&mut AsyncInfo>) -> Result<Route> {
        match info {
            Some(info) if info.queue != 0 => self.route_of(info),
            // Observers are shown each operation with the call that it comes from.
            Some(info) if self.gathers()? && !observe::is_on() => {
                let gathered = self.infos.spare.lock().pop().unwrap_or_else(|| {
                    self.infos.most_gathering.fetch_add(1, Relaxed);
                    Arc::new(Gathered::new(self.device))
                });
                info.queue = self.infos.give(Held::Gathered(gathered.clone()));
                Ok(Route::Gathered(gathered))
            }
            _ => Ok(Route::Now),
        }
    }

    fn gathers(&self) -> Result<bool> {
        if let Some(gathers) = self.infos.gathers.get() {
            return Ok(*gathers);
        }
        let gathers = self.device.backend()?.window().is_none();
        Ok(*self.infos.gathers.get_or_init(|| gathers))
    }

    /// A foreign stream is waited for, so that what follows is in order with it.
    fn route_of(&self, info: &AsyncInfo) -> Result<Route> {
        if info.queue == 0 {
            return Ok(Route::Now);
        }
        let held = self.infos.held.lock().get(&info.queue).cloned();
        match held.ok_or_else(|| format!("{:#x} is not a queue of {}", info.queue, self.device))? {
            Held::Gathered(gathered) => Ok(Route::Gathered(gathered)),
            Held::Queue(queue) => Ok(Route::Queue(queue)),
            Held::Foreign(foreign) => {
                foreign.wait().map_err(|error| self.device.failure(error))?;
                Ok(Route::Now)
            }
        }
    }

    /// Waits, unless a queue is busy and there is no `patience`. Then it empties the info.
    fn finish(&self, info: &mut AsyncInfo, patience: bool) -> Result {
        if info.queue == 0 {
            return Ok(());
        }
        let outcome = match self.route_of(info)? {
            Route::Now => Ok(()),
            Route::Gathered(gathered) => gathered.send(),
            Route::Queue(queue) if !patience && !queue.is_idle()? => return Ok(()),
            Route::Queue(queue) => queue.finish().map_err(Error::from),
        };
        let held = self.infos.held.lock().remove(&std::mem::take(&mut info.queue));
        if let Some(Held::Gathered(gathered)) = held {
            self.infos.spare.lock().push(gathered);
        }
        outcome
    }

    fn native(&self) -> Result<[usize; 2]> {
        if let Some(known) = self.infos.native.get() {
            return Ok(*known);
        }
        let handles = self.device.interop()?.map(|one| [one.context(), one.device()]);
        Ok(*self.infos.native.get_or_init(|| handles.unwrap_or_default()))
    }
}

impl Point {
    fn wait(&self) -> Result {
        match self {
            Self::Gathered(round) => round.wait(),
            Self::Queued(event) => Ok(event.wait()?),
        }
    }
}

fn no_event(handle: Handle) -> Error {
    format!("{handle:p} is not an event, or has been destroyed").into()
}

fn recorded(handle: Handle) -> Result<Option<Point>> {
    Ok(EVENTS.get(handle).ok_or_else(|| no_event(handle))?.lock().clone())
}

impl Plugin {
    pub fn synchronize(&self, device: i32, info: Option<&mut AsyncInfo>) -> Result {
        self.seat(device)?.finish(given(info, "the info")?, true)
    }

    pub fn query(&self, device: i32, info: Option<&mut AsyncInfo>) -> Result {
        self.seat(device)?.finish(given(info, "the info")?, false)
    }

    pub fn create_event(&self, device: i32, event: Option<&mut Handle>) -> Result {
        self.seat(device)?;
        let event = given(event, "the place for the event")?;
        *event = EVENTS.add(Mutex::new(None));
        Ok(())
    }

    pub fn record_event(&self, device: i32, event: Handle, info: Option<&mut AsyncInfo>) -> Result {
        let (seat, event) = (self.seat(device)?, EVENTS.get(event).ok_or_else(|| no_event(event))?);
        *event.lock() = match info.map_or(Ok(Route::Now), |info| seat.route_of(info))? {
            Route::Now => None,
            Route::Gathered(gathered) => gathered.round().map(Point::Gathered),
            Route::Queue(queue) => Some(Point::Queued(queue.event()?)),
        };
        Ok(())
    }

    pub fn follow_event(&self, device: i32, event: Handle, info: Option<&mut AsyncInfo>) -> Result {
        let seat = self.seat(device)?;
        let Some(point) = recorded(event)? else { return Ok(()) };
        match (&point, info.map_or(Ok(Route::Now), |info| seat.route_of(info))?) {
            (Point::Gathered(round), Route::Gathered(own)) if round.is_of(&own) => Ok(()),
            (Point::Queued(event), Route::Queue(queue)) => Ok(queue.wait_for(event)?),
            _ => point.wait(),
        }
    }

    pub fn sync_event(&self, device: i32, event: Handle) -> Result {
        self.seat(device)?;
        recorded(event)?.map_or(Ok(()), |point| point.wait())
    }

    pub fn destroy_event(&self, device: i32, event: Handle) -> Result {
        self.seat(device)?;
        EVENTS.remove(event).map(drop).ok_or_else(|| no_event(event))
    }

    pub fn create_info(&self, device: i32, info: Option<&mut *mut WholeAsyncInfo>) -> Result {
        let (seat, info) = (self.seat(device)?, given(info, "the place for the info")?);
        let held = match seat.device.interop()? {
            Some(foreign) => Held::Foreign(foreign.into()),
            None => Held::Queue(Queue::new(seat.device)?.into()),
        };
        let start = AsyncInfo { queue: seat.infos.give(held) };
        let (list, inline, launch_environment) = (std::ptr::null_mut(), [0; 2], [0; 2]);
        let whole = WholeAsyncInfo { start, list, len: 0, capacity: 2, inline, launch_environment };
        // The loader owns it from here on.
        let whole = Box::leak(Box::new(whole));
        whole.list = &raw mut whole.inline;
        *info = whole;
        Ok(())
    }

    /// A CPU device has no driver, and its handles stay null.
    pub fn native_handles(
        &self,
        device: i32,
        handles: Option<&mut NativeHandles>,
        complaint: Option<&mut *const c_char>,
    ) -> Result {
        let outcome = self.seat(device).and_then(|seat| {
            let handles = given(handles, "the place for the handles")?;
            let [context, device] = seat.native()?.map(|one| one as *mut c_void);
            *handles = NativeHandles { context, device };
            Ok(())
        });
        if let Some(complaint) = complaint {
            let text =
                if outcome.is_ok() { c"" } else { c"Ferry cannot give the device's handles" };
            *complaint = text.as_ptr();
        }
        outcome
    }
}
