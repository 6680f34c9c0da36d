//! All that a process has measured, and the files that it goes to.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::Path;

use super::audit::Audit;
use super::chrome::Trace;
use super::ledger::Ledger;
use super::summary::{Line, Totals};
use super::timeline::Timeline;
use super::{Span, TOOL, now};
use crate::observe::{Call, report};

/// A process that is killed loses at most this many nanoseconds of its profile.
const LONGEST_UNSAVED: u64 = 500_000_000;

#[derive(Default)]
pub struct Book {
    pub ledger: Ledger,
    pub audit: Audit,
    /// The allocations that have been freed and not yet replaced.
    pub vacancies: u64,
    /// Whether `ferry profile` is waiting for the summary.
    is_reporting: bool,
    timeline: Option<Timeline>,
    /// Where the trace goes, if no command makes it.
    own_trace: Option<File>,
    first_call: Option<u64>,
    next_save: u64,
}

impl Book {
    pub fn new(is_reporting: bool, timeline: Option<File>) -> Self {
        let mut book =
            Self { is_reporting, timeline: timeline.map(Timeline::new), ..Self::default() };
        let date = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        (book.ledger.summary.epoch, book.ledger.summary.opened) = (date, now());
        book
    }

    pub fn with_own_trace(is_reporting: bool, path: &Path) -> io::Result<Self> {
        let own_trace = Some(File::create(path)?);
        Ok(Self { own_trace, ..Self::new(is_reporting, Some(tempfile::tempfile()?)) })
    }

    /// `spans` has the call itself, then its steps.
    pub fn add(&mut self, call: &Call<'_>, line: usize, totals: Totals, spans: &[Span]) {
        let (summary, Span { start, end, .. }) = (&mut self.ledger.summary, spans[0]);
        summary.lines[line].totals += totals;
        summary.elapsed =
            summary.elapsed.max(end.saturating_sub(*self.first_call.get_or_insert(start)));
        if let Some(timeline) = &mut self.timeline {
            if timeline.is_full() {
                summary.untraced_calls += 1;
            } else {
                let written = timeline.add(call, line, spans, &mut summary.queues);
                self.heed(written);
            }
        }
        if end >= self.next_save {
            self.save();
            let pause =
                (self.ledger.summary.elapsed / 2).clamp(LONGEST_UNSAVED / 25, LONGEST_UNSAVED);
            self.next_save = end + pause.max(200 * (now() - end));
        }
    }

    #[cold]
    fn save(&mut self) {
        let flushed = self.timeline.as_mut().map_or(Ok(()), |timeline| timeline.file.flush());
        self.heed(flushed);
        if self.is_reporting {
            report::save(TOOL, &self.ledger.summary);
        }
    }

    fn heed(&mut self, written: io::Result<()>) {
        if let Err(error) = written {
            self.timeline = None;
            warn(error);
        }
    }

    pub fn close(&mut self) {
        self.ledger.summary.is_complete = true;
        if self.first_call.is_some() {
            self.save();
        }
        if let (Some(timeline), Some(file)) = (self.timeline.take(), self.own_trace.take()) {
            self.write_trace(timeline, file).unwrap_or_else(warn);
        }
    }

    fn write_trace(&self, timeline: Timeline, file: File) -> io::Result<()> {
        let (summary, mut events) = (&self.ledger.summary, timeline.file.into_inner()?);
        if summary.untraced_calls > 0 {
            warn("a viewer would not open more");
        }
        events.rewind()?;
        let mut trace = Trace::new(file, summary.epoch)?;
        let place = |line: &Line| line.source.as_ref().map(ToString::to_string);
        trace.add(&report::Process::this(), summary, events, place)?;
        trace.close()
    }
}

fn warn(why: impl std::fmt::Display) {
    crate::output::print_line(&format!("ferry: warning: the trace is cut short: {why}"));
}
