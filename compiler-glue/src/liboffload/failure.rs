//! Errors, as the pointers that callers keep and never free.

use std::ffi::CString;
use std::fmt::Display;

use ferry_abi::liboffload::{Code, ErrorStruct};
use ferry_host_rt::{Error, direct};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::locks::Refusal;

pub type Result<T = ()> = std::result::Result<T, Failure>;
/// Boxed, so that a result fits in registers.
pub type Failure = Box<Fault>;

/// How many different errors are kept. Details hold addresses, so there is no natural end to them.
const KEPT: usize = 4096;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Fault {
    pub code: Code,
    pub details: String,
}

#[cold]
pub fn fail(code: Code, details: impl Display) -> Failure {
    Box::new(Fault { code, details: details.to_string() })
}

impl Fault {
    /// Equal errors share one pointer.
    pub fn intern(mut self) -> *const ErrorStruct {
        static KNOWN: Mutex<Option<FxHashMap<Fault, usize>>> = Mutex::new(None);
        let mut known = KNOWN.lock();
        let known = known.get_or_insert_default();
        if known.len() >= KEPT && !known.contains_key(&self) {
            self.details = format!("over {KEPT} different errors; OFFLOAD_TRACE=1 shows each");
        }
        let leak = |Fault { code, details }: &Fault| {
            let details = CString::new(details.replace('\0', "\\0")).unwrap_or_default().into_raw();
            Box::into_raw(Box::new(ErrorStruct { code: *code, details })) as usize
        };
        *known.entry(self).or_insert_with_key(leak) as *const ErrorStruct
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::OutOfMemory { .. } => Code::OUT_OF_RESOURCES,
            Error::NoImage { .. } => Code::INVALID_BINARY,
            Error::NoSymbol { .. } => Code::NOT_FOUND,
            Error::NotDeviceMemory { .. } => Code::INVALID_SIZE,
            _ => Code::BACKEND_FAILURE,
        };
        fail(code, error)
    }
}

impl From<direct::Error> for Failure {
    #[cold]
    fn from(error: direct::Error) -> Self {
        use direct::Error::*;
        let code = match error {
            Engine(error) => return error.into(),
            Invalid(_) | Grid(_) => Code::INVALID_SIZE,
            Overlap | Arguments(_) => Code::INVALID_ARGUMENT,
            OtherDevice { .. } => Code::INVALID_DEVICE,
            Binary(_) => Code::INVALID_BINARY,
            NoSymbol { .. } => Code::NOT_FOUND,
        };
        fail(code, error)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Device(error) => error.into(),
            Refusal::NoRange { .. } => fail(Code::INVALID_SIZE, refusal),
            _ => fail(Code::INVALID_ARGUMENT, refusal),
        }
    }
}
