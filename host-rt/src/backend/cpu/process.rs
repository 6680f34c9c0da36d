//! Starts, watches and ends a coprocessor's process.

mod program;
mod warden;

use std::ffi::{CStr, CString, OsString, c_char};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use ferry_target_rt::mailbox::{HOST_VARIABLE, WRAPPER_VARIABLE};
use parking_lot::Mutex;
pub use program::set_coprocessor_program;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create};
use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::process::{self as sys, Pid, Resource, Signal, WaitOptions, getrlimit};
use warden::Warden;

/// Gives the environment of the coprocessor with this device number.
type Environment = Box<dyn Fn(u32) -> Vec<(OsString, OsString)> + Send + Sync>;
static ENVIRONMENT: OnceLock<Environment> = OnceLock::new();

/// Coprocessors that start from now on get this, and not the host's. Only the first call counts.
pub fn set_coprocessor_environment(environment: Environment) {
    let _ = ENVIRONMENT.set(environment);
}

/// A file in memory, under a number above those that a coprocessor inherits. It cannot shrink,
/// which would make the host's own accesses fault.
pub fn memory_file(name: &str, len: u64) -> Result<OwnedFd, Errno> {
    let file = memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fcntl_add_seals(&file, SealFlags::SHRINK)?;
    lengthen(&file, len)?;
    fcntl_dupfd_cloexec(file, 10)
}

/// Past `ulimit -f` this fails, where Linux would send a fatal signal.
pub fn lengthen(file: &OwnedFd, len: u64) -> Result<(), Errno> {
    match getrlimit(Resource::Fsize).current {
        Some(limit) if len > limit => Err(Errno::FBIG),
        _ => ftruncate(file, len),
    }
}

pub fn is_under_valgrind() -> bool {
    std::env::var("LD_PRELOAD").is_ok_and(|libraries| libraries.contains("vgpreload"))
}

/// How a process ended. The status is unknown if the program collected it first.
#[derive(Clone, Copy)]
pub struct Ended(pub Option<ExitStatus>);

pub struct Process {
    /// The host's child: the warden, or without one the coprocessor.
    child: Pid,
    warden: Option<Warden>,
    /// Once it is set, `child` may be another process's number.
    collected: Mutex<Option<Ended>>,
}

