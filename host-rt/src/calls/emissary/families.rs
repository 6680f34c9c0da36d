//! The handler of each family, and the one family that is built in.

use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering};

use ferry_abi::emissary::{
    FORTRT, FPRINTF, HDF5, Handler, MPI, PRINT, PRINTF, RESERVE, SANITIZER_REPORT,
};
use ferry_target_rt::find_function;
use parking_lot::ReentrantMutex;

use crate::calls::files;
use crate::calls::message::Message;
use crate::calls::print::{self, Sink, Value};

const FAMILIES: usize = 64;

/// Each is a `Handler`, or zero.
static HANDLERS: [AtomicUsize; FAMILIES] = [const { AtomicUsize::new(0) }; FAMILIES];
/// A family's handler runs on one thread at a time, whatever the device.
static LOCKS: [ReentrantMutex<()>; FAMILIES] = [const { ReentrantMutex::new(()) }; FAMILIES];

pub enum Family {
    Print,
    Registered(Handler, &'static ReentrantMutex<()>),
}

/// Has `handler` serve a family from now on, in place of any earlier one.
pub fn register_handler(family: u32, handler: Handler) -> Result<(), String> {
    slot(family).map(|slot| slot.store(handler as usize, Ordering::Release))
}

fn slot(family: u32) -> Result<&'static AtomicUsize, String> {
    let slot = HANDLERS.get(family as usize).filter(|_| family != 0);
    slot.ok_or_else(|| format!("there is no family {family}; they go from 1 to {}", FAMILIES - 1))
}

/// Whether a print comes out as it would in a process that has no handler and has set no locale.
pub fn prints_plainly() -> bool {
    // SAFETY: the C library's answer is a string.
    let is = |item, plain: &CStr| unsafe { CStr::from_ptr(libc::nl_langinfo(item)) } == plain;
    matches!(find(PRINT), Ok(Family::Print)) && is(libc::RADIXCHAR, c".") && is(libc::THOUSEP, c"")
}

pub fn find(family: u32) -> Result<Family, String> {
    let word = slot(family)?.load(Ordering::Acquire);
    // SAFETY: only handlers are stored there.
    let handler = match unsafe { std::mem::transmute::<usize, Option<Handler>>(word) } {
        Some(handler) => handler,
        None if family == PRINT => return Ok(Family::Print),
        None => {
            let handler = by_name(family)?;
            register_handler(family, handler)?;
            handler
        }
    };
    Ok(Family::Registered(handler, &LOCKS[family as usize]))
}

/// The hooks that a program for AMD's runtime defines.
fn by_name(family: u32) -> Result<Handler, String> {
    let (hook, fix): (Option<&CStr>, _) = match family {
        FORTRT => (None, "link with `ferry cc --calls fortran`"),
        MPI => (Some(c"EmissaryMPI"), "link with `ferry cc --calls mpi`"),
        HDF5 => (Some(c"EmissaryHDF5"), "link with `ferry cc --calls hdf5`"),
        _ => (
            (family == RESERVE).then_some(c"EmissaryReserve"),
            "call ferry_emissary_register before the launch",
        ),
    };
    // SAFETY: a function of that name is a handler.
    let handler = hook.and_then(|hook| unsafe { find_function(hook) });
    handler.ok_or_else(|| format!("the family has no handler; {fix}"))
}

/// What to call a call in a message.
pub fn name(message: &Message) -> String {
    let family = ["", "FORTRT", "PRINT", "MPI", "HDF5", "RESERVE"].get(message.family as usize);
    match (message.family, message.function, family) {
        (0, 0, _) => "a host call".into(),
        (PRINT, PRINTF, _) => "a kernel's printf".into(),
        (PRINT, FPRINTF, _) => "a kernel's fprintf".into(),
        (1.., function, Some(family)) => format!("the host call {function} of EMIS_ID_{family}"),
        (family, function, _) => format!("the host call {function} of family {family}"),
    }
}

pub fn print(message: &Message) -> Result<u64, String> {
    let mut values = message.values();
    let sink = Sink::Stream(files::stream(match message.function {
        PRINTF => files::STDOUT,
        FPRINTF => values.next().map_or(0, Value::word),
        SANITIZER_REPORT => files::STDERR,
        _ => return Err("the family has no such function".into()),
    })?);
    // SAFETY: the stream is open.
    let count = unsafe {
        if message.function == SANITIZER_REPORT {
            let report = sanitizer_report(values.map(Value::word).collect())?;
            print::print(sink, c"%s", [Value::Text(0, Some(report.as_bytes()))].into_iter())
        } else if let Some(format) = values.next().and_then(Value::c_string) {
            print::print(sink, format, values)
        } else {
            Err("its format is not a string".into())
        }
    };
    Ok(i64::from(count?) as u64)
}

/// The arguments are those of `__ockl_sanitizer_report`. The text ends with a NUL.
fn sanitizer_report(words: Vec<u64>) -> Result<String, String> {
    let [address, pc, x, y, z, wave, is_read, size] = words[..] else {
        return Err(
            "it takes the address, the program counter, the group's x, y and z, the wave, \
                    whether it reads, and the size"
                .into(),
        );
    };
    let access = if is_read != 0 { "READ" } else { "WRITE" };
    Ok(format!(
        "AddressSanitizer: invalid {access} of size {size} at {address:#x}, from pc {pc:#x} in wave \
         {wave} of group ({x}, {y}, {z})\n\0"
    ))
}
