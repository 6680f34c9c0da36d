//! What becomes of a started device in a forked child.
//!
//! The child has its own copy of `host`. Any other device stays the parent's, so the child forgets
//! it. An `emu` that held no data loses nothing by that, and the child starts one of its own.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

use super::Device;
use crate::{DeviceKind, Error};

/// How many forks lie between the first process and this one.
static FORKS: AtomicU32 = AtomicU32::new(0);
/// The device that began to start last. A list with a lock could be locked in the child.
static LATEST: AtomicPtr<Device> = AtomicPtr::new(std::ptr::null_mut());

/// Tells a process from its parent without a system call, once a device has begun to start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Generation(u32);

impl Generation {
    pub fn own() -> Self {
        Self(FORKS.load(Relaxed))
    }
}

#[derive(Default)]
pub struct Watch {
    earlier: AtomicPtr<Device>,
    /// Someone keeps addresses and handles of the device that the engine does not know of.
    is_lent: AtomicBool,
}

impl Watch {
    pub fn lend_backend(&self) {
        if !self.is_lent.load(Relaxed) {
            self.is_lent.store(true, Relaxed);
        }
    }
}

impl Device {
    pub(super) fn watch_for_forks(&'static self) {
        static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
        if !IS_REGISTERED.swap(true, Relaxed) {
            // SAFETY: the handler lasts as long as the process.
            unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        }
        if self.info().kind != DeviceKind::Host {
            let _ = LATEST.fetch_update(AcqRel, Acquire, |earlier| {
                self.fork.earlier.store(earlier, Relaxed);
                Some(std::ptr::from_ref(self).cast_mut())
            });
        }
    }

    /// Why a child cannot simply start afresh.
    fn what_stays_behind(&self) -> Option<String> {
        if self.info().kind != DeviceKind::Emu || self.fork.is_lent.load(Relaxed) {
            return Some("fork before the first offload".into());
        }
        let held = match self.table.try_lock() {
            Some(table) => table.mappings().next().map(|entry| entry.named().to_string()),
            None => Some("the data of another thread's construct".into()),
        };
        let held = held.or_else(|| (!self.allocations.are_none()).then(|| "allocations".into()))?;
        Some(format!("it holds {held}, so fork while it holds no data or before its first use"))
    }

    /// Replaces all state, whose locks threads that the child does not have may hold.
    ///
    /// # Safety
    /// No other thread exists, and this one is not in a call on the device.
    unsafe fn forget(device: *mut Self) {
        // SAFETY: the caller's promise. The old value is not dropped, so its adapter can move.
        unsafe {
            let old = &*device;
            let (loss, table) = (old.what_stays_behind(), (*old.table.data_ptr()).successor());
            let new = Self {
                table: table.into(),
                ..Self::new((&raw const old.adapter).read(), old.numbering())
            };
            if let Some(why) = loss {
                let text = format!("{new} belongs to this process's parent; {why}, or exec");
                let _ = new.started.set(Err(Error::Other(text)));
            }
            device.write(new);
        }
    }
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Relaxed);
    let mut device = LATEST.swap(std::ptr::null_mut(), Acquire);
    while !device.is_null() {
        // SAFETY: devices are never freed, and a child starts with only the thread that forked.
        unsafe {
            let earlier = (*device).fork.earlier.load(Relaxed);
            Device::forget(device);
            device = earlier;
        }
    }
}
