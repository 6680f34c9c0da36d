//! The shared-memory transport between a host and its coprocessor.
//!
//! Either process can scribble over all of it, so every field is atomic and each length is checked
//! after it has been read. All zeros is the state at the start.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use ferry_abi::protocol::Reply;

use crate::signal::Signal;

/// Holds, in a coprocessor's environment, the id of the process that started it for the host.
pub const HOST_VARIABLE: &str = "FERRY_HOST_PID";
/// Holds a command, such as a debugger, that the host puts before the coprocessor's program.
pub const WRAPPER_VARIABLE: &str = "OFFLOAD_EMUL_RUN";
/// Holds the least size of a kernel's stack there, in bytes.
pub const STACK_VARIABLE: &str = "FERRY_COPROCESSOR_STACK";
/// The descriptors that a coprocessor inherits.
pub const MAILBOX_FD: i32 = 3;
pub const HEAP_FD: i32 = 4;
pub const SHARED_FD: i32 = 5;

pub const LANES: usize = 64;
/// The longest request. Its length travels in the low bits of its ticket.
pub const LANE_WORDS: usize = (1 << LENGTH_BITS) - 1;
const LENGTH_BITS: u32 = 20;
/// The value of [`Mailbox::orders`] that ends the coprocessor.
pub const EXIT: u32 = u32::MAX;

pub const OVERWRITTEN: &str =
    "a kernel wrote out of bounds, over the mailbox that links it to the host";
/// The most that a backtrace takes.
pub const BACKTRACE_BYTES: usize = 8000;

/// The start of a file, in which the lanes follow. Each is mapped when it is first used.
#[repr(C)]
pub struct Mailbox {
    pub version: AtomicU32,
    pub device_number: AtomicU32,
    pub device_count: AtomicU32,
    /// Not zero under `ferry check`.
    pub is_checked: AtomicU32,
    /// The address and length at which to map the device's heap.
    pub heap: [AtomicU64; 2],
    /// The same for the memory that both processes use at one address.
    pub shared: [AtomicU64; 2],
    /// How many lanes to serve, or [`EXIT`].
    pub orders: Signal,
    pub last_words: LastWords,
}

/// Where a lane starts in the mailbox's file, and so where the one before it ends.
pub const fn lane_offset(lane: usize) -> u64 {
    (size_of::<Mailbox>().next_multiple_of(4096) + lane * size_of::<Lane>().next_multiple_of(4096))
        as u64
}

/// What a coprocessor leaves behind when it knows that it is dying.
#[repr(C)]
pub struct LastWords {
    /// The fatal signal's number, or zero.
    pub signal: AtomicU32,
    pub address: AtomicU64,
    /// The stack pointer at that time.
    pub stack: AtomicU64,
    /// One more than the number of the lane whose request was fatal, or zero.
    pub lane: AtomicU32,
    /// One more than the status that a kernel gave to `exit`, or zero.
    pub exit: AtomicU32,
    pub message: Text,
    pub backtrace: Text<BACKTRACE_BYTES>,
}

/// One request at a time, from one host thread to one coprocessor thread.
#[repr(C)]
pub struct Lane {
    pub seats: Seats,
    answer: Answer,
    request: Request,
}

/// The cores that the two ends of a lane last ran on. Spinning helps only if they differ.
#[repr(C, align(128))]
pub struct Seats {
    /// [`NO_SEAT`] while the host does not stay awake for its answer.
    pub host: Seat,
    pub target: Seat,
}

pub const NO_SEAT: u32 = u32::MAX;

#[repr(C)]
pub struct Seat(AtomicU32);

impl Seat {
    pub fn get(&self) -> u32 {
        self.0.load(Relaxed)
    }

    /// Writes only a change, so that both ends keep the line in their caches.
    pub fn set(&self, core: u32) {
        if self.get() != core {
            self.0.store(core, Relaxed);
        }
    }
}

/// A short request shares the cache line that its reader polls.
#[repr(C, align(128))]
struct Request {
    ticket: Signal,
    words: [AtomicU64; LANE_WORDS],
}

