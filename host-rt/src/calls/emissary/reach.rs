//! One caller's memory: in place, through the driver, or through the caller's own tray.

use std::cell::Cell;

use ferry_abi::emissary::{Head, order};
use ferry_target_rt::calls::is_accessible;

use crate::backend::Direction;
use crate::calls::memory::Route;
use crate::calls::message::Message;
use crate::calls::server::Server;
use crate::calls::{LONGEST, Port, report};
use crate::with_spare;

pub struct Reach<'a, 'b> {
    /// `None` for code that runs on no device.
    server: Option<&'a Server>,
    /// The port and the lane of a caller that takes orders.
    caller: Option<(&'a mut Port<'b>, usize)>,
}

#[derive(Default)]
struct TrayCopy(Vec<u8>);

thread_local!(static TRAY: Cell<Option<Box<TrayCopy>>> = const { Cell::new(None) });

fn outside(address: u64, len: usize) -> String {
    let advice = match address {
        0..4096 => "it is a null pointer",
        _ if is_accessible(address as usize, 1, false) => {
            "that is a host address, or the buffer is too short; map the data"
        }
        _ => "check the pointer and the count",
    };
    format!("the {len} bytes at {address:#x} are not device memory that the call can use: {advice}")
}

impl<'a, 'b> Reach<'a, 'b> {
    pub fn through(server: &'a Server, port: &'a mut Port<'b>, lane: usize) -> Self {
        let takes_orders =
            port.opcode() == ferry_abi::rpc::EMISSARY_TRAY && !port.tray(lane).is_empty();
        Self { server: Some(server), caller: takes_orders.then_some((port, lane)) }
    }

    pub fn in_process(server: Option<&'a Server>) -> Self {
        Self { server, caller: None }
    }

    pub fn refuse(&self, refusal: &str) {
        self.server.map_or_else(|| report(refusal), |server| server.refuse(refusal));
    }

    pub fn read_message(&mut self, message: &mut Message) -> Result<(), String> {
        let tray = self.caller.as_ref().map(|(port, lane)| port.tray(*lane));
        with_spare(&TRAY, |TrayCopy(copy)| {
            copy.clear();
            if let Some(tray) = tray {
                // SAFETY: a tray is aligned and longer than a head. Its bytes are only copied.
                copy.extend_from_slice(unsafe {
                    let len = tray.cast::<Head>().read_volatile().len as usize;
                    std::slice::from_raw_parts(tray.cast(), len.min(tray.len()))
                });
            }
            message.read_tray(copy, |address, to| self.copy(address, to, Direction::Download))
        })
    }

    fn route(&self, address: u64, len: usize, writes: bool) -> Result<Route, String> {
        let here =
            || is_accessible(address as usize, len, writes).then_some(Route::Here(address as _));
        let route =
            self.server.map_or_else(here, |server| server.memory.route(address, len, writes));
        match route.ok_or_else(|| outside(address, len))? {
            Route::Driver { is_short: true } if self.caller.is_some() => Ok(Route::Kernel),
            Route::Kernel if len > LONGEST => Err(format!(
                "the {len} bytes at {address:#x} are not in mapped device memory, and the limit for \
                 other buffers is 1 GiB; check the count, or map the data"
            )),
            route => Ok(route),
        }
    }

    /// Where the host has a range of the device's memory, if it needs no copy.
    pub fn in_place(
        &self,
        address: u64,
        len: usize,
        writes: bool,
    ) -> Result<Option<*mut u8>, String> {
        let route = self.route(address, len, writes)?;
        Ok(if let Route::Here(start) = route { Some(start) } else { None })
    }

    pub fn copy(
        &mut self,
        address: u64,
        bytes: &mut [u8],
        direction: Direction,
    ) -> Result<(), String> {
        let (len, is_upload) = (bytes.len(), direction == Direction::Upload);
        // SAFETY: `other` is a tray or a checked range, with room for all of `own`.
        let exchange = |own: &mut [u8], other: *mut u8| unsafe {
            match is_upload {
                true => other.copy_from_nonoverlapping(own.as_ptr(), own.len()),
                false => other.copy_to_nonoverlapping(own.as_mut_ptr(), own.len()),
            }
        };
        match (self.route(address, len, is_upload)?, self.server, &mut self.caller) {
            (Route::Here(start), ..) => exchange(bytes, start),
            (Route::Driver { .. }, Some(server), _) => {
                server.memory.copy(address, bytes, direction).map_err(|error| error.to_string())?;
            }
            (_, _, Some((port, lane))) => {
                let (tray, what) =
                    (port.tray(*lane), if is_upload { order::STORE } else { order::LOAD });
                for (at, piece) in (address..).step_by(tray.len()).zip(bytes.chunks_mut(tray.len()))
                {
                    if is_upload {
                        exchange(piece, tray.cast());
                    }
                    let mut obeyed = false;
                    let order = |to| if to == *lane { what } else { order::WAIT };
                    port.send(|to| [at, order(to), piece.len() as u64, 0, 0, 0, 0, 0])
                        .and_then(|()| {
                            port.receive(|from, packet| obeyed |= from == *lane && packet[0] != 0)
                        })
                        .map_err(|fault| fault.to_string())?;
                    if !obeyed {
                        return Err(outside(address, len));
                    }
                    if !is_upload {
                        exchange(piece, tray.cast());
                    }
                }
            }
            _ => return Err(outside(address, len)),
        }
        Ok(())
    }
}
