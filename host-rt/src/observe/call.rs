//! What observers are shown.

use std::ffi::CStr;

use super::{Lifetime, Patch, Site};
use crate::backend::{Launch, Space};
use crate::table::Entry;
use crate::{Device, DeviceAddr, Error, HostAddr, Item, Label, Location, MapFlags, Named, Rows};
use crate::{Transfer, Transfers};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Kind {
    /// Anything with a launch.
    #[default]
    Region,
    Enter,
    Exit,
    Update,
    /// Intel's `offload_transfer`, which can do the work of the three above at once.
    Transfer,
    Alloc,
    Free,
    Copy,
    Fill,
    Associate,
    Disassociate,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Region => "region",
            Self::Enter => "enter data",
            Self::Exit => "exit data",
            Self::Update => "update",
            Self::Transfer => "transfer",
            Self::Alloc => "alloc",
            Self::Free => "free",
            Self::Copy => "copy",
            Self::Fill => "fill",
            Self::Associate => "associate",
            Self::Disassociate => "disassociate",
        }
    }
}

/// Whose words a fix should be put in.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    serde::Serialize,
    serde::Deserialize,
)]
pub enum Interface {
    OpenMp,
    Intel,
    /// Calls that name device memory themselves, the routines of `omp.h` included.
    #[default]
    Direct,
}

/// Where a call comes from.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin<'a> {
    pub kind: Kind,
    pub interface: Interface,
    pub site: Site,
    pub kernel: Option<&'a CStr>,
    /// The program's own queue, if the work was submitted to one.
    pub queue: Option<u32>,
    /// The program's return address if another thread does the work, else zero.
    pub caller: usize,
}

impl Origin<'_> {
    pub fn of(kind: Kind) -> Self {
        Self { kind, ..Self::default() }
    }

    /// Where the program's code goes on after the call, or zero if that cannot be told.
    pub fn return_address(&self) -> usize {
        if self.caller == 0 { super::caller() } else { self.caller }
    }
}

/// A construct, or a routine, which has no items and one step.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub device: &'static Device,
    pub origin: &'a Origin<'a>,
    pub items: &'a [Item],
}

impl Call<'_> {
    /// The index of an item whose range holds `host`. Transfers mostly come in the order of their
    /// items, so the search starts at `from`. It is short, since items can be a million.
    pub fn item_at(&self, host: HostAddr, from: usize) -> Option<usize> {
        let holds = |index: &usize| {
            let item = &self.items[*index];
            let is_pointee = item.pointer.0 != 0 && !item.has(MapFlags::ATTACH);
            host.0.wrapping_sub(item.begin.0) < item.extent()
                && (item.has(MapFlags::TO | MapFlags::FROM) || is_pointee)
        };
        (from..self.items.len()).chain(0..from.min(self.items.len())).take(256).find(holds)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Mapping {
    /// The address that device code indexes from.
    pub base: HostAddr,
    pub begin: HostAddr,
    pub len: usize,
    /// Where `begin` is on the device.
    pub device: DeviceAddr,
    pub label: Label,
    pub lifetime: Lifetime,
    pub count: u64,
    /// This call made it.
    pub is_new: bool,
    /// This call ends it. That is known only when it is unmapping.
    pub ends: bool,
}

impl Mapping {
    pub(crate) fn of(entry: &Entry, is_new: bool, ends: bool) -> Self {
        let Entry { base, begin, len, device, label, lifetime, counts, .. } = *entry;
        Self { base, begin, len, device, label, lifetime, count: counts.iter().sum(), is_new, ends }
    }

    pub fn named(&self) -> Named {
        Named { name: self.label.text(), begin: self.begin, len: self.len }
    }
}

#[derive(Clone, Copy)]
pub enum Step<'a> {
    /// The patches are stored after the copies.
    Upload {
        transfers: &'a [Transfer],
        patches: &'a [Patch],
    },
    /// `riders` are small copies that share the launch's one wait on a device that the host cannot
    /// reach. There are none if an observer needs [`EVERY_STEP`](super::Needs::EVERY_STEP).
    Launch {
        launch: &'a Launch<'a>,
        args: &'a [u64],
        riders: Option<&'a Transfers>,
    },
    Download {
        transfers: &'a [Transfer],
    },
    /// `addr` is zero before, and after a failure.
    Alloc {
        space: Space,
        len: usize,
        addr: DeviceAddr,
    },
    /// `len` is zero if `addr` is not an allocation, and the step will fail.
    Free {
        addr: DeviceAddr,
        len: usize,
    },
    /// Within a device, or between two. The call is on the source's.
    Copy {
        dst: Location,
        src: Location,
        shape: Rows,
    },
    Fill {
        addr: DeviceAddr,
        len: usize,
        value: u8,
    },
    Associate {
        host: HostAddr,
        len: usize,
        addr: DeviceAddr,
    },
    Disassociate {
        host: HostAddr,
    },
}

#[derive(Clone, Copy)]
pub enum Outcome<'a> {
    Done,
    Failed(&'a Error),
    /// A region that left out its resident items did nothing, and will begin again with all.
    Withdrawn,
}
