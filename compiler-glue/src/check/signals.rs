//! Keeps the checker's handlers in place and its signals unblocked. The program's come after them.

use ferry_host_rt::check::{SIGNALS, replace_handler};
use libc::{sigaction as Action, sigset_t};

use super::{Next, interpose};

fn without_ours(mut set: sigset_t) -> sigset_t {
    // SAFETY: the set and the signals are valid.
    SIGNALS.into_iter().for_each(|signal| _ = unsafe { libc::sigdelset(&mut set, signal) });
    set
}

/// # Safety
/// The arguments are those of `sigprocmask`.
unsafe fn mask(next: &Next, how: usize, set: usize, old: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe {
        let Some(mut set) = (set as *const sigset_t).as_ref().copied() else {
            return next.call([how, 0, old]);
        };
        if how as i32 != libc::SIG_UNBLOCK {
            set = without_ours(set);
        }
        next.call([how, (&raw const set).addr(), old])
    }
}

interpose! {
    "ferry_check_sigprocmask" fn sigprocmask(how, set, old) |next| mask(next, how, set, old);
    "ferry_check_pthread_sigmask" fn pthread_sigmask(how, set, old) |next| mask(next, how, set, old);
    "ferry_check_sigaction" fn sigaction(signal, new, old) |next| {
        let new = (new as *const Action).as_ref().map(|new| Action { sa_mask: without_ours(new.sa_mask), ..*new });
        match replace_handler(signal as i32, new) {
            Some(before) => (old as *mut Action).as_mut().map_or(0, |old| {
                *old = before;
                0
            }),
            None => next.call([signal, new.as_ref().map_or(0, |new| std::ptr::from_ref(new).addr()), old]),
        }
    };
    "ferry_check_signal" fn signal(signal, handler) |next| {
        let new = Action { sa_sigaction: handler, ..std::mem::zeroed() };
        let before = replace_handler(signal as i32, Some(new));
        before.map_or_else(|| next.call([signal, handler]), |before| before.sa_sigaction)
    };
}
