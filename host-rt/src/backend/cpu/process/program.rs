//! Which executable a coprocessor runs.

use std::ffi::{CStr, CString, c_char, c_int};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use ferry_target_rt::unwind::File;

use super::memory_file;
use crate::backend::cpu::libraries::own_folder;

const NAME: &str = "ferry-coprocessor";
/// Turns an executable that holds this crate into a coprocessor, before its `main`.
const SWITCH: &CStr = c"--ferry-coprocessor";

static APPLICATIONS_OWN: OnceLock<OwnedFd> = OnceLock::new();

/// Makes an executable the program of every coprocessor that starts from now on. It must call
/// `target_main`. Tells whether it is the first.
pub fn set_coprocessor_program(executable: &[u8]) -> io::Result<bool> {
    let mut file = std::fs::File::from(memory_file(NAME, 0)?);
    file.write_all(executable)?;
    Ok(APPLICATIONS_OWN.set(file.into()).is_ok())
}

/// The program and its arguments. A Rust program runs itself, and so needs nothing installed.
pub fn command() -> Result<Vec<CString>, String> {
    // To a wrapper, `self` would mean itself.
    let host = || std::fs::canonicalize("/proc/self").unwrap_or("/proc/self".into());
    let (path, switch) = match APPLICATIONS_OWN.get() {
        Some(file) => (host().join(format!("fd/{}", file.as_raw_fd())), None),
        None if is_in_the_executable() => (host().join("exe"), Some(SWITCH.into())),
        None => (installed()?, None),
    };
    Ok(CString::new(path.as_os_str().as_bytes()).into_iter().chain(switch).collect())
}

fn is_in_the_executable() -> bool {
    File::own().is_some_and(|file| file.path.is_empty())
}

#[used]
#[unsafe(link_section = ".init_array")]
static OBEY_THE_SWITCH: unsafe extern "C" fn(c_int, *const *const c_char) = {
    unsafe extern "C" fn obey(count: c_int, words: *const *const c_char) {
        // SAFETY: glibc gives a constructor the arguments of `main`.
        let is_switched = count == 2 && unsafe { CStr::from_ptr(*words.add(1)) } == SWITCH;
        if is_switched && is_in_the_executable() {
            ferry_target_rt::plain_main();
        }
    }
    obey
};

/// Beside the library that holds this code, or one folder up, or where `ferry run` says.
fn installed() -> Result<PathBuf, String> {
    let own = own_folder().ok_or("cannot tell where Ferry is installed")?;
    let named = std::env::var_os("FERRY_LIBDIR").map(PathBuf::from);
    let folders = own.ancestors().take(2).chain(named.as_deref());
    folders.map(|folder| folder.join(NAME)).find(|path| path.exists()).ok_or_else(|| {
        format!(
            "{NAME} is not in {}; build with `cargo build --release --workspace`, or set \
             FERRY_LIBDIR to what `ferry libdir` prints",
            own.display()
        )
    })
}
