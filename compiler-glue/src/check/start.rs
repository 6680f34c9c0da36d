//! Tells the checker when the program's constructors have run.

use std::sync::OnceLock;

use super::Next;

type Main = unsafe extern "C-unwind" fn(usize, usize, usize) -> usize;
type Start = unsafe extern "C-unwind" fn(Main, usize, usize, usize, usize, usize, usize) -> usize;

static PROGRAMS_MAIN: OnceLock<Main> = OnceLock::new();

unsafe extern "C-unwind" fn main(count: usize, arguments: usize, environment: usize) -> usize {
    ferry_host_rt::check::main_begins();
    // SAFETY: the arguments are those that the C library has for it.
    PROGRAMS_MAIN.get().map_or(1, |main| unsafe { main(count, arguments, environment) })
}

/// # Safety
/// As for the C library's function.
#[unsafe(export_name = "ferry_check___libc_start_main")]
pub unsafe extern "C-unwind" fn start_main(
    programs_main: Main,
    count: usize,
    arguments: usize,
    init: usize,
    fini: usize,
    loaders_fini: usize,
    stack_end: usize,
) -> usize {
    PROGRAMS_MAIN.get_or_init(|| programs_main);
    let next = Next::new(c"__libc_start_main").function();
    // SAFETY: that function has this one's type.
    unsafe {
        let next = std::mem::transmute::<super::Function, Start>(next);
        next(main, count, arguments, init, fini, loaders_fini, stack_end)
    }
}
