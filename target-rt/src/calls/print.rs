//! Prints for device code. glibc does the formatting, once the arguments are known to fit.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};

use libc::FILE;

use super::format::{self, Span, Wanted};
use crate::with_spare;

/// What stands for two of the host's streams.
pub const STDOUT: u64 = 2;
pub const STDERR: u64 = 3;

/// An argument of a host call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Int32(u64),
    Int64(u64),
    Double(f64),
    Pointer(u64),
    /// Its address on the device, and its bytes with a NUL after them, unless it is null.
    Text(u64, Option<&'a [u8]>),
}

impl<'a> Value<'a> {
    pub fn c_string(self) -> Option<&'a CStr> {
        let Self::Text(_, Some(bytes)) = self else { return None };
        CStr::from_bytes_until_nul(bytes).ok()
    }

    /// An integer, a double's bits, or an address on the device.
    pub fn word(self) -> u64 {
        match self {
            Self::Int32(word) | Self::Int64(word) | Self::Pointer(word) | Self::Text(word, _) => {
                word
            }
            Self::Double(number) => number.to_bits(),
        }
    }

    /// The same, but with a string's address on the host.
    pub fn host_word(self) -> u64 {
        match self {
            Self::Text(_, bytes) => bytes.map_or(0, |bytes| bytes.as_ptr() as u64),
            other => other.word(),
        }
    }

    fn kind(self) -> &'static str {
        match self {
            Self::Int32(_) => "a 32-bit integer",
            Self::Int64(_) => "a 64-bit integer",
            Self::Double(_) => "a floating-point number",
            Self::Pointer(_) => "a pointer to something other than char",
            Self::Text(..) => "a string",
        }
    }
}

pub enum Sink<'a> {
    Stream(*mut FILE),
    /// As for `snprintf`.
    Buffer(&'a mut [u8]),
}

/// The x86-64 `va_list`.
#[repr(C)]
struct ArgumentList {
    integer_offset: u32,
    float_offset: u32,
    stack: *const u64,
    registers: usize,
}

unsafe extern "C" {
    fn vfprintf(stream: *mut FILE, format: *const c_char, list: *mut ArgumentList) -> c_int;
    fn vsnprintf(to: *mut u8, len: usize, format: *const c_char, list: *mut ArgumentList) -> c_int;
}

#[derive(Default)]
struct Lists {
    /// The latest good format, and what it takes.
    parsed: Vec<u8>,
    wanted: Vec<Option<(Wanted, Span)>>,
    /// Pairs of words, aligned as a `long double` needs.
    stack: Vec<u128>,
}

thread_local!(static LISTS: Cell<Option<Box<Lists>>> = const { Cell::new(None) });

/// Writes in one piece, and returns what `fprintf` does.
///
/// # Safety
/// A stream is open.
pub unsafe fn print<'a>(
    sink: Sink<'_>,
    format: &CStr,
    mut values: impl Iterator<Item = Value<'a>>,
) -> Result<c_int, String> {
    let text = format.to_bytes();
    with_spare(&LISTS, |Lists { parsed, wanted, stack }| {
        if parsed != text || text.is_empty() {
            parsed.clear();
            format::parse(text, wanted)?;
            parsed.extend_from_slice(text);
        }
        stack.resize(wanted.len(), 0);
        let (words, mut used): (&mut [u64], usize) = (bytemuck::cast_slice_mut(stack), 0);
        for (number, entry) in (1..).zip(wanted.iter()) {
            let value = values.next();
            if let Some((wanted, span)) = *entry {
                let word = value.and_then(|value| fit(wanted, value)).ok_or_else(|| {
                    let found = value.map_or("missing", Value::kind);
                    format!(
                        "`{}` does not fit argument {number}, which is {found}",
                        format::quote(text, span)
                    )
                })?;
                if wanted == Wanted::LongDouble {
                    used = used.next_multiple_of(2) + 1;
                    [words[used - 1], words[used]] = extended(word);
                } else {
                    words[used] = word;
                }
            }
            used += 1;
        }
        // These offsets say that the registers are used up.
        let mut list = ArgumentList {
            integer_offset: 48,
            float_offset: 176,
            stack: words.as_ptr(),
            registers: 0,
        };
        // SAFETY: the list holds what the format takes, and each string ends with a NUL.
        Ok(unsafe {
            match sink {
                Sink::Stream(stream) => vfprintf(stream, format.as_ptr(), &mut list),
                Sink::Buffer(to) => {
                    vsnprintf(to.as_mut_ptr(), to.len(), format.as_ptr(), &mut list)
                }
            }
        })
    })
    .map_err(|why: String| {
        format!("in the format \"{}\", {why}", format::quote(text, (0, text.len())))
    })
}

fn fit(wanted: Wanted, value: Value<'_>) -> Option<u64> {
    match (wanted, value) {
        (Wanted::Int, Value::Int32(_))
        | (Wanted::Long | Wanted::Pointer, Value::Int64(_) | Value::Pointer(_))
        | (Wanted::Double | Wanted::LongDouble, Value::Double(_))
        | (Wanted::Text, Value::Pointer(0))
        | (Wanted::Pointer, Value::Text(..)) => Some(value.word()),
        (Wanted::Text, Value::Text(..)) => Some(value.host_word()),
        _ => None,
    }
}

/// A double's bits as a `long double`.
fn extended(double: u64) -> [u64; 2] {
    let mut words = [double, 0];
    // SAFETY: it reads 8 and writes 10 bytes of `words`, and leaves the x87 stack empty.
    unsafe {
        std::arch::asm!("fld qword ptr [rdi]", "fstp tbyte ptr [rdi]", in("rdi") &mut words, clobber_abi("C"));
    }
    words
}
