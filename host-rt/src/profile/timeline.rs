//! Writes a Chrome trace as the calls end: a track for each host thread and for each device queue.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use rustc_hash::FxHashMap;
use serde_json::Value;

use super::Span;
use super::summary::Line;
use crate::Device;
use crate::observe::Call;
use crate::observe::report::Process;

/// Each event is one line that starts with `{"ts":TIME,"pid":NUMBER,` and ends in a comma.
pub const OPENING: &str = "{\"traceEvents\":[\n";
/// Viewers do not open much more.
const MOST_CALLS: u64 = 500_000;
/// Above any thread's id.
const FIRST_QUEUE_TRACK: u32 = 1 << 23;

pub struct Timeline {
    file: BufWriter<File>,
    process: u32,
    calls: u64,
    /// By line, as JSON: the call's name and arguments, and the kernel's name.
    texts: FxHashMap<usize, [String; 3]>,
    queues: Vec<Queue>,
}

struct Queue {
    device: &'static Device,
    /// The program's number for it. The others are lent to constructs.
    own: Option<u32>,
    busy_until: u64,
}

impl Timeline {
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut file = BufWriter::with_capacity(64 << 10, File::create(path)?);
        file.write_all(OPENING.as_bytes())?;
        let (texts, queues) = Default::default();
        Ok(Self { file, process: std::process::id(), calls: 0, texts, queues })
    }

    pub fn is_full(&self) -> bool {
        self.calls == MOST_CALLS
    }

    /// `spans` has the call itself, then its steps.
    pub fn add(
        &mut self,
        call: &Call<'_>,
        index: usize,
        line: &Line,
        spans: &[Span],
    ) -> io::Result<()> {
        self.calls += 1;
        let (thread, steps) = (self.thread_track()?, &spans[1..]);
        let queue = if steps.is_empty() { 0 } else { self.queue_track(call, steps)? };
        let [name, args, kernel] = self.texts.entry(index).or_insert_with(|| texts_of(line));
        let file = &mut self.file;
        for (position, span) in spans.iter().enumerate() {
            write_number(file, "{\"ts\":", span.start, 3)?;
            write_number(file, ",\"pid\":", self.process.into(), 0)?;
            write_number(file, ",\"tid\":", if position == 0 { thread } else { queue }.into(), 0)?;
            write_number(file, ",\"dur\":", span.end - span.start, 3)?;
            file.write_all(b",\"ph\":\"X\",\"name\":")?;
            let (name, args) = match span.name {
                _ if position == 0 => (name.as_str(), args.as_str()),
                None => (kernel.as_str(), ""),
                Some(name) => (name, ""),
            };
            [name, ",\"args\":{", args]
                .iter()
                .try_for_each(|text| file.write_all(text.as_bytes()))?;
            if span.bytes > 0 {
                write_number(file, "\"bytes\":", span.bytes, 0)?;
            }
            file.write_all(b"}},\n")?;
        }
        Ok(())
    }

    fn thread_track(&mut self) -> io::Result<u32> {
        thread_local!(static KNOWN: std::cell::Cell<[u32; 2]> = const { std::cell::Cell::new([0; 2]) });
        if KNOWN.get()[0] != self.process {
            let thread = rustix::thread::gettid().as_raw_nonzero().get() as u32;
            KNOWN.set([self.process, thread]);
            self.name_track(
                thread,
                if thread == self.process { "main thread" } else { "host thread" },
            )?;
        }
        Ok(KNOWN.get()[1])
    }

    /// A construct takes the first queue that is free, as it does on the device.
    fn queue_track(&mut self, call: &Call<'_>, steps: &[Span]) -> io::Result<u32> {
        let (device, own) = (call.device, call.origin.queue);
        let is_alike = |queue: &Queue| std::ptr::eq(queue.device, device) && queue.own == own;
        let is_free = |queue: &Queue| is_alike(queue) && queue.busy_until <= steps[0].start;
        let index = self.queues.iter().position(is_free).unwrap_or(self.queues.len());
        let track = FIRST_QUEUE_TRACK + index as u32;
        if index == self.queues.len() {
            let name = match own {
                Some(number) => format!("{device} program's queue {number}"),
                None => format!(
                    "{device} queue {}",
                    self.queues.iter().filter(|one| is_alike(one)).count()
                ),
            };
            self.queues.push(Queue { device, own, busy_until: 0 });
            self.name_track(track, &name)?;
        }
        self.queues[index].busy_until = steps[steps.len() - 1].end;
        Ok(track)
    }

    fn name_track(&mut self, track: u32, name: &str) -> io::Result<()> {
        let (process, name) = (self.process, Value::from(name));
        let what = format_args!(r#""ph":"M","name":"thread_name","args":{{"name":{name}}}"#);
        writeln!(self.file, r#"{{"ts":0.000,"pid":{process},"tid":{track},{what}}},"#)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }

    pub fn close(mut self) -> io::Result<()> {
        writeln!(self.file, "{}]}}", naming(&Process::this(), self.process))?;
        self.file.flush()
    }
}

/// The event that names a process, with no comma after it.
pub fn naming(process: &Process, number: u32) -> String {
    let name = Value::from(process.to_string());
    format!(r#"{{"pid":{number},"ph":"M","name":"process_name","args":{{"name":{name}}}}}"#)
}

fn texts_of(line: &Line) -> [String; 3] {
    let place = line.source.as_ref().map(ToString::to_string);
    let brief =
        place.as_deref().and_then(|place| place.rsplit('/').next()).or(line.kernel.as_deref());
    let name = brief.map_or(line.kind.clone(), |brief| format!("{} {brief}", line.kind));
    let args = [("place", &place), ("kernel", &line.kernel)].into_iter();
    let args =
        args.filter_map(|(key, text)| Some(format!("\"{key}\":{}", Value::from(text.as_deref()?))));
    let kernel = format!("{} {}", line.kind, line.kernel.as_deref().unwrap_or_default());
    [
        Value::from(name).to_string(),
        args.collect::<Vec<_>>().join(","),
        Value::from(kernel).to_string(),
    ]
}

/// Writes `before`, then the number with a point ahead of its last digits. `write!` would cost
/// several times as much.
fn write_number(
    file: &mut impl Write,
    before: &str,
    mut number: u64,
    decimals: usize,
) -> io::Result<()> {
    let (mut text, mut start) = ([b'.'; 24], 24);
    for place in (0..).take(20) {
        start -= 1 + usize::from(place == decimals && place > 0);
        text[start] = b'0' + (number % 10) as u8;
        number /= 10;
        if number == 0 && place >= decimals {
            break;
        }
    }
    file.write_all(before.as_bytes())?;
    file.write_all(&text[start..])
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_are_written_as_json_has_them() {
        let mut text = Vec::new();
        for (number, decimals) in [(0, 0), (7, 3), (1000, 3), (120, 0), (u64::MAX, 3)] {
            super::write_number(&mut text, " ", number, decimals).unwrap();
        }
        assert_eq!(text, b" 0 0.007 1.000 120 18446744073709551.615");
    }
}
