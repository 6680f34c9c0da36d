//! The main loop of the emulated coprocessor, and its tie to the host.

pub(crate) mod faults;

use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ferry_abi::protocol::VERSION;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use crate::executor::Executor;
use crate::mailbox::{self, Lane, Mailbox};
use crate::seating::Seating;
use crate::signal::Patience;

/// Away from where Linux puts mappings, so that no host address is valid here by chance.
const MAILBOX_ADDRESS: u64 = 0x1f00_0000_0000;

static MAILBOX: OnceLock<&Mailbox> = OnceLock::new();
static HOST: OnceLock<Option<libc::pid_t>> = OnceLock::new();

/// Whether a host started this process as its coprocessor, and still lives.
pub fn is_coprocessor() -> bool {
    let host = HOST.get_or_init(|| std::env::var(mailbox::HOST_VARIABLE).ok()?.parse().ok());
    let is_wrapped = is_wrapped();
    // SAFETY: neither call has preconditions, and signal 0 is not sent.
    host.is_some_and(|host| unsafe {
        host == libc::getppid() || is_wrapped && libc::kill(host, 0) == 0
    })
}

/// Whether another program may stand between the host and this process.
fn is_wrapped() -> bool {
    static IS_WRAPPED: OnceLock<bool> = OnceLock::new();
    *IS_WRAPPED.get_or_init(|| std::env::var_os(mailbox::WRAPPER_VARIABLE).is_some())
}

/// Linux tells only a child of its parent's end.
fn outlive_no_host() {
    while is_coprocessor() {
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    fail("the host has ended");
}

/// [`target_main`] for a coprocessor in which no code of the application has run.
pub fn plain_main() -> ! {
    // A copy of one of the host's pipes or sockets would hide its closing from the other end.
    // SAFETY: nothing in this process uses the inherited descriptors.
    unsafe { libc::syscall(libc::SYS_close_range, mailbox::SHARED_FD + 1, u32::MAX, 0) };
    let _ = rustix::thread::set_name(c"ferry-coprocessor");
    target_main()
}

/// Serves the host's requests until it says to stop, or dies.
pub fn target_main() -> ! {
    // The first call reads the environment, which a signal handler must not.
    is_coprocessor();
    set_up_signals();
    if !is_coprocessor() {
        fail("this is a coprocessor's program; the host program starts it when it offloads");
    }
    let mailbox = attach().unwrap_or_else(|message| fail(&message));
    if mailbox.is_checked.load(Relaxed) != 0 {
        crate::check::start(mailbox.heap[0].load(Relaxed));
    }
    if is_wrapped() {
        std::thread::spawn(outlive_no_host);
    }
    let executor = Executor {
        device_number: mailbox.device_number.load(Relaxed),
        device_count: mailbox.device_count.load(Relaxed),
    };
    faults::note_exits();
    let mut serving = 0;
    loop {
        let wanted = mailbox.orders.wait(serving, Patience::NONE);
        if wanted == mailbox::EXIT {
            faults::exit_as_ordered();
        }
        if !(serving..=mailbox::LANES as u32).contains(&wanted) {
            fail(mailbox::OVERWRITTEN);
        }
        for number in serving..wanted {
            open(number, executor).unwrap_or_else(|message| fail(&message));
        }
        serving = wanted;
    }
}

fn open(number: u32, executor: Executor) -> Result<(), String> {
    let offset = mailbox::lane_offset(number as usize);
    let start = map(mailbox_file(), MAILBOX_ADDRESS + offset, size_of::<Lane>() as u64, offset)?;
    // SAFETY: the mapping is page-aligned, of this size and never unmapped; every field is atomic.
    let lane: &Lane = unsafe { &*start.cast() };
    let thread = std::thread::Builder::new().name("ferry-lane".into()).stack_size(stack_size());
    let started = thread.spawn(move || {
        faults::LANE.set(number + 1);
        faults::keep_a_stack_for_them();
        serve(lane, executor);
    });
    started.map(drop).map_err(|error| format!("the coprocessor cannot start a thread: {error}"))
}

fn serve(lane: &Lane, executor: Executor) {
    let (mut ticket, mut words, mut seating) = (0, Vec::new(), Seating::new(lane));
    loop {
        ticket = seating.next_request(ticket);
        lane.read_request(ticket, &mut words);
        // SAFETY: the host's engine wrote the commands. A bad address faults in this process alone.
        let outcome = unsafe { executor.execute(&words) };
        crate::flush_stdout();
        lane.answer(ticket, &outcome);
        crate::calls::wake_host();
    }
}

/// A kernel gets at least the stack that it would have had in the program's own thread.
fn stack_size() -> usize {
    let room = getrlimit(Resource::As).current.map_or(1 << 30, |all| (all / 32).min(1 << 30));
    let own = getrlimit(Resource::Stack).current.unwrap_or(u64::MAX).min(room).max(16 << 20);
    let asked = std::env::var(mailbox::STACK_VARIABLE).ok().and_then(|bytes| bytes.parse().ok());
    own.max(asked.unwrap_or(0)) as usize
}

fn mailbox_file() -> BorrowedFd<'static> {
    // SAFETY: the host passed the descriptor, and it is never closed.
    unsafe { BorrowedFd::borrow_raw(mailbox::MAILBOX_FD) }
}

