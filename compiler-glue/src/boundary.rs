//! Where errors leave the library, and where the process ends.
//!
//! A panic cannot cross into C: Rust aborts at an `extern "C"` function, after printing the cause.
//! That is also the right thing, since the mapping table may be half updated.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};

use ferry_host_rt::output::print_line;
use ferry_host_rt::postmortem;
use parking_lot::ReentrantMutex;

/// Reports an error that the caller also learns of through a status.
pub fn report(error: impl Display) {
    report_as(HEADING, error);
}

const HEADING: &str = "ferry: error";

pub fn report_as(heading: &str, error: impl Display) {
    ferry_host_rt::output::flush_host();
    print_line(&format!("{heading}: {error}"));
    postmortem::take_backtrace().iter().for_each(|line| print_line(line));
}

/// Held by the thread that is ending the process. Others usually fail for the same reason, or
/// because of that ending, and have nothing to add.
static ENDING: ReentrantMutex<()> = ReentrantMutex::new(());

/// Reports an error and ends the process with status 1, leaving no coprocessor behind. If the
/// cause is a kernel that called `exit`, it ends the process as that call would have on the host.
#[cold]
pub fn fatal(error: impl Display) -> ! {
    let Some(status) = postmortem::exit_status() else { fatal_as(HEADING, error) };
    static IS_EXITING: AtomicBool = AtomicBool::new(false);
    let _only = ENDING.lock();
    // An exit handler that uses the device comes back here.
    if IS_EXITING.swap(true, Ordering::Relaxed) {
        end_at_once(status.into());
    }
    if status != 0 {
        report(error);
    }
    std::process::exit(status.into())
}

#[cold]
pub fn fatal_as(heading: &str, error: impl Display) -> ! {
    let _only = ENDING.lock();
    report_as(heading, error);
    end_at_once(1)
}

fn end_at_once(status: i32) -> ! {
    shut_down();
    postmortem::remove_libomps_mark(std::process::id());
    // SAFETY: both calls can be made at any time. Exit handlers could offload again or wait for
    // threads that never return, so none is run.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        libc::_exit(status)
    }
}

extern "C" fn shut_down() {
    std::mem::forget(ENDING.lock());
    ferry_host_rt::shut_down();
}

/// Runs after the program's exit handlers and destructors, which may still offload.
#[used]
#[unsafe(link_section = ".fini_array")]
static SHUT_DOWN: extern "C" fn() = shut_down;
