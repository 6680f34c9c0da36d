//! The host's handlers: for faults on closed pages and device addresses, and for single steps.

use std::cell::Cell;
use std::ffi::c_int;

use ferry_target_rt::check::Handler;
use iced_x86::{Decoder, DecoderOptions};
use libc::{REG_RIP, SIGSEGV, SIGTRAP, greg_t, sigaction, siginfo_t, ucontext_t};

use super::finding::Action;
use super::host::this_place;
use super::lock::Lock;
use super::pages::{self, PAGE};
use super::registers::Registers;
use super::{STATE, State, stepping};
use crate::observe::is_own_code;

pub const SIGNALS: [c_int; 2] = [SIGSEGV, SIGTRAP];
/// What the program has asked for, for each of [`SIGNALS`], once the handlers are in place.
static THEIRS: Lock<Option<[sigaction; 2]>> = Lock::new();

thread_local! {
    static LAST_RETRY: Cell<u64> = const { Cell::new(0) };
}

unsafe extern "C" {
    /// The C library's own, which no preloaded function replaces.
    fn __sigaction(signal: c_int, new: *const sigaction, old: *mut sigaction) -> c_int;
}

pub fn install() {
    // The decoder allocates its tables on first use, which a handler must not.
    let _ = Decoder::new(64, &[], DecoderOptions::NONE);
    stepping::prepare();
    THEIRS.with(|theirs| {
        // SAFETY: zeros are a valid sigaction, and the handler has SA_SIGINFO's signature.
        *theirs = Some(SIGNALS.map(|signal| unsafe {
            let [mut action, mut old]: [sigaction; 2] = std::mem::zeroed();
            action.sa_sigaction = on_signal as Handler as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_NODEFER | libc::SA_RESTART;
            __sigaction(signal, &action, &mut old);
            old
        }));
    });
}

/// Takes the program's handler for a signal that the checker has, and returns the previous one.
pub fn replace_handler(signal: c_int, new: Option<sigaction>) -> Option<sigaction> {
    let index = SIGNALS.iter().position(|ours| *ours == signal)?;
    THEIRS.with(|theirs| {
        let action = &mut theirs.as_mut()?[index];
        Some(std::mem::replace(action, new.unwrap_or(*action)))
    })?
}

fn pass_on(signal: c_int, info: &mut siginfo_t, context: &mut ucontext_t) {
    let Some(action) = replace_handler(signal, None) else { return };
    // SAFETY: a handler ignores the arguments that it does not take; zeros are the default action.
    unsafe {
        if ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction) {
            if action.sa_flags & libc::SA_RESETHAND != 0 {
                replace_handler(signal, Some(std::mem::zeroed()));
            }
            return std::mem::transmute::<usize, Handler>(action.sa_sigaction)(
                signal, info, context,
            );
        }
        __sigaction(signal, &action, std::ptr::null_mut());
        // A fault happens again by itself.
        if signal != SIGSEGV || info.si_code <= 0 {
            libc::raise(signal);
        }
    }
}

/// Its first instruction faults if the byte cannot be read, and the handler then returns false.
#[unsafe(naked)]
extern "C" fn probe(address: usize) -> bool {
    std::arch::naked_asm!("mov al, [rdi]", "mov eax, 1", "ret")
}
const PROBE_RETURN: greg_t = 7;

/// The program's memory, unless it has gone. Other threads may change it, as for a `View`.
pub fn readable<'a>(start: usize, len: usize) -> Option<&'a [u8]> {
    let mut pages = (start / PAGE..start.checked_add(len)?.div_ceil(PAGE)).map(|page| page * PAGE);
    // SAFETY: each page has just been read.
    (start != 0 && pages.all(|page| probe(page)))
        .then(|| unsafe { std::slice::from_raw_parts(start as _, len) })
}

extern "C" fn on_signal(signal: c_int, info: &mut siginfo_t, context: &mut ucontext_t) {
    // SAFETY: the place is this thread's, and the field is plain data.
    let (errno, address) = unsafe { (*libc::__errno_location(), info.si_addr() as usize) };
    let registers = Registers(&mut context.uc_mcontext.gregs);
    let is_handled = match signal {
        SIGTRAP if info.si_code == libc::TRAP_TRACE => stepping::on_step(registers),
        SIGTRAP if info.si_code == libc::SI_KERNEL => stepping::on_breakpoint(registers),
        SIGSEGV if info.si_code > 0 => registers.on_fault(address),
        _ => false,
    };
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = errno };
    if !is_handled {
        pass_on(signal, info, context);
    }
}

impl Registers<'_> {
    fn on_fault(self, address: usize) -> bool {
        const WRITE: usize = 2;
        let (code, is_write) = (self.get(REG_RIP), self.get(libc::REG_ERR) & WRITE != 0);
        if code == probe as *const () as usize {
            self.0[libc::REG_RAX as usize] = 0;
            self.0[REG_RIP as usize] += PROBE_RETURN;
            return true;
        }
        let handle = |state: &mut State| {
            if state.is_closed(address) {
                self.on_closed_page(state, address / PAGE * PAGE, is_write);
                return true;
            }
            let action = if is_write { Action::Write } else { Action::Read };
            if state.report_device_pointer(address, action, this_place) {
                state.log.stop();
                crate::output::flush_host();
                // SAFETY: it is async-signal-safe.
                unsafe { libc::_exit(1) };
            }
            // Another thread may have opened the page meanwhile.
            LAST_RETRY.replace(pages::changes()) != pages::changes()
        };
        STATE.with(handle).unwrap_or(false)
    }

    fn on_closed_page(self, state: &mut State, page: usize, is_write: bool) {
        state.open_ahead(page, is_write);
        let (code, errors) = (self.get(REG_RIP), state.log.body.findings.len());
        if is_own_code(code) {
            return;
        }
        let page = page..page + PAGE;
        self.judge(state, &self.instruction(), &page, false);
        // The rest of the page is open now, though the host may yet read the device's part of it.
        if !is_write
            && state.log.body.findings.len() == errors
            && state.device_leads_in(&page)
            && state.stepped.insert(code)
        {
            stepping::follow_in_page(self, page, state.pace.steps());
        }
    }
}
