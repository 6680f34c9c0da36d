//! How the server reaches a device's memory while a kernel runs. It takes no lock of the engine.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use ferry_abi::transfer::Rect;
use ferry_target_rt::calls::is_accessible;
use parking_lot::{Mutex, RwLock};

use crate::backend::{Backend, DeviceInfo, Direction, Operation, Space, Stream, Window};
use crate::gaps::Gaps;
use crate::{DeviceError, settings};

/// A longer buffer is worth a copy by the driver.
pub const SHORT: usize = 4 << 10;
const BOUNCE: usize = 2 << 20;
const DEFAULT_HEAP: u64 = 256 << 20;
/// LLVM's allocator asks for slabs of this size, and counts on their being aligned to it.
const SLAB: u64 = 2 << 20;

pub enum Route {
    /// This process has the bytes at that address.
    Here(*mut u8),
    /// The driver can copy them. If they are few, the kernel itself is quicker.
    Driver { is_short: bool },
    /// A stack, a global or the device's own heap: only the kernel can tell, and copy them.
    Kernel,
}

pub struct Memory {
    backend: &'static dyn Backend,
    window: Option<Window>,
    is_gpu: bool,
    shares_host_memory: bool,
    /// What the driver has given out, by address.
    blocks: RwLock<BTreeMap<u64, (usize, Space)>>,
    /// A stream of the server's own, and its pinned memory.
    copier: OnceLock<(Box<dyn Stream>, Mutex<u64>)>,
    heap: OnceLock<Result<Mutex<Heap>, DeviceError>>,
}

/// What kernels get from `malloc`.
#[derive(Default)]
struct Heap {
    free: Gaps,
    /// The length of each block, by address.
    blocks: BTreeMap<u64, u64>,
}

impl Memory {
    pub fn new(info: &DeviceInfo, backend: &'static dyn Backend) -> Self {
        Self {
            backend,
            window: backend.window(),
            is_gpu: info.kind.is_gpu(),
            shares_host_memory: info.shares_host_memory,
            blocks: RwLock::default(),
            copier: OnceLock::new(),
            heap: OnceLock::new(),
        }
    }

    /// Gets what the driver might not give while a kernel runs.
    pub fn prepare(&self) -> Result<(), DeviceError> {
        if let Some(stream) = self.backend.stream()? {
            let bounce = self.backend.alloc(Space::Host, BOUNCE)?;
            let _ = self.copier.set((stream, Mutex::new(bounce.0)));
        }
        Ok(())
    }

    /// Fails once a kernel has crashed a GPU.
    pub fn check_device(&self) -> Result<(), DeviceError> {
        self.copier.get().map_or(Ok(()), |(stream, _)| stream.is_idle().map(drop))
    }

    pub fn add(&self, start: u64, len: usize, space: Space) {
        self.blocks.write().insert(start, (len, space));
    }

    pub fn remove(&self, start: u64) {
        self.blocks.write().remove(&start);
    }

    /// `None` if the range is known not to be the device's.
    pub fn route(&self, address: u64, len: usize, writes: bool) -> Option<Route> {
        let block = self.blocks.read().range(..=address).next_back().map(|(at, it)| (*at, *it));
        let room = block.and_then(|(start, (size, space))| {
            Some((size.checked_sub((address - start) as usize).filter(|room| *room > 0)?, space))
        });
        let seen = self.window.and_then(|window| window.reach(address, len));
        let here = Route::Here(address as *mut u8);
        match room {
            Some((room, _)) if len > room => None,
            Some((_, Space::Host)) => Some(here),
            Some((_, Space::Shared)) if !self.is_gpu => Some(here),
            Some(_) if self.copier.get().is_some() => {
                Some(Route::Driver { is_short: len <= SHORT })
            }
            Some(_) => Some(seen.map_or(Route::Kernel, |seen| Route::Here(seen as *mut u8))),
            None if address < 4096 || address.checked_add(len as u64).is_none() => None,
            // A GPU would crash on finding out.
            None if self.is_gpu && is_accessible(address as usize, len, writes) => {
                self.shares_host_memory.then_some(here)
            }
            None if !self.is_gpu && self.shares_host_memory => {
                is_accessible(address as usize, len, writes).then_some(here)
            }
            None => seen.is_none().then_some(Route::Kernel),
        }
    }

    /// Copies a range whose route is [`Route::Driver`].
    pub fn copy(
        &self,
        address: u64,
        bytes: &mut [u8],
        direction: Direction,
    ) -> Result<(), DeviceError> {
        let (stream, bounce) = self.copier.get().expect("the route needs a stream");
        let bounce = bounce.lock();
        for (at, piece) in (address..).step_by(BOUNCE).zip(bytes.chunks_mut(BOUNCE)) {
            let is_upload = direction == Direction::Upload;
            let (dst, src) = if is_upload { (at, *bounce) } else { (*bounce, at) };
            // SAFETY: the piece fits the pinned memory, and the route has checked the other side.
            unsafe {
                let pinned = std::slice::from_raw_parts_mut(*bounce as *mut u8, piece.len());
                if is_upload {
                    pinned.copy_from_slice(piece);
                }
                stream.submit(&Operation::Copy(
                    Rect::contiguous(dst, src, piece.len() as u64),
                    direction,
                ))?;
                stream.wait()?;
                if !is_upload {
                    piece.copy_from_slice(pinned);
                }
            }
        }
        Ok(())
    }

    /// Zero if the heap is full.
    pub fn malloc(&self, len: u64) -> Result<u64, DeviceError> {
        let heap = self.heap.get_or_init(|| {
            let size = settings::size("LIBOMPTARGET_HEAP_SIZE")?.unwrap_or(DEFAULT_HEAP).max(1);
            let start = self.backend.alloc(Space::Device, size as usize)?.0;
            self.add(start, size as usize, Space::Device);
            let mut heap = Heap::default();
            heap.free.give(start, size);
            Ok(Mutex::new(heap))
        });
        let Heap { free, blocks } = &mut *heap.as_ref().map_err(Clone::clone)?.lock();
        let align = if len >= SLAB { SLAB } else { 16 };
        let len = len.clamp(1, 1 << 62).next_multiple_of(16);
        let Some(start) = free.take(len + align - 16) else { return Ok(0) };
        let aligned = start.next_multiple_of(align);
        free.give(start, aligned - start);
        free.give(aligned + len, start + align - 16 - aligned);
        blocks.insert(aligned, len);
        Ok(aligned)
    }

    /// Tells whether `malloc` had given the address.
    pub fn free(&self, start: u64) -> bool {
        let Some(Ok(heap)) = self.heap.get() else { return false };
        let Heap { free, blocks } = &mut *heap.lock();
        blocks.remove(&start).map(|len| free.give(start, len)).is_some()
    }
}
