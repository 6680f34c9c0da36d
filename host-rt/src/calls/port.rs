//! The server's end of one exchange with a warp, in the steps of LLVM's protocol.

use std::ffi::c_void;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use ferry_abi::rpc::{Packet, ServerPort};
use ferry_target_rt::calls::wait_until;

use super::LONGEST;
use super::channel::Channel;

/// The bytes in a stream's first packet, which starts with the length, and in each later one.
const FIRST: usize = size_of::<Packet>() - 8;
const LATER: usize = size_of::<Packet>();

/// Why an exchange could not be finished.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("the kernel ended in the middle of a host call")]
    Gone,
    #[error("{0}")]
    Refused(String),
}

/// Each step has its mirror in the client, which starts with a send.
#[repr(C)]
pub struct Port<'a> {
    /// First, so that a callback built on LLVM's header can take this for its own type.
    state: ServerPort,
    channel: &'a Channel,
    mask: u64,
    opcode: u32,
    is_deserted: &'a dyn Fn() -> bool,
}

impl<'a> Port<'a> {
    /// The server owns the port's packets, and the caller holds its lock.
    pub(super) fn open(
        channel: &'a Channel,
        index: usize,
        is_deserted: &'a dyn Fn() -> bool,
    ) -> Self {
        let (mask, opcode) = channel.header(index);
        let state = ServerPort {
            process: channel.process(),
            lane_mask: 1,
            lane_size: channel.lanes as u32,
            index: index as u32,
            out: channel.own_flag(index).load(Relaxed) & 1,
            receive: false,
            owns_buffer: true,
        };
        Self { state, channel, mask, opcode, is_deserted }
    }

    /// # Safety
    /// `port` is the argument of a [`Callback`](super::Callback) that has not returned.
    pub unsafe fn from_raw(port: *mut c_void) -> &'a mut Self {
        // SAFETY: the caller's promise.
        unsafe { &mut *port.cast() }
    }

    pub fn opcode(&self) -> u32 {
        self.opcode
    }

    /// The lanes of a warp, whether they take part or not.
    pub fn width(&self) -> usize {
        self.channel.lanes
    }

    /// A bit for each lane that takes part.
    pub fn mask(&self) -> u64 {
        self.mask
    }

    pub fn lanes(&self) -> impl Iterator<Item = usize> + use<> {
        let mask = self.mask;
        (0..(u64::BITS - mask.leading_zeros()) as usize).filter(move |lane| mask >> lane & 1 == 1)
    }

    /// Shows `read` each lane's number and packet.
    pub fn receive(&mut self, mut read: impl FnMut(usize, Packet)) -> Result<(), Fault> {
        if self.state.receive {
            self.hand_over();
        }
        self.take_over()?;
        self.state.receive = true;
        // SAFETY: the packet is inside the channel, and any bytes are valid in it.
        self.lanes().for_each(|lane| read(lane, unsafe { self.packet(lane).read() }));
        Ok(())
    }

    /// Has `fill` write each lane's packet.
    pub fn send(&mut self, mut fill: impl FnMut(usize) -> Packet) -> Result<(), Fault> {
        self.take_over()?;
        // SAFETY: the packet is inside the channel.
        self.lanes().for_each(|lane| unsafe { self.packet(lane).write(fill(lane)) });
        self.hand_over();
        Ok(())
    }

    /// A packet for each of [`Self::width`] lanes; zeros for those that take no part.
    pub fn receive_all(&mut self) -> Result<Vec<Packet>, Fault> {
        let mut packets = vec![Packet::default(); self.width()];
        self.receive(|lane, packet| packets[lane] = packet)?;
        Ok(packets)
    }

    /// Sends each lane one word.
    pub fn answer(&mut self, mut word: impl FnMut(usize) -> u64) -> Result<(), Fault> {
        self.send(|lane| [word(lane), 0, 0, 0, 0, 0, 0, 0])
    }

    /// The mirror of `send_n`: bytes for each of [`Self::width`] lanes.
    pub fn receive_bytes(&mut self) -> Result<Vec<Vec<u8>>, Fault> {
        let first = self.receive_all()?;
        let longest = first.iter().map(|packet| packet[0] as usize).max().unwrap_or(0);
        if longest > LONGEST {
            return Err(Fault::Refused(format!("it sends {longest} bytes; the limit is 1 GiB")));
        }
        let mut all: Vec<Vec<u8>> =
            first.iter().map(|packet| bytemuck::cast_slice(&packet[1..]).to_vec()).collect();
        for _ in (FIRST..longest).step_by(LATER) {
            self.receive(|lane, packet| {
                if all[lane].len() < first[lane][0] as usize {
                    all[lane].extend(bytemuck::bytes_of(&packet));
                }
            })?;
        }
        all.iter_mut().zip(first).for_each(|(bytes, packet)| bytes.truncate(packet[0] as usize));
        Ok(all)
    }

    /// The mirror of `recv_n`. `all` has an entry for each of [`Self::width`] lanes.
    pub fn send_bytes(&mut self, all: &[impl AsRef<[u8]>]) -> Result<(), Fault> {
        let piece = |lane: usize, start: usize, skip: usize| {
            let mut packet = [all[lane].as_ref().len() as u64, 0, 0, 0, 0, 0, 0, 0];
            let rest = all[lane].as_ref().get(start..).unwrap_or_default();
            let room = &mut bytemuck::bytes_of_mut(&mut packet)[skip..];
            room.iter_mut().zip(rest).for_each(|(to, from)| *to = *from);
            packet
        };
        self.send(|lane| piece(lane, 0, LATER - FIRST))?;
        let longest = self.lanes().map(|lane| all[lane].as_ref().len()).max().unwrap_or(0);
        (FIRST..longest)
            .step_by(LATER)
            .try_for_each(|start| self.send(|lane| piece(lane, start, 0)))
    }

    /// A lane's room for what a packet cannot hold. Only Ferry's own client has any.
    pub(super) fn tray(&self, lane: usize) -> *mut [u8] {
        self.channel.tray(self.state.index as usize, lane)
    }

    pub(super) fn close(mut self) {
        if self.state.owns_buffer {
            self.hand_over();
        }
    }

    /// The protocol cannot carry an error, so a client that waits for an answer reads zeros.
    pub(super) fn abandon(mut self) {
        if self.state.owns_buffer {
            let _ = self.answer(|_| 0);
        }
    }

    fn packet(&self, lane: usize) -> *mut Packet {
        self.channel.packet(self.state.index as usize, lane)
    }

    fn hand_over(&mut self) {
        self.state.out = u32::from(self.state.out == 0);
        self.channel.own_flag(self.state.index as usize).store(self.state.out, Release);
        (self.state.owns_buffer, self.state.receive) = (false, false);
    }

    fn take_over(&mut self) -> Result<(), Fault> {
        if !self.state.owns_buffer {
            let flag = self.channel.clients_flag(self.state.index as usize);
            let is_ours = || flag.load(Acquire) & 1 != self.state.out;
            wait_until(Duration::from_micros(2), || is_ours() || (self.is_deserted)(), || ());
            self.state.owns_buffer = is_ours();
        }
        self.state.owns_buffer.then_some(()).ok_or(Fault::Gone)
    }
}
