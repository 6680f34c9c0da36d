//! A construct's work as data: allocations, copies in, patches, arguments, copies out, releases.

use crate::pool::Block;
use crate::table::Claims;
use crate::{DeviceAddr, HostAddr};

/// The size of a pointer on the host and on every device.
pub const POINTER: usize = 8;

/// Each thread reuses one, so that a steady state allocates nothing.
#[derive(Default)]
pub struct Plan {
    pub allocations: Vec<Allocation>,
    pub transfers: Transfers,
    pub args: Vec<u64>,
    pub releases: Vec<Block>,
    pub claims: Claims,
}

#[derive(Default)]
pub struct Transfers {
    pub uploads: Vec<Transfer>,
    /// They win over the uploads.
    pub patches: Vec<Patch>,
    pub downloads: Vec<Transfer>,
}

/// Device memory that the table wants. The engine fills in where it is.
#[derive(Clone, Copy, Debug)]
pub struct Allocation {
    /// The item that asked for it.
    pub item: usize,
    pub len: usize,
    /// The address must be `skew` past a multiple of `align`.
    pub align: usize,
    pub skew: usize,
    /// How many bytes of its object come before it.
    pub lead: usize,
    /// It ends with the construct, so it can share a block with others that do.
    pub transient: bool,
    pub addr: DeviceAddr,
    /// The start of the block that it lies in.
    pub span: DeviceAddr,
    /// The block, if it has one to itself.
    pub block: Option<Block>,
}

/// `rows` runs of `len` bytes between the host and the device.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub host: HostAddr,
    pub device: DeviceAddr,
    pub len: usize,
    pub rows: usize,
    pub host_pitch: usize,
    pub device_pitch: usize,
    /// Transfers with the same span lie in one allocation, so the bytes between them can be read.
    pub span: DeviceAddr,
    /// The span holds nothing yet, so those bytes can be written too.
    pub fresh: bool,
}

/// A device pointer to store on the device.
#[derive(Clone, Copy, Debug)]
pub struct Patch {
    pub at: DeviceAddr,
    pub value: DeviceAddr,
}

impl Allocation {
    /// Room for `len` bytes at `begin` of an object that starts at `base`.
    ///
    /// No type inside is aligned to more than its size, or than `base` is. Placing `base` on a
    /// multiple of that keeps every member's alignment, and starts large arrays on a GPU's line.
    pub fn for_range(item: usize, base: HostAddr, begin: HostAddr, len: usize) -> Self {
        let of_base = 1 << base.0.trailing_zeros().clamp(8, 12);
        let align = (1_usize << len.max(16).ilog2()).min(of_base);
        let skew = begin.0.wrapping_sub(base.0 & !15) % align;
        let (addr, span) = Default::default();
        let lead = begin.0.saturating_sub(base.0);
        Self { item, len, align, skew, lead, transient: false, addr, span, block: None }
    }
}

impl Transfer {
    pub fn contiguous(host: HostAddr, device: DeviceAddr, len: usize) -> Self {
        let (span, fresh) = (device, false);
        Self { host, device, len, rows: 1, host_pitch: len, device_pitch: len, span, fresh }
    }

    pub fn bytes(&self) -> usize {
        self.len * self.rows
    }

    /// The bytes `start..end` of the first row.
    pub fn part(&self, start: usize, end: usize) -> Self {
        let (host, device) = (self.host.plus(start), self.device.plus(start));
        Self { host, device, len: end - start, rows: 1, ..*self }
    }

    /// The rows `start..end`.
    pub fn some_rows(&self, start: usize, end: usize) -> Self {
        let host = self.host.plus(start * self.host_pitch);
        let device = self.device.plus(start * self.device_pitch);
        Self { host, device, rows: end - start, ..*self }
    }
}

impl Transfers {
    pub fn clear(&mut self) {
        self.uploads.clear();
        self.patches.clear();
        self.downloads.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.uploads.is_empty() && self.patches.is_empty() && self.downloads.is_empty()
    }
}
