//! Opaque handles for C callers.
//!
//! A handle is a number that is given out once, whatever its type. So a stale or a foreign one is
//! refused, where a pointer would have been followed.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::RwLock;
use rustc_hash::{FxBuildHasher, FxHashMap};

pub type Handle = *mut c_void;

/// Far from every address and every small number, and aligned as callers expect a pointer to be.
static NEXT: AtomicUsize = AtomicUsize::new(0x00fe_0000_0000_0000);

pub struct Handles<T>(RwLock<FxHashMap<usize, Arc<T>>>);

impl<T> Handles<T> {
    pub const fn new() -> Self {
        Self(RwLock::new(FxHashMap::with_hasher(FxBuildHasher)))
    }

    pub fn add(&self, value: impl Into<Arc<T>>) -> Handle {
        let number = NEXT.fetch_add(16, Ordering::Relaxed);
        self.0.write().insert(number, value.into());
        number as Handle
    }

    /// The value lasts while it is held, even if another thread removes its handle.
    pub fn get(&self, handle: Handle) -> Option<Arc<T>> {
        self.0.read().get(&(handle as usize)).cloned()
    }

    pub fn remove(&self, handle: Handle) -> Option<Arc<T>> {
        self.0.write().remove(&(handle as usize))
    }

    pub fn drain(&self) -> Vec<Arc<T>> {
        self.0.write().drain().map(|(_, value)| value).collect()
    }
}
