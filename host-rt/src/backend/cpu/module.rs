//! Images and kernels on a CPU device.

use std::ffi::CStr;
use std::sync::Arc;

use ferry_abi::protocol::Command;

use super::pace::Pace;
use super::{Cpu, Link, libraries};
use crate::backend::{Kernel, KernelLimits, Module, QUEUE_STAGING, Queue, Shape, Space};
use crate::{DeviceAddr, DeviceError, Image};

pub struct CpuModule {
    device: Arc<Cpu>,
    image: u64,
}

pub struct CpuKernel {
    pub image: u64,
    pub entry: u64,
    pub pace: Pace,
}

impl Cpu {
    pub fn load_image(self: &Arc<Self>, image: &Image) -> Result<CpuModule, DeviceError> {
        let (bytes, len) = (image.bytes().as_ptr(), image.bytes().len());
        let load = |bytes: u64, unused: u64| {
            let mut queue = self.queue(false)?;
            queue.push(Command::Load { bytes, len: len as u64, unused });
            queue.deliver().map(|reply| CpuModule { device: self.clone(), image: reply.value })
        };
        if let Link::InProcess(_) = self.link {
            return load(bytes as u64, 0);
        }
        let needs = libraries::needs_of(image);
        for library in &needs.preload {
            self.ask_about(library, false, |path| Command::Preload { path })?;
        }
        let arena = self.arena(Space::Host);
        let copy = arena.alloc(len)?;
        // SAFETY: the allocation is new and of this length, and the load has ended before the free.
        unsafe {
            bytes.copy_to_nonoverlapping(copy.0 as *mut u8, len);
            let loaded = load(copy.0, needs.unused);
            arena.free(copy, len);
            loaded
        }
    }

    /// The address of a name in an image or in a table.
    pub fn find(&self, scope: u64, name: &CStr) -> Result<Option<u64>, DeviceError> {
        let address = self.ask_about(name, true, |name| Command::Find { scope, name })?;
        Ok((address != 0).then_some(address))
    }

    pub fn find_kernel(
        &self,
        scope: u64,
        name: &CStr,
    ) -> Result<Option<Arc<dyn Kernel>>, DeviceError> {
        // Sharing costs `host` a few cache misses, and `emu` the core of the waiting thread as well.
        let worth_sharing = if let Link::InProcess(_) = self.link { 2_500 } else { 10_000 };
        let kernel = |entry| {
            Arc::new(CpuKernel { image: scope, entry, pace: Pace::new(worth_sharing) }) as _
        };
        Ok(self.find(scope, name)?.map(kernel))
    }

    fn ask_about(
        &self,
        name: &CStr,
        brief: bool,
        command: impl FnOnce(u64) -> Command<'static>,
    ) -> Result<u64, DeviceError> {
        let name = name.to_bytes_with_nul();
        if name.len() > QUEUE_STAGING {
            return Err(DeviceError::Failed(format!(
                "a name is longer than {QUEUE_STAGING} bytes"
            )));
        }
        let mut queue = self.queue(brief)?;
        let staging = queue.staging().as_ptr();
        // SAFETY: the name fits the staging, which is this queue's alone.
        unsafe { staging.copy_from_nonoverlapping(name.as_ptr(), name.len()) };
        queue.push(command(staging as u64));
        Ok(queue.deliver()?.value)
    }
}

impl Module for CpuModule {
    fn construct(&self) -> Result<(), DeviceError> {
        let mut queue = self.device.queue(false)?;
        queue.push(Command::Construct { image: self.image });
        queue.deliver().map(drop)
    }

    fn global(&self, name: &CStr) -> Result<Option<DeviceAddr>, DeviceError> {
        Ok(self.device.find(self.image, name)?.map(DeviceAddr))
    }

    fn kernel(&self, name: &CStr) -> Result<Option<Arc<dyn Kernel>>, DeviceError> {
        self.device.find_kernel(self.image, name)
    }
}

impl Drop for CpuModule {
    fn drop(&mut self) {
        // A lost device has nothing left to unload.
        if let Ok(mut queue) = self.device.queue(false) {
            queue.push(Command::Unload { image: self.image });
            let _ = queue.deliver();
        }
    }
}

impl Kernel for CpuKernel {
    fn is_brief(&self, shape: &Shape) -> bool {
        self.pace.is_short(shape.trip_count) && !self.pace.needs_team()
    }

    fn limits(&self, _: u32) -> Result<KernelLimits, DeviceError> {
        // Any size that fills a few vectors is as good; this one suits GPUs too.
        let (max_group_items, best_group_items) = (ferry_abi::grid::MAX_GROUP_ITEMS, 256);
        Ok(KernelLimits { max_group_items, best_group_items, ..KernelLimits::default() })
    }
}
