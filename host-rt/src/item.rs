//! What a construct asks for, in terms that no compiler owns.

use std::ffi::{CStr, c_char};
use std::fmt;

use crate::{DeviceAddr, HostAddr};

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct MapFlags: u32 {
        /// Copy to the device if this construct makes the mapping.
        const TO = 1;
        /// Copy to the host if this construct ends the mapping.
        const FROM = 1 << 1;
        /// Copy whatever the count.
        const ALWAYS = 1 << 2;
        /// Count a reference before the launch, and make the mapping if there is none.
        const ACQUIRE = 1 << 3;
        /// Drop a reference after the launch.
        const RELEASE = 1 << 4;
        /// Makes `RELEASE` drop all references.
        const DELETE = 1 << 5;
        /// Count for this item even if another in the construct has counted the same mapping.
        const COUNT_EACH = 1 << 6;
        /// Use the second count, which `DELETE` on the first leaves alone.
        const HOLD = 1 << 7;
        /// It is an error if no mapping contains the range.
        const PRESENT = 1 << 8;
        /// A mapping of a part of the range will do.
        const IMPLICIT = 1 << 9;
        /// Make a device copy even under unified shared memory.
        const CLOSE = 1 << 10;
        /// A device copy outside the table, for this construct alone.
        const PRIVATE = 1 << 11;
        /// `base` is a value, not an address.
        const LITERAL = 1 << 12;
        /// The item's `device` is the kernel's next argument.
        const PARAM = 1 << 13;
        /// Maps nothing. Attaches `pointer` to `begin` if this construct mapped either, or with
        /// `ALWAYS`. `len` is the size of the descriptor that starts with the pointer.
        const ATTACH = 1 << 14;
        /// Lets an `ATTACH` item's pointer lie in a `PRIVATE` item.
        const IN_PRIVATE = 1 << 15;
        /// A new mapping starts on a multiple of 4096.
        const PAGE_ALIGNED = 1 << 16;
        /// A new mapping's device addresses keep the low 12 bits of the host's.
        const SAME_PAGE_OFFSET = 1 << 17;
        /// The answer of [`Device::survey`](crate::Device::survey): the item needs no work.
        const RESIDENT = 1 << 18;
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Item {
    /// The address that device code indexes from. It can lie before `begin`.
    pub base: HostAddr,
    pub begin: HostAddr,
    /// With no length, the item is a pointer into whatever mapping holds `begin`.
    pub len: usize,
    /// For strided data, how many more runs of `len` bytes follow the first.
    pub more_rows: usize,
    pub pitch: usize,
    /// Where the host keeps a pointer to `base` whose device copy must follow the data, or zero.
    pub pointer: HostAddr,
    /// If not zero, a hash of the range, which is the rest of a descriptor whose pointer lies just
    /// before it. Kernels do not change that, so the same bytes need not be sent again.
    pub fingerprint: u64,
    pub flags: MapFlags,
    pub label: Label,
    /// The engine's answer: `base` as the device sees it, which is `base` itself if not mapped.
    pub device: DeviceAddr,
}

impl Item {
    pub fn new(begin: HostAddr, len: usize, flags: MapFlags) -> Self {
        Self { base: begin, begin, len, flags, ..Self::default() }
    }

    /// The bytes from the start of the first run to the end of the last.
    pub fn extent(&self) -> usize {
        self.more_rows * self.pitch + self.len
    }

    /// `begin` as the device sees it, once the engine has answered.
    pub fn device_begin(&self) -> DeviceAddr {
        self.device.plus(self.begin.0.wrapping_sub(self.base.0))
    }

    /// Whether it can drop a reference that an earlier construct counted.
    pub(crate) fn may_end_mapping(&self) -> bool {
        self.has(MapFlags::RELEASE) && (!self.has(MapFlags::ACQUIRE) || self.has(MapFlags::DELETE))
    }

    pub(crate) fn has(&self, flags: MapFlags) -> bool {
        self.flags.intersects(flags)
    }
}

/// A variable's name in a compiler's own encoding, decoded only when a message needs it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Label {
    raw: usize,
    decode: Option<unsafe fn(usize) -> Option<String>>,
}

impl Label {
    /// # Safety
    /// `decode(raw)` stays sound until a program is next unregistered.
    pub unsafe fn new(raw: usize, decode: unsafe fn(usize) -> Option<String>) -> Self {
        Self { raw, decode: Some(decode) }
    }

    /// # Safety
    /// `name` is null, or a C string that lasts until a program is next unregistered.
    pub unsafe fn c_string(name: *const c_char) -> Self {
        // SAFETY: the caller's promise.
        let decode =
            |raw| (raw != 0).then(|| unsafe { CStr::from_ptr(raw as _) }.to_string_lossy().into());
        Self { raw: name as usize, decode: Some(decode) }
    }

    /// Labels with the same key have the same text, until a program is next unregistered.
    pub fn key(&self) -> usize {
        self.raw
    }

    pub fn text(&self) -> Option<String> {
        // SAFETY: promised to `new`; unregistering a program clears the labels that mappings keep.
        self.decode.and_then(|decode| unsafe { decode(self.raw) })
    }
}

/// A host range as a message shows it.
#[derive(Clone, Debug)]
pub struct Named {
    pub name: Option<String>,
    pub begin: HostAddr,
    pub len: usize,
}

impl Named {
    pub fn of(item: &Item) -> Self {
        Self { name: item.label.text(), begin: item.begin, len: item.extent() }
    }
}

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, begin, len } = self;
        match (name, len) {
            (Some(name), 0) => write!(f, "`{name}` (which points to {begin})"),
            (Some(name), _) => write!(f, "`{name}` ({len} bytes at {begin})"),
            (None, 0) => write!(f, "the pointer {begin}"),
            (None, _) => write!(f, "the range of {len} bytes at {begin}"),
        }
    }
}
