//! The memory that the server shares with one client of one image.
//!
//! Device code can overwrite all of it, so what is read from it is copied first and checked after.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use ferry_abi::rpc::{
    CLIENT_OUTBOX_AT, DOORBELL_SIZE, HEADERS_AT, Header, LIBC_BASE, PACKETS_AT, PORTS,
    PROCESS_WITH_DOORBELL_SIZE, Packet,
};
use parking_lot::Mutex;

use super::emissary::Warp;
use crate::backend::{Backend, Space};
use crate::{DeviceError, settings};

/// The flags that are compared at once: one cache line of each side.
const GROUP: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Ferry,
    Llvm,
    /// Its opcodes have 16 bits and no prefix.
    Llvm19,
}

/// It is never freed, since other threads may be polling it. A later image takes it over.
pub struct Channel {
    pub dialect: Dialect,
    pub lanes: usize,
    pub buffer: u64,
    pub trays: u64,
    pub tray_len: usize,
    pub is_taken: AtomicBool,
    /// The lock of each port, with its calls that have been put off.
    pub ports: Box<[Mutex<Warp>]>,
    pub next: OnceLock<&'static Channel>,
    /// The `rpc::Process` that callbacks see.
    process: [AtomicU64; PROCESS_WITH_DOORBELL_SIZE / 8],
}

impl Channel {
    pub fn new(
        backend: &dyn Backend,
        dialect: Dialect,
        lanes: usize,
        tray_len: usize,
    ) -> Result<Self, DeviceError> {
        let expected = "22, or doorbell for callbacks built on a later rpc.h";
        let with_doorbell = settings::read("FERRY_RPC_LAYOUT", expected, |text| match text {
            "19" | "20" | "21" | "22" => Some(false),
            "doorbell" => Some(true),
            _ => None,
        })?;
        let trays_at = PACKETS_AT + PORTS * lanes * size_of::<Packet>();
        let start =
            backend.alloc(Space::Host, DOORBELL_SIZE + trays_at + PORTS * lanes * tray_len)?;
        // SAFETY: the allocation is new and larger than this.
        unsafe { (start.0 as *mut u8).write_bytes(0, DOORBELL_SIZE + PACKETS_AT) };
        let buffer = start.0 + DOORBELL_SIZE as u64;
        let channel = Self {
            dialect,
            lanes,
            buffer,
            trays: buffer + trays_at as u64,
            tray_len,
            is_taken: AtomicBool::new(true),
            ports: (0..PORTS).map(|_| Mutex::default()).collect(),
            next: OnceLock::new(),
            process: std::array::from_fn(|_| AtomicU64::new(0)),
        };
        let words = channel.describe([CLIENT_OUTBOX_AT, 0], with_doorbell.unwrap_or(false));
        channel.process.iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));
        Ok(channel)
    }

    /// Makes it as new for another image.
    pub fn reset(&self) {
        for (index, port) in self.ports.iter().enumerate() {
            let mut warp = port.lock();
            *warp = Warp::default();
            self.own_flag(index).store(0, Relaxed);
            self.clients_flag(index).store(0, Relaxed);
        }
    }

    /// The start of LLVM's `rpc::Process`, for the side that has its inbox and outbox there.
    pub fn describe(&self, [inbox, outbox]: [usize; 2], with_doorbell: bool) -> Vec<u64> {
        let doorbell = with_doorbell.then_some(self.buffer - DOORBELL_SIZE as u64);
        let parts = [inbox, outbox, HEADERS_AT, PACKETS_AT].map(|at| self.buffer + at as u64);
        [PORTS as u64].into_iter().chain(doorbell).chain(parts).collect()
    }

    pub fn process(&self) -> u64 {
        self.process.as_ptr() as u64
    }

    fn at<T>(&self, offset: usize, index: usize) -> *mut T {
        (self.buffer as usize + offset + index * size_of::<T>()) as *mut T
    }

    pub fn own_flag(&self, index: usize) -> &AtomicU32 {
        // SAFETY: the buffer lasts for ever, and has a flag for each port.
        unsafe { AtomicU32::from_ptr(self.at(0, index % PORTS)) }
    }

    pub fn clients_flag(&self, index: usize) -> &AtomicU32 {
        // SAFETY: as above.
        unsafe { AtomicU32::from_ptr(self.at(CLIENT_OUTBOX_AT, index % PORTS)) }
    }

    pub fn is_pending(&self, index: usize) -> bool {
        (self.clients_flag(index).load(Acquire) ^ self.own_flag(index).load(Relaxed)) & 1 == 1
    }

    /// The ports that wait for the server.
    pub fn pending(&self) -> impl Iterator<Item = usize> {
        use std::arch::x86_64::__m128i;
        let differs = |group: &usize| {
            (0..GROUP / 4).fold(0, |found, part| {
                // SAFETY: both flags are aligned and inside the buffer. A torn value is only a hint.
                let [own, clients] = [0, CLIENT_OUTBOX_AT].map(|side| unsafe {
                    let flags = self.at::<__m128i>(side, group / 4 + part).read_volatile();
                    std::mem::transmute::<__m128i, u128>(flags)
                });
                found | own ^ clients
            }) != 0
        };
        let groups = (0..PORTS).step_by(GROUP).filter(differs);
        groups.flat_map(|first| first..first + GROUP).filter(|index| self.is_pending(*index))
    }

    /// The lanes that take part, and the opcode.
    pub fn header(&self, index: usize) -> (u64, u32) {
        // SAFETY: the buffer has a header for each port, and any bytes are valid in it.
        let Header { mask, opcode } =
            unsafe { self.at::<Header>(HEADERS_AT, index).read_volatile() };
        let opcode = if self.dialect == Dialect::Llvm19 { opcode & 0xffff } else { opcode };
        (mask & u64::MAX >> (64 - self.lanes), opcode)
    }

    /// Which of the C library's opcodes this is, if any.
    pub fn libc_opcode(&self, opcode: u32) -> Option<u32> {
        let base = if self.dialect == Dialect::Llvm19 { 0 } else { LIBC_BASE };
        opcode.checked_sub(base).filter(|number| *number <= 0xffff)
    }

    pub fn packet(&self, index: usize, lane: usize) -> *mut Packet {
        self.at(PACKETS_AT, index * self.lanes + lane)
    }

    pub fn tray(&self, index: usize, lane: usize) -> *mut [u8] {
        let start = self.trays as usize + (index * self.lanes + lane) * self.tray_len;
        std::ptr::slice_from_raw_parts_mut(start as *mut u8, self.tray_len)
    }
}