fn attach() -> Result<&'static Mailbox, String> {
    let _ = rustix::io::fcntl_setfd(mailbox_file(), rustix::io::FdFlags::CLOEXEC);
    let start = map(mailbox_file(), MAILBOX_ADDRESS, size_of::<Mailbox>() as u64, 0)?;
    // SAFETY: the mapping is page-aligned, of this size and never unmapped; every field is atomic.
    let mailbox = *MAILBOX.get_or_init(|| unsafe { &*start.cast() });
    if mailbox.version.load(Relaxed) != VERSION {
        return Err("the coprocessor's program is from another Ferry version; relink it".into());
    }
    let map_arena = |fd, [address, len]: &[AtomicU64; 2]| {
        // SAFETY: the host passed the descriptor for this one use.
        let file = unsafe { OwnedFd::from_raw_fd(fd) };
        map(file.as_fd(), address.load(Relaxed), len.load(Relaxed), 0)
    };
    map_arena(mailbox::HEAP_FD, &mailbox.heap)?;
    map_arena(mailbox::SHARED_FD, &mailbox.shared)?;
    Ok(mailbox)
}

fn map(file: BorrowedFd<'_>, address: u64, len: u64, offset: u64) -> Result<*mut c_void, String> {
    let flags = MapFlags::SHARED | MapFlags::NORESERVE | MapFlags::FIXED_NOREPLACE;
    let (access, len) = (ProtFlags::READ | ProtFlags::WRITE, len as usize);
    // SAFETY: the mapping replaces no other.
    let mapped = unsafe {
        mm::mmap(address as _, len, access, flags, file, offset)
            .and_then(|start| mm::madvise(start, len, Advice::LinuxDontDump).map(|()| start))
    };
    mapped.map_err(|error| format!("the coprocessor cannot map its memory: {error}"))
}

/// Ends a target that cannot go on. The host, if there is one, reports `message`.
pub fn fail(message: &str) -> ! {
    crate::flush_stdout();
    match MAILBOX.get() {
        Some(mailbox) => mailbox.last_words.message.set(message),
        None => eprintln!("ferry: error: {message}"),
    }
    // SAFETY: _exit has no preconditions.
    unsafe { libc::_exit(1) }
}

fn set_up_signals() {
    let orphaned = libc::SIGRTMAX();
    handle(orphaned, on_parent_thread_exit);
    for fault in faults::SIGNALS {
        handle(fault, faults::on_fault);
    }
    // SAFETY: these change only this process's own signal settings.
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, orphaned);
        // Sent to the whole process group, they are the host's to handle or die of.
        for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP, libc::SIGUSR1, libc::SIGUSR2] {
            libc::signal(signal, libc::SIG_IGN);
        }
    }
}

fn handle(signal: c_int, handler: extern "C" fn(c_int, &libc::siginfo_t, *mut c_void)) {
    // SAFETY: all zeros is a valid sigaction, and the handler has SA_SIGINFO's signature.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handler as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
        libc::sigaction(signal, &action, std::ptr::null_mut());
    }
}

/// Linux signals the exit of the parent thread, which need not be the end of the host.
extern "C" fn on_parent_thread_exit(_: c_int, _: &libc::siginfo_t, _: *mut c_void) {
    if !is_coprocessor() {
        // SAFETY: _exit is async-signal-safe.
        unsafe { libc::_exit(1) }
    }
}
