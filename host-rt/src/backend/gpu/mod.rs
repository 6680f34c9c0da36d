//! What NVIDIA's and AMD's GPUs share, which is all but a table of calls each.

mod callback;
pub(super) mod calls;
mod clock;
mod device;
mod driver;
mod failure;
mod geometry;
mod kernel;
mod module;
mod mover;
mod objects;
mod phases;
mod queue;
mod reduction;
mod stream;
mod sweep;

use std::ffi::{CStr, c_int};

pub(super) use self::driver::{Attribute, Driver, Facts, Limit, Vendor};
pub(super) use self::failure::{Failure, call, check, fetch};
pub(super) use self::geometry::Defaults;
use super::{Adapter, Backend, DeviceInfo, Place, Properties};
use crate::{DeviceError, DeviceKind, Image, Target};

/// Initialises a driver ahead of its use. [`adapters`] reports a failure.
pub fn open_driver(kind: DeviceKind) {
    let _ = Driver::open(kind);
}

/// The machine's GPUs of one kind, or the reason why there is none. No context is made.
pub fn adapters(kind: DeviceKind) -> Result<Vec<Box<dyn Adapter>>, String> {
    let driver = Driver::open(kind)?;
    let found = || -> Result<Vec<Box<dyn Adapter>>, DeviceError> {
        // SAFETY: the driver is open, and the call only writes its result.
        let count = failure::unless(calls::NO_DEVICE, unsafe { fetch!(driver.device_count()) })?;
        let describe = |ordinal| Ok(Box::new(Card::describe(driver, ordinal)?) as _);
        (0..count.unwrap_or(0)).map(describe).collect()
    };
    match found() {
        Ok(cards) if cards.is_empty() => Err(format!("{} finds no GPU", driver.facts.title)),
        cards => cards.map_err(|error| error.to_string()),
    }
}

struct Card {
    driver: &'static Driver,
    device: c_int,
    target: Target,
    info: DeviceInfo,
}

impl Card {
    fn describe(driver: &'static Driver, ordinal: c_int) -> Result<Self, DeviceError> {
        let mut name = [0u8; 256];
        // SAFETY: each call only writes its result, and `name` is longer than the length given.
        let (device, memory, uuid) = unsafe {
            let device = fetch!(driver.device(ordinal))?;
            call!(driver.name(name.as_mut_ptr(), 255, device))?;
            (device, fetch!(driver.total_memory(device))?, fetch!(driver.uuid(device))?)
        };
        let target = driver.vendor.target(driver, device)?;
        let retries_faults = !matches!(target, Target::Amdgpu(gfx) if !gfx.has_xnack());
        let info = DeviceInfo {
            kind: driver.facts.kind,
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
            arch: target.to_string(),
            memory: memory as u64,
            uid: driver.vendor.uid(uuid, device),
            shares_host_memory: retries_faults
                && driver.ask(device, Attribute::PageableAccess)? != 0,
        };
        Ok(Self { driver, device, target, info })
    }

    fn ask(&self, which: Attribute) -> Result<u32, Failure> {
        self.driver.ask(self.device, which)
    }
}

impl Adapter for Card {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn properties(&self) -> Result<Properties, DeviceError> {
        let driver = self.driver;
        let each = |which: fn(u32) -> Attribute| -> Result<_, Failure> {
            Ok([self.ask(which(0))?, self.ask(which(1))?, self.ask(which(2))?])
        };
        // SAFETY: the call only writes its result.
        let version: c_int = unsafe { fetch!(driver.version()) }?;
        Ok(Properties {
            vendor: driver.facts.maker.into(),
            vendor_id: driver.facts.pci_vendor,
            driver_version: driver.vendor.version(version as u32),
            compute_units: self.ask(Attribute::ComputeUnits)?,
            clock_mhz: self.ask(Attribute::ClockKhz)? / 1000,
            memory_clock_mhz: self.ask(Attribute::MemoryClockKhz)? / 1000,
            lanes: self.ask(Attribute::Lanes)?,
            max_group_items: self.ask(Attribute::MaxThreads)?,
            max_group_size: each(Attribute::MaxBlock)?,
            max_groups: each(Attribute::MaxGrid)?,
            max_shared_bytes: self.ask(Attribute::MaxShared)?,
        })
    }

    fn accepts(&self, image: &Image) -> bool {
        self.target.runs(image.target())
    }

    fn start(&self, place: Place) -> Result<Box<dyn Backend>, DeviceError> {
        Ok(Box::new(device::Gpu::start(self, place)?))
    }
}
