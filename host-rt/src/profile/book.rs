//! All that a process has measured, and the files that it goes to.

use std::io;
use std::path::{Path, PathBuf};

use super::audit::Audit;
use super::ledger::Ledger;
use super::summary::Totals;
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
    timeline: Option<(Timeline, PathBuf)>,
    first_call: Option<u64>,
    next_save: u64,
}

impl Book {
    pub fn open(is_reporting: bool, trace: Option<PathBuf>) -> Result<Self, String> {
        let create = |path: PathBuf| match Timeline::create(&path) {
            Ok(timeline) => Ok((timeline, path)),
            Err(error) => Err(format!("cannot write {path:?}: {error}")),
        };
        let mut book =
            Self { is_reporting, timeline: trace.map(create).transpose()?, ..Self::default() };
        let date = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        book.ledger.summary.epoch = date.saturating_sub(now());
        Ok(book)
    }

    /// `spans` has the call itself, then its steps.
    pub fn add(&mut self, call: &Call<'_>, line: usize, totals: Totals, spans: &[Span]) {
        let (summary, Span { start, end, .. }) = (&mut self.ledger.summary, spans[0]);
        summary.lines[line].totals += totals;
        summary.elapsed =
            summary.elapsed.max(end.saturating_sub(*self.first_call.get_or_insert(start)));
        if let Some((timeline, _)) = &mut self.timeline {
            if timeline.is_full() {
                summary.untraced_calls += 1;
            } else {
                let written = timeline.add(call, line, &summary.lines[line], spans);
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
        let flushed = self.timeline.as_mut().map_or(Ok(()), |(timeline, _)| timeline.flush());
        self.heed(flushed);
        if self.is_reporting {
            report::save(TOOL, &self.ledger.summary);
        }
    }

    fn heed(&mut self, written: io::Result<()>) {
        if let Err(error) = written
            && let Some((_, path)) = self.timeline.take()
        {
            warn(&path, error);
        }
    }

    pub fn close(&mut self) {
        self.ledger.summary.is_complete = true;
        if let Some((timeline, path)) = self.timeline.take() {
            if self.ledger.summary.untraced_calls > 0 && !self.is_reporting {
                warn(&path, "a viewer would not open more");
            }
            timeline.close().unwrap_or_else(|error| warn(&path, error));
        }
        if self.first_call.is_some() {
            self.save();
        }
    }
}

fn warn(path: &Path, why: impl std::fmt::Display) {
    crate::output::print_line(&format!("ferry: warning: the trace {path:?} is cut short: {why}"));
}
