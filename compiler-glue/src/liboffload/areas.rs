//! The memory that liboffload has given out, found by any address inside it.

use std::sync::Arc;

use ferry_abi::liboffload::AllocType;
use ferry_host_rt::direct::{Buffer, Global, View};
use ferry_host_rt::ranges::{Ranges, Recent};

use super::devices::Listed;

pub struct Area {
    pub owner: &'static Listed,
    /// A variable counts as device memory.
    pub kind: AllocType,
    pub storage: Storage,
}

pub enum Storage {
    Allocation(Buffer<u8>),
    Variable(Global<u8>),
}

impl Area {
    pub fn view(&self) -> View<'_, u8> {
        match &self.storage {
            Storage::Allocation(buffer) => buffer.view(),
            Storage::Variable(variable) => variable.view(),
        }
    }

    pub fn start(&self) -> usize {
        self.view().address().0 as usize
    }
}

#[derive(Default)]
pub struct Areas(Ranges<Arc<Area>>);

impl Areas {
    pub const fn new() -> Self {
        Self(Ranges::new())
    }

    pub fn add(&self, area: Arc<Area>) {
        let start = area.view().address();
        self.0.insert(start.0..start.plus(area.view().len()).0, area);
    }

    /// Good for one call: the interface forbids freeing memory during a call that names it.
    #[inline(always)]
    pub fn holding(&self, address: usize) -> Option<&Area> {
        thread_local!(static RECENT: Recent<*const Area> = const { Recent::new() });
        let (_, area) =
            RECENT.with(|recent| self.0.holding(address as u64, recent, Arc::as_ptr))?;
        // SAFETY: the set holds the area now, and goes on to, as said above.
        Some(unsafe { &*area })
    }

    pub fn remove(&self, start: usize) -> Option<Arc<Area>> {
        self.0.remove(start as u64)
    }

    pub fn clear(&self) {
        self.0.clear();
    }
}
