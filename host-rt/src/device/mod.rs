//! A device as the interfaces see it. It starts when it is first used.

mod construct;
mod copies;
mod explain;
mod fork;
mod heap;
mod memory;
mod programs;

use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;

pub use construct::Construct;
pub(crate) use copies::observe_copy;
pub use copies::{Location, Rows, copy, fill};
pub(crate) use fork::Generation;
use parking_lot::{Condvar, Mutex};
pub use programs::Region;

use crate::backend::{Adapter, Backend, DeviceInfo, Interop, Place, Window};
use crate::batch::BulkBuffers;
use crate::table::Table;
use crate::{DeviceError, Error};

pub struct Device {
    place: Place,
    /// Stands for `place` where a loader does the numbering.
    renumbered: OnceLock<Place>,
    adapter: Box<dyn Adapter>,
    started: OnceLock<Result<Started, Error>>,
    table: Mutex<Table>,
    /// Signalled when a plan stops being in the way of others.
    table_changed: Condvar,
    /// The one thread that has launched so far, or [`construct::MANY_THREADS`].
    launcher: AtomicUsize,
    heap: heap::Heap,
    allocations: memory::Allocations,
    programs: programs::Programs,
    bulk: BulkBuffers,
    fork: fork::Watch,
}

struct Started {
    backend: Box<dyn Backend>,
    window: Option<Window>,
    /// A larger block goes back to the driver as soon as it is free.
    largest_pooled: u64,
}

impl Device {
    pub(crate) fn new(adapter: Box<dyn Adapter>, place: Place) -> Self {
        Self {
            place,
            renumbered: OnceLock::new(),
            adapter,
            started: OnceLock::new(),
            table: Mutex::default(),
            table_changed: Condvar::new(),
            launcher: AtomicUsize::new(0),
            heap: heap::Heap::default(),
            allocations: memory::Allocations::default(),
            programs: programs::Programs::default(),
            bulk: BulkBuffers::default(),
            fork: fork::Watch::default(),
        }
    }

    pub fn number(&self) -> u32 {
        self.numbering().number
    }

    fn numbering(&self) -> Place {
        *self.renumbered.get().unwrap_or(&self.place)
    }

    /// Only the first call counts, and device code learns of it only if it comes before the start.
    pub fn renumber(&self, place: Place) {
        let _ = self.renumbered.set(place);
    }

    pub fn properties(&self) -> Result<crate::backend::Properties, Error> {
        self.adapter.properties().map_err(|error| self.failure(error))
    }

    pub fn accepts(&self, image: &crate::Image) -> bool {
        self.adapter.accepts(image)
    }

    pub fn info(&self) -> &DeviceInfo {
        self.adapter.info()
    }

    /// The started back end, for what needs no mapping, pool or batch.
    pub fn backend(&'static self) -> Result<&'static dyn Backend, Error> {
        self.fork.lend_backend();
        Ok(&*self.ready()?.backend)
    }

    /// The driver's handles and a new stream, if the device has such things.
    pub fn interop(&'static self) -> Result<Option<Box<dyn Interop>>, Error> {
        self.backend()?.interop().map_err(|error| self.failure(error))
    }

    /// Starts the device if need be, and loads the programs that it has not seen.
    fn ready(&'static self) -> Result<&'static Started, Error> {
        let started = self.started.get_or_init(|| self.start()).as_ref().map_err(Clone::clone)?;
        started.backend.check_alive().map_err(|error| self.failure(error))?;
        self.load_new_programs(started)?;
        Ok(started)
    }

    #[cold]
    fn start(&'static self) -> Result<Started, Error> {
        self.watch_for_forks();
        let threshold = crate::settings::size("LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD")?;
        let largest_pooled = threshold.unwrap_or(u64::MAX);
        let refuse = |error| Error::Other(format!("{self} cannot start: {error}"));
        let backend = self.adapter.start(self.numbering()).map_err(refuse)?;
        let backend = crate::calls::serve(&*self.adapter, backend);
        Ok(Started { window: backend.window(), backend, largest_pooled })
    }

    fn if_started(&self) -> Option<&Started> {
        self.started.get()?.as_ref().ok()
    }

    pub(crate) fn shut_down(&self) {
        if let Some(started) = self.if_started() {
            started.backend.shut_down();
        }
    }

    /// A back end's error, with this device named in it.
    pub fn failure(&self, error: DeviceError) -> Error {
        self.explain(error, &[])
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "device {} ({})", self.number(), self.info().kind)
    }
}
