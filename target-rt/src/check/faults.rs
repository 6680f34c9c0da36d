//! Maps blank marks where a test first needs them, and tells the host of every other fault.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use ferry_abi::check::mark;
use libc::{REG_ERR, REG_RIP, siginfo_t, ucontext_t};
use rustix::io::Errno;
use rustix::mm::MapFlags;

use super::judge::Sighting;
use super::{DISTANCE, PAGE, image, map_blank};
use crate::backtrace::Stack;

pub type Handler = extern "C" fn(c_int, &mut siginfo_t, &mut ucontext_t);

/// The handler that reports a crash.
static NEXT: OnceLock<Handler> = OnceLock::new();

pub fn catch() {
    // SAFETY: zeros are a valid sigaction. The coprocessor has set a handler of this type.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGSEGV, std::ptr::null(), &mut action);
        let _ = NEXT.set(std::mem::transmute::<usize, Handler>(action.sa_sigaction));
        action.sa_sigaction = on_fault as Handler as usize;
        libc::sigaction(libc::SIGSEGV, &action, std::ptr::null_mut());
    }
}

extern "C" fn on_fault(signal: c_int, info: &mut siginfo_t, context: &mut ucontext_t) {
    const GS: u8 = 0x65;
    const WRITE: i64 = 2;
    let registers = &mut context.uc_mcontext.gregs;
    let code = registers[REG_RIP as usize] as u64;
    // SAFETY: the field is plain data.
    let mut address = unsafe { info.si_addr() } as u64;
    let source = image::source_of(code);
    // SAFETY: the code is an image's.
    let is_test = source.is_some() && unsafe { *(code as *const u8) } == GS;
    if is_test && info.si_code != libc::SI_KERNEL {
        let map = |len: u64| map_blank(address / len * len, len, MapFlags::FIXED_NOREPLACE);
        // Another thread may have been quicker.
        if map(1 << 30)
            .or_else(|_| map(2 << 20))
            .or_else(|_| map(PAGE))
            .err()
            .is_none_or(|error| error == Errno::EXIST)
        {
            return;
        }
        address = address.wrapping_add(DISTANCE);
        // SAFETY: the address is the third word.
        unsafe { std::ptr::from_mut(info).cast::<*mut c_void>().add(2).write(address as _) };
    }
    let in_image = |frame: &u64| image::source_of(*frame).is_some();
    let culprit = Some(code)
        .filter(in_image)
        .or_else(|| Stack::of_caller().frames().iter().map(|frame| *frame as u64).find(in_image));
    let is_write = registers[REG_ERR as usize] & WRITE != 0;
    Sighting { mark: mark::CRASHED, address, len: 1, is_write }
        .tell(culprit.or_else(super::routines::last_caller));
    // The backtrace starts in the original.
    registers[REG_RIP as usize] = source.map_or(code, |(_, original)| original) as i64;
    NEXT.get().inspect(|next| next(signal, info, context));
}