impl Process {
    /// Each pair is a file and the descriptor under which the process gets it.
    pub fn start(number: u32, files: &[(BorrowedFd<'_>, i32)]) -> Result<Self, String> {
        let wrapper = std::env::var_os(WRAPPER_VARIABLE).unwrap_or_default();
        let words = wrapper.as_bytes().split(u8::is_ascii_whitespace).filter(|w| !w.is_empty());
        let command: Vec<CString> =
            words.flat_map(CString::new).chain(program::command()?).collect();
        let mut variables =
            ENVIRONMENT.get().map_or_else(|| std::env::vars_os().collect(), |own| own(number));
        variables.retain(|(name, _)| name != HOST_VARIABLE && name != WRAPPER_VARIABLE);
        variables.extend((!wrapper.is_empty()).then(|| (WRAPPER_VARIABLE.into(), wrapper.clone())));
        let mut environment: Vec<CString> = variables
            .iter()
            .flat_map(|(name, value)| CString::new([name.as_bytes(), value.as_bytes()].join(&b'=')))
            .collect();

        let mut spawned = Err(io::Error::other("it was killed as it started"));
        let mut start = || {
            let parent = sys::getpid().as_raw_pid();
            environment.extend(CString::new(format!("{HOST_VARIABLE}={parent}")));
            spawned = spawn(&command, &environment, files);
            spawned.as_ref().ok().copied()
        };
        let (child, warden) = ferry_target_rt::crew::unpinned(|| match Warden::hire(&mut start) {
            Some(warden) => (Some(warden.pid), Some(warden)),
            None => (start(), None),
        });
        let process = child.map(|child| Self { child, warden, collected: Mutex::new(None) });
        match (spawned, process) {
            (Ok(_), Some(process)) => Ok(process),
            (failed, process) => {
                process.inspect(|process| _ = process.finish(Duration::ZERO));
                let error = failed.err().map(|error| error.to_string()).unwrap_or_default();
                Err(format!("cannot run {}: {error}", command[0].to_string_lossy()))
            }
        }
    }

    /// False may be out of date, but costs no system call.
    pub fn is_known_to_have_ended(&self) -> bool {
        self.warden.as_ref().is_some_and(Warden::has_ended)
    }

    /// Collects the process if it has ended.
    pub fn ended(&self) -> Option<Ended> {
        let mut collected = self.collected.lock();
        if collected.is_none() {
            *collected = self.collect();
        }
        *collected
    }

    fn collect(&self) -> Option<Ended> {
        let mut options = WaitOptions::from_bits_retain(libc::__WALL as u32);
        options.set(WaitOptions::NOHANG, !self.is_known_to_have_ended());
        let own = match rustix::io::retry_on_intr(|| sys::waitpid(Some(self.child), options)) {
            Ok(found) => Some(found?.1.as_raw()),
            Err(_) => None,
        };
        Some(Ended(self.warden.as_ref().and_then(Warden::status).or(own).map(ExitStatus::from_raw)))
    }

    /// Gives it time to exit, kills it if it has not, and collects it.
    pub fn finish(&self, grace: Duration) -> Ended {
        let start = Instant::now();
        loop {
            if let Some(ended) = self.ended() {
                return ended;
            }
            if start.elapsed() >= grace {
                self.kill();
            }
            match &self.warden {
                Some(warden) => warden.wait(Duration::from_millis(50)),
                None => std::thread::sleep(start.elapsed() / 8),
            }
        }
    }

    fn kill(&self) {
        match (&*self.collected.lock(), &self.warden) {
            (Some(_), _) => {}
            (None, Some(warden)) => warden.dismiss(),
            (None, None) => _ = sys::kill_process(self.child, Signal::KILL),
        }
    }
}

/// `std::process::Command` would have to fork the whole host to pass the descriptors.
fn spawn(
    command: &[CString],
    environment: &[CString],
    files: &[(BorrowedFd<'_>, i32)],
) -> io::Result<Pid> {
    let list = |strings: &mut dyn Iterator<Item = &CStr>| -> Vec<*mut c_char> {
        strings.map(|string| string.as_ptr().cast_mut()).chain([std::ptr::null_mut()]).collect()
    };
    let arguments = list(&mut command.iter().map(CString::as_c_str));
    let environment = list(&mut environment.iter().map(CString::as_c_str));
    let (mut pid, mut actions, mut attributes) = (0, MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each object is initialised first, and both lists end with null and outlive the call.
    let code = unsafe {
        let (actions, attributes) = (actions.as_mut_ptr(), attributes.as_mut_ptr());
        libc::posix_spawnattr_init(attributes);
        libc::posix_spawnattr_setsigmask(attributes, &held_back());
        libc::posix_spawnattr_setflags(attributes, libc::POSIX_SPAWN_SETSIGMASK as _);
        libc::posix_spawn_file_actions_init(actions);
        for (file, number) in files {
            libc::posix_spawn_file_actions_adddup2(actions, file.as_raw_fd(), *number);
        }
        let (argv, envp) = (arguments.as_ptr(), environment.as_ptr());
        let code = libc::posix_spawnp(&mut pid, *argv, actions, attributes, argv, envp);
        libc::posix_spawn_file_actions_destroy(actions);
        code
    };
    Pid::from_raw(pid).filter(|_| code == 0).ok_or_else(|| io::Error::from_raw_os_error(code))
}

/// A batch system sends SIGTERM to every process of a job. A program that catches it to save its
/// state needs its device for that.
fn held_back() -> libc::sigset_t {
    // SAFETY: all zeros is an empty set and a valid action; the call only reads the action.
    unsafe {
        let (mut set, mut action): (_, libc::sigaction) = std::mem::zeroed();
        libc::sigaction(libc::SIGTERM, std::ptr::null(), &mut action);
        if action.sa_sigaction != libc::SIG_DFL {
            libc::sigaddset(&mut set, libc::SIGTERM);
        }
        set
    }
}
