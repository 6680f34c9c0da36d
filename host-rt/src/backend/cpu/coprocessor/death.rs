//! Why a coprocessor has ended, and which thread gets to say so.

use std::ffi::CStr;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ferry_target_rt::mailbox::LastWords;
use parking_lot::Mutex;

use super::Ended;
use crate::{DeviceError, postmortem};

/// How long the thread whose region crashed has to report that, before others report the loss.
const PRECEDENCE: Duration = Duration::from_millis(200);

/// A fault this close to the stack pointer is in the frame itself.
const NEAR_THE_STACK: u64 = 64 << 10;

pub struct Death {
    error: DeviceError,
    /// The lane whose request was fatal, if that is known.
    culprit: Option<usize>,
    report: Mutex<Report>,
}

enum Report {
    Needless,
    /// With the kernel's frames.
    Due(String),
    /// A thread has added its own frames, and is on its way to print them.
    Taken {
        by: libc::pthread_t,
        at: Instant,
    },
}

impl Death {
    pub fn of(reason: impl Into<String>) -> Self {
        let error = DeviceError::Lost { reason: reason.into(), address: None };
        Self { error, culprit: None, report: Mutex::new(Report::Due(String::new())) }
    }

    /// One that needs no backtrace.
    pub fn expected(reason: impl Into<String>) -> Self {
        Self { report: Mutex::new(Report::Needless), ..Self::of(reason) }
    }

    pub fn read(words: &LastWords, Ended(status): Ended) -> Self {
        if let Some(message) = words.message.get() {
            return Self::expected(message);
        }
        let (fault, at) = (words.signal.load(Relaxed) as i32, words.address.load(Relaxed));
        if fault != 0 {
            let address = [libc::SIGSEGV, libc::SIGBUS].contains(&fault).then_some(at);
            let place = address.map(|at| format!(" at address {at:#x}")).unwrap_or_default();
            let mut reason = format!("a kernel crashed ({}){place}", signal_name(fault));
            if address.is_some()
                && at.wrapping_sub(words.stack.load(Relaxed)).wrapping_add(256) < NEAR_THE_STACK
            {
                reason += "; its stack overflowed, so raise `ulimit -s` and OMP_STACKSIZE";
            }
            return Self {
                error: DeviceError::Lost { reason, address },
                culprit: (words.lane.load(Relaxed) as usize).checked_sub(1),
                report: Mutex::new(Report::Due(words.backtrace.get().unwrap_or_default())),
            };
        }
        match status.map_or((None, None), |status| (status.signal(), status.code())) {
            (Some(libc::SIGKILL), _) => Self::of(format!(
                "the coprocessor was killed ({}), as also happens when the machine runs out of memory",
                signal_name(libc::SIGKILL)
            )),
            (Some(killer), _) => {
                Self::of(format!("the coprocessor was killed ({})", signal_name(killer)))
            }
            (_, Some(code)) if words.exit.load(Relaxed) == code as u32 + 1 => {
                postmortem::note_exit(code as u8);
                Self::expected(format!("a kernel called exit({code})"))
            }
            (_, Some(code)) => Self::of(format!("the coprocessor exited with status {code}")),
            _ => Self::of("the coprocessor has ended"),
        }
    }

    /// The error of a thread that uses a lane, or none. An OpenMP program ends with the first error,
    /// which should name the region at fault, so other threads wait for that one's.
    pub fn seen_from(&self, lane: Option<usize>) -> DeviceError {
        let is_bystander = self.culprit.is_some() && self.culprit != lane;
        if is_bystander && matches!(*self.report.lock(), Report::Due(_)) {
            std::thread::sleep(PRECEDENCE);
        }
        // SAFETY: pthread_self has no preconditions.
        let (mut report, own) = (self.report.lock(), unsafe { libc::pthread_self() });
        match *report {
            Report::Due(ref frames) => {
                postmortem::note_backtrace(frames);
                *report = Report::Taken { by: own, at: Instant::now() };
            }
            Report::Taken { by, at } if by != own => {
                drop(report);
                std::thread::sleep(PRECEDENCE.saturating_sub(at.elapsed()));
            }
            _ => {}
        }
        self.error.clone()
    }
}

fn signal_name(signal: i32) -> String {
    // SAFETY: strsignal returns a string for any number, valid until this thread's next call.
    let name = unsafe { CStr::from_ptr(libc::strsignal(signal)) };
    format!("signal {signal}, {}", name.to_string_lossy().to_lowercase())
}
