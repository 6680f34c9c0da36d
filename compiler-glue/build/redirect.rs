//! The loader hook (`LD_AUDIT`) with which `ferry run` wins over a program's RPATH.
//!
//! `LD_LIBRARY_PATH` loses to an RPATH, and to any script that sets it again. `LD_PRELOAD` would
//! put Ferry ahead of libomp, which looks for the *next* definition of some symbols, and would load
//! it into every shell on the way. This hook only changes the path of a library that is asked for.
//! It needs no libc, of which the loader would have to map a second copy.

#![no_std]
#![no_builtins]

use core::ffi::{c_int, c_uint};

const SONAMES: &[u8] = env!("FERRY_SONAMES").as_bytes();
/// Serves every LLVM version that has no file of its own.
const ANY_OPENMP: &[u8] = b"libomptarget.so";
/// Stays the program's own, and gets Ferry's plugins. Its compiler's kernels have a hidden
/// parameter that their ABI version does not tell of.
const PLUGIN_LOADER: &[u8] = b"libomptarget.so.18";
const FOLDER_VARIABLE: &[u8] = b"FERRY_LIBDIR=";
/// `LA_SER_ORIG`: the name as it was asked for, before any search.
const ORIGINAL_NAME: c_uint = 1;
const PATH_MAX: usize = 4096;

/// The folder, followed by the last name redirected.
struct Path {
    bytes: [u8; PATH_MAX],
    folder_len: usize,
}

static mut PATH: Path = Path { bytes: [0; PATH_MAX], folder_len: 0 };

#[used]
#[unsafe(link_section = ".init_array")]
static INIT: unsafe extern "C" fn(c_int, *const *const u8, *const *const u8) = read_folder;

unsafe extern "C" fn read_folder(_: c_int, _: *const *const u8, mut environment: *const *const u8) {
    // SAFETY: glibc gives constructors the environment, a null-terminated array of C strings, and
    // runs this one before any other code of the process.
    unsafe {
        let path = &mut *&raw mut PATH;
        while !(*environment).is_null() {
            if let Some(folder) = after(c_string(*environment), FOLDER_VARIABLE) {
                path.folder_len = path.write(0, folder, b'/').unwrap_or(0);
            }
            environment = environment.add(1);
        }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn la_version(version: c_uint) -> c_uint {
    version
}

/// # Safety
/// Only the loader calls this, under its lock, with a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn la_objsearch(name: *const u8, _: *mut usize, stage: c_uint) -> *const u8 {
    // SAFETY: see above; the loader copies the answer before it asks again.
    let (path, asked) = unsafe { (&mut *&raw mut PATH, c_string(name)) };
    if stage != ORIGINAL_NAME || path.folder_len == 0 {
        return name;
    }
    let written = replacement(asked).and_then(|file| path.write(path.folder_len, file, 0));
    written.map_or(name, |_| path.bytes.as_ptr())
}

fn replacement(asked: &[u8]) -> Option<&'static [u8]> {
    let file = asked.rsplit(|&byte| byte == b'/').next()?;
    if after(file, PLUGIN_LOADER).is_some() {
        return None;
    }
    let mut sonames = SONAMES.split(|&byte| byte == b' ');
    let exact = sonames.find(|soname| matches!(after(file, soname), Some([])));
    exact.or(after(file, ANY_OPENMP).map(|_| ANY_OPENMP))
}

impl Path {
    /// Returns the index after `last`, or `None` if there is no room.
    fn write(&mut self, mut at: usize, text: &[u8], last: u8) -> Option<usize> {
        for &byte in text {
            *self.bytes.get_mut(at)? = byte;
            at += 1;
        }
        *self.bytes.get_mut(at)? = last;
        Some(at + 1)
    }
}

// The two functions below stand in for `strip_prefix` and `CStr::from_ptr`, which call libc.

fn after<'a>(text: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    let rest = text.get(prefix.len()..)?;
    text.iter().zip(prefix).all(|(a, b)| a == b).then_some(rest)
}

unsafe fn c_string<'a>(start: *const u8) -> &'a [u8] {
    let mut len = 0;
    // SAFETY: the caller passes a C string, and no byte past its terminator is read.
    unsafe {
        while *start.add(len) != 0 {
            len += 1;
        }
        core::slice::from_raw_parts(start, len)
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: the instruction only raises SIGILL.
    unsafe { core::arch::asm!("ud2", options(noreturn)) }
}
