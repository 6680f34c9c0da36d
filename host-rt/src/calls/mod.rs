//! The server for calls from device code to the host.

use std::ffi::c_void;

use parking_lot::RwLock;

pub type Callback = unsafe extern "C" fn(*mut c_void, u32) -> u32;

static CALLBACKS: RwLock<Vec<Callback>> = RwLock::new(Vec::new());

/// Has `callback` see each port before the built-in handlers do. A duplicate is dropped.
pub fn register_callback(callback: Callback) {
    let mut all = CALLBACKS.write();
    if !all.iter().any(|known| std::ptr::fn_addr_eq(*known, callback)) {
        all.push(callback);
    }
}

/// Whether an image calls the host. Its constructors wait for [`crate::backend::Module::construct`].
pub fn has_client(image: &crate::Image) -> bool {
    image.symbols().any(|symbol| ferry_abi::rpc::is_client(symbol.name))
}
