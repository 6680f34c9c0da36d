//! Names the region when a kernel crashes on `host`, where it takes the program down with it.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::io::Write;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};

use ferry_host_rt::{Device, DeviceKind};
use ferry_target_rt::backtrace;

use super::site::Site;

const FAULTS: [(c_int, &str); 5] = [
    (libc::SIGSEGV, "segmentation fault"),
    (libc::SIGBUS, "bus error"),
    (libc::SIGILL, "illegal instruction"),
    (libc::SIGFPE, "floating point exception"),
    (libc::SIGABRT, "aborted"),
];

thread_local! {
    /// The site of the region that this thread is running, or null.
    static OWN: Cell<*const c_char> = const { Cell::new(std::ptr::null()) };
}
/// The site of some running region, for a crash in one of its other threads.
static ANY: AtomicPtr<c_char> = AtomicPtr::new(std::ptr::null_mut());

pub struct Watch;

/// Covers the time until the result is dropped.
pub fn watch(device: &Device, site: Site) -> Option<Watch> {
    static HANDLERS: Once = Once::new();
    (device.info().kind == DeviceKind::Host).then(|| {
        HANDLERS.call_once(install);
        let text = if site.as_ptr().is_null() { c"".as_ptr() } else { site.as_ptr() };
        OWN.set(text);
        ANY.store(text.cast_mut(), Relaxed);
        Watch
    })
}

impl Drop for Watch {
    fn drop(&mut self) {
        OWN.set(std::ptr::null());
        ANY.store(std::ptr::null_mut(), Relaxed);
    }
}

/// A program's own handlers are left alone.
fn install() {
    for (signal, _) in FAULTS {
        // SAFETY: all zeros is a valid sigaction, and the handler has SA_SIGINFO's signature.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            if action.sa_sigaction == libc::SIG_DFL {
                action.sa_sigaction = on_fault as *const () as usize;
                action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
                libc::sigaction(signal, &action, std::ptr::null_mut());
            }
        }
    }
}

extern "C" fn on_fault(signal: c_int, info: &libc::siginfo_t, _: *mut c_void) {
    // The threads of a team tend to crash together, and the first must be left time to report.
    static IS_REPORTING: AtomicBool = AtomicBool::new(false);
    if IS_REPORTING.swap(true, Relaxed) {
        std::thread::sleep(2 * backtrace::PATIENCE);
    }
    let text = if OWN.get().is_null() { ANY.load(Relaxed).cast_const() } else { OWN.get() };
    let mut line = std::io::Cursor::new([0; 1024]);
    if !text.is_null() {
        let name = FAULTS.iter().find(|(fault, _)| *fault == signal).map_or("", |(_, name)| name);
        // SAFETY: the region is running, so its program is loaded.
        let site = unsafe { Site::from_ptr(text) };
        let _ = write!(
            line,
            "ferry: error: {site}: a kernel crashed on `host` (signal {signal}, {name})"
        );
        if [libc::SIGSEGV, libc::SIGBUS].contains(&signal) {
            // SAFETY: the field is plain data.
            let _ = write!(line, " at address {:p}", unsafe { info.si_addr() });
        }
        let _ = writeln!(line, "; the device `emu` can tell more");
    }
    say(&line.get_ref()[..line.position() as usize]);
    if !text.is_null() {
        backtrace::describe(|frames| {
            say(b"  backtrace:\n");
            frames
                .split_inclusive('\n')
                .flat_map(|frame| ["    ", frame])
                .for_each(|part| say(part.as_bytes()));
        });
    }
    // SAFETY: both calls are async-signal-safe. The default action ends the process.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

fn say(text: &[u8]) {
    // SAFETY: the call is async-signal-safe, and reads only the text.
    unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
}
