//! Spools the calls' spans to a file as they end, on a track for each host thread and device queue.
//! Writing them as text would cost a short region several percent, so that comes [later](super::chrome).

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufWriter, Write};

use super::Span;
use crate::Device;
use crate::observe::Call;

/// Viewers do not open much more.
const MOST_CALLS: u64 = 500_000;
/// Above any thread's id.
pub(super) const FIRST_QUEUE_TRACK: u32 = 1 << 23;

/// A span as the file has it.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(super) struct Event {
    pub start: u64,
    pub end: u64,
    pub bytes: u64,
    pub track: u32,
    pub line: u16,
    /// An [`Activity`](super::Activity).
    pub activity: u16,
}

// SAFETY: it is integers, with no padding between them.
unsafe impl bytemuck::Zeroable for Event {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Event {}

pub struct Timeline {
    pub file: BufWriter<File>,
    process: u32,
    calls: u64,
    queues: Vec<Queue>,
}

struct Queue {
    device: &'static Device,
    /// The program's number for it. The others are lent to constructs.
    own: Option<u32>,
    busy_until: u64,
}

impl Timeline {
    pub fn new(file: File) -> Self {
        let file = BufWriter::with_capacity(64 << 10, file);
        Self { file, process: std::process::id(), calls: 0, queues: Vec::new() }
    }

    pub fn is_full(&self) -> bool {
        self.calls == MOST_CALLS
    }

    /// `spans` has the call itself, then its steps. `queues` gets the name of each new queue.
    pub fn add(
        &mut self,
        call: &Call<'_>,
        line: usize,
        spans: &[Span],
        queues: &mut Vec<String>,
    ) -> io::Result<()> {
        self.calls += 1;
        let (thread, steps) = (self.thread_track(), &spans[1..]);
        let queue = if steps.is_empty() { 0 } else { self.queue_track(call, steps, queues) };
        for (position, &Span { activity, start, end, bytes }) in spans.iter().enumerate() {
            let track = if position == 0 { thread } else { queue };
            let (line, activity) = (line as u16, activity as u16);
            let event = Event { start, end, bytes, track, line, activity };
            self.file.write_all(bytemuck::bytes_of(&event))?;
        }
        Ok(())
    }

    fn thread_track(&self) -> u32 {
        // With the process, since a fork changes a thread's id.
        thread_local!(static KNOWN: Cell<[u32; 2]> = const { Cell::new([0; 2]) });
        if KNOWN.get()[0] != self.process {
            KNOWN.set([self.process, rustix::thread::gettid().as_raw_nonzero().get() as u32]);
        }
        KNOWN.get()[1]
    }

    /// A construct takes the first queue that is free, as it does on the device.
    fn queue_track(&mut self, call: &Call<'_>, steps: &[Span], names: &mut Vec<String>) -> u32 {
        let (device, own) = (call.device, call.origin.queue);
        let is_alike = |queue: &&Queue| std::ptr::eq(queue.device, device) && queue.own == own;
        let is_free = |queue: &Queue| is_alike(&queue) && queue.busy_until <= steps[0].start;
        let index = self.queues.iter().position(is_free).unwrap_or(self.queues.len());
        if index == self.queues.len() {
            names.push(match own {
                Some(number) => format!("{device} program's queue {number}"),
                None => format!("{device} queue {}", self.queues.iter().filter(is_alike).count()),
            });
            self.queues.push(Queue { device, own, busy_until: 0 });
        }
        self.queues[index].busy_until = steps[steps.len() - 1].end;
        FIRST_QUEUE_TRACK + index as u32
    }
}
