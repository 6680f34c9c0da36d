//! Emissary: host calls by family and function number, with typed arguments.

use core::ffi::{c_char, c_void};

pub const FORTRT: u32 = 1;
pub const PRINT: u32 = 2;
pub const MPI: u32 = 3;
pub const HDF5: u32 = 4;
pub const RESERVE: u32 = 5;

pub const PRINTF: u32 = 1;
pub const FPRINTF: u32 = 2;
pub const SANITIZER_REPORT: u32 = 3;

/// The most arguments of a call, not counting its id.
pub const MAXVARGS: usize = 32;
/// What a call returns when the host refuses it.
pub const REFUSED: u64 = u64::MAX;

/// An argument's key is LLVM's number for its type, and its width in bits.
pub mod key {
    pub const INT32: u32 = 12 << 16 | 32;
    pub const INT64: u32 = 12 << 16 | 64;
    pub const DOUBLE: u32 = 3 << 16 | 64;
    pub const POINTER: u32 = 14 << 16;
    pub const STRING: u32 = 14 << 16 | 1;
    /// On a string in a tray: its bytes follow the arguments, padded to a whole word.
    pub const ENCLOSED: u32 = 1 << 31;
}

/// `FerryMessage`, the start of a tray. The arguments follow, and then their strings.
#[repr(C)]
pub struct Head {
    /// The length of the whole message.
    pub len: u32,
    pub count: u32,
    pub id: u64,
}

/// `FerryArgument`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Argument {
    pub key: u32,
    /// A string's length without its end. Its address is the value.
    pub len: u32,
    pub value: u64,
}

/// The second word of the server's packet. The first is the result or an address, and the third a
/// length. The client answers an order with zero in the first word if it cannot use that memory.
pub mod order {
    pub const RETURN: u64 = 0;
    /// The order is for another lane.
    pub const WAIT: u64 = 1;
    /// Copy memory into the tray.
    pub const LOAD: u64 = 2;
    /// Copy the tray into memory.
    pub const STORE: u64 = 3;
}

/// `emisArgBuf_t`: where a handler finds the arguments that follow the id.
#[repr(C)]
pub struct ArgBuf {
    pub data_len: u32,
    pub count: u32,
    pub family: u32,
    pub function: u32,
    pub data_not_used: u64,
    pub keys: *mut c_char,
    pub values: *mut c_char,
    pub strings: *mut c_char,
}

/// Gets the argument buffer, its parts, and one word for each argument.
pub type Handler = unsafe extern "C" fn(*mut c_char, *mut ArgBuf, *mut u64) -> u64;
/// Goes on with a call that its handler has put off.
pub type Continuation = unsafe extern "C" fn(*mut ArgBuf, *mut c_void) -> u64;
/// Serves a call in the caller's own thread. Gets a context, the id and the arguments.
pub type Direct = unsafe extern "C" fn(*const c_void, u64, *const Argument, u32) -> u64;

/// What a handler does with a device buffer. Without this, its bytes are not defined.
pub const READS: u32 = 1;
/// All of its bytes go back.
pub const WRITES: u32 = 2;
/// It reads, and only the bytes that it changes go back: the kernel may be using those between.
pub const SPARSE: u32 = 4;

layouts! {
    Head = 16 { len: 0, count: 4, id: 8 }
    Argument = 16 { key: 0, len: 4, value: 8 }
    ArgBuf = 48 { count: 4, family: 8, function: 12, data_not_used: 16, keys: 24, values: 32, strings: 40 }
}
