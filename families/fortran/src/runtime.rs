//! flang's runtime. The program's link takes these from its archive, so units are the program's.

use std::ffi::{c_char, c_int, c_void};

pub type Cookie = *mut c_void;
pub type TakesText = unsafe extern "C" fn(Cookie, *const u8, usize) -> bool;

unsafe extern "C" {
    pub fn _FortranAioBeginExternalListOutput(
        unit: c_int,
        file: *const c_char,
        line: c_int,
    ) -> Cookie;
    pub fn _FortranAioBeginExternalFormattedOutput(
        format: *const u8,
        len: usize,
        descriptor: usize,
        unit: c_int,
        file: *const c_char,
        line: c_int,
    ) -> Cookie;
    pub fn _FortranAioBeginFlush(unit: c_int, file: *const c_char, line: c_int) -> Cookie;
    pub fn _FortranAioEnableHandlers(
        cookie: Cookie,
        iostat: bool,
        err: bool,
        end: bool,
        eor: bool,
        iomsg: bool,
    );
    pub fn _FortranAioGetIoMsg(cookie: Cookie, text: *mut u8, len: usize);
    pub fn _FortranAioEndIoStatement(cookie: Cookie) -> c_int;

    pub fn _FortranAioOutputAscii(cookie: Cookie, text: *const u8, len: usize) -> bool;
    pub fn _FortranAioOutputInteger8(cookie: Cookie, value: i8) -> bool;
    pub fn _FortranAioOutputInteger16(cookie: Cookie, value: i16) -> bool;
    pub fn _FortranAioOutputInteger32(cookie: Cookie, value: i32) -> bool;
    pub fn _FortranAioOutputInteger64(cookie: Cookie, value: i64) -> bool;
    pub fn _FortranAioOutputReal32(cookie: Cookie, value: f32) -> bool;
    pub fn _FortranAioOutputReal64(cookie: Cookie, value: f64) -> bool;
    pub fn _FortranAioOutputComplex32(cookie: Cookie, re: f32, im: f32) -> bool;
    pub fn _FortranAioOutputComplex64(cookie: Cookie, re: f64, im: f64) -> bool;
    pub fn _FortranAioOutputLogical(cookie: Cookie, value: bool) -> bool;
    pub fn _FortranAioOutputDescriptor(cookie: Cookie, descriptor: *const u64) -> bool;

    pub fn _FortranAioSetAdvance(cookie: Cookie, text: *const u8, len: usize) -> bool;
    pub fn _FortranAioSetDecimal(cookie: Cookie, text: *const u8, len: usize) -> bool;
    pub fn _FortranAioSetDelim(cookie: Cookie, text: *const u8, len: usize) -> bool;
    pub fn _FortranAioSetRound(cookie: Cookie, text: *const u8, len: usize) -> bool;
    pub fn _FortranAioSetSign(cookie: Cookie, text: *const u8, len: usize) -> bool;

    pub safe fn _FortranAAbort() -> !;
    pub safe fn _FortranAStopStatement(code: c_int, is_error: bool, is_quiet: bool) -> !;
    pub fn _FortranAStopStatementText(
        text: *const u8,
        len: usize,
        is_error: bool,
        is_quiet: bool,
    ) -> !;
}
