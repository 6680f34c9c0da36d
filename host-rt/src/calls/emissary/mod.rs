//! Emissary: host calls by family and function number, with typed arguments.

mod call;
mod families;
mod reach;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::ffi::c_void;
use std::time::Duration;

use call::Call;
pub use call::Turn;
pub(super) use families::prints_plainly;
pub use families::register_handler;
use ferry_abi::emissary::Argument;
use ferry_abi::rpc::EMISSARY_BUFFER;
use ferry_target_rt::calls::wait_until;
use reach::Reach;

use super::server::Server;
use super::{Fault, Port};
use crate::with_spare;

/// The calls of one port's lanes. The port is answered when the last of them has ended.
#[derive(Default)]
pub struct Warp {
    calls: Vec<Call>,
    is_waiting: bool,
}

impl Warp {
    /// Whether a handler has put its call off.
    pub(super) fn is_waiting(&self) -> bool {
        self.is_waiting
    }

    pub(super) fn start(&mut self, server: &Server, port: &mut Port<'_>) -> Result<(), Fault> {
        self.calls.resize_with(port.width(), Call::default);
        let is_stream = port.opcode() == EMISSARY_BUFFER;
        let buffers = if is_stream { port.receive_bytes()? } else { Vec::new() };
        for lane in port.lanes() {
            let (call, mut reach) = (&mut self.calls[lane], Reach::through(server, port, lane));
            let decoded = match buffers.get(lane) {
                Some(buffer) => call.message.read_buffer(buffer),
                None => reach.read_message(&mut call.message),
            };
            call.start(decoded, reach);
        }
        self.answer_if_done(port)
    }

    pub(super) fn resume(&mut self, server: &Server, port: &mut Port<'_>) -> Result<(), Fault> {
        for (lane, call) in self.calls.iter_mut().enumerate() {
            call.resume(Reach::through(server, port, lane));
        }
        self.answer_if_done(port)
    }

    fn answer_if_done(&mut self, port: &mut Port<'_>) -> Result<(), Fault> {
        self.is_waiting = self.calls.iter().any(Call::is_waiting);
        if self.is_waiting { Ok(()) } else { port.answer(|lane| self.calls[lane].result) }
    }
}

thread_local!(static CALL: Cell<Option<Box<Call>>> = const { Cell::new(None) });

/// Serves a call from this process on the caller's own thread.
///
/// # Safety
/// `server` is a client's context, or null for code that runs on no device. There are `count`
/// arguments, and their strings can be read.
pub unsafe extern "C" fn serve_directly(
    server: *const c_void,
    id: u64,
    arguments: *const Argument,
    count: u32,
) -> u64 {
    // SAFETY: the caller's promise.
    let server = unsafe { server.cast::<Server>().as_ref() };
    with_spare(&CALL, |call| {
        // SAFETY: as above.
        let decoded = unsafe { call.message.read_own(id, arguments, count) };
        call.start(decoded, Reach::in_process(server));
        if call.is_waiting() {
            let has_ended = || {
                call.resume(Reach::in_process(server));
                !call.is_waiting()
            };
            wait_until(Duration::ZERO, has_ended, || ());
        }
        call.result
    })
}
