//! Statuses, and the checks that every entry point makes.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::thread::LocalKey;

use ferry_host_rt::{Error, direct};

use crate::handles::{Handle, Handles};

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub enum Status {
    Success = 0,
    DeviceNotFound = -1,
    NoCompiler = -3,
    OutOfMemory = -4,
    DeviceFailed = -5,
    CopyOverlap = -8,
    BuildFailed = -11,
    LinkFailed = -17,
    InvalidValue = -30,
    InvalidDevice = -33,
    OtherDevice = -34,
    InvalidQueue = -36,
    InvalidBuffer = -38,
    InvalidBinary = -42,
    InvalidProgram = -44,
    InvalidName = -46,
    InvalidKernel = -48,
    InvalidArguments = -52,
    InvalidGrid = -54,
    InvalidEvent = -58,
    InvalidOperation = -59,
    InvalidBufferSize = -61,
}

pub struct Refusal(Status, String);

pub type Result<T = ()> = std::result::Result<T, Refusal>;

impl Status {
    #[cold]
    pub fn because(self, why: impl ToString) -> Refusal {
        Refusal(self, why.to_string())
    }
}

pub fn invalid(why: impl ToString) -> Refusal {
    Status::InvalidValue.because(why)
}

impl From<direct::Error> for Refusal {
    fn from(error: direct::Error) -> Self {
        let status = match &error {
            direct::Error::Invalid(_) => Status::InvalidValue,
            direct::Error::Overlap => Status::CopyOverlap,
            direct::Error::OtherDevice { .. } => Status::OtherDevice,
            direct::Error::Grid(_) => Status::InvalidGrid,
            direct::Error::Arguments(_) => Status::InvalidArguments,
            direct::Error::Binary(_) => Status::InvalidBinary,
            direct::Error::NoSymbol { .. } => Status::InvalidName,
            direct::Error::Engine(Error::OutOfMemory { .. }) => Status::OutOfMemory,
            direct::Error::Engine(_) => Status::DeviceFailed,
        };
        status.because(error)
    }
}

/// A text that C reads, until this thread replaces it.
pub type ThreadText = LocalKey<RefCell<CString>>;

thread_local!(static LAST_ERROR: RefCell<CString> = RefCell::default());

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).expect("no NUL is left")
}

/// Exit handlers run after a thread's variables are gone, and then there is no text.
pub fn set_text(key: &'static ThreadText, text: &str) {
    let _ = key.try_with(|own| own.replace(c_string(text)));
}

pub fn text_of(key: &'static ThreadText) -> *const c_char {
    key.try_with(|own| own.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[unsafe(export_name = "ferry_api_ferry_last_error")]
extern "C" fn last_error() -> *const c_char {
    text_of(&LAST_ERROR)
}

#[inline]
pub fn answer(symbol: &str, work: impl FnOnce() -> Result) -> Status {
    work().map_or_else(|refusal| refusal.remember(symbol), |()| Status::Success)
}

impl Refusal {
    #[cold]
    fn remember(self, symbol: &str) -> Status {
        let function = symbol.trim_start_matches("ferry_api_");
        set_text(&LAST_ERROR, &format!("{function}: {}", self.1));
        self.0
    }
}

/// Where the caller wants a result.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// Sets a result, unless there is no place for it. Then it is not even made.
pub fn give<T>(out: Out<'_, T>, make: impl FnOnce() -> Result<T>) -> Result {
    given(out, "the place for the result")?.write(make()?);
    Ok(())
}

pub fn given<T>(pointer: Option<T>, what: &str) -> Result<T> {
    pointer.ok_or_else(|| invalid(format!("{what} is null")))
}

/// # Safety
/// The pointer is null, or leads to `len` values that outlast `'a`.
pub unsafe fn list<'a, T>(start: *const T, len: usize, what: &str) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    if len > isize::MAX as usize / size_of::<T>() {
        return Err(invalid(format!("{what} cannot have a length of {len}")));
    }
    given((!start.is_null()).then_some(()), what)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(start, len) })
}

/// # Safety
/// The pointer is null, or a C string that outlasts `'a`.
pub unsafe fn text<'a>(start: *const c_char, what: &str) -> Result<&'a CStr> {
    // SAFETY: the caller's promise.
    given((!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }), what)
}

/// The handles of one type, with what a bad one is called.
pub struct Kind<T> {
    handles: Handles<T>,
    name: &'static str,
    status: Status,
}

impl<T> Kind<T> {
    pub const fn new(name: &'static str, status: Status) -> Self {
        Self { handles: Handles::new(), name, status }
    }

    pub fn add(&self, value: T) -> Handle {
        self.handles.add(value)
    }

    pub fn get(&self, handle: Handle) -> Result<Arc<T>> {
        self.handles.get(handle).ok_or_else(|| self.refuse(handle))
    }

    pub fn release(&self, handle: Handle) -> Result {
        self.handles.remove(handle).map(drop).ok_or_else(|| self.refuse(handle))
    }

    #[cold]
    fn refuse(&self, handle: Handle) -> Refusal {
        self.status.because(match self.name {
            name if handle.is_null() => format!("the {name} is null"),
            name => format!("{handle:p} is no {name}, or has been released"),
        })
    }
}
