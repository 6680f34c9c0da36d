//! The types of the C parameters: how each is checked, and how a trace shows it.

use std::ffi::{CStr, c_char};
use std::fmt::{self, Display, Formatter};

use ferry_abi::liboffload::{Code, LaunchSize};

use super::failure::{Result, fail};
use crate::handles::Handle as RawHandle;

/// Any of the `ol_*_handle_t` types. None is ever dereferenced.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Handle(pub usize);

impl From<RawHandle> for Handle {
    fn from(raw: RawHandle) -> Self {
        Self(raw as usize)
    }
}

/// A pointer that Ferry passes on or looks up, or through which it reads bytes.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Pointer(pub usize);

/// Where a result goes.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Out<T>(*mut T);

#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct In<T>(*const T);

#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Text(*const c_char);

#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Callback<F>(Option<F>);

pub type Visitor = unsafe extern "C" fn(Handle, Pointer) -> bool;
pub type HostFunction = unsafe extern "C" fn(Pointer);

fn not_null(is_null: bool, name: &str) -> Result {
    if is_null {
        Err(fail(Code::INVALID_NULL_POINTER, format_args!("{name} is null")))
    } else {
        Ok(())
    }
}

impl Handle {
    pub const NULL: Self = Self(0);

    pub fn of<T>(entry: &T) -> Self {
        Self(&raw const *entry as usize)
    }

    pub fn raw(self) -> RawHandle {
        self.0 as RawHandle
    }

    /// What `find` makes of the handle, which is meant to be a `noun`'s.
    #[inline]
    pub fn resolve<T>(
        self,
        noun: &str,
        code: Code,
        find: impl FnOnce(RawHandle) -> Option<T>,
    ) -> Result<T> {
        if self == Self::NULL {
            return Err(fail(Code::INVALID_NULL_HANDLE, format_args!("the {noun} is null")));
        }
        find(self.raw())
            .ok_or_else(|| fail(code, format_args!("{self} is no {noun}, or has been destroyed")))
    }
}

impl Pointer {
    pub fn given(self, name: &str) -> Result<usize> {
        not_null(self.0 == 0, name).map(|()| self.0)
    }

    /// # Safety
    /// It is null, or points to `len` bytes.
    pub unsafe fn bytes<'a>(self, name: &str, len: usize) -> Result<&'a [u8]> {
        let start = self.given(name)?;
        if len > isize::MAX as usize {
            return Err(fail(Code::INVALID_SIZE, format_args!("{name} cannot have {len} bytes")));
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { std::slice::from_raw_parts(start as *const u8, len) })
    }
}

// Only C makes values of the types below, and the header promises that each is null or valid.

impl<T> Out<T> {
    /// Runs `make` if there is a place for its result, and stores that if it succeeds.
    pub fn fill(self, name: &str, make: impl FnOnce() -> Result<T>) -> Result {
        not_null(self.0.is_null(), name)?;
        let value = make()?;
        // SAFETY: see above.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }
}

impl<T> In<T> {
    pub fn slice<'a>(self, name: &str, len: usize) -> Result<&'a [T]> {
        not_null(self.0.is_null(), name)?;
        // SAFETY: see above; `len` is the one that C passed with it.
        Ok(unsafe { std::slice::from_raw_parts(self.0, len) })
    }
}

impl Text {
    pub fn get<'a>(self, name: &str) -> Result<&'a CStr> {
        not_null(self.0.is_null(), name)?;
        // SAFETY: see above.
        Ok(unsafe { CStr::from_ptr(self.0) })
    }
}

impl<F> Callback<F> {
    pub fn get(self) -> Result<F> {
        self.0.ok_or_else(|| fail(Code::INVALID_NULL_POINTER, "Callback is null"))
    }
}

/// A parameter in a trace. With `{:#}` the call has succeeded, so its results can be read.
impl<T: Display> Display for Out<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Pointer(self.0 as usize))?;
        // SAFETY: the call has just stored a value there.
        if f.alternate() { write!(f, " ({})", unsafe { self.0.read_unaligned() }) } else { Ok(()) }
    }
}

impl Display for Pointer {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.0 == 0 { f.write_str("nullptr") } else { write!(f, "{:#x}", self.0) }
    }
}

impl Display for Handle {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Pointer(self.0).fmt(f)
    }
}

impl Display for In<Handle> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Pointer(self.0 as usize).fmt(f)
    }
}

impl Display for In<LaunchSize> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Ok([size]) = self.slice("", 1) else { return Pointer(0).fmt(f) };
        let LaunchSize { dimensions, groups, group_size, shared_bytes } = size;
        write!(
            f,
            "{{.Dimensions = {dimensions}, .NumGroups = {groups:?}, .GroupSize = {group_size:?}, \
             .DynSharedMemory = {shared_bytes}}}"
        )
    }
}

impl Display for Text {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.get("") {
            Ok(text) => write!(f, "{text:?}"),
            Err(_) => Pointer(0).fmt(f),
        }
    }
}

impl<F: fmt::Pointer + Copy> Display for Callback<F> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(function) => write!(f, "{:p}", *function),
            None => Pointer(0).fmt(f),
        }
    }
}
