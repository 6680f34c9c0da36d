//! The device side of the CPU devices. It runs in the coprocessor for `emu`, and in the program
//! itself for `host`.

pub mod backtrace;
pub mod calls;
pub mod check;
mod coprocessor;
pub mod copy;
pub mod crew;
mod executor;
mod grid;
pub mod image;
pub mod intel;
pub mod mailbox;
pub mod omp;
mod seating;
pub mod signal;
mod spare;
pub mod unwind;

pub use coprocessor::{fail, is_coprocessor, plain_main, target_main};
pub use executor::Executor;
pub use spare::with_spare;

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

/// Writes out what C's `stdout` holds. It costs little when that is nothing. Fortran output needs
/// no help: it is written statement by statement.
pub fn flush_stdout() {
    unsafe extern "C" {
        fn __fpending(stream: *mut libc::FILE) -> usize;
    }
    // SAFETY: `stdout` is a stream for as long as the process lives.
    unsafe {
        if __fpending(stdout) != 0 {
            libc::fflush(stdout);
        }
    }
}

/// A function that the program or one of its libraries has.
///
/// # Safety
/// `F` is the function's pointer type, or `usize` for its address.
pub unsafe fn find_function<F>(name: &std::ffi::CStr) -> Option<F> {
    const { assert!(size_of::<F>() == size_of::<usize>()) };
    // SAFETY: dlsym only looks the name up; the type is the caller's promise.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}
