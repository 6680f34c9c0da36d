//! The dynamic plugin interface of LLVM 18's libomptarget, which keeps the mapping table itself.

mod exports;
mod gathered;
mod memory;
mod programs;
mod streams;

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use ferry_abi::openmp::Requires;
use ferry_abi::plugin::REQUIRES_NOTHING;
use ferry_host_rt::backend::Place;
use ferry_host_rt::trace::{self, Topics};
use ferry_host_rt::{Bytes, Device, DeviceKind, HostAddr, record, settings};
use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use crate::locks::Locks;

/// The loader learns only that a call has failed, so an error is just a text to print.
type Error = Box<dyn std::error::Error>;
type Result<T = ()> = std::result::Result<T, Error>;

static X86_64: Plugin = Plugin::new(&[DeviceKind::Emu, DeviceKind::Host]);
static CUDA: Plugin = Plugin::new(&[DeviceKind::Cuda]);
static AMDGPU: Plugin = Plugin::new(&[DeviceKind::Hip]);

/// One of the three files, with the devices that run its kind of image.
struct Plugin {
    kinds: &'static [DeviceKind],
    /// The OpenMP number of its first device.
    offset: AtomicU32,
    needs_shared_memory: AtomicBool,
    /// The loader knows of some `requires` clause. It does not see those of clang 19.
    loader_has_needs: AtomicBool,
    seats: OnceLock<Vec<Seat>>,
}

/// A device, and what the plugin keeps for it.
struct Seat {
    device: &'static Device,
    locks: Locks,
    /// The mappings that count as users of a lock.
    mapped_and_locked: Mutex<FxHashSet<HostAddr>>,
    infos: streams::Infos,
}

/// LLVM's switch for leaving out the copies where host and device have one memory.
fn maps_are_free() -> Result<bool> {
    Ok(settings::switch("OMPX_APU_MAPS")?.unwrap_or(false))
}

fn given<T>(pointer: Option<T>, what: &str) -> Result<T> {
    pointer.ok_or_else(|| Error::from(format!("{what} is null")))
}

fn length(size: i64) -> Result<usize> {
    Ok(usize::try_from(size).map_err(|_| format!("the size {size} is negative"))?)
}

impl Plugin {
    const fn new(kinds: &'static [DeviceKind]) -> Self {
        Self {
            kinds,
            offset: AtomicU32::new(0),
            needs_shared_memory: AtomicBool::new(false),
            loader_has_needs: AtomicBool::new(false),
            seats: OnceLock::new(),
        }
    }

    /// Unless `FERRY_DEVICE` chooses, `emu` serves, or `host` if memory must be shared. The loader
    /// counts devices before it tells that, and both kinds have as many.
    fn candidates(&self) -> Result<Vec<&'static Device>> {
        let own = ferry_host_rt::all_devices()?.iter();
        let mut own: Vec<_> = own.filter(|one| self.kinds.contains(&one.info().kind)).collect();
        if ferry_host_rt::named_kinds()?.is_none() {
            let shares = self.needs_shared_memory.load(Relaxed) || maps_are_free()?;
            let best = if shares { own.last() } else { own.first() };
            let best = best.map(|device| device.info().kind);
            own.retain(|device| Some(device.info().kind) == best);
        }
        Ok(own)
    }

    #[inline]
    fn seats(&self) -> Result<&[Seat]> {
        self.seats.get().map_or_else(|| self.take_seats(), |seats| Ok(seats))
    }

    #[cold]
    fn take_seats(&self) -> Result<&[Seat]> {
        let (devices, offset) = (self.candidates()?, self.offset.load(Relaxed));
        let count = offset + devices.len() as u32;
        let seat = |(number, device): (u32, &'static Device)| {
            device.renumber(Place { number, count });
            let (locks, mapped_and_locked, infos) = Default::default();
            Seat { device, locks, mapped_and_locked, infos }
        };
        Ok(self.seats.get_or_init(|| (offset..).zip(devices).map(seat).collect()))
    }

    fn seat(&self, index: i32) -> Result<&Seat> {
        let seats = self.seats()?;
        seats.get(index as usize).ok_or_else(|| {
            Error::from(format!("there is no device {index}: this plugin has {}", seats.len()))
        })
    }

    fn init(&self) -> Result {
        self.candidates().map(drop)
    }

    fn count(&self) -> Result<usize> {
        Ok(self.candidates()?.len())
    }

    fn set_offset(&self, offset: i32) -> Result {
        let refuse = |_| Error::from(format!("the offset {offset} is negative"));
        let offset = u32::try_from(offset).map_err(refuse)?;
        if self.seats.get().is_some() && self.offset.load(Relaxed) != offset {
            return Err(Error::from("the devices are in use; set the offset first"));
        }
        self.offset.store(offset, Relaxed);
        Ok(())
    }

    fn require(&self, flags: u64) -> Result {
        let shares = Requires::from_bits_retain(flags).contains(Requires::UNIFIED_SHARED_MEMORY);
        self.needs_shared_memory.fetch_or(shares, Relaxed);
        self.loader_has_needs.fetch_or(flags & !REQUIRES_NOTHING != 0, Relaxed);
        Ok(())
    }

    /// The loader calls this for every device. Only one that is used starts.
    fn init_device(&self, index: i32) -> Result {
        self.check_sharing(self.seat(index)?.device)
    }

    fn check_sharing(&self, device: &Device) -> Result {
        if self.needs_shared_memory.load(Relaxed) && !device.info().shares_host_memory {
            return Err(Error::from(format!(
                "the program requires unified_shared_memory, which {device} does not have; use \
                 the device `host`, or a GPU that can access pageable memory"
            )));
        }
        Ok(())
    }

    /// The loader ends a program that has both this and a need of its own.
    fn is_zero_copy(&self, index: i32) -> Result<bool> {
        let can = self.seat(index)?.device.info().shares_host_memory;
        let can = can && !self.loader_has_needs.load(Relaxed);
        Ok(can && (self.needs_shared_memory.load(Relaxed) || maps_are_free()?))
    }

    /// Starts to record kernels, or reserves the memory in which one is to be replayed.
    fn record(
        &self,
        index: i32,
        size: i64,
        address: u64,
        records: bool,
        saves_output: bool,
        offset: Option<&mut u64>,
    ) -> Result {
        let (device, size) = (self.seat(index)?.device, length(size)? as u64);
        *offset.unwrap_or(&mut 0) = record::activate(device, size, address, records, saves_output)?;
        Ok(())
    }

    fn set_info_flag(&self, mask: u32) -> Result {
        trace::set(Topics::from_bits_truncate(mask));
        Ok(())
    }

    /// On standard output, where LLVM's `llvm-omp-device-info` puts its own headings.
    fn describe(&self, index: i32) -> Result {
        let device = self.seat(index)?.device;
        let (info, properties) = (device.info(), device.properties()?);
        let rows = [
            ("Device name", info.name.clone()),
            ("Ferry device", format!("{} ({})", info.kind, info.uid)),
            ("Architecture", info.arch.clone()),
            ("Vendor", properties.vendor),
            ("Driver version", properties.driver_version),
            ("Memory", Bytes(info.memory).to_string()),
            ("Compute units", properties.compute_units.to_string()),
            ("Shares host memory", if info.shares_host_memory { "yes" } else { "no" }.into()),
        ];
        ferry_host_rt::output::flush_host();
        let text = rows.map(|(name, value)| format!("    {name:<20}{value}\n")).concat();
        let _ = std::io::Write::write_all(&mut std::io::stdout(), text.as_bytes());
        Ok(())
    }
}
