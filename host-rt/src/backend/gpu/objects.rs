//! The driver's objects, each released when it is dropped.
//!
//! Other calls expect the context to be current already, since one entry serves many of them.

use std::ffi::{CStr, c_int, c_uint};
use std::ptr;

use super::calls::{self, Handle, NOT_FOUND, NOT_READY};
use super::driver::Driver;
use super::failure::{Failure, call, fetch, unless};
use super::geometry::Geometry;
use crate::backend::Space;

/// One GPU, as its driver knows it.
#[derive(Clone, Copy)]
pub struct Context {
    pub driver: &'static Driver,
    pub device: c_int,
    pub raw: Handle,
}

impl Context {
    /// Makes it current. The program may change that between any two calls to Ferry.
    pub fn enter(self) -> Result<&'static Driver, Failure> {
        self.driver.vendor.enter(self.device, self.raw).map(|()| self.driver)
    }

    /// For a release, which is worth trying whatever came of the entry.
    pub fn enter_anyway(self) -> &'static Driver {
        self.enter().unwrap_or(self.driver)
    }

    pub fn alloc(self, space: Space, len: usize) -> Result<u64, Failure> {
        // A driver refuses a length of zero, or gives no address for it.
        let (driver, len) = (self.driver, len.max(1));
        let pinned = calls::PINNED_PORTABLY | calls::PINNED_AND_MAPPED | driver.facts.coherent;
        // SAFETY: each call only writes its result.
        unsafe {
            match space {
                Space::Device => fetch!(driver.alloc(len)),
                Space::Host => fetch!(driver.alloc_pinned(len, pinned)),
                Space::Shared => fetch!(driver.alloc_managed(len, calls::MANAGED_GLOBALLY)),
            }
        }
    }

    /// # Safety
    /// `alloc` gave `addr` for this `space`, and no work uses it any more.
    pub unsafe fn free(self, space: Space, addr: u64) -> Result<(), Failure> {
        let driver = self.enter_anyway();
        // SAFETY: the caller vouches for the address.
        unsafe {
            match space {
                Space::Host => call!(driver.free_pinned(addr)),
                Space::Device | Space::Shared => call!(driver.free(addr)),
            }
        }
    }
}