#[repr(C, align(128))]
struct Answer {
    ticket: Signal,
    value: AtomicU64,
    needs_team: AtomicU32,
    failure: Text,
}

#[repr(C)]
pub struct Text<const BYTES: usize = 2000> {
    len: AtomicU32,
    bytes: [AtomicU8; BYTES],
}

impl<const BYTES: usize> Text<BYTES> {
    pub fn set(&self, text: &str) {
        self.bytes.iter().zip(text.bytes()).for_each(|(cell, byte)| cell.store(byte, Relaxed));
        self.len.store(text.len() as u32, Relaxed);
    }

    pub fn get(&self) -> Option<String> {
        let len = self.len.load(Relaxed) as usize;
        (len != 0).then(|| {
            let bytes: Vec<u8> =
                self.bytes.iter().take(len).map(|cell| cell.load(Relaxed)).collect();
            String::from_utf8_lossy(&bytes).into_owned()
        })
    }
}

impl Lane {
    /// Sends at most [`LANE_WORDS`] words, and returns the ticket that follows `previous`.
    pub fn post(&self, previous: u32, words: &[u64]) -> u32 {
        // Backwards, so that the polled line is taken from the reader only once.
        for (cell, word) in self.request.words[..words.len()].iter().zip(words).rev() {
            // A line that is as it was in the last request stays in the reader's cache.
            if cell.load(Relaxed) != *word {
                cell.store(*word, Relaxed);
            }
        }
        let ticket = ((previous >> LENGTH_BITS) + 1) << LENGTH_BITS | words.len() as u32;
        self.request.ticket.set(ticket);
        ticket
    }

    /// Holds the latest request's ticket.
    pub fn posted(&self) -> &Signal {
        &self.request.ticket
    }

    /// Holds the ticket of the latest request that was answered.
    pub fn answered(&self) -> &Signal {
        &self.answer.ticket
    }

    pub fn read_request(&self, ticket: u32, words: &mut Vec<u64>) {
        let cells = &self.request.words[..ticket as usize & LANE_WORDS];
        words.clear();
        words.extend(cells.iter().map(|cell| cell.load(Relaxed)));
    }

    pub fn answer(&self, ticket: u32, outcome: &Result<Reply, String>) {
        let reply = outcome.as_ref().copied().unwrap_or_default();
        self.answer.failure.set(outcome.as_ref().err().map_or("", String::as_str));
        self.answer.value.store(reply.value, Relaxed);
        self.answer.needs_team.store(reply.needs_team.into(), Relaxed);
        self.answer.ticket.set(ticket);
    }

    pub fn read_answer(&self) -> Result<Reply, String> {
        let Answer { value, needs_team, failure, .. } = &self.answer;
        let reply = Reply { value: value.load(Relaxed), needs_team: needs_team.load(Relaxed) != 0 };
        failure.get().map_or(Ok(reply), Err)
    }
}

#[test]
fn every_request_and_answer_arrives_whole() {
    use crate::signal::Patience;
    const ROUNDS: u64 = 2000;
    // SAFETY: all zeros is a lane's state at the start.
    let lane: Box<Lane> = unsafe { Box::new_zeroed().assume_init() };
    let spin = std::time::Duration::from_micros(20);
    let patience =
        |round: u64| [Patience::NONE, Patience { spin, ..Patience::NONE }][round as usize / 7 % 2];
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let (mut ticket, mut words) = (0, Vec::new());
            for round in 0..ROUNDS {
                ticket = lane.posted().wait(ticket, patience(round / 3));
                lane.read_request(ticket, &mut words);
                lane.answer(ticket, &Ok(Reply { value: words.iter().sum(), needs_team: false }));
            }
        });
        let mut ticket = 0;
        let wrong = (0..ROUNDS).filter(|round| {
            let (words, previous) = (Vec::from_iter(*round..round + round % 300), ticket);
            ticket = lane.post(previous, &words);
            lane.answered().wait(previous, patience(*round));
            lane.read_answer().map(|reply| reply.value) != Ok(words.iter().sum())
        });
        assert_eq!(wrong.count(), 0);
    });
}
