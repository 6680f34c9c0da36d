//! Finds the clients in a loaded image, and tells each where its channel is.

use std::ffi::CStr;

use ferry_abi::emissary::Direct;
use ferry_abi::rpc::{
    CLIENT_OUTBOX_AT, CLIENT_VERSION, CLIENTS, Client, FERRY_CLIENT, FERRY_CLIENT_POINTER,
    LLVM_CLIENT, PORTS, PROCESS_SIZE, PROCESS_WITH_DOORBELL_SIZE,
};
use ferry_abi::transfer::Move;

use super::channel::{Channel, Dialect};
use super::server::{Server, Tenancy};
use crate::backend::{Module, Space};
use crate::{DeviceError, Image};

pub fn connect(
    server: &'static Server,
    image: &Image,
    module: &dyn Module,
) -> Result<Vec<Tenancy>, DeviceError> {
    let mut tenancies = Vec::new();
    for symbol in image.symbols() {
        if let Some(name) = CLIENTS.into_iter().find(|name| name.to_bytes() == symbol.name)
            && let Some(at) = module.global(name)?
        {
            tenancies.push(connect_one(server, name, at.0, symbol.size as usize)?);
        }
    }
    Ok(tenancies)
}

/// Nothing in a client carries a version, so its name and size have to tell.
fn connect_one(
    server: &'static Server,
    name: &CStr,
    mut at: u64,
    size: usize,
) -> Result<Tenancy, DeviceError> {
    let (dialect, sizes): (_, &[usize]) = match name {
        _ if name == FERRY_CLIENT => (Dialect::Ferry, &[size_of::<Client>()]),
        _ if name == FERRY_CLIENT_POINTER => (Dialect::Ferry, &[8]),
        _ if name == LLVM_CLIENT => (Dialect::Llvm, &[PROCESS_SIZE, PROCESS_WITH_DOORBELL_SIZE]),
        _ => (Dialect::Llvm19, &[8]),
    };
    if !sizes.contains(&size) {
        return Err(DeviceError::Failed(format!(
            "the image's client for host calls, {name:?}, has {size} bytes, a layout that Ferry \
             does not know; rebuild it with Ferry's headers or those of LLVM 19 to 22"
        )));
    }
    let tenancy = server.admit(dialect)?;
    if name == FERRY_CLIENT_POINTER {
        let pointer = at;
        at = server.backend.alloc(Space::Device, size_of::<Client>())?.0;
        transfer(server, pointer, &mut [at], true)?;
    } else if dialect == Dialect::Llvm19 {
        transfer(server, at, std::slice::from_mut(&mut at), false)?;
    }
    let mut words = match dialect {
        Dialect::Ferry => describe(server, tenancy.channel).to_vec(),
        _ => tenancy.channel.describe([0, CLIENT_OUTBOX_AT], size == PROCESS_WITH_DOORBELL_SIZE),
    };
    transfer(server, at, &mut words, true)?;
    Ok(tenancy)
}

fn describe(server: &'static Server, channel: &Channel) -> [u64; size_of::<Client>() / 8] {
    let direct: Direct = super::emissary::serve_directly;
    let client = Client {
        version: CLIENT_VERSION,
        lanes: channel.lanes as u32,
        buffer: channel.buffer,
        trays: channel.trays,
        tray_len: channel.tray_len as u64,
        doorbell: std::ptr::from_ref(server.doorbell()) as u64,
        direct: if server.is_in_process() { direct as usize as u64 } else { 0 },
        context: std::ptr::from_ref(server) as u64,
        states: [0; PORTS],
    };
    // SAFETY: the struct is integers with no padding.
    unsafe { std::mem::transmute(client) }
}

fn transfer(server: &Server, at: u64, words: &mut [u64], upload: bool) -> Result<(), DeviceError> {
    let len = size_of_val(words) as u64;
    server.backend.with_queue(true, &mut |queue| {
        let table = queue.staging().cast::<Move>().as_ptr();
        // SAFETY: the staging holds one move and a client, and `at` has room for the words.
        unsafe {
            let staged = std::slice::from_raw_parts_mut(table.add(1).cast::<u64>(), words.len());
            staged.copy_from_slice(words);
            let here = staged.as_mut_ptr() as u64;
            let (dst, src) = if upload { (at, here) } else { (here, at) };
            table.write(Move::contiguous(dst, src, len));
            queue.copy(&[*table], table as u64)?;
            queue.wait()?;
            words.copy_from_slice(staged);
        }
        Ok(())
    })
}
