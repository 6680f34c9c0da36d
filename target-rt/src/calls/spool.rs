//! Lets a coprocessor print without waiting: it does the formatting, and the host the writing.
//!
//! The host empties the spool before it serves any call, so all output stays in order.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use ferry_abi::emissary::{Argument, FPRINTF, REFUSED};
use parking_lot::Mutex;

use super::message::Message;
use super::print::{self, STDOUT, Sink, Value};

const WORDS: usize = 16 << 10;
/// A longer text is worth a call of its own.
const LONGEST_TEXT: usize = 4096;

/// A ring of texts, each after a word for its stream and one for its length. Either side may find
/// any of it overwritten.
#[repr(C)]
pub struct Spool {
    /// Counts of words, a cache line apart.
    written: AtomicUsize,
    _gap: [AtomicU64; 15],
    read: AtomicUsize,
    is_open: AtomicU64,
    words: [AtomicU64; WORDS],
}

impl Spool {
    /// What must be zero at the start.
    pub const HEAD: usize = std::mem::offset_of!(Self, words);

    /// The host closes it while its own formatting would differ.
    pub fn set_open(&self, is_open: bool) {
        if self.is_open.load(Relaxed) != u64::from(is_open) {
            self.is_open.store(is_open.into(), Relaxed);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.written.load(Relaxed) == self.read.load(Acquire)
    }

    /// Gives `write` each run of texts for one stream. One thread at a time may call it.
    pub fn empty(&self, mut write: impl FnMut(u64, &[u8])) {
        let (start, end) = (self.read.load(Relaxed), self.written.load(Acquire));
        let word = |index: usize| self.words[start.wrapping_add(index) % WORDS].load(Relaxed);
        let mut words = (0..end.wrapping_sub(start).min(WORDS)).map(word).peekable();
        let mut run = Vec::new();
        while let (Some(stream), Some(len)) = (words.next(), words.next()) {
            let (before, len) = (run.len(), (len as usize).min(LONGEST_TEXT));
            words.by_ref().take(len.div_ceil(8)).for_each(|word| run.extend(word.to_le_bytes()));
            run.truncate(before + len);
            if words.peek() != Some(&stream) {
                write(stream, &run);
                run.clear();
            }
        }
        self.read.store(end, Release);
    }

    /// Fails if there is no room.
    fn add(&self, stream: u64, len: usize, text: &[u64]) -> Option<()> {
        static WRITER: Mutex<()> = Mutex::new(());
        let (_alone, text) = (WRITER.lock(), text.get(..len.div_ceil(8))?);
        let start = self.written.load(Relaxed);
        let end = start.wrapping_add(2 + text.len());
        (end.wrapping_sub(self.read.load(Acquire)) <= WORDS).then(|| {
            for (index, word) in [stream, len as u64].iter().chain(text).enumerate() {
                self.words[start.wrapping_add(index) % WORDS].store(*word, Relaxed);
            }
            self.written.store(end, Release);
        })
    }
}

/// Serves `printf` or `fprintf`. If it returns [`REFUSED`], the caller asks the host, which also
/// reports any mistake.
///
/// # Safety
/// There are `count` arguments, and their strings can be read.
pub unsafe extern "C" fn print(
    doorbell: &super::Doorbell,
    id: u64,
    arguments: *const Argument,
    count: u32,
) -> u64 {
    type Scratch = (Message, Vec<u64>);
    thread_local!(static SCRATCH: Cell<Option<Box<Scratch>>> = const { Cell::new(None) });
    let attempt = |(message, text): &mut Scratch| {
        // SAFETY: the caller's promise.
        unsafe { message.read_own(id, arguments, count) }.ok()?;
        let mut values = message.values();
        let stream =
            if message.function == FPRINTF { values.next().map(Value::word)? } else { STDOUT };
        text.resize(LONGEST_TEXT / 8, 0);
        let (format, sink) =
            (values.next()?.c_string()?, Sink::Buffer(bytemuck::cast_slice_mut(text)));
        // SAFETY: the sink is no stream.
        let len = usize::try_from(unsafe { print::print(sink, format, values) }.ok()?).ok()?;
        (len < LONGEST_TEXT).then(|| doorbell.spool.add(stream, len, text))?.map(|()| len as u64)
    };
    let is_open = doorbell.spool.is_open.load(Relaxed) != 0;
    is_open.then(|| crate::with_spare(&SCRATCH, attempt)).flatten().unwrap_or(REFUSED)
}
