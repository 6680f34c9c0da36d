//! A process between the host and its coprocessor, which the program's `wait` cannot see.
//!
//! Linux hides a child that sends no signal when it ends, but `exec` takes that away. So the warden
//! shares the host's memory and never calls `exec`: it starts the coprocessor, sleeps until one of
//! the two ends, and leaves the status behind. It also shares the thread-local storage of the thread
//! that made it, so once that thread goes on, it makes only raw system calls.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicI32, AtomicU32};
use std::time::Duration;

use ferry_target_rt::signal::with_mask;
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{self as sys, Pid, Signal, WaitOptions};
use rustix::thread::futex;

use crate::postmortem::remove_libomps_mark;

const STACK: usize = 512 << 10;
/// Two real-time signals: the thread that made the warden has ended, and the host wants an end.
const ORPHANED: c_int = 64;
const DISMISSED: c_int = 63;
const UNKNOWN: i32 = -1;

/// Holds one of these until the kernel clears it, at the warden's end.
const STARTING: u32 = 1;
const WATCHING: u32 = 2;

struct Post {
    phase: AtomicU32,
    /// The coprocessor's wait status.
    status: AtomicI32,
}

pub struct Warden {
    pub pid: Pid,
    post: &'static Post,
    /// Closes when the host calls `exec`.
    _lifeline: OwnedFd,
}

struct Orders<'a> {
    start: &'a mut dyn FnMut() -> Option<Pid>,
    post: &'static Post,
    host: Pid,
    lifeline: c_int,
}

impl Warden {
    /// Calls `start` in a new warden, and returns after it. `None` where there can be no warden.
    pub fn hire(start: &mut dyn FnMut() -> Option<Pid>) -> Option<Self> {
        // Valgrind and ThreadSanitizer cannot follow a second process in the same memory.
        // SAFETY: only the address is asked for.
        let is_sanitized =
            unsafe { ferry_target_rt::find_function::<usize>(c"__tsan_init") }.is_some();
        if is_sanitized || super::is_under_valgrind() {
            return None;
        }
        let (watched, lifeline) = pipe_with(PipeFlags::CLOEXEC).ok()?;
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE);
        // SAFETY: the mapping is new.
        let stack = unsafe { mm::mmap_anonymous(std::ptr::null_mut(), STACK, access, flags) };
        let top = stack.ok()? as usize + STACK;
        let post = Box::leak(Box::new(Post { phase: STARTING.into(), status: UNKNOWN.into() }));
        let mut orders = Orders { start, post, host: sys::getpid(), lifeline: watched.as_raw_fd() };
        let (post, all) = (orders.post, u64::MAX);
        let pid = with_mask(all, || {
            // SAFETY: the stack is never unmapped. This thread sleeps while the warden reads its
            // orders and uses its thread-local storage, and runs no signal handler.
            let pid = Pid::from_raw(unsafe { clone(top, &mut orders) }.max(0) as i32)?;
            while post.phase.load(Acquire) == STARTING {
                let _ = futex::wait(&post.phase, futex::Flags::empty(), STARTING, None);
            }
            Some(pid)
        })?;
        Some(Self { pid, post, _lifeline: lifeline })
    }

    pub fn has_ended(&self) -> bool {
        self.post.phase.load(Acquire) == 0
    }

    /// Sleeps until it has ended, for at most `limit`.
    pub fn wait(&self, limit: Duration) {
        let limit = futex::Timespec::try_from(limit).ok();
        let _ = futex::wait(&self.post.phase, futex::Flags::empty(), WATCHING, limit.as_ref());
    }

    /// How the coprocessor ended, unless the warden was killed first.
    pub fn status(&self) -> Option<i32> {
        Some(self.post.status.load(Acquire)).filter(|status| *status != UNKNOWN)
    }

    /// Has it kill the coprocessor. It has not been collected.
    pub fn dismiss(&self) {
        // SAFETY: these only send signals, to a child.
        unsafe {
            libc::kill(self.pid.as_raw_pid(), DISMISSED);
            libc::kill(self.pid.as_raw_pid(), libc::SIGCONT);
        }
    }
}

/// Not the C library's, which sanitizers take for a `fork`.
unsafe fn clone(stack: usize, orders: &mut Orders<'_>) -> isize {
    let flags = libc::CLONE_VM | libc::CLONE_CHILD_CLEARTID;
    let (phase, mut result) = (orders.post.phase.as_ptr(), libc::SYS_clone as isize);
    // SAFETY: the child calls a function that does not return, on its own aligned stack.
    unsafe {
        std::arch::asm!(
            "syscall", "test rax, rax", "jnz 2f",
            "xor ebp, ebp", "mov rdi, r12", "call {live}",
            "2:",
            live = sym live,
            inout("rax") result, in("rdi") flags as usize, in("rsi") stack, in("r10") phase,
            in("r12") std::ptr::from_mut(orders), out("rcx") _, out("r11") _,
        );
    }
    result
}

