//! The host's side of `<ferry/rpc.h>` and `<ferry/emissary.h>`.
//!
//! # Safety
//! A port or a call is the argument of a callback or handler that has not returned. Any other
//! pointer is null, or is what the header says it is.

use std::ffi::{CStr, c_char, c_int, c_void};

use ferry_abi::emissary::{ArgBuf, Argument, Continuation, Handler, REFUSED};
use ferry_abi::rpc::{Packet, RPC_ERROR, RPC_SUCCESS};
use ferry_host_rt::calls::emissary::{self, Turn};
use ferry_host_rt::calls::{self, Callback, Fault, HostFunction, Port};

use crate::boundary::report;

/// Zero, or -1 after saying what is wrong with a registration.
fn registered<F>(
    name: &str,
    function: Option<F>,
    add: impl FnOnce(F) -> Result<(), String>,
) -> c_int {
    let outcome = function.ok_or("the function is null".into()).and_then(add);
    outcome.map_err(|why| report(format!("{name}: {why}"))).map_or(-1, |()| 0)
}

#[unsafe(export_name = "ferry_api_ferry_rpc_register")]
extern "C" fn register_callback(callback: Option<Callback>) -> c_int {
    registered("ferry_rpc_register", callback, |callback| {
        calls::register_callback(callback);
        Ok(())
    })
}

#[unsafe(export_name = "ferry_api_ferry_rpc_allow")]
extern "C" fn allow_function(function: Option<HostFunction>) -> c_int {
    registered("ferry_rpc_allow", function, |function| {
        calls::allow_function(function);
        Ok(())
    })
}

#[unsafe(export_name = "ferry_api_ferry_emissary_register")]
extern "C" fn register_handler(family: u32, handler: Option<Handler>) -> c_int {
    registered("ferry_emissary_register", handler, |handler| {
        emissary::register_handler(family, handler)
    })
}

fn status(outcome: Result<(), Fault>) -> u32 {
    outcome.map_or(RPC_ERROR, |()| RPC_SUCCESS)
}

#[unsafe(export_name = "ferry_api_ferry_port_opcode")]
unsafe extern "C" fn opcode(port: *mut c_void) -> u32 {
    // SAFETY: the module's contract.
    unsafe { Port::from_raw(port) }.opcode()
}

#[unsafe(export_name = "ferry_api_ferry_port_mask")]
unsafe extern "C" fn mask(port: *mut c_void) -> u64 {
    // SAFETY: the module's contract.
    unsafe { Port::from_raw(port) }.mask()
}

#[unsafe(export_name = "ferry_api_ferry_port_receive")]
unsafe extern "C" fn receive(port: *mut c_void, packets: *mut Packet) -> u32 {
    // SAFETY: the module's contract: there is a packet for each lane.
    status(unsafe { Port::from_raw(port).receive(|lane, packet| packets.add(lane).write(packet)) })
}

#[unsafe(export_name = "ferry_api_ferry_port_send")]
unsafe extern "C" fn send(port: *mut c_void, packets: *const Packet) -> u32 {
    // SAFETY: as above.
    status(unsafe { Port::from_raw(port).send(|lane| packets.add(lane).read()) })
}

#[unsafe(export_name = "ferry_api_ferry_port_receive_bytes")]
unsafe extern "C" fn receive_bytes(port: *mut c_void, data: *mut *mut u8, sizes: *mut u64) -> u32 {
    // SAFETY: the module's contract: both arrays have an entry for each lane.
    unsafe {
        let Ok(all) = Port::from_raw(port).receive_bytes() else { return RPC_ERROR };
        for (lane, bytes) in all.into_iter().enumerate() {
            sizes.add(lane).write(bytes.len() as u64);
            // This library allocates with malloc, so the caller can free it.
            data.add(lane).write(if bytes.is_empty() {
                std::ptr::null_mut()
            } else {
                bytes.leak().as_mut_ptr()
            });
        }
    }
    RPC_SUCCESS
}

#[unsafe(export_name = "ferry_api_ferry_port_send_bytes")]
unsafe extern "C" fn send_bytes(
    port: *mut c_void,
    data: *const *const u8,
    sizes: *const u64,
) -> u32 {
    // SAFETY: as above; only the entries of lanes that take part are read.
    unsafe {
        let port = Port::from_raw(port);
        let mut all: Vec<&[u8]> = vec![&[]; port.width()];
        for lane in port.lanes().filter(|lane| *sizes.add(*lane) != 0) {
            all[lane] = std::slice::from_raw_parts(*data.add(lane), *sizes.add(lane) as usize);
        }
        status(port.send_bytes(&all))
    }
}

#[unsafe(export_name = "ferry_api_ferry_emissary_borrow")]
unsafe extern "C" fn borrow(call: *mut ArgBuf, address: u64, len: usize, access: u32) -> *mut u8 {
    // SAFETY: the module's contract.
    unsafe { Turn::from_raw(call) }.borrow(address, len, access).unwrap_or_default()
}

#[unsafe(export_name = "ferry_api_ferry_emissary_refuse")]
unsafe extern "C" fn refuse(call: *mut ArgBuf, why: *const c_char) -> u64 {
    // SAFETY: the module's contract.
    unsafe {
        let why = if why.is_null() { c"its handler gave no reason" } else { CStr::from_ptr(why) };
        Turn::from_raw(call).refuse(why.to_string_lossy().into());
    }
    REFUSED
}

#[unsafe(export_name = "ferry_api_ferry_emissary_defer")]
unsafe extern "C" fn defer(
    call: *mut ArgBuf,
    next: Option<Continuation>,
    state: *mut c_void,
) -> u64 {
    // SAFETY: the module's contract.
    let turn = unsafe { Turn::from_raw(call) };
    match next {
        Some(next) => turn.defer(next, state),
        None => turn.refuse("its handler deferred it to a null function".into()),
    }
    0
}

/// For device code that runs on the host. The header imports it weakly from whatever loads Ferry.
#[unsafe(no_mangle)]
unsafe extern "C" fn ferry_emissary_on_host(
    id: u64,
    arguments: *const Argument,
    count: u32,
) -> u64 {
    // SAFETY: the header has measured the strings.
    unsafe { emissary::serve_directly(std::ptr::null(), id, arguments, count) }
}
