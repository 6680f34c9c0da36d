//! Allocations, copies and page locks.

use std::ffi::c_void;
use std::sync::LazyLock;

use ferry_abi::plugin::{ALLOC_DEFAULT, ALLOC_DEVICE, ALLOC_HOST, ALLOC_SHARED, AsyncInfo};
use ferry_host_rt::direct::{self, Space, View};
use ferry_host_rt::{DeviceAddr, DeviceError, HostAddr, Transfer, record, settings};

use super::streams::Route;
use super::{Error, Plugin, Result, Seat, given, length};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Locking {
    Off,
    IfPossible,
    Mandatory,
}

static LOCK_MAPPED: LazyLock<std::result::Result<Option<Locking>, DeviceError>> =
    LazyLock::new(|| {
        let parse = |text: &str| match text {
            "0" | "off" | "false" | "no" => Some(Locking::Off),
            "1" | "on" | "true" | "yes" => Some(Locking::IfPossible),
            "mandatory" => Some(Locking::Mandatory),
            _ => None,
        };
        settings::read("LIBOMPTARGET_LOCK_MAPPED_HOST_BUFFERS", "on, off or mandatory", parse)
    });

impl Plugin {
    pub fn alloc(&self, device: i32, size: i64, _: *const c_void, kind: i32) -> Result<DeviceAddr> {
        let space = match kind {
            ALLOC_DEVICE | ALLOC_DEFAULT => Space::Device,
            ALLOC_HOST => Space::Host,
            ALLOC_SHARED => Space::Shared,
            _ => return Err(Error::from(format!("there is no kind of memory {kind}"))),
        };
        let (device, len) = (self.seat(device)?.device, length(size)?.max(1));
        let replayed = (space == Space::Device).then(|| record::replay_memory(device, len));
        Ok(replayed.flatten().map_or_else(|| device.alloc(space, len), Ok)?)
    }

