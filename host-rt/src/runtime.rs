//! The one set of devices and programs that a process has.

use std::fmt;
use std::str::FromStr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::backend::{Adapter, DeviceInfo, Place, cpu, gpu};
use crate::{Device, Error, Image, Program, settings};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceKind {
    Emu,
    Host,
    Cuda,
    Hip,
}

impl DeviceKind {
    pub const ALL: [Self; 4] = [Self::Emu, Self::Host, Self::Cuda, Self::Hip];

    pub fn is_gpu(self) -> bool {
        !matches!(self, Self::Emu | Self::Host)
    }

    fn adapters(self) -> Result<Vec<Box<dyn Adapter>>, String> {
        match self {
            Self::Emu | Self::Host => cpu::adapters(self).map_err(|error| error.to_string()),
            Self::Cuda | Self::Hip => gpu::adapters(self),
        }
    }
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Emu => "emu",
            Self::Host => "host",
            Self::Cuda => "cuda",
            Self::Hip => "hip",
        })
    }
}

const KINDS: &str = "emu, host, cuda or hip";

impl FromStr for DeviceKind {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let is_named = |kind: &Self| name.trim().eq_ignore_ascii_case(&kind.to_string());
        let refuse = || format!("there is no device called {name:?}; choose {KINDS}");
        Self::ALL.into_iter().find(is_named).ok_or_else(refuse)
    }
}

/// Every kind's devices, or the reason why it has none. Nothing is started.
pub fn survey() -> Vec<(DeviceKind, Result<Vec<DeviceInfo>, String>)> {
    let infos = |found: Vec<Box<dyn Adapter>>| found.iter().map(|one| one.info().clone()).collect();
    DeviceKind::ALL.into_iter().map(|kind| (kind, kind.adapters().map(infos))).collect()
}

static PROGRAMS: Mutex<Vec<Arc<Program>>> = Mutex::new(Vec::new());
/// Counts registrations, so that a device sees cheaply whether it has something to load.
static REGISTRATIONS: AtomicU64 = AtomicU64::new(0);
static DEVICES: OnceLock<Result<Vec<Device>, Error>> = OnceLock::new();

/// Makes a program known. Each device loads it when it is next used.
pub fn register(program: Program) -> Arc<Program> {
    // The driver ends in an exit handler of its own. Opened now, it outlasts the program's.
    let may_use = |kind: &DeviceKind| {
        named_kinds().is_ok_and(|kinds| kinds.is_none_or(|kinds| kinds.contains(kind)))
    };
    let program = Arc::new(program);
    gpu_kinds(std::slice::from_ref(&program)).filter(may_use).for_each(gpu::open_driver);
    PROGRAMS.lock().push(program.clone());
    REGISTRATIONS.fetch_add(1, Ordering::Release);
    program
}

/// Unloads a program from every device, and ends the mappings of its globals.
pub fn unregister(program: &Arc<Program>) {
    PROGRAMS.lock().retain(|other| !Arc::ptr_eq(other, program));
    chosen().iter().for_each(|device| device.unload(program));
}

pub(crate) fn registrations() -> u64 {
    REGISTRATIONS.load(Ordering::Acquire)
}

pub(crate) fn programs() -> Vec<Arc<Program>> {
    PROGRAMS.lock().clone()
}

/// The devices that this process sees. The first call chooses them.
pub fn devices() -> Result<&'static [Device], Error> {
    devices_or(|| choose_for(&programs()))
}

/// How many there would be if [`devices`] were called now.
pub fn expected_devices() -> usize {
    let count = || choose(|| choose_for(&programs())).map_or(0, |adapters| adapters.len());
    if DEVICES.get().is_some() { chosen().len() } else { count() }
}

/// Like [`devices`], for an interface that brings its images later: the default is every GPU, else
/// what [`devices`] would choose.
pub fn direct_devices() -> Result<&'static [Device], Error> {
    let or_else = |gpus: Adapters| if gpus.is_empty() { choose_for(&programs()) } else { Ok(gpus) };
    devices_or(|| or_else(every_gpu()))
}

/// Like [`devices`], for a loader that chooses by itself: the default is all that there is.
pub fn all_devices() -> Result<&'static [Device], Error> {
    devices_or(|| {
        let mut all = every_gpu();
        for kind in [DeviceKind::Emu, DeviceKind::Host] {
            all.extend(kind.adapters().map_err(Error::Other)?);
        }
        Ok(all)
    })
}

