//! What the client in `<ferry/rpc.h>` gets from a CPU device: ways to wait, to test memory and to
//! print. The host's server shares the decoding and the formatting.

pub mod format;
pub mod message;
pub mod print;
mod spool;

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

use ferry_abi::rpc::Client;
pub use spool::Spool;

use crate::signal::{Patience, Signal};

/// The most bytes of a string, a stream, or a buffer that only its kernel can reach.
pub const LONGEST: usize = 1 << 30;
/// Until then, the server is taken to be awake on another core.
const SPIN: Duration = Duration::from_micros(2);
/// Past this, a sleep and a wake-up add only a few percent.
const AWAKE: Duration = Duration::from_micros(500);
const LONGEST_NAP: Duration = Duration::from_millis(1);

/// Shared between a server and its clients.
#[repr(C)]
pub struct Doorbell {
    pub bell: Signal,
    /// The core on which the server last polled.
    pub seat: crate::mailbox::Seat,
    _gap: [std::sync::atomic::AtomicU32; 29],
    pub spool: Spool,
}

impl Doorbell {
    /// What must be zero at the start.
    pub const HEAD: usize = std::mem::offset_of!(Self, spool) + Spool::HEAD;

    pub extern "C" fn ring(&self) {
        self.bell.set(self.bell.get().wrapping_add(1));
    }
}

static DOORBELL: OnceLock<&Doorbell> = OnceLock::new();

/// The addresses for the client's weak imports.
pub fn binding(import: &CStr) -> Option<usize> {
    match import.to_bytes() {
        b"ferry_rpc_await" => Some(await_flag as *const () as usize),
        b"ferry_rpc_ring" => Some(Doorbell::ring as *const () as usize),
        b"ferry_rpc_print" => Some(spool::print as *const () as usize),
        b"ferry_rpc_reaches" => Some(is_accessible as *const () as usize),
        _ => None,
    }
}

/// Notes the doorbell of an image whose client the host has filled in.
pub fn connect(client: &Client) {
    if client.direct == 0 && client.doorbell != 0 {
        // SAFETY: a device has one doorbell, which lasts as long as it does.
        DOORBELL.get_or_init(|| unsafe { &*(client.doorbell as *const Doorbell) });
    }
}

/// Call it after answering the host, whose waiting thread may sleep on the doorbell.
pub fn wake_host() {
    DOORBELL.get().inspect(|doorbell| doorbell.ring());
}

/// How long to sleep after waiting this long for something that cannot wake the sleeper.
pub fn nap(waited: Duration) -> Duration {
    (waited / 16).min(LONGEST_NAP)
}

/// Polls until `done`, at a cost that falls as the wait grows. `remind` is called before each sleep.
pub fn wait_until(spin: Duration, mut done: impl FnMut() -> bool, remind: impl Fn()) {
    let start = Instant::now();
    if (Patience { spin, yielding: AWAKE }).poll(&mut done) {
        return;
    }
    while !done() {
        remind();
        std::thread::sleep(nap(start.elapsed()));
    }
}

/// Returns when the server's flag is `wanted`.
extern "C" fn await_flag(flag: &std::sync::atomic::AtomicU32, wanted: u32, doorbell: &Doorbell) {
    let done = || flag.load(std::sync::atomic::Ordering::Acquire) == wanted;
    let is_apart = keep_apart(doorbell);
    if is_apart && (Patience { spin: SPIN, ..Patience::NONE }).poll(done) {
        return;
    }
    doorbell.ring();
    wait_until(if is_apart { SPIN } else { Duration::ZERO }, done, || doorbell.ring());
}

/// Leaves the server's core, unless that was tried a moment ago: with a kernel thread on every
/// core, one of them has to share. Tells whether the two are apart.
fn keep_apart(doorbell: &Doorbell) -> bool {
    const RETRY: Duration = Duration::from_millis(5);
    const EVIDENCE: u32 = 16;
    thread_local!(static SHARED: Cell<(u32, Option<Instant>)> = const { Cell::new((0, None)) });
    if doorbell.seat.get() != crate::crew::core() {
        return true;
    }
    match SHARED.get() {
        (EVIDENCE.., moved) if moved.is_none_or(|moved| moved.elapsed() > RETRY) => {
            crate::crew::leave_core();
            SHARED.set((0, Some(Instant::now())));
        }
        (times, moved) => SHARED.set((times.saturating_add(1), moved)),
    }
    false
}

/// Whether this process can read, or also write, a range. It changes no byte.
pub extern "C" fn is_accessible(start: usize, len: usize, writes: bool) -> bool {
    fn advise(start: usize, end: usize, advice: i32) -> bool {
        let first = start & !4095;
        // SAFETY: both kinds of advice only fault pages in.
        unsafe { libc::madvise(first as *mut c_void, end - first, advice) == 0 }
    }
    // Linux before 5.14 can tell only whether the range is mapped.
    static KNOWS_ACCESS: LazyLock<bool> = LazyLock::new(|| {
        let own = &raw const DOORBELL as usize;
        advise(own, own + 1, libc::MADV_POPULATE_READ)
    });
    let advice = match (*KNOWS_ACCESS, writes) {
        (false, _) => libc::MADV_WILLNEED,
        (true, false) => libc::MADV_POPULATE_READ,
        (true, true) => libc::MADV_POPULATE_WRITE,
    };
    len == 0 || start.checked_add(len).is_some_and(|end| advise(start, end, advice))
}

#[test]
fn memory_is_told_from_holes_and_constants() {
    let own = [0_u8; 9000];
    assert!(is_accessible(own.as_ptr() as usize, own.len(), false));
    assert!(!is_accessible(64, 8, false) && !is_accessible(usize::MAX - 3, 8, false));
}
