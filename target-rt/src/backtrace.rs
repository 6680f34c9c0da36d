//! The calling thread's stack as lines of text, also from the handler of a fatal signal.
//!
//! Nothing here allocates, since the heap may be what is broken. `ferry backtrace` reads the debug
//! information, in a process of its own.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::{Cursor, Write};
use std::ops::ControlFlow;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{self as sys, Pid, Signal, WaitOptions};

use crate::mailbox::BACKTRACE_BYTES;
use crate::unwind::{self, File};

const MOST_FRAMES: usize = 24;
/// After this much work on the debug information, bare addresses are better than more waiting.
const EFFORT: libc::timeval = libc::timeval { tv_sec: 0, tv_usec: 400_000 };
/// The most that this may take on a busy machine or a slow file system.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// Where `ferry` is, seen from the folder of the library or the coprocessor.
const COMMANDS: [&str; 3] = ["ferry", "../ferry", "../bin/ferry"];

/// Not on the stack, which may be a small one for signals.
#[repr(C, align(16))]
struct Buffers {
    helpers_stack: [u8; 32 << 10],
    addresses: [u8; BACKTRACE_BYTES],
    names: [u8; BACKTRACE_BYTES],
    command: [u8; 4200],
}

// SAFETY: zeros are valid bytes.
static BUFFERS: Mutex<Buffers> = Mutex::new(unsafe { std::mem::zeroed() });

/// Calls `take` with a line for each frame that is not Ferry's, innermost first, if there is any.
pub fn describe(take: impl FnOnce(&str)) {
    let Ok(mut buffers) = BUFFERS.try_lock() else { return };
    let Some(own) = File::own() else { return };
    let listed = list_frames(&own, &mut buffers.addresses[..BACKTRACE_BYTES - 1]);
    if listed == 0 {
        return;
    }
    buffers.addresses[listed] = 0;
    let text = match name_frames(&own, &mut buffers) {
        Some(len @ 1..) => &buffers.names[..len],
        _ => &buffers.addresses[..listed],
    };
    take(text.utf8_chunks().next().map_or("", |chunk| chunk.valid()));
}

/// Writes `PATH+0xOFFSET` for each frame, and returns the length of it all.
fn list_frames(own: &File, text: &mut [u8]) -> usize {
    let (mut text, mut end) = (Cursor::new(text), 0);
    let mut process = [0; 16];
    let len = rustix::fs::readlinkat_raw(rustix::fs::CWD, c"/proc/self", &mut process[..]);
    let stack = Stack::of_caller();
    for &address in stack.frames() {
        let Some(file) = File::holding(address).filter(|file| file.base != own.base) else {
            continue;
        };
        let path: &[&[u8]] = match file.path {
            [] => &[b"/proc/", &process[..len.unwrap_or(0)], b"/exe"],
            path => &[path],
        };
        let written = path.iter().try_for_each(|part| text.write_all(part));
        if written.and_then(|()| writeln!(text, "+{:#x}", address - file.base)).is_err() {
            break;
        }
        // The last frames only start the thread.
        if !file.path.ends_with(b"/libc.so.6") {
            end = text.position() as usize;
        }
    }
    end
}

/// The innermost code addresses of a thread, each inside the instruction that it was at.
#[derive(Default)]
pub struct Stack {
    frames: [usize; MOST_FRAMES],
    len: usize,
}

impl Stack {
    pub fn frames(&self) -> &[usize] {
        &self.frames[..self.len]
    }

    /// In a signal handler, it starts at the instruction that was interrupted.
    pub fn of_caller() -> Self {
        let mut stack = Self::default();
        unwind::walk(|frame| {
            // What came before a signal's frame is its handler. Other frames hold return addresses.
            let (index, back) = if frame.is_interrupted { (0, 0) } else { (stack.len, 1) };
            stack.frames[index] = frame.code.saturating_sub(back);
            stack.len = index + 1;
            if stack.len == MOST_FRAMES {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
        stack
    }
}

/// Has `ferry backtrace` turn the addresses into names, and returns the length of those.
fn name_frames(own: &File, buffers: &mut Buffers) -> Option<usize> {
    let Buffers { helpers_stack, addresses, names, command } = buffers;
    let len = match own.path {
        [] => {
            rustix::fs::readlinkat_raw(rustix::fs::CWD, c"/proc/self/exe", &mut command[..]).ok()?
        }
        path => (&mut command[..]).write(path).ok()?,
    };
    let folder = command[..len].iter().rposition(|byte| *byte == b'/')? + 1;
    COMMANDS.iter().find(|name| {
        write!(&mut command[folder..], "{name}\0").is_ok()
            && CStr::from_bytes_until_nul(command).is_ok_and(|path| {
                let file = rustix::fs::stat(path);
                file.is_ok_and(|file| file.st_mode & libc::S_IFMT == libc::S_IFREG)
            })
    })?;
    let (output, input) = pipe_with(PipeFlags::CLOEXEC).ok()?;
    let words = [command.as_ptr().cast(), c"backtrace".as_ptr(), addresses.as_ptr().cast()];
    let helper = spawn(words, input, helpers_stack)?;
    let len = read_all(&output, names);
    let _ = sys::kill_process(helper, Signal::KILL);
    let _ = sys::waitpid(Some(helper), WaitOptions::empty());
    len
}

/// `posix_spawn` allocates to redirect the output.
fn spawn(words: [*const c_char; 3], output: OwnedFd, stack: &mut [u8]) -> Option<Pid> {
    type Job = ([*const c_char; 4], c_int);
    extern "C" fn exec(job: *mut c_void) -> c_int {
        // SAFETY: the parent stands still and keeps the job; both lists end with null.
        unsafe {
            let (words, output) = &*job.cast::<Job>();
            libc::dup2(*output, libc::STDOUT_FILENO);
            libc::close(libc::STDERR_FILENO);
            let timer = libc::itimerval { it_interval: EFFORT, it_value: EFFORT };
            libc::setitimer(libc::ITIMER_PROF, &timer, std::ptr::null_mut());
            libc::execve(words[0], words.as_ptr(), words[3..].as_ptr())
        }
    }
    let mut job: Job = ([words[0], words[1], words[2], std::ptr::null()], output.as_raw_fd());
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    let top = stack.as_mut_ptr_range().end.cast();
    // SAFETY: the child has a stack of its own, and only redirects and calls `execve`.
    Pid::from_raw(unsafe { libc::clone(exec, top, flags, (&raw mut job).cast()) }.max(0))
}

fn read_all(pipe: &OwnedFd, text: &mut [u8]) -> Option<usize> {
    let (start, mut len) = (Instant::now(), 0);
    loop {
        let left = Timespec::try_from(PATIENCE.checked_sub(start.elapsed())?).ok()?;
        if poll(&mut [PollFd::new(pipe, PollFlags::IN)], Some(&left)) == Ok(1) {
            match rustix::io::read(pipe, &mut text[len..]).ok()? {
                0 => return Some(len),
                more => len += more,
            }
        }
    }
}
