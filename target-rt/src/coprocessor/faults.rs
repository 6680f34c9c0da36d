//! What a coprocessor tells its host when a kernel crashes or calls `exit`.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::mm::{self, MapFlags, ProtFlags};

use super::MAILBOX;
use crate::backtrace;
use crate::mailbox::Mailbox;

pub const SIGNALS: [c_int; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT, libc::SIGTRAP];
const HANDLER_STACK: usize = 128 << 10;

thread_local! {
    /// One more than the number of the lane that this thread works for, or zero.
    pub static LANE: Cell<u32> = const { Cell::new(0) };
}

/// Whether some thread is ending the process. The threads of a team tend to crash together.
static IS_ENDING: AtomicBool = AtomicBool::new(false);

/// Lets a thread that never ends report the overflow of its own stack.
pub fn keep_a_stack_for_them() {
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE);
    // SAFETY: the mapping is new, and never unmapped.
    unsafe {
        if let Ok(ss_sp) = mm::mmap_anonymous(std::ptr::null_mut(), HANDLER_STACK, access, flags) {
            let stack = libc::stack_t { ss_sp, ss_flags: 0, ss_size: HANDLER_STACK };
            libc::sigaltstack(&stack, std::ptr::null_mut());
        }
    }
}

pub extern "C" fn on_fault(signal: c_int, info: &libc::siginfo_t, context: *mut c_void) {
    while IS_ENDING.swap(true, Relaxed) {
        // SAFETY: it is async-signal-safe.
        unsafe { libc::pause() };
    }
    // SAFETY: as above. The alarm ends the process if what follows blocks.
    unsafe { libc::alarm(backtrace::PATIENCE.as_secs() as u32 + 1) };
    if let Some(Mailbox { last_words, .. }) = MAILBOX.get() {
        // SAFETY: the field is plain data; it is an address when the kernel sent the signal.
        let address = if info.si_code > 0 { (unsafe { info.si_addr() }) as u64 } else { 0 };
        last_words.address.store(address, Relaxed);
        // SAFETY: a handler's last argument is the context that was interrupted.
        let registers = unsafe { &(*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs };
        last_words.stack.store(registers[libc::REG_RSP as usize] as u64, Relaxed);
        last_words.lane.store(LANE.get(), Relaxed);
        last_words.signal.store(signal as u32, Relaxed);
        flush_unless_locked();
        backtrace::describe(|lines| last_words.backtrace.set(lines));
    }
    // SAFETY: it is async-signal-safe.
    unsafe { libc::_exit(128 + signal) }
}

/// Another thread may have crashed inside `printf`.
fn flush_unless_locked() {
    unsafe extern "C" {
        fn ftrylockfile(stream: *mut libc::FILE) -> c_int;
    }
    // SAFETY: `stdout` is a stream for as long as the process lives.
    if unsafe { ftrylockfile(crate::stdout) } == 0 {
        crate::flush_stdout();
    }
}

/// Passes on the status when device code calls `exit`, after that code's own exit handlers.
pub fn note_exits() {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn note(status: c_int, _: *mut c_void) {
        if let Some(mailbox) = MAILBOX.get().filter(|_| !IS_ORDERED.load(Relaxed)) {
            mailbox.last_words.exit.store(u32::from(status as u8) + 1, Relaxed);
            // SAFETY: both can be called at any time. Other kernels may still be running, so the
            // libraries' destructors must not.
            unsafe {
                libc::fflush(std::ptr::null_mut());
                libc::_exit(status);
            }
        }
    }
    // SAFETY: the handler lasts as long as the process.
    unsafe { on_exit(note, std::ptr::null_mut()) };
}

static IS_ORDERED: AtomicBool = AtomicBool::new(false);

pub fn exit_as_ordered() -> ! {
    IS_ORDERED.store(true, Relaxed);
    std::process::exit(0)
}
