//! `olInit` and `olShutDown`, which count their callers.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use ferry_abi::liboffload::Code;
use parking_lot::Mutex;

use super::failure::{Result, fail};
use super::{devices, memory, programs, queues};

static USERS: Mutex<usize> = Mutex::new(0);
static IS_OPEN: AtomicBool = AtomicBool::new(false);
static IS_TRACED: AtomicBool = AtomicBool::new(false);
static IS_TRUSTING: AtomicBool = AtomicBool::new(false);

pub fn check() -> Result {
    if IS_OPEN.load(Acquire) { Ok(()) } else { Err(fail(Code::UNINITIALIZED, "call olInit first")) }
}

pub fn is_traced() -> bool {
    IS_TRACED.load(Relaxed)
}

/// Whether an address that liboffload did not give out may be taken for device memory.
pub fn is_trusting() -> bool {
    IS_TRUSTING.load(Relaxed)
}

pub fn enter() -> Result {
    let mut users = USERS.lock();
    if *users == 0 {
        // As in LLVM, any value turns them on.
        let is_set = |name| std::env::var_os(name).is_some();
        IS_TRACED.store(is_set("OFFLOAD_TRACE"), Relaxed);
        IS_TRUSTING.store(is_set("OFFLOAD_DISABLE_VALIDATION"), Relaxed);
        devices::find()?;
        IS_OPEN.store(true, Release);
    }
    *users += 1;
    Ok(())
}

/// The last user's call waits for all queued work, and releases all that was not destroyed.
pub fn leave() -> Result {
    let mut users = USERS.lock();
    check()?;
    *users -= 1;
    if *users > 0 {
        return Ok(());
    }
    IS_OPEN.store(false, Release);
    let finished = queues::close();
    programs::close();
    let unlocked = memory::close();
    ferry_host_rt::direct::reclaim();
    finished.and(unlocked)
}
