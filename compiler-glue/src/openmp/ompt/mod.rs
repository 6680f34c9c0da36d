//! OMPT. The program's OpenMP runtime starts the tool, and hands its target callbacks over.

mod events;
mod tool;

use std::ffi::c_int;
use std::sync::{Once, OnceLock};

use events::Events;
use ferry_host_rt::observe;
use ferry_target_rt::find_function;
use tool::{Data, Lookup, Start, Tool};

static EVENTS: OnceLock<Events> = OnceLock::new();

/// Call it before a device is used. It cannot be done while the devices are chosen, since libomp
/// asks for their number when it starts a tool.
#[inline]
pub fn connect() {
    static CONNECTED: Once = Once::new();
    static START: Start = Start { initialize: Some(initialize), finalize: None, data: 0 };
    // SAFETY: the type is libomp's, which only reads the structure.
    CONNECTED.call_once(|| unsafe {
        find_function::<unsafe extern "C" fn(&'static Start)>(c"ompt_libomp_connect")
            .inspect(|connect| connect(&START));
    });
}

/// libomp calls it only if a tool is active.
unsafe extern "C" fn initialize(lookup: Lookup, _: c_int, _: *mut Data) -> c_int {
    // SAFETY: libomp has passed it.
    if let Some(tool) = unsafe { Tool::new(lookup) }.filter(Tool::watches_devices) {
        observe::attach(EVENTS.get_or_init(|| Events::new(tool)));
    }
    0
}

/// For when the last program has gone, which is before libomp finalises the tool.
pub fn finalize_devices() {
    EVENTS.get().inspect(|events| observe::unobserved(|| events.finalize_devices()));
}

/// Passes the tool's callbacks on to a plugin, as in LLVM 19.
///
/// # Safety
/// `plugin` is null or valid.
#[unsafe(export_name = "ferry_openmp_ompt_libomptarget_connect")]
pub unsafe extern "C" fn connect_plugin(plugin: Option<&Start>) {
    connect();
    if let (Some(events), Some(start)) = (EVENTS.get(), plugin.and_then(|one| one.initialize)) {
        // SAFETY: the caller's promise.
        unsafe { start(events.tool.lookup(), 0, std::ptr::null_mut()) };
    }
}
