//! How a CPU device calls a kernel of `<ferry/kernel.h>`.

use core::ffi::c_void;

/// The limits of current GPUs, so that a grid that runs on a CPU device fits them too.
pub const MAX_GROUP_ITEMS: u32 = 1024;
pub const MAX_GROUP_SIZE: [u32; 3] = [1024, 1024, 64];
pub const MAX_GROUPS: [u32; 3] = [i32::MAX as u32, 65535, 65535];
pub const MAX_SHARED_BYTES: u32 = 48 << 10;

pub type Entry = unsafe extern "C" fn(arguments: *const c_void, span: *const Span);

/// What an item trades in to let the others run.
pub type Turn = *mut c_void;

/// What one call of a kernel runs: these items of a row of groups.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Span {
    pub group_count: [u32; 3],
    pub group_size: [u32; 3],
    pub first_group: [u32; 3],
    pub end_group: u32,
    pub first_item: [u32; 3],
    pub end_item: [u32; 3],
    pub dynamic_shared: *mut c_void,
    /// Called before an item's first barrier, with the group's number in the row and the item's
    /// place in the group. From then on, the call runs that place alone.
    pub join: unsafe extern "C" fn(&Span, group: u32, x: u32, y: u32, z: u32) -> Turn,
    /// Called at each barrier.
    pub meet: unsafe extern "C" fn(Turn) -> Turn,
    /// Called at each end of an item that has joined. Null means that the row has no more groups.
    pub part: unsafe extern "C" fn(Turn) -> Turn,
    pub runtime: *mut c_void,
}

layouts! {
    Span = 104 { first_group: 24, end_group: 36, first_item: 40, dynamic_shared: 64, runtime: 96 }
}
