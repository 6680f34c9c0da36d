//! Device memory for plans: fills the pool from the driver, and gives idle memory back.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, Thread};
use std::time::Duration;

use parking_lot::Mutex;

use super::{Device, Started};
use crate::backend::Space;
use crate::plan::{Allocation, Plan};
use crate::pool::{Block, Chunk, Pool};
use crate::{DeviceAddr, DeviceError, Error, Item, Named, check};

/// A region's own allocations below this size share one block, and so one transfer.
const LARGEST_PACKED: usize = 64 << 10;
/// Idle memory up to this size is never worth giving back.
const TRIFLE: usize = 16 << 20;
const TICK: Duration = Duration::from_millis(100);
/// With no pressure, a chunk is given back after this many ticks of idleness.
const PATIENCE: u64 = 50;

#[derive(Default)]
pub struct Heap {
    pool: Mutex<Pool>,
    /// The bytes that the driver has given out, and the most of them that were in use at once.
    reserved: AtomicUsize,
    peak: AtomicUsize,
    janitor: OnceLock<Option<Thread>>,
}

/// The least address from `start` onwards that the allocation accepts.
fn fit(start: u64, room: &Allocation) -> u64 {
    start + ((room.skew as u64).wrapping_sub(start) & (room.align as u64 - 1))
}

impl Device {
    /// Gives each of the plan's allocations an address.
    pub(super) fn place(
        &self,
        started: &Started,
        items: &[Item],
        plan: &mut Plan,
    ) -> Result<(), Error> {
        let largest_packed = if check::covers(self) { 0 } else { LARGEST_PACKED };
        let is_packed = |room: &Allocation| room.transient && room.len < largest_packed;
        let mut pack = Allocation { len: 0, align: 1, skew: 0, ..plan.allocations[0] };
        let mut any_packed = false;
        for room in &mut plan.allocations {
            if is_packed(room) {
                room.addr = DeviceAddr(fit(pack.len as u64, room));
                (pack.len, pack.align) =
                    (room.addr.0 as usize + room.len, pack.align.max(room.align));
                any_packed = true;
            } else {
                let item = &items[room.item];
                self.allocate(started, room, &|| Named::of(item).to_string())?;
            }
        }
        if any_packed {
            self.allocate(started, &mut pack, &|| "the region's small variables".into())?;
            plan.releases.extend(pack.block);
            for room in plan.allocations.iter_mut().filter(|room| is_packed(room)) {
                (room.addr, room.span) = (pack.addr.plus(room.addr.0 as usize), pack.span);
            }
        }
        Ok(())
    }

    pub(super) fn allocate(
        &self,
        started: &Started,
        room: &mut Allocation,
        what: &dyn Fn() -> String,
    ) -> Result<(), Error> {
        if check::covers(self) {
            let has_room = check::allocate(self, started.window, room);
            return has_room
                .then_some(())
                .ok_or_else(|| self.out_of_memory(started, what(), room.len));
        }
        let slack = room.align.saturating_sub(Pool::alignment(room.len));
        let len = room.len.saturating_add(slack + room.skew).max(1);
        let taken = self.heap.pool.lock().take(len);
        let block =
            taken.or_else(|size| self.grow(started, size, len)).map_err(|error| match error {
                DeviceError::OutOfMemory => self.out_of_memory(started, what(), room.len),
                other => self.failure(other),
            })?;
        (room.addr, room.span) = (DeviceAddr(fit(block.addr.0, room)), block.addr);
        room.block = Some(block);
        Ok(())
    }

    #[cold]
    fn grow(&self, started: &Started, size: usize, len: usize) -> Result<Block, DeviceError> {
        let idle = self.heap.pool.lock().idle_bytes();
        let in_use = self.heap.reserved.load(Relaxed).saturating_sub(idle);
        // Sizes that never come again must not pile up.
        if idle > 2 * self.heap.peak.load(Relaxed) + TRIFLE {
            self.give_back(started, 0);
        }
        let from_driver =
            |len: usize| started.backend.alloc(Space::Device, len).map(|addr| Chunk { addr, len });
        let chunk = from_driver(size).or_else(|error| match error {
            DeviceError::OutOfMemory => {
                self.give_back(started, 0);
                from_driver(Pool::least_chunk(len))
            }
            other => Err(other),
        })?;
        self.heap.reserved.fetch_add(chunk.len, Relaxed);
        self.heap.peak.fetch_max(in_use + chunk.len, Relaxed);
        Ok(self.heap.pool.lock().add(chunk, len))
    }

    pub(super) fn release(&'static self, started: &Started, blocks: &mut Vec<Block>) {
        if blocks.is_empty() {
            return;
        }
        if check::covers(self) {
            return check::release(self, blocks);
        }
        let mut pool = self.heap.pool.lock();
        let is_too_large = blocks.iter().any(|block| block.size() as u64 > started.largest_pooled);
        blocks.drain(..).for_each(|block| pool.put(block));
        let idle = pool.idle_bytes();
        drop(pool);
        // Another library may ask the driver next, before the janitor has had its turn.
        if is_too_large || idle as u64 > (self.info().memory / 4).max(TRIFLE as u64) {
            return self.give_back(started, 0);
        }
        if idle <= TRIFLE {
            return;
        }
        let janitor = self.heap.janitor.get_or_init(|| {
            let spawned = thread::Builder::new().name("ferry-pool".into()).spawn(|| self.tidy());
            spawned.ok().map(|handle| handle.thread().clone())
        });
        janitor.iter().for_each(Thread::unpark);
    }

    /// The janitor's life: it gives back what stays idle, sooner when the device is nearly full.
    fn tidy(&self) {
        while let Some(started) = self.if_started() {
            if self.heap.pool.lock().idle_bytes() <= TRIFLE {
                thread::park();
            }
            thread::sleep(TICK);
            self.heap.pool.lock().tick();
            let is_tight = started.backend.free_memory() < self.info().memory / 4;
            self.give_back(started, if is_tight { 2 } else { PATIENCE });
        }
    }

    fn give_back(&self, started: &Started, idle_ticks: u64) {
        let chunks = self.heap.pool.lock().evict(idle_ticks);
        for Chunk { addr, len } in chunks {
            self.heap.reserved.fetch_sub(len, Relaxed);
            // SAFETY: the chunk came from `alloc`, and none of its blocks is in use. A device that
            // cannot free is lost, and its next use reports that.
            let _ = unsafe { started.backend.free(Space::Device, addr, len) };
        }
    }
}
