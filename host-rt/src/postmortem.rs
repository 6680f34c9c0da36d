//! What is known of a lost device beyond its error, for whoever reports that.

use std::ffi::CStr;
use std::io::Write;
use std::sync::OnceLock;

use parking_lot::Mutex;

static BACKTRACE: Mutex<Vec<String>> = Mutex::new(Vec::new());
static EXIT_STATUS: OnceLock<u8> = OnceLock::new();

/// The lines that belong under the message of the latest loss. They are given out once.
pub fn take_backtrace() -> Vec<String> {
    std::mem::take(&mut BACKTRACE.lock())
}

/// The status that a kernel gave to `exit`, if one has called that.
pub fn exit_status() -> Option<u8> {
    EXIT_STATUS.get().copied()
}

/// Removes the file by which libomp marks a process, for one that ends without its exit handlers.
/// It uses neither the heap nor thread-local storage.
pub fn remove_libomps_mark(process: u32) {
    for folder in ["/dev/shm", "/tmp"] {
        let (mut path, user) = ([0; 64], rustix::process::getuid().as_raw());
        let _ = write!(&mut path[..], "{folder}/__KMP_REGISTERED_LIB_{process}_{user}");
        let _ = CStr::from_bytes_until_nul(&path).map(rustix::fs::unlink);
    }
}

pub(crate) fn note_exit(status: u8) {
    let _ = EXIT_STATUS.set(status);
}

/// Keeps a kernel's frames, and the calling thread's, which has been waiting for the device.
pub(crate) fn note_backtrace(kernels_frames: &str) {
    let mut lines = Vec::new();
    let mut add = |heading: &str, frames: &str| {
        lines.extend((!frames.is_empty()).then(|| format!("  {heading}:")));
        lines.extend(frames.lines().map(|frame| format!("    {frame}")));
    };
    add("backtrace on the device", kernels_frames);
    ferry_target_rt::backtrace::describe(|frames| add("backtrace on the host", frames));
    *BACKTRACE.lock() = lines;
}
