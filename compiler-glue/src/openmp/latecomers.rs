//! Regions that other threads start while `exit` is already unregistering their program.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use ferry_host_rt::{HostAddr, Program};
use parking_lot::Mutex;

/// The regions of the programs that have gone, with the thread that unregistered each.
static GONE: Mutex<BTreeMap<HostAddr, i32>> = Mutex::new(BTreeMap::new());

/// The thread that has unregistered the last program, or zero.
static LAST_OUT: AtomicI32 = AtomicI32::new(0);

fn own_thread() -> i32 {
    // SAFETY: it takes no arguments.
    unsafe { libc::syscall(libc::SYS_gettid) as i32 }
}

pub fn note_arrival(program: &Program) {
    LAST_OUT.store(0, Relaxed);
    GONE.lock().retain(|region, _| !program.kernels.contains_key(region));
}

pub fn note_departure(program: &Program) {
    let thread = own_thread();
    GONE.lock().extend(program.kernels.keys().map(|region| (*region, thread)));
}

pub fn note_that_all_have_gone() {
    LAST_OUT.store(own_thread(), Relaxed);
}

/// Whether another thread may be ending libomp, which aborts if it is called after that.
#[inline]
pub fn is_too_late() -> bool {
    let last = LAST_OUT.load(Relaxed);
    last != 0 && last != own_thread()
}

/// Tells whether a region that has failed is one of them, and is to be dropped. Only a `nowait`
/// one is, since libomp waits for those at its own end. Any other stands still until the end.
#[cold]
pub fn turn_away(region: HostAddr, is_nowait: bool) -> bool {
    let is_late = GONE.lock().get(&region).is_some_and(|thread| *thread != own_thread());
    if is_late && !is_nowait {
        loop {
            std::thread::park();
        }
    }
    is_late
}
