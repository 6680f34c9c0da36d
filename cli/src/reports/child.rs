//! Stands between a program and whoever started it, and is noticed by neither.

use std::ffi::c_int;
use std::mem::zeroed;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::ptr::null_mut;

use libc::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, sigset_t};
use rustix::process::{Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};

use crate::Error;

const AWAITED: [c_int; 8] = [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

fn set_of(signals: &[c_int]) -> sigset_t {
    // SAFETY: zeros are the empty set.
    unsafe {
        let mut set = zeroed();
        signals.iter().for_each(|signal| _ = libc::sigaddset(&mut set, *signal));
        set
    }
}

/// Runs a command, and passes on the signals that this process is sent meanwhile.
pub fn run(command: &mut Command) -> Result<ExitStatus, Error> {
    let (awaited, mut before) = (set_of(&AWAITED), set_of(&[]));
    // SAFETY: the sets are valid, and the child makes only system calls before its `exec`.
    unsafe {
        libc::signal(SIGCHLD, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_BLOCK, &awaited, &mut before);
        command.pre_exec(move || {
            libc::sigprocmask(libc::SIG_SETMASK, &before, null_mut());
            Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
        });
    }
    let status = command.spawn().and_then(|mut child| {
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            pass_on_next(&awaited, child.id());
        }
    });
    // The signal that has ended the program, or another rank, must not cut the report short.
    if status.as_ref().is_ok_and(ExitStatus::success) {
        // SAFETY: the set is valid.
        unsafe { libc::sigprocmask(libc::SIG_UNBLOCK, &set_of(&[SIGINT, SIGQUIT]), null_mut()) };
    }
    status.map_err(|source| Error::Start { program: command.get_program().into(), source })
}

fn pass_on_next(awaited: &sigset_t, child: u32) {
    // SAFETY: zeros are a valid `siginfo_t`, and the child has not been waited for.
    unsafe {
        let mut info: libc::siginfo_t = zeroed();
        let signal = libc::sigwaitinfo(awaited, &mut info);
        // A terminal sends these to the program as well.
        let is_typed = [SIGINT, SIGQUIT].contains(&signal) && info.si_code == libc::SI_KERNEL;
        if signal > 0 && signal != SIGCHLD && !is_typed {
            libc::kill(child as libc::pid_t, signal);
        }
    }
}

/// Gives the program's exit code, or dies of its signal.
pub fn imitate(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else {
        return ExitCode::from(status.code().unwrap_or(1) as u8);
    };
    // The program's own core file is the one that matters.
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    // SAFETY: the set is valid, and nothing is left to do.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_UNBLOCK, &set_of(&[signal]), null_mut());
        libc::raise(signal);
    }
    ExitCode::from(128 + signal as u8)
}
