//! The FORTRT family. A statement's calls are kept until its end and then made together, so its
//! record is whole and its status is true.

mod array;
mod runtime;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CString, c_int, c_void};
use std::sync::Mutex;

use array::Array;
use ferry_abi::emissary::FORTRT;
use ferry_handler::{Answer, Argument, Call, Result, family};
use runtime::*;

const BEGIN_LIST: u32 = 1;
const ASCII: u32 = 2;
const INTEGER_32: u32 = 3;
const END: u32 = 4;
const INTEGER_8: u32 = 5;
const INTEGER_16: u32 = 6;
const INTEGER_64: u32 = 7;
const REAL_32: u32 = 8;
const REAL_64: u32 = 9;
const COMPLEX_32: u32 = 10;
const COMPLEX_64: u32 = 11;
const LOGICAL: u32 = 12;
const ABORT: u32 = 13;
const STOP_TEXT: u32 = 14;
const BEGIN_FORMATTED: u32 = 15;
const STOP: u32 = 16;
const DESCRIPTOR: u32 = 17;
const SPECIFIER: u32 = 18;

const STANDARD_OUTPUT: c_int = 6;

family!(FORTRT, serve);

type Step = Box<dyn Fn(Cookie) -> bool + Send>;

struct Statement {
    unit: c_int,
    format: Option<Vec<u8>>,
    file: CString,
    line: c_int,
    steps: Vec<Step>,
    /// It has IOSTAT= or ERR=, so a failure is the program's to handle.
    takes_errors: bool,
}

struct State {
    /// By cookie. These are odd, which tells them from the runtime's own.
    open: BTreeMap<u64, Statement>,
    last_cookie: u64,
    units: BTreeSet<c_int>,
}

static STATE: Mutex<State> =
    Mutex::new(State { open: BTreeMap::new(), last_cookie: 1, units: BTreeSet::new() });

/// AMD's stubs put a thread's and its team's numbers and counts first. Nothing here needs them.
fn take<const N: usize>(call: &Call, signature: &str) -> Result<[Argument; N]> {
    call.take(if call.arguments.len() == N + 4 { 4 } else { 0 }, signature)
}

fn serve(call: &Call) -> Result<Answer> {
    let mut state = STATE.lock().expect("nothing panics with it");
    let result = match call.function {
        BEGIN_LIST => state.begin(call, None, take(call, "unit, text file, line")?),
        BEGIN_FORMATTED => {
            let [format, len, descriptor, rest @ ..] =
                take::<6>(call, "text format, length, descriptor, unit, text file, line")?;
            if descriptor.word() != 0 {
                return Err("its format is an array; make it a single string".into());
            }
            state.begin(call, Some(call.bytes(format, len.word() as usize)?.into()), rest)
        }
        END => {
            let [cookie] = take(call, "cookie")?;
            let statement = state.open.remove(&cookie.word()).ok_or_else(|| unknown(cookie))?;
            state.units.insert(statement.unit);
            statement.run()? as u64
        }
        SPECIFIER => {
            let [cookie, name, value] = take(call, "cookie, text name, text value")?;
            state.find(cookie)?.specify(call.text(name), call.text(value).into())?;
            1
        }
        ABORT | STOP | STOP_TEXT => match state.stop(call)? {},
        _ => {
            let (cookie, step) = item(call)?;
            state.find(cookie)?.steps.push(step);
            1
        }
    };
    Ok(Answer::Now(result))
}

fn unknown(cookie: Argument) -> String {
    format!("{:#x} is not the cookie of a statement that has begun and not ended", cookie.word())
}

/// The call that writes one item.
fn item(call: &Call) -> Result<(Argument, Step)> {
    // SAFETY: each step gets the cookie of an open output statement, and owns what it passes.
    unsafe {
        Ok(match call.function {
            function @ (INTEGER_8 | INTEGER_16 | INTEGER_32 | INTEGER_64 | LOGICAL) => {
                let [cookie, value] = take(call, "cookie, value")?;
                let step = move |cookie| match function {
                    INTEGER_8 => _FortranAioOutputInteger8(cookie, value.word() as i8),
                    INTEGER_16 => _FortranAioOutputInteger16(cookie, value.word() as i16),
                    INTEGER_32 => _FortranAioOutputInteger32(cookie, value.int()),
                    INTEGER_64 => _FortranAioOutputInteger64(cookie, value.word() as i64),
                    _ => _FortranAioOutputLogical(cookie, value.int() != 0),
                };
                (cookie, Box::new(step))
            }
            function @ (REAL_32 | REAL_64) => {
                let [cookie, value] = take(call, "cookie, real value")?;
                let step = move |cookie| match function {
                    REAL_32 => _FortranAioOutputReal32(cookie, value.double() as f32),
                    _ => _FortranAioOutputReal64(cookie, value.double()),
                };
                (cookie, Box::new(step))
            }
            function @ (COMPLEX_32 | COMPLEX_64) => {
                let [cookie, re, im] = take(call, "cookie, real re, real im")?;
                let (re, im) = (re.double(), im.double());
                let step = move |cookie| match function {
                    COMPLEX_32 => _FortranAioOutputComplex32(cookie, re as f32, im as f32),
                    _ => _FortranAioOutputComplex64(cookie, re, im),
                };
                (cookie, Box::new(step))
            }
            ASCII => {
                let [cookie, text, len] = take(call, "cookie, text, length")?;
                (
                    cookie,
                    with_text(
                        _FortranAioOutputAscii,
                        call.bytes(text, len.word() as usize)?.into(),
                    ),
                )
            }
            DESCRIPTOR => {
                let [cookie, descriptor] = take(call, "cookie, text descriptor")?;
                let array = Array::read(call, descriptor)?;
                (
                    cookie,
                    Box::new(move |cookie| {
                        _FortranAioOutputDescriptor(cookie, array.descriptor().as_ptr())
                    }),
                )
            }
            _ => return Err("the family has no such function".into()),
        })
    }
}

