//! Maps of buffers.

use std::ffi::c_uint;
use std::ops::Range;

use ferry_host_rt::direct::{Access, RawMapping};

use super::buffer::BUFFERS;
use super::queues::QUEUES;
use super::status::{Out, Result, Status, give, invalid};
use crate::handles::Handle;

const READ: c_uint = 1;
const WRITE: c_uint = 2;
const OVERWRITE: c_uint = 4;

pub struct Map {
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

entry_points! {
    "ferry_api_ferry_map"
    fn map(
        queue: Handle, buffer: Handle, flags: c_uint, offset: usize, size: usize, out: Out<*mut u8>,
    ) {
        let (queue, buffer) = (QUEUES.get(queue)?, BUFFERS.get(buffer)?);
        let (view, access) = (buffer.range_on(&queue, offset, size)?, access(flags)?);
        buffer.require_host_access(flags & READ != 0, flags & !READ != 0)?;
        let addresses = view.address().0..view.address().plus(size).0;
        let mut maps = buffer.whole.maps.lock();
        let clashes = |other: &Map| {
            other.mapping.access() != Access::Read
                && other.addresses.start < addresses.end
                && addresses.start < other.addresses.end
        };
        if access != Access::Read && maps.iter().any(clashes) {
            let why = "a part of the range is mapped for writing already; unmap that first";
            return Err(Status::InvalidOperation.because(why));
        }
        give(out, || {
            let mapping = queue.start_map(view, access)?;
            let pointer = mapping.as_ptr();
            maps.push(Map { mapping, addresses });
            Ok(pointer)
        })
    }

    "ferry_api_ferry_unmap" fn unmap(queue: Handle, buffer: Handle, pointer: *mut u8) {
        let (queue, buffer) = (QUEUES.get(queue)?, BUFFERS.get(buffer)?);
        let view = buffer.on(&queue)?;
        let mut maps = buffer.whole.maps.lock();
        let refuse = || invalid(format!("{pointer:p} is not a map of this buffer, or is unmapped"));
        let index = maps.iter().rposition(|map| map.mapping.as_ptr() == pointer).ok_or_else(refuse)?;
        let Map { mapping, addresses } = &maps[index];
        let [start, end] = [addresses.start, addresses.end]
            .map(|addr| addr.wrapping_sub(view.address().0) as usize);
        queue.start_unmap(view.slice(start..end).map_err(|_| refuse())?, mapping)?;
        maps.remove(index);
        Ok(())
    }
}
