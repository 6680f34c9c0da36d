//! Buffers: a range of an allocation or of a global, and what the host may do with it.

use std::ffi::c_uint;
use std::ops::Range;
use std::sync::Arc;

use ferry_host_rt::Bytes;
use ferry_host_rt::direct::{self, Global, Queue, Space, View};
use parking_lot::Mutex;

use super::devices::device;
use super::maps::Maps;
use super::status::{Kind, Out, Result, Status, give, invalid};
use crate::handles::Handle;

const PINNED: c_uint = 1 << 4;
const HOST_WRITE_ONLY: c_uint = 1 << 7;
const HOST_READ_ONLY: c_uint = 1 << 8;
const HOST_NO_ACCESS: c_uint = 1 << 9;

pub static BUFFERS: Kind<Buffer> = Kind::new("buffer", Status::InvalidBuffer);

pub enum Memory {
    Own(direct::Buffer<u8>),
    Global(Global<u8>),
}

/// What a buffer shares with its parts.
pub struct Whole {
    memory: Memory,
    flags: c_uint,
    pub maps: Mutex<Maps>,
}

pub struct Buffer {
    pub whole: Arc<Whole>,
    range: Range<usize>,
}

impl Memory {
    fn view(&self) -> View<'_, u8> {
        match self {
            Self::Own(buffer) => buffer.view(),
            Self::Global(global) => global.view(),
        }
    }
}

impl Buffer {
    pub fn new(memory: Memory, flags: c_uint) -> Self {
        let range = 0..memory.view().len();
        Self { whole: Arc::new(Whole { memory, flags, maps: Mutex::default() }), range }
    }

    pub fn view(&self) -> View<'_, u8> {
        self.whole.memory.view().slice(self.range.clone()).expect("a part lies in its whole")
    }

    /// The whole buffer, for an operation on this queue.
    pub fn on(&self, queue: &Queue) -> Result<View<'_, u8>> {
        let view = self.view();
        queue.require_own_view(&view)?;
        Ok(view)
    }

    pub fn range_on(&self, queue: &Queue, offset: usize, size: usize) -> Result<View<'_, u8>> {
        range(self.on(queue)?, offset, size)
    }

    pub fn require_host_access(&self, reads: bool, writes: bool) -> Result {
        let refuse = |flag| {
            let why = format!("the buffer was created with FERRY_BUFFER_HOST_{flag}");
            Err(Status::InvalidOperation.because(why))
        };
        match self.whole.flags & !PINNED {
            HOST_NO_ACCESS if reads || writes => refuse("NO_ACCESS"),
            HOST_WRITE_ONLY if reads => refuse("WRITE_ONLY"),
            HOST_READ_ONLY if writes => refuse("READ_ONLY"),
            _ => Ok(()),
        }
    }
}

pub fn range(view: View<'_, u8>, offset: usize, size: usize) -> Result<View<'_, u8>> {
    if size == 0 {
        return Err(invalid("the size is 0"));
    }
    Ok(view.slice(offset..offset.saturating_add(size))?)
}

pub fn allocate(owner: Handle, space: Space, size: usize) -> Result<direct::Buffer<u8>> {
    let device = device(owner)?;
    if size == 0 || (space == Space::Device && size as u64 > device.info().memory) {
        let most = Bytes(device.info().memory);
        let why = format!("{size} bytes were asked for; {device} can hold from 1 to {most}");
        return Err(Status::InvalidBufferSize.because(why));
    }
    Ok(direct::Buffer::new(device, space, size)?)
}

unsafe fn create(owner: Handle, flags: c_uint, size: usize, contents: *const u8) -> Result<Buffer> {
    if ![0, HOST_WRITE_ONLY, HOST_READ_ONLY, HOST_NO_ACCESS].contains(&(flags & !PINNED)) {
        return Err(invalid(format!("the flags {flags:#x} are unknown, or exclude each other")));
    }
    let memory =
        allocate(owner, if flags & PINNED == 0 { Space::Device } else { Space::Host }, size)?;
    if !contents.is_null() {
        // SAFETY: the contents have the buffer's size.
        direct::copy(memory.view(), unsafe { View::of_host(contents, size) })?;
    }
    Ok(Buffer::new(Memory::Own(memory), flags))
}

entry_points! {
    "ferry_api_ferry_buffer_create"
    fn buffer_create(owner: Handle, flags: c_uint, size: usize, from: *const u8, out: Out<Handle>) {
        // SAFETY: the header's rules.
        give(out, || Ok(BUFFERS.add(unsafe { create(owner, flags, size, from) }?)))
    }

    "ferry_api_ferry_buffer_part"
    fn buffer_part(parent: Handle, offset: usize, size: usize, out: Out<Handle>) {
        let parent = BUFFERS.get(parent)?;
        range(parent.view(), offset, size)?;
        let (whole, start) = (parent.whole.clone(), parent.range.start + offset);
        give(out, || Ok(BUFFERS.add(Buffer { whole, range: start..start + size })))
    }

    "ferry_api_ferry_buffer_release" fn buffer_release(buffer: Handle) {
        BUFFERS.release(buffer)
    }

    "ferry_api_ferry_buffer_describe"
    fn buffer_describe(buffer: Handle, address: Out<u64>, size: Out<usize>) {
        let buffer = BUFFERS.get(buffer)?;
        address.map(|address| address.write(buffer.view().address().0));
        size.map(|size| size.write(buffer.range.len()));
        Ok(())
    }
}
