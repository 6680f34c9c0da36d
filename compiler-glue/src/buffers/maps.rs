//! Maps of buffers.

use std::collections::BTreeMap;
use std::ffi::c_uint;
use std::ops::Range;

use ferry_host_rt::direct::{Access, Queue, RawMapping, View};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::buffer::BUFFERS;
use super::queues::QUEUES;
use super::status::{Out, Result, Status, give, invalid};
use crate::handles::Handle;

const READ: c_uint = 1;
const WRITE: c_uint = 2;
const OVERWRITE: c_uint = 4;

#[derive(Default)]
pub struct Maps {
    /// Maps for reading can have the same pointer.
    by_pointer: FxHashMap<usize, SmallVec<[Map; 1]>>,
    /// Where each range that is mapped for writing starts and ends.
    written: BTreeMap<u64, u64>,
}

struct Map {
    mapping: RawMapping<u8>,
    addresses: Range<u64>,
}

fn access(flags: c_uint) -> Result<Access> {
    match flags {
        READ => Ok(Access::Read),
        OVERWRITE => Ok(Access::Overwrite),
        _ if flags & !(READ | WRITE) == 0 => Ok(Access::ReadWrite),
        _ => Err(invalid(format!("the flags {flags:#x} are unknown, or exclude each other"))),
    }
}

impl Maps {
    fn add(&mut self, queue: &Queue, view: View<u8>, access: Access) -> Result<*mut u8> {
        let addresses = view.address().0..view.address().plus(view.len()).0;
        let last_before = self.written.range(..addresses.end).next_back();
        if access != Access::Read && last_before.is_some_and(|(_, end)| *end > addresses.start) {
            let why = "a part of the range is mapped for writing already; unmap that first";
            return Err(Status::InvalidOperation.because(why));
        }
        let mapping = queue.start_map(view, access)?;
        if access != Access::Read {
            self.written.insert(addresses.start, addresses.end);
        }
        let pointer = mapping.as_ptr();
        self.by_pointer.entry(pointer as usize).or_default().push(Map { mapping, addresses });
        Ok(pointer)
    }

    fn remove(&mut self, queue: &Queue, buffer: View<u8>, pointer: usize) -> Result {
        let refuse =
            || invalid(format!("{pointer:#x} is not a map of this buffer, or is unmapped"));
        let alike = self.by_pointer.get_mut(&pointer).ok_or_else(refuse)?;
        let Map { mapping, addresses } = alike.last().ok_or_else(refuse)?;
        let offset = |addr: u64| addr.wrapping_sub(buffer.address().0) as usize;
        let view = buffer.slice(offset(addresses.start)..offset(addresses.end));
        queue.start_unmap(view.map_err(|_| refuse())?, mapping)?;
        if mapping.access() != Access::Read {
            self.written.remove(&addresses.start);
        }
        alike.pop();
        if alike.is_empty() {
            self.by_pointer.remove(&pointer);
        }
        Ok(())
    }
}

entry_points! {
    "ferry_api_ferry_map"
    fn map(
        queue: Handle, buffer: Handle, flags: c_uint, offset: usize, size: usize, out: Out<*mut u8>,
    ) {
        let (queue, buffer) = (QUEUES.get(queue)?, BUFFERS.get(buffer)?);
        let (view, access) = (buffer.range_on(&queue, offset, size)?, access(flags)?);
        buffer.require_host_access(flags & READ != 0, access != Access::Read)?;
        give(out, || buffer.whole.maps.lock().add(&queue, view, access))
    }

    "ferry_api_ferry_unmap" fn unmap(queue: Handle, buffer: Handle, pointer: usize) {
        let (queue, buffer) = (QUEUES.get(queue)?, BUFFERS.get(buffer)?);
        buffer.whole.maps.lock().remove(&queue, buffer.on(&queue)?, pointer)
    }
}
