//! The two halves of every query: its size, and its value.

use std::fmt::Display;

use ferry_abi::liboffload::Code;

use super::arguments::{Handle, Out, Pointer};
use super::failure::{Failure, Result, fail};

pub enum Answer {
    Flag(bool),
    Number(u32),
    /// A size, an address or a handle.
    Word(u64),
    Triple([u32; 3]),
    Text(&'static str),
}

impl From<Handle> for Answer {
    fn from(handle: Handle) -> Self {
        Self::Word(handle.0 as u64)
    }
}

impl Answer {
    /// Gives `read` the bytes, and whether a NUL has to follow them.
    #[inline(always)]
    fn with_bytes<T>(&self, read: impl FnOnce(&[u8], bool) -> T) -> T {
        match self {
            Self::Flag(flag) => read(&[u8::from(*flag)], false),
            Self::Number(number) => read(&number.to_ne_bytes(), false),
            Self::Word(word) => read(&word.to_ne_bytes(), false),
            Self::Triple(triple) => read(triple.map(u32::to_ne_bytes).as_flattened(), false),
            Self::Text(text) => read(text.as_bytes(), true),
        }
    }
}

pub fn unknown(property: impl Display) -> Failure {
    fail(Code::INVALID_ENUMERATION, format_args!("there is no property {property}"))
}

/// In LLVM's order: a null handle or pointer comes before any other mistake.
#[inline]
fn after_null_checks(answer: Result<Answer>) -> Result<Result<Answer>> {
    let is_null = |code| [Code::INVALID_NULL_HANDLE, Code::INVALID_NULL_POINTER].contains(&code);
    match answer {
        Err(failure) if is_null(failure.code) => Err(failure),
        other => Ok(other),
    }
}

pub fn size(answer: Result<Answer>, size: Out<usize>) -> Result {
    let answer = after_null_checks(answer)?;
    size.fill("PropSizeRet", || Ok(answer?.with_bytes(|bytes, nul| bytes.len() + usize::from(nul))))
}

/// # Safety
/// `place` is null or has room for `room` bytes.
#[inline]
pub unsafe fn value(answer: Result<Answer>, room: usize, place: Pointer) -> Result {
    if room == 0 {
        return Err(fail(Code::INVALID_SIZE, "PropSize is 0"));
    }
    let answer = after_null_checks(answer)?;
    let place = place.given("PropValue")? as *mut u8;
    answer?.with_bytes(|bytes, nul| {
        let len = bytes.len() + usize::from(nul);
        if room < len {
            let details = format_args!("PropSize is {room}, and the value has {len} bytes");
            return Err(fail(Code::INVALID_SIZE, details));
        }
        // SAFETY: the caller's promise, and `len` is within it.
        unsafe {
            place.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            if nul {
                place.add(bytes.len()).write(0);
            }
        }
        Ok(())
    })
}

/// LLVM 22's `llvm-offload-device-info` makes room for all of a platform's text, but then passes
/// the size of a `std::vector`, which is less than the name of `emu` needs.
///
/// # Safety
/// As for [`value`].
pub unsafe fn platform_value(answer: Result<Answer>, room: usize, place: Pointer) -> Result {
    const SIZE_OF_VECTOR: usize = 24;
    let is_that_tool = || {
        let program = std::env::current_exe().unwrap_or_default();
        let name = program.file_name().unwrap_or_default();
        name.as_encoded_bytes().starts_with(b"llvm-offload-device-info")
    };
    let room = if room == SIZE_OF_VECTOR && is_that_tool() { usize::MAX } else { room };
    // SAFETY: the caller's promise, or what the tool is known to allocate.
    unsafe { value(answer, room, place) }
}
