//! `libferry-check.so`, which `ferry check` preloads to stand before some of the C library.
//!
//! The core is preloaded right after it, so the next definition of each name is the real one.

mod allocator;
mod io;
mod signals;
mod start;

use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// Every argument of these functions is one word, and none has more than six.
type Function = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize) -> usize;

struct Next {
    name: &'static CStr,
    address: AtomicUsize,
}

static IS_LOOKING_UP: AtomicBool = AtomicBool::new(false);

impl Next {
    const fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicUsize::new(0) }
    }

    fn is_known(&self) -> bool {
        self.address.load(Relaxed) != 0
    }

    fn function(&self) -> Function {
        if !self.is_known() {
            IS_LOOKING_UP.store(true, Relaxed);
            // SAFETY: dlsym only looks the name up.
            self.address.store(
                unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr()) } as usize,
                Relaxed,
            );
            IS_LOOKING_UP.store(false, Relaxed);
        }
        // SAFETY: the program has been linked to a function of this name.
        unsafe { std::mem::transmute::<usize, Function>(self.address.load(Relaxed)) }
    }

    /// # Safety
    /// The arguments are right for the function.
    unsafe fn call<const N: usize>(&self, arguments: [usize; N]) -> usize {
        let [a, b, c, d, e, f] = std::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
        // SAFETY: the caller's promise. A function ignores the registers that it does not take.
        unsafe { self.function()(a, b, c, d, e, f) }
    }
}

/// Defines functions whose bodies call the real one as `next`.
macro_rules! interpose {
    ($($export:literal fn $name:ident($($argument:ident),*) |$next:ident| $body:expr;)*) => {$(
        /// # Safety
        /// As for the C library's function.
        #[unsafe(export_name = $export)]
        pub unsafe extern "C-unwind" fn $name($($argument: usize),*) -> usize {
            static NEXT: $crate::check::Next = $crate::check::Next::new(
                match std::ffi::CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                    Ok(name) => name,
                    Err(_) => unreachable!(),
                },
            );
            let $next = &NEXT;
            // SAFETY: the arguments are the program's own.
            unsafe { $body }
        }
    )*};
}
use interpose;