/// Declares an owner of a handle.
macro_rules! owners {
    ($($(#[$doc:meta])* $Name:ident: $release:ident;)*) => {$(
        $(#[$doc])*
        pub struct $Name {
            pub context: Context,
            pub raw: Handle,
        }

        impl Drop for $Name {
            fn drop(&mut self) {
                let driver = self.context.enter_anyway();
                // SAFETY: this is the handle's last use.
                let _ = unsafe { call!(driver.$release(self.raw)) };
            }
        }
    )*};
}

owners! {
    /// A stream that does not wait for the default one. Its pending work outlives it.
    RawStream: destroy_stream;
    Event: destroy_event;
    /// Its owner waits for every launch from it before dropping it.
    RawModule: unload;
}

impl RawStream {
    pub fn new(context: Context) -> Result<Self, Failure> {
        // SAFETY: the call only writes its result.
        let raw = unsafe { fetch!((context.driver).new_stream(calls::NON_BLOCKING)) }?;
        Ok(Self { context, raw })
    }

    pub fn synchronize(&self) -> Result<(), Failure> {
        // SAFETY: the stream lives as long as `self`.
        unsafe { call!((self.context.driver).wait_for_stream(self.raw)) }
    }

    pub fn is_idle(&self) -> Result<bool, Failure> {
        // SAFETY: the stream lives as long as `self`.
        is_ready(unsafe { call!((self.context.driver).query_stream(self.raw)) })
    }

    /// # Safety
    /// Both ranges stay alive until the copy has run.
    pub unsafe fn copy(&self, dst: u64, src: u64, len: u64) -> Result<(), Failure> {
        // SAFETY: the caller vouches for the ranges.
        unsafe { self.context.driver.vendor.copy(dst, src, len as usize, self.raw) }
    }

    /// # Safety
    /// `function` is loaded, and `parameters` is laid out as it expects.
    pub unsafe fn launch<T: ?Sized>(
        &self,
        function: Handle,
        ([gx, gy, gz], [bx, by, bz]): Geometry,
        shared: u32,
        parameters: &T,
    ) -> Result<(), Failure> {
        let (driver, len) = (self.context.driver, size_of_val(parameters));
        let options = [
            calls::PARAMETERS_AT,
            ptr::from_ref(parameters).cast::<u8>() as usize,
            calls::PARAMETERS_LEN,
            &raw const len as usize,
            driver.facts.last_option,
        ];
        let options = if len == 0 { ptr::null() } else { options.as_ptr() };
        // SAFETY: the driver copies the parameters before it returns.
        unsafe {
            call!(driver.launch(function, gx, gy, gz, bx, by, bz, shared, self.raw, 0, options))
        }
    }
}

fn is_ready(answer: Result<(), Failure>) -> Result<bool, Failure> {
    Ok(unless(NOT_READY, answer)?.is_some())
}

impl Event {
    pub fn new(context: Context, flags: c_uint) -> Result<Self, Failure> {
        // SAFETY: the call only writes its result.
        Ok(Self { context, raw: unsafe { fetch!((context.driver).new_event(flags)) }? })
    }

    pub fn record(&self, stream: &RawStream) -> Result<(), Failure> {
        // SAFETY: both handles are alive.
        unsafe { call!((self.context.driver).record(self.raw, stream.raw)) }
    }

    pub fn synchronize(&self) -> Result<(), Failure> {
        // SAFETY: the event lives as long as `self`.
        unsafe { call!((self.context.driver).wait_for_event(self.raw)) }
    }

    pub fn is_reached(&self) -> Result<bool, Failure> {
        // SAFETY: the event lives as long as `self`.
        is_ready(unsafe { call!((self.context.driver).query_event(self.raw)) })
    }

    /// Both are timed, and have been reached.
    pub fn nanos_since(&self, earlier: &Self) -> Result<u64, Failure> {
        // SAFETY: both handles are alive, and the call only writes its result.
        let ms: f32 = unsafe { fetch!((self.context.driver).elapsed(earlier.raw, self.raw)) }?;
        Ok((f64::from(ms) * 1e6) as u64)
    }
}

impl RawModule {
    /// # Safety
    /// `code` is an ELF image whose headers point only inside it, or PTX that ends in NUL. It
    /// outlives the module.
    pub unsafe fn load(context: Context, code: &[u8]) -> Result<Self, Failure> {
        // SAFETY: the caller vouches for the code.
        Ok(Self { context, raw: unsafe { fetch!((context.driver).load(code.as_ptr())) }? })
    }

    pub fn function(&self, name: &CStr) -> Result<Handle, Failure> {
        // SAFETY: the module is loaded, and the call only writes its result.
        unsafe { fetch!((self.context.driver).function(self.raw, name.as_ptr())) }
    }

    pub fn global(&self, name: &CStr) -> Result<Option<u64>, Failure> {
        let driver = self.context.driver;
        // SAFETY: the module is loaded, and the call only writes its two results.
        unless(NOT_FOUND, unsafe { fetch!(driver.global(&mut 0, self.raw, name.as_ptr())) })
    }
}

/// Memory that the back end itself uses. Its owner waits for that use before dropping it.
pub struct Buffer {
    context: Context,
    space: Space,
    pub addr: u64,
    pub len: usize,
}

impl Buffer {
    pub fn new(context: Context, space: Space, len: usize) -> Result<Self, Failure> {
        Ok(Self { context, space, addr: context.alloc(space, len)?, len })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the address came from `alloc`, and its owner has waited.
        let _ = unsafe { self.context.free(self.space, self.addr) };
    }
}
