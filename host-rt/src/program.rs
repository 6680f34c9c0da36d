//! An executable's or library's device code, and the names that tie it to the host's.

use std::ffi::CString;

use rustc_hash::FxHashMap;

use crate::{HostAddr, Image};

#[derive(Debug, Default)]
pub struct Program {
    /// An image that could not be read is reported when no other one serves.
    pub images: Vec<Result<Image, String>>,
    /// Each kernel's name, by the host address that launches give.
    pub kernels: FxHashMap<HostAddr, CString>,
    pub globals: Vec<Global>,
    /// Kernels to run after loading, and before unloading.
    pub constructors: Vec<CString>,
    pub destructors: Vec<CString>,
    /// Its kernels use host addresses directly.
    pub needs_shared_memory: bool,
}

/// Something of the host's that is mapped to its twin in the image while that is loaded.
#[derive(Debug)]
pub struct Global {
    pub host: HostAddr,
    /// Zero for a function.
    pub len: usize,
    pub name: CString,
    /// A symbol that holds the twin's address. If the image has none, `name` is the twin's symbol.
    pub cell: Option<CString>,
}

impl Global {
    /// Whether it is a pointer through which device code reaches a variable.
    pub fn is_reference(&self) -> bool {
        self.len == crate::plan::POINTER && self.name.as_bytes().ends_with(b"_decl_tgt_ref_ptr")
    }
}
