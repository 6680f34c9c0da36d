//! The memory that liboffload has given out, found by any address inside it.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferry_abi::liboffload::AllocType;
use ferry_host_rt::direct::{Buffer, Global, View};
use parking_lot::RwLock;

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

/// Each area with its end, by its start.
#[derive(Default)]
pub struct Areas(RwLock<BTreeMap<usize, (usize, Arc<Area>)>>);

impl Areas {
    pub const fn new() -> Self {
        Self(RwLock::new(BTreeMap::new()))
    }

    pub fn add(&self, area: Arc<Area>) {
        self.0.write().insert(area.start(), (area.start() + area.view().len(), area));
    }

    pub fn holding(&self, address: usize) -> Option<Arc<Area>> {
        let areas = self.0.read();
        let (end, area) = areas.range(..=address).next_back()?.1;
        (address < *end).then(|| area.clone())
    }

    pub fn remove(&self, start: usize) -> Option<Arc<Area>> {
        self.0.write().remove(&start).map(|(_, area)| area)
    }

    pub fn clear(&self) {
        let _dropped_unlocked = std::mem::take(&mut *self.0.write());
    }
}