unsafe extern "C" fn live(orders: *mut Orders<'_>) -> ! {
    // SAFETY: `hire` keeps the orders until the phase changes. The calls change only this process.
    let (post, host, coprocessor) = unsafe {
        let Orders { ref mut start, post, host, lifeline } = *orders;
        libc::prctl(libc::PR_SET_NAME, c"ferry-warden".as_ptr());
        libc::prctl(libc::PR_SET_PDEATHSIG, ORPHANED);
        // A program that ignores it would have the status thrown away.
        let default = [0_usize; 4];
        syscall(libc::SYS_rt_sigaction, [libc::SIGCHLD as _, default.as_ptr() as _, 0, 8]);
        let coprocessor = start();
        keep_only(lifeline);
        (post, host, coprocessor)
    };
    post.phase.store(WATCHING, Release);
    let _ = futex::wake(&post.phase, futex::Flags::empty(), 1);
    if let Some(coprocessor) = coprocessor {
        let status = watch(host, coprocessor);
        post.status.store(status, Release);
        if status != 0 {
            remove_libomps_mark(coprocessor.as_raw_pid() as u32);
            if sys::getppid() != Some(host) || has_other_memory(host) {
                remove_libomps_mark(host.as_raw_pid() as u32);
            }
        }
    }
    loop {
        // SAFETY: this ends the warden alone.
        unsafe { syscall(libc::SYS_exit, [0; 4]) };
    }
}

/// Closes every other descriptor, and has SIGIO sent when the pipe's other end closes.
unsafe fn keep_only(pipe: c_int) {
    // SAFETY: the warden has a table of descriptors of its own, and uses no other of them.
    unsafe {
        libc::dup2(pipe, 0);
        if libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0) != 0 {
            let open = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
            let open: Vec<c_int> =
                open.filter_map(|file| file.file_name().to_str()?.parse().ok()).collect();
            open.into_iter().filter(|file| *file != 0).for_each(|file| _ = libc::close(file));
        }
        libc::fcntl(0, libc::F_SETOWN, sys::getpid().as_raw_pid());
        libc::fcntl(0, libc::F_SETFL, libc::O_ASYNC);
    }
}

fn watch(host: Pid, coprocessor: Pid) -> i32 {
    let awaited = [libc::SIGCHLD, libc::SIGIO, ORPHANED, DISMISSED];
    let awaited: u64 = awaited.iter().map(|signal| 1 << (signal - 1)).sum();
    let mut signal = 0;
    loop {
        let is_over = signal == DISMISSED
            || sys::getppid() != Some(host)
            || signal == libc::SIGIO && has_other_memory(host);
        if is_over {
            let _ = sys::kill_process(coprocessor, Signal::KILL);
        }
        let options = if is_over { WaitOptions::empty() } else { WaitOptions::NOHANG };
        match sys::waitpid(Some(coprocessor), options) {
            Ok(Some((_, status))) => return status.as_raw(),
            Ok(None) => {}
            Err(_) => return UNKNOWN,
        }
        let arguments = [&raw const awaited as usize, 0, 0, size_of_val(&awaited)];
        // SAFETY: the call reads the set, and nothing else.
        signal = unsafe { syscall(libc::SYS_rt_sigtimedwait, arguments) } as c_int;
    }
}

/// Tells an `exec` from a program that has only closed its descriptors.
fn has_other_memory(host: Pid) -> bool {
    const KCMP_VM: usize = 1;
    let [host, own] = [host, sys::getpid()].map(|pid| pid.as_raw_pid() as usize);
    // SAFETY: the call only compares.
    unsafe { syscall(libc::SYS_kcmp, [host, own, KCMP_VM, 0]) > 0 }
}

/// Unlike the C library's, it leaves `errno` alone.
unsafe fn syscall(number: i64, [first, second, third, fourth]: [usize; 4]) -> isize {
    let mut result = number as isize;
    // SAFETY: the caller's promise.
    unsafe {
        std::arch::asm!(
            "syscall",
            inout("rax") result, in("rdi") first, in("rsi") second, in("rdx") third,
            in("r10") fourth, out("rcx") _, out("r11") _, options(nostack),
        );
    }
    result
}
