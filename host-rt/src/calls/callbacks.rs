//! The functions that see each port before the built-in handlers do.

use std::cell::RefCell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering};

use ferry_abi::rpc::RPC_UNHANDLED_OPCODE;
use parking_lot::ReentrantMutex;

use super::Port;

/// Gets a [`Port`] and the number of its lanes, and returns an `RPC_*` status.
pub type Callback = unsafe extern "C" fn(*mut c_void, u32) -> u32;

/// Held while they run: they are written for a server that has one thread.
static CALLBACKS: ReentrantMutex<RefCell<Vec<Callback>>> =
    ReentrantMutex::new(RefCell::new(Vec::new()));
static ANY: AtomicBool = AtomicBool::new(false);

/// Has `callback` see each port before the built-in handlers do. A duplicate is dropped.
pub fn register_callback(callback: Callback) {
    let all = CALLBACKS.lock();
    if !all.borrow().iter().any(|known| std::ptr::fn_addr_eq(*known, callback)) {
        all.borrow_mut().push(callback);
    }
    ANY.store(true, Ordering::Release);
}

/// The status of the first callback that does not pass.
pub fn offer(port: &mut Port<'_>) -> Option<u32> {
    let all = ANY.load(Ordering::Acquire).then(|| CALLBACKS.lock())?;
    let (lanes, port) = (port.width() as u32, std::ptr::from_mut(port).cast());
    (0..)
        .map_while(|index| all.borrow().get(index).copied())
        // SAFETY: whoever registered it promised that it takes a port.
        .map(|callback| unsafe { callback(port, lanes) })
        .find(|status| *status != RPC_UNHANDLED_OPCODE)
}
