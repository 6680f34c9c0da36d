//! The server for calls from device code to the host. `docs/host-calls.md` is its manual.
//!
//! [`serve`] wraps a back end, so the server is the same for every device and every interface.

mod c_library;
mod callbacks;
mod channel;
mod clients;
pub mod emissary;
mod files;
mod memory;
mod port;
mod served;
mod server;

pub use c_library::{HostFunction, allow_function};
pub use callbacks::{Callback, register_callback};
use ferry_target_rt::calls::{LONGEST, format, message, print};
pub use port::{Fault, Port};
pub(crate) use served::serve;

/// Whether an image calls the host. Its constructors wait for [`crate::backend::Module::construct`].
pub fn has_client(image: &crate::Image) -> bool {
    image.symbols().any(|symbol| ferry_abi::rpc::is_client(symbol.name))
}

fn report(refusal: &str) {
    crate::output::flush_host();
    crate::output::print_line(&format!("ferry: error: {refusal}"));
}
