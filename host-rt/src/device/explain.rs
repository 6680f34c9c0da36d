//! Turns a back end's error into one that names the variable at fault.

use std::cmp::Reverse;

use super::{Device, Started};
use crate::table::Entry;
use crate::{Bytes, DeviceError, Error, HostAddr, Item, MapFlags, Named};

/// An access this far past a pointer is still taken to be through that pointer.
const REACH: usize = 1 << 30;
/// How many mappings a message about memory names.
const LARGEST: usize = 3;

impl Device {
    /// The error for `len` bytes that cannot be had. The table is not locked.
    #[cold]
    pub(super) fn out_of_memory(&self, started: &Started, what: String, len: usize) -> Error {
        let (device, free) = (self.to_string(), started.backend.free_memory());
        let mut detail = self.describe_mappings(&what);
        if !self.info().kind.is_gpu() {
            let limit = rustix::process::getrlimit(rustix::process::Resource::As).current;
            let note = |all| {
                format!("; `ulimit -v` allows the program and the device {} in all", Bytes(all))
            };
            detail.extend(limit.map(note));
        }
        Error::OutOfMemory { device, what, len, free, detail }
    }

    fn describe_mappings(&self, refused: &str) -> String {
        let table = self.table.lock();
        let (mut count, mut bytes, mut largest) = (0, 0, Vec::new());
        // One without an address is of a construct that is still being placed.
        let is_refused =
            |entry: &&Entry| entry.device.0 == 0 && entry.named().to_string() == refused;
        for entry in table.mappings().filter(|entry| !is_refused(entry)) {
            (count, bytes) = (count + 1, bytes + entry.len as u64);
            largest.push(entry);
            largest.sort_by_key(|entry| Reverse(entry.len));
            largest.truncate(LARGEST);
        }
        let names: Vec<String> = largest.iter().map(|entry| entry.named().to_string()).collect();
        let (names, bytes, all) = (names.join(", "), Bytes(bytes), Bytes(self.info().memory));
        match count {
            0 => format!(" of {all}, with nothing else mapped"),
            1 => format!(" of {all}; its one live mapping is {names}"),
            _ => format!(
                " of {all}; its {count} live mappings take {bytes}, and the largest are {names}"
            ),
        }
    }

    #[cold]
    pub(super) fn explain(&self, error: DeviceError, items: &[Item]) -> Error {
        match error {
            DeviceError::Lost { mut reason, address } => {
                if let Some(address) = address {
                    reason += &self.explain_address(HostAddr(address as usize), items);
                }
                Error::Lost { device: self.to_string(), reason }
            }
            other => Error::Other(format!("{self}: {other}")),
        }
    }

    fn explain_address(&self, address: HostAddr, items: &[Item]) -> String {
        if address.0 < 4096 {
            return "; it used a null pointer".into();
        }
        if let Some(entry) = self.table.lock().lookup(address) {
            return format!(
                "; that is the host's copy of {}, reached through a pointer that was not \
                 translated; name that pointer in a map clause, as in map(s.p[0:n])",
                entry.named()
            );
        }
        if !is_host_memory(address) {
            return String::new();
        }
        let leads_there = |item: &&Item| {
            let untranslated = item.device.0 == item.base.0 as u64 && !item.has(MapFlags::ATTACH);
            untranslated && address.0.wrapping_sub(item.base.0) < REACH
        };
        let through = items.iter().filter(leads_there).max_by_key(|item| item.base);
        let through = through
            .map(|item| format!(", reached through {}", Named { len: 0, ..Named::of(item) }));
        format!(
            "; that is a host address that is not mapped{}; map the data, as in map(p[0:n])",
            through.unwrap_or_default()
        )
    }
}

fn is_host_memory(address: HostAddr) -> bool {
    let page = HostAddr(address.0 & !4095).as_ptr();
    // SAFETY: mincore only reads the page tables, and writes one byte.
    unsafe { libc::mincore(page, 1, &mut 0) == 0 }
}
