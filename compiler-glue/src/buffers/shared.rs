//! Shared memory, which C names by its addresses.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferry_host_rt::direct::{Buffer, Space, View};
use parking_lot::RwLock;

use super::buffer::{allocate, range};
use super::queues::QUEUES;
use super::status::{Out, Result, give, given, invalid};
use super::transfers::{LayoutIn, RegionIn, copy_box, fill_box, pattern};
use crate::handles::Handle;

static ALLOCATIONS: RwLock<BTreeMap<usize, Arc<Buffer<u8>>>> = RwLock::new(BTreeMap::new());

/// An address of the host's. Inside shared memory, its bounds are known and work holds it.
pub struct Pointer {
    addr: usize,
    allocation: Option<Arc<Buffer<u8>>>,
}

impl Pointer {
    /// # Safety
    /// Outside shared memory, what operations reach from it is live until they have finished.
    pub unsafe fn new(pointer: *const u8) -> Result<Self> {
        let addr = given((!pointer.is_null()).then_some(pointer as usize), "the pointer")?;
        Ok(Self::shared(addr).unwrap_or(Self { addr, allocation: None }))
    }

    pub fn shared(addr: usize) -> Option<Self> {
        let all = ALLOCATIONS.read();
        let (start, allocation) = all.range(..=addr).next_back()?;
        (addr - start < allocation.len())
            .then(|| Self { addr, allocation: Some(allocation.clone()) })
    }

    /// All that it may lead to.
    pub fn onwards(&self) -> View<'_, u8> {
        match &self.allocation {
            Some(whole) => {
                whole.slice(self.addr - whole.address().0 as usize..).expect("it points inside")
            }
            // SAFETY: promised to `new`.
            None => unsafe {
                View::of_host(
                    self.addr as *const u8,
                    (isize::MAX as usize).saturating_sub(self.addr),
                )
            },
        }
    }

    pub fn range(&self, size: usize) -> Result<View<'_, u8>> {
        range(self.onwards(), 0, size)
    }
}

entry_points! {
    "ferry_api_ferry_shared_alloc" fn shared_alloc(owner: Handle, size: usize, out: Out<usize>) {
        give(out, || {
            let memory = allocate(owner, Space::Shared, size)?;
            let addr = memory.address().0 as usize;
            ALLOCATIONS.write().insert(addr, memory.into());
            Ok(addr)
        })
    }

    "ferry_api_ferry_shared_free" fn shared_free(addr: usize) {
        let refuse = || format!("{addr:#x} is not from ferry_shared_alloc, or has been freed");
        let memory = ALLOCATIONS.write().remove(&addr);
        if memory.is_some() || addr == 0 { Ok(()) } else { Err(invalid(refuse())) }
    }

    "ferry_api_ferry_shared_copy"
    fn shared_copy(queue: Handle, dst: *mut u8, src: *const u8, size: usize) {
        let queue = QUEUES.get(queue)?;
        // SAFETY: the header's rules.
        let (dst, src) = unsafe { (Pointer::new(dst)?, Pointer::new(src)?) };
        Ok(queue.copy(dst.range(size)?, src.range(size)?)?)
    }

    "ferry_api_ferry_shared_fill"
    fn shared_fill(queue: Handle, dst: *mut u8, size: usize, with: *const u8, len: usize) {
        let (queue, multiples) = (QUEUES.get(queue)?, [("address", dst as usize)]);
        // SAFETY: the header's rules.
        let (dst, pattern) = unsafe { (Pointer::new(dst)?, pattern(with, len, &multiples)?) };
        Ok(queue.fill(dst.range(size)?, pattern)?)
    }

    "ferry_api_ferry_shared_copy_rect"
    fn shared_copy_rect(
        queue: Handle, dst: *mut u8, to: LayoutIn, src: *const u8, from: LayoutIn, region: RegionIn,
    ) {
        let queue = QUEUES.get(queue)?;
        // SAFETY: the header's rules.
        let (dst, src) = unsafe { (Pointer::new(dst)?, Pointer::new(src)?) };
        copy_box(&queue, (dst.onwards(), to), (src.onwards(), from), region)
    }

    "ferry_api_ferry_shared_fill_rect"
    fn shared_fill_rect(
        queue: Handle, dst: *mut u8, at: LayoutIn, region: RegionIn, with: *const u8, len: usize,
    ) {
        let queue = QUEUES.get(queue)?;
        // SAFETY: the header's rules.
        unsafe {
            pattern(with, len, &[("address", dst as usize)])?;
            fill_box(&queue, (Pointer::new(dst)?.onwards(), at), region, (with, len))
        }
    }
}
