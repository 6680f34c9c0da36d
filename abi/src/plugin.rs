//! What LLVM 18's libomptarget exchanges with a plugin, beside the structs of [`crate::openmp`].

use core::ffi::c_void;

pub const SUCCESS: i32 = 0;
pub const FAILURE: i32 = -1;

/// What clang 18 announces for a file without a `requires` clause.
pub const REQUIRES_NOTHING: u64 = 1;

/// The kinds of `data_alloc`.
pub const ALLOC_DEVICE: i32 = 0;
pub const ALLOC_HOST: i32 = 1;
pub const ALLOC_SHARED: i32 = 2;
pub const ALLOC_DEFAULT: i32 = 3;

/// The start of `__tgt_async_info`. The rest is a list that only LLVM's own plugins use.
#[repr(C)]
#[derive(Debug, Default)]
pub struct AsyncInfo {
    /// The plugin's own word. Zero tells the loader that no work is outstanding.
    pub queue: usize,
}
layouts! { AsyncInfo = 8 { queue: 0 } }

/// A whole `__tgt_async_info`, for a plugin to hand out. The loader may run its destructor.
#[repr(C)]
#[derive(Debug)]
pub struct WholeAsyncInfo {
    pub start: AsyncInfo,
    /// An empty `SmallVector<void *, 2>`: it points to `inline`, and its capacity is 2.
    pub list: *mut [usize; 2],
    pub len: u32,
    pub capacity: u32,
    pub inline: [usize; 2],
    pub launch_environment: [u64; 2],
}
layouts! {
    WholeAsyncInfo = 56 {
        start: 0, list: 8, len: 16, capacity: 20, inline: 24, launch_environment: 40
    }
}

/// `__tgt_device_info`: the driver's handles.
#[repr(C)]
#[derive(Debug)]
pub struct NativeHandles {
    pub context: *mut c_void,
    pub device: *mut c_void,
}
layouts! { NativeHandles = 16 { context: 0, device: 8 } }
