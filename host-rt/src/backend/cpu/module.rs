//! Images and kernels on a CPU device.

use std::ffi::CStr;
use std::sync::Arc;

use ferry_abi::protocol::Command;
use ferry_target_rt::image::variables;

use super::pace::Pace;
use super::{Cpu, Link, libraries};
use crate::backend::{Backend, Kernel, KernelLimits, Module, QUEUE_STAGING, Queue, Shape, Space};
use crate::{DeviceAddr, DeviceError, Image};

/// Moving variables takes a look at each of their pages, even if nothing ever uses it.
const MOST_SHARED: u64 = 1 << 30;
/// Room to start them on a page.
const SPARE: usize = 4096;

pub struct CpuModule {
    device: Arc<Cpu>,
    image: u64,
    shared: Option<SharedVariables>,
}

/// An image's variables, where the host can copy them without a round trip.
struct SharedVariables {
    start: u64,
    len: usize,
    home: DeviceAddr,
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
            let image = queue.deliver()?.value;
            Ok::<_, DeviceError>(CpuModule { device: self.clone(), image, shared: None })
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
        let mut module = unsafe {
            bytes.copy_to_nonoverlapping(copy.0 as *mut u8, len);
            let loaded = load(copy.0, needs.unused);
            arena.free(copy, len);
            loaded
        }?;
        module.shared = self.share_variables(image, module.image);
        Ok(module)
    }

    fn share_variables(&self, image: &Image, handle: u64) -> Option<SharedVariables> {
        let (annex, pages) = (self.window?.annex?, variables::pages(image.bytes(), 0));
        // What a constructor's thread wrote during the move would be lost.
        let starts_threads = |name: &[u8]| {
            [&b"pthread_create"[..], b"thrd_create", b"_ZNSt6thread"]
                .iter()
                .any(|it| name.starts_with(it))
        };
        let len = pages.end - pages.start;
        if !(1..=MOST_SHARED).contains(&len) || image.imports().any(starts_threads) {
            return None;
        }
        let mut queue = self.queue(false).ok()?;
        let home = self.shared.alloc(len as usize + SPARE).ok()?;
        let first = home.0.next_multiple_of(SPARE as u64);
        queue.push(Command::Share { image: handle, home: first });
        let start = queue.deliver().map_or(0, |reply| reply.value);
        if start != 0 {
            annex.variables.insert(start..start.saturating_add(len), first);
        }
        Some(SharedVariables { start, len: len as usize + SPARE, home })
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
        let queue = self.device.check_alive().and_then(|()| self.device.queue(false));
        let Ok(mut queue) = queue else { return };
        if let Some((shared, annex)) = self.shared.as_ref().zip(self.device.heap.window.annex) {
            annex.variables.remove(shared.start);
        }
        queue.push(Command::Unload { image: self.image });
        let has_gone = queue.deliver().is_ok_and(|reply| reply.value == 1);
        if let Some(SharedVariables { home, len, .. }) = self.shared.take().filter(|_| has_gone) {
            // SAFETY: the image was its only user.
            unsafe { self.device.shared.free(home, len) };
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
