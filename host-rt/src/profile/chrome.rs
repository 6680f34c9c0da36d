//! Turns processes' [timelines](super::timeline) into one Chrome trace, on one clock.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};

use rustc_hash::FxHashSet;
use serde_json::{Value, json};

use super::Activity;
use super::summary::{Line, Summary};
use super::timeline::{Event, FIRST_QUEUE_TRACK};
use crate::observe::report::Process;

pub struct Trace {
    out: BufWriter<File>,
    /// The date of the trace's time zero.
    zero: u64,
    processes: u32,
}

/// A line's texts, as JSON.
struct Texts {
    call: String,
    args: String,
    kernel: String,
}

impl Texts {
    fn of(line: &Line, place: Option<String>) -> Self {
        let (kind, kernel) = (&line.kind, line.kernel.as_deref());
        let brief = place.as_deref().and_then(|place| place.rsplit('/').next()).or(kernel);
        let title = |what: Option<&str>| what.map_or(kind.clone(), |it| format!("{kind} {it}"));
        let mut args = json!({ "place": place, "kernel": kernel });
        args.as_object_mut().into_iter().for_each(|args| args.retain(|_, text| !text.is_null()));
        let [call, kernel] = [brief, kernel].map(|what| Value::from(title(what)).to_string());
        Self { call, args: args.to_string(), kernel }
    }
}

impl Trace {
    /// `zero` is the earliest of the processes' epochs.
    pub fn new(file: File, zero: u64) -> io::Result<Self> {
        let mut out = BufWriter::with_capacity(64 << 10, file);
        out.write_all(b"{\"traceEvents\":[")?;
        Ok(Self { out, zero, processes: 0 })
    }

    /// Processes are numbered in the order in which they are added, since ids repeat among machines.
    pub fn add(
        &mut self,
        process: &Process,
        summary: &Summary,
        timeline: File,
        mut place: impl FnMut(&Line) -> Option<String>,
    ) -> io::Result<()> {
        self.processes += 1;
        let (out, number) = (&mut self.out, self.processes);
        let texts: Vec<_> = summary.lines.iter().map(|line| Texts::of(line, place(line))).collect();
        let (mut timeline, mut tracks) = (BufReader::new(timeline), FxHashSet::default());
        let mut event = Event::default();
        out.write_all(if number == 1 { b"\n" } else { b",\n" })?;
        // A process that was killed can leave half an event, and events that its summary lacks.
        while timeline.read_exact(bytemuck::bytes_of_mut(&mut event)).is_ok() {
            let track = match event.track.checked_sub(FIRST_QUEUE_TRACK) {
                Some(queue) => summary.queues.get(queue as usize).map(String::as_str),
                None if event.track == process.id => Some("main thread"),
                None => Some("host thread"),
            };
            let (Some(texts), Some(track)) = (texts.get(usize::from(event.line)), track) else {
                break;
            };
            if tracks.insert(event.track) {
                write!(out, r#"{{"pid":{number},"tid":{},"#, event.track)?;
                writeln!(out, "{},", naming("thread", track))?;
            }
            let start = (summary.epoch - self.zero) + event.start.saturating_sub(summary.opened);
            write_event(out, number, start, &event, texts)?;
        }
        write!(out, r#"{{"pid":{number},{}"#, naming("process", &process.to_string()))
    }

    pub fn close(mut self) -> io::Result<()> {
        self.out.write_all(b"]}\n")?;
        self.out.flush()
    }
}

/// The end of the event that names a process or a thread.
fn naming(what: &str, name: &str) -> String {
    format!(r#""ph":"M","name":"{what}_name","args":{{"name":{}}}}}"#, Value::from(name))
}

fn write_event(
    out: &mut impl Write,
    process: u32,
    start: u64,
    event: &Event,
    texts: &Texts,
) -> io::Result<()> {
    let (track, micros) = (event.track, |nanos: u64| (nanos / 1000, nanos % 1000));
    let ((at, at_rest), (took, rest)) = (micros(start), micros(event.end - event.start));
    write!(out, r#"{{"pid":{process},"tid":{track},"ts":{at}.{at_rest:03},"#)?;
    write!(out, r#""dur":{took}.{rest:03},"ph":"X","name":"#)?;
    let copy = match Activity::ALL[usize::from(event.activity)] {
        Activity::Call => return writeln!(out, r#"{},"args":{}}},"#, texts.call, texts.args),
        Activity::Kernel => return writeln!(out, "{}}},", texts.kernel),
        Activity::Upload => "to device",
        Activity::Download => "from device",
        Activity::Copy => "copy",
        Activity::Fill => "fill",
    };
    writeln!(out, r#""{copy}","args":{{"bytes":{}}}}},"#, event.bytes)
}