type Adapters = Vec<Box<dyn Adapter>>;

fn every_gpu() -> Adapters {
    let kinds = DeviceKind::ALL.into_iter().filter(|kind| kind.is_gpu());
    kinds.flat_map(|kind| kind.adapters().unwrap_or_default()).collect()
}

fn devices_or(
    default: impl FnOnce() -> Result<Adapters, Error>,
) -> Result<&'static [Device], Error> {
    let number = |adapters: Adapters| {
        let count = adapters.len() as u32;
        (0..).zip(adapters).map(|(number, one)| Device::new(one, Place { number, count })).collect()
    };
    DEVICES.get_or_init(|| choose(default).map(number)).as_deref().map_err(Clone::clone)
}

fn chosen() -> &'static [Device] {
    DEVICES.get().and_then(|devices| devices.as_deref().ok()).unwrap_or_default()
}

/// Ends every device that was started. Call it when the process ends.
pub fn shut_down() {
    crate::observe::finish();
    chosen().iter().for_each(Device::shut_down);
}

/// What `FERRY_DEVICE` asks for.
pub fn named_kinds() -> Result<Option<Vec<DeviceKind>>, Error> {
    let parse = |list: &str| list.split(',').map(|name| name.parse().ok()).collect();
    let expected = format!("{KINDS}, or several of them with commas");
    Ok(settings::read("FERRY_DEVICE", &expected, parse)?)
}

fn images(programs: &[Arc<Program>]) -> impl Iterator<Item = &Image> {
    programs.iter().flat_map(|program| program.images.iter().flatten())
}

/// The kinds of GPU that the programs have images for.
fn gpu_kinds(programs: &[Arc<Program>]) -> impl Iterator<Item = DeviceKind> {
    let has_image = |kind: &_| images(programs).any(|one| one.target().gpu_kind() == Some(*kind));
    DeviceKind::ALL.into_iter().filter(has_image)
}

fn choose(default: impl FnOnce() -> Result<Adapters, Error>) -> Result<Adapters, Error> {
    // An image brings this library into the coprocessor, which must not start one of its own.
    if ferry_target_rt::is_coprocessor() {
        return Ok(Vec::new());
    }
    crate::trace::read_settings()?;
    let Some(kinds) = named_kinds()? else { return default() };
    let mut chosen = Vec::new();
    for kind in DeviceKind::ALL.iter().filter(|kind| kinds.contains(kind)) {
        let refuse = |why| Error::Other(format!("the device {kind} cannot be used: {why}"));
        chosen.extend(kind.adapters().map_err(refuse)?);
    }
    chosen.sort_by_key(|adapter| kinds.iter().position(|kind| *kind == adapter.info().kind));
    Ok(chosen)
}

/// The GPUs that the programs have images for, else a CPU device.
fn choose_for(programs: &[Arc<Program>]) -> Result<Vec<Box<dyn Adapter>>, Error> {
    let needs_shared_memory = programs.iter().any(|program| program.needs_shared_memory);
    let kinds = gpu_kinds(programs).filter(|_| !crate::check::is_on());
    let mut gpus: Adapters = kinds.flat_map(|kind| kind.adapters().unwrap_or_default()).collect();
    gpus.retain(|gpu| images(programs).any(|image| gpu.accepts(image)));
    gpus.retain(|gpu| gpu.info().shares_host_memory || !needs_shared_memory);
    if !gpus.is_empty() {
        return Ok(gpus);
    }
    let kind = if needs_shared_memory { DeviceKind::Host } else { DeviceKind::Emu };
    kind.adapters().map_err(Error::Other)
}

/// Why no GPU serves an image, for a message.
pub(crate) fn describe_gpus() -> String {
    let describe = |gpu: &dyn Adapter| {
        let DeviceInfo { name, arch, shares_host_memory, .. } = gpu.info();
        format!(
            "{name} is {arch}{}",
            if *shares_host_memory { "" } else { ", without unified shared memory" }
        )
    };
    let of_kind = |kind: DeviceKind| match kind.adapters() {
        Ok(gpus) => gpus.iter().map(|gpu| describe(&**gpu)).collect(),
        Err(why) => vec![why],
    };
    gpu_kinds(&programs()).flat_map(of_kind).collect::<Vec<_>>().join("; ")
}