fn with_text(function: TakesText, text: Vec<u8>) -> Step {
    // SAFETY: the step gets the cookie of an open statement, and owns the text.
    Box::new(move |cookie| unsafe { function(cookie, text.as_ptr(), text.len()) })
}

impl State {
    fn begin(
        &mut self,
        call: &Call,
        format: Option<Vec<u8>>,
        [unit, file, line]: [Argument; 3],
    ) -> u64 {
        let (unit, file, line) =
            (unit.int(), CString::new(call.text(file)).unwrap_or_default(), line.int());
        self.last_cookie += 2;
        let statement =
            Statement { unit, format, file, line, steps: Vec::new(), takes_errors: false };
        self.open.insert(self.last_cookie, statement);
        self.last_cookie
    }

    fn find(&mut self, cookie: Argument) -> Result<&mut Statement> {
        self.open.get_mut(&cookie.word()).ok_or_else(|| unknown(cookie))
    }

    fn stop(&self, call: &Call) -> Result<std::convert::Infallible> {
        unsafe extern "C" {
            safe fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: usize) -> c_int;
        }
        // The program's exit handlers would unload the kernel that is still running.
        extern "C" fn leave(status: c_int, _: *mut c_void) {
            // SAFETY: it has no preconditions.
            unsafe { libc::_exit(status) }
        }
        let prepare = || {
            // SAFETY: null stands for every stream.
            unsafe { libc::fflush(std::ptr::null_mut()) };
            self.units.iter().chain([&STANDARD_OUTPUT]).for_each(|unit| flush(*unit));
            on_exit(leave, 0);
        };
        match call.function {
            STOP => {
                let [code, is_error, is_quiet] = take(call, "code, error, quiet")?;
                prepare();
                _FortranAStopStatement(code.int(), is_error.int() != 0, is_quiet.int() != 0)
            }
            STOP_TEXT => {
                let [text, len, is_error, is_quiet] = take(call, "text, length, error, quiet")?;
                let text = call.bytes(text, len.word() as usize)?;
                prepare();
                // SAFETY: the text has that length.
                unsafe {
                    _FortranAStopStatementText(
                        text.as_ptr(),
                        text.len(),
                        is_error.int() != 0,
                        is_quiet.int() != 0,
                    )
                }
            }
            _ => {
                prepare();
                _FortranAAbort()
            }
        }
    }
}

fn flush(unit: c_int) {
    // SAFETY: it is a whole statement, whose errors are taken and dropped.
    unsafe {
        let cookie = _FortranAioBeginFlush(unit, std::ptr::null(), 0);
        _FortranAioEnableHandlers(cookie, true, false, false, false, false);
        _FortranAioEndIoStatement(cookie);
    }
}

impl Statement {
    fn specify(&mut self, name: &[u8], value: Vec<u8>) -> Result<()> {
        let function: TakesText = match name {
            b"Advance" => _FortranAioSetAdvance,
            b"Decimal" => _FortranAioSetDecimal,
            b"Delim" => _FortranAioSetDelim,
            b"Round" => _FortranAioSetRound,
            b"Sign" => _FortranAioSetSign,
            b"Iostat" => {
                self.takes_errors = true;
                return Ok(());
            }
            _ => {
                return Err(self.blame(&format!(
                    "uses {}, which a host call does not support",
                    name.escape_ascii()
                )));
            }
        };
        self.steps.push(with_text(function, value));
        Ok(())
    }

    fn blame(&self, why: &str) -> String {
        format!("the statement at {}:{} {why}", self.file.to_string_lossy(), self.line)
    }

    /// Returns its IOSTAT.
    fn run(self) -> Result<c_int> {
        unsafe extern "C" {
            static stdout: *mut libc::FILE;
        }
        let (Self { unit, line, .. }, file, mut message) = (&self, self.file.as_ptr(), [b' '; 200]);
        // SAFETY: the cookie is used up to the statement's end, and all that it is given lasts longer.
        let status = unsafe {
            libc::fflush(stdout);
            let cookie = match &self.format {
                None => _FortranAioBeginExternalListOutput(*unit, file, *line),
                Some(format) => _FortranAioBeginExternalFormattedOutput(
                    format.as_ptr(),
                    format.len(),
                    0,
                    *unit,
                    file,
                    *line,
                ),
            };
            // Otherwise the runtime would abort on an error.
            _FortranAioEnableHandlers(cookie, true, false, false, false, true);
            let _ = self.steps.iter().all(|step| step(cookie));
            _FortranAioGetIoMsg(cookie, message.as_mut_ptr(), message.len());
            _FortranAioEndIoStatement(cookie)
        };
        if *unit == STANDARD_OUTPUT {
            flush(*unit);
        }
        match status == 0 || self.takes_errors {
            true => Ok(status),
            false => {
                Err(self
                    .blame(&format!("failed: {}", String::from_utf8_lossy(&message).trim_end())))
            }
        }
    }
}