    /// # Safety
    /// Nothing uses the memory any more.
    pub unsafe fn free(&self, device: i32, address: u64, _kind: i32) -> Result {
        let (device, addr) = (self.seat(device)?.device, DeviceAddr(address));
        if address == 0 || record::is_replay_memory(device, addr) {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { device.free(addr) }.or_else(|error| {
            // libomp frees with whichever device is the default by then.
            let owner = self.seats()?.iter().find(|seat| seat.device.owns(addr)).ok_or(error)?;
            // SAFETY: as above.
            Ok(unsafe { owner.device.free(addr) }?)
        })
    }

    /// # Safety
    /// Here and in the other copies, both ranges live until the copy has been waited for.
    pub unsafe fn upload(
        &self,
        device: i32,
        to: u64,
        from: u64,
        size: i64,
        info: Option<&mut AsyncInfo>,
    ) -> Result {
        let seat = self.seat(device)?;
        // SAFETY: the caller's promise.
        unsafe { seat.copy((Some(seat), to), (None, from), size, info) }
    }

    pub unsafe fn download(
        &self,
        device: i32,
        to: u64,
        from: u64,
        size: i64,
        info: Option<&mut AsyncInfo>,
    ) -> Result {
        let seat = self.seat(device)?;
        // SAFETY: the caller's promise.
        unsafe { seat.copy((None, to), (Some(seat), from), size, info) }
    }

    pub unsafe fn exchange(
        &self,
        source: i32,
        from: u64,
        target: i32,
        to: u64,
        size: i64,
        info: Option<&mut AsyncInfo>,
    ) -> Result {
        let (source, target) = (self.seat(source)?, self.seat(target)?);
        // SAFETY: the caller's promise.
        unsafe { source.copy((Some(target), to), (Some(source), from), size, info) }
    }

    pub unsafe fn upload_now(&self, device: i32, to: u64, from: u64, size: i64) -> Result {
        // SAFETY: the caller's promise.
        unsafe { self.upload(device, to, from, size, None) }
    }

    pub unsafe fn download_now(&self, device: i32, to: u64, from: u64, size: i64) -> Result {
        // SAFETY: the caller's promise.
        unsafe { self.download(device, to, from, size, None) }
    }

    pub unsafe fn exchange_now(&self, a: i32, from: u64, b: i32, to: u64, size: i64) -> Result {
        // SAFETY: the caller's promise.
        unsafe { self.exchange(a, from, b, to, size, None) }
    }

    /// The engine copies between any two devices.
    pub fn can_exchange(&self, source: i32, target: i32) -> Result<bool> {
        Ok(self.seat(source).is_ok() && self.seat(target).is_ok())
    }

    pub fn lock(&self, device: i32, host: usize, size: i64, locked: Option<&mut usize>) -> Result {
        let (seat, locked) = (self.seat(device)?, given(locked, "the place for the result")?);
        seat.locks.lock(seat.device, HostAddr(host), length(size)?)?;
        *locked = host;
        Ok(())
    }

    pub fn unlock(&self, device: i32, host: usize) -> Result {
        let seat = self.seat(device)?;
        Ok(seat.locks.unlock(seat.device, HostAddr(host))?)
    }

    /// A mapping keeps a locked range locked. On request it locks its own.
    pub fn note_mapped(&self, device: i32, host: usize, size: i64) -> Result {
        let (seat, host, len) = (self.seat(device)?, HostAddr(host), length(size)?);
        let locking = LOCK_MAPPED.clone()?.unwrap_or(Locking::Off);
        let is_locked = || !seat.locks.is_empty() && seat.locks.holds(host, len);
        if len == 0 || (locking == Locking::Off && !is_locked()) {
            return Ok(());
        }
        match seat.locks.lock(seat.device, host, len) {
            Ok(()) => _ = seat.mapped_and_locked.lock().insert(host),
            Err(refusal) if locking == Locking::Mandatory => return Err(refusal.into()),
            Err(_) => {}
        }
        Ok(())
    }

    pub fn note_unmapped(&self, device: i32, host: usize) -> Result {
        let (seat, host) = (self.seat(device)?, HostAddr(host));
        if !seat.locks.is_empty() && seat.mapped_and_locked.lock().remove(&host) {
            seat.locks.unlock(seat.device, host)?;
        }
        Ok(())
    }
}

/// An address, and its device unless it is the host's.
type End<'a> = (Option<&'a Seat>, u64);

impl Seat {
    unsafe fn copy(&self, dst: End, src: End, size: i64, info: Option<&mut AsyncInfo>) -> Result {
        let len = length(size)?;
        let view = |(seat, address): End| match seat {
            _ if address == 0 && len > 0 => Err(Error::from("a pointer is null")),
            // SAFETY: the caller's promise.
            None => Ok(unsafe { View::of_host(address as *const u8, len) }),
            Some(Seat { device, .. }) => {
                // SAFETY: as above.
                Ok(unsafe { View::of_device(device, Space::Device, DeviceAddr(address), len) })
            }
        };
        let (to, from) = (view(dst)?, view(src)?);
        let gathered = match self.route(info)? {
            Route::Now => return Ok(direct::copy(to, from)?),
            Route::Queue(queue) => return Ok(queue.copy(to, from)?),
            Route::Gathered(gathered) => gathered,
        };
        let transfer = |host: u64, device| -> Result<_> {
            self.device.check_range(DeviceAddr(device), len)?;
            Ok(Transfer::contiguous(HostAddr(host as usize), DeviceAddr(device), len))
        };
        match (dst, src) {
            _ if len == 0 => Ok(()),
            // SAFETY: the caller's promise.
            ((_, device), (None, host)) => unsafe { gathered.upload(transfer(host, device)?) },
            // SAFETY: as above.
            ((None, host), (_, device)) => unsafe { gathered.download(transfer(host, device)?) },
            _ => gathered.send().and_then(|()| Ok(direct::copy(to, from)?)),
        }
    }
}
