//! What a worker thread is given: its cores, its stack and its signal mask.

use std::ffi::c_void;
use std::sync::{LazyLock, OnceLock};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

const LEAST_STACK: usize = 8 << 20;

/// With any of these, the host's OpenMP runtime pins the threads that call us to one core each.
const PINNING: [&str; 4] = ["OMP_PROC_BIND", "OMP_PLACES", "KMP_AFFINITY", "GOMP_CPU_AFFINITY"];

static MASK_AT_START: OnceLock<Option<CpuSet>> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static REMEMBER_MASK: extern "C" fn() = {
    extern "C" fn remember() {
        MASK_AT_START.get_or_init(|| sched_getaffinity(None).ok());
    }
    remember
};

static MASK: LazyLock<Option<CpuSet>> = LazyLock::new(|| {
    let pinned = PINNING.iter().any(|name| std::env::var_os(name).is_some());
    let at_start = MASK_AT_START.get().copied().flatten().filter(|_| pinned);
    at_start.or_else(|| sched_getaffinity(None).ok())
});

/// The number of cores that this process may use.
pub fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| match *MASK {
        Some(mask) => mask.count().max(1) as usize,
        None => std::thread::available_parallelism().map_or(1, usize::from),
    });
    *CORES
}

/// Runs `start` on all of [`cores`], so that a process that it starts inherits those, and not the
/// one core to which the program's OpenMP runtime may have bound the caller.
pub fn unpinned<T>(start: impl FnOnce() -> T) -> T {
    let (Ok(own), Some(all)) = (sched_getaffinity(None), &*MASK) else { return start() };
    let _ = sched_setaffinity(None, all);
    let started = start();
    let _ = sched_setaffinity(None, &own);
    started
}

/// The core that the caller is on.
pub fn core() -> u32 {
    // SAFETY: it takes no arguments.
    unsafe { libc::sched_getcpu() as u32 }
}

/// Moves the caller to another of [`cores`], if there is one, without binding it there.
pub fn leave_core() {
    visit(|mask| mask.unset(core() as usize % CpuSet::MAX_CPU));
}

/// Moves the caller to a core if it is one of [`cores`], without binding it there.
pub fn move_to(core: u32) {
    let core = core as usize % CpuSet::MAX_CPU;
    visit(|mask| {
        if mask.is_set(core) {
            mask.clear();
            mask.set(core);
        }
    });
}

fn visit(narrow: impl FnOnce(&mut CpuSet)) {
    if let Some(all) = &*MASK {
        let mut some = *all;
        narrow(&mut some);
        let _ = sched_setaffinity(None, &some).and_then(|()| sched_setaffinity(None, all));
    }
}

/// A thread that never ends.
#[derive(Clone, Copy)]
pub struct Thread(libc::pthread_t);

impl Thread {
    /// Not a thread of `std`, which starts by waiting for the loader's lock. A library's constructor
    /// holds that, and may run a region.
    ///
    /// # Safety
    /// `body` may be called with `argument` on another thread, and does not return.
    pub unsafe fn spawn(
        body: extern "C" fn(*mut c_void) -> *mut c_void,
        argument: *mut c_void,
    ) -> Option<Self> {
        let asked = std::env::var("OMP_STACKSIZE").ok().and_then(|text| parse_stack_size(&text));
        // SAFETY: the attributes are initialised first; the rest is the caller's promise.
        let thread = with_signals_blocked(|| unsafe {
            let (mut thread, mut attributes) = (0, std::mem::zeroed());
            libc::pthread_attr_init(&mut attributes);
            libc::pthread_attr_setstacksize(&mut attributes, asked.unwrap_or(0).max(LEAST_STACK));
            let code = libc::pthread_create(&mut thread, &attributes, body, argument);
            libc::pthread_attr_destroy(&mut attributes);
            (code == 0).then_some(Self(thread))
        })?;
        thread.keep_off(None);
        Some(thread)
    }

    /// Lets the thread run on all of [`cores`] but `core`.
    pub fn keep_off(self, core: Option<u32>) {
        let Some(mut mask) = *MASK else { return };
        if let Some(core) = core.filter(|&core| (core as usize) < CpuSet::MAX_CPU) {
            mask.unset(core as usize);
        }
        // SAFETY: the thread is alive, and a `CpuSet` is the kernel's bit mask.
        unsafe {
            libc::pthread_setaffinity_np(self.0, size_of::<CpuSet>(), (&raw const mask).cast())
        };
    }
}

/// A thread started by `start` inherits the mask, so the program's own threads get its signals.
fn with_signals_blocked<T>(start: impl FnOnce() -> T) -> T {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGPROF, SIGSEGV, SIGSYS, SIGTRAP};
    let own = [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGPROF, SIGSEGV, SIGSYS, SIGTRAP];
    crate::signal::with_mask(!own.iter().map(|signal| 1 << (signal - 1)).sum::<u64>(), start)
}

/// Reads `OMP_STACKSIZE`, whose unit is KiB unless it names another.
fn parse_stack_size(text: &str) -> Option<usize> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.trim() {
        "b" => 0,
        "" | "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        _ => return None,
    };
    number.parse::<usize>().ok()?.checked_mul(1 << shift)
}

#[test]
fn stack_sizes_are_read_as_people_write_them() {
    let sizes = ["512", " 64 M ", "1g", "2GB", "100B", "big", ""].map(parse_stack_size);
    let bytes = [Some(512 << 10), Some(64 << 20), Some(1 << 30), Some(2 << 30), Some(100)];
    assert_eq!(sizes[..5], bytes);
    assert_eq!(sizes[5..], [None, None]);
}
