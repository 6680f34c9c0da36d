//! The observer behind `ferry profile` and `LIBOMPTARGET_PROFILE`.

mod audit;
mod book;
pub mod chrome;
mod copies;
mod ledger;
pub mod summary;
mod timeline;

use std::cell::Cell;
use std::fs::File;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use audit::{Range, SHORTEST, Way};
use book::Book;
use parking_lot::{Mutex, MutexGuard};
use summary::Totals;

use crate::backend::Timestamps;
use crate::observe::{self, Call, Mapping, Needs, Observer, Outcome, Step, report};
use crate::{Device, DeviceAddr, Error, Label, Program, Transfer, settings};

/// The extensions of a process's summary and of its timeline.
pub const TOOL: &str = "profile";
pub const TRACE: &str = "trace";
/// `ferry profile` sets it to `table` or to `trace`.
pub const SETTING: &str = "FERRY_PROFILE";

struct Profiler {
    book: Mutex<Book>,
    /// Whether `ferry profile` wants a trace, if it is what runs this process.
    mode: Option<bool>,
}

/// The book is still that of this process's parent.
static IS_FORKED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Default)]
enum Activity {
    #[default]
    Call,
    Kernel,
    Upload,
    Download,
    Copy,
    Fill,
}

impl Activity {
    const ALL: [Self; 6] =
        [Self::Call, Self::Kernel, Self::Upload, Self::Download, Self::Copy, Self::Fill];
}

/// A stretch of time on a track.
#[derive(Clone, Copy, Default)]
pub struct Span {
    activity: Activity,
    start: u64,
    end: u64,
    bytes: u64,
}

/// A thread's calls that have not ended. A host call of a kernel's can begin another.
#[derive(Default)]
struct Running {
    frames: Vec<Frame>,
    spans: Vec<Span>,
    to_hash: Vec<copies::Chosen>,
}

#[derive(Default)]
struct Frame {
    line: usize,
    first_span: usize,
    totals: Totals,
    step_start: u64,
    /// The time that the profiler itself has spent hashing.
    own_time: u64,
}

pub(crate) fn attach_if_asked() -> Result<(), Error> {
    extern "C" fn note_fork() {
        IS_FORKED.store(true, Relaxed);
    }
    let parse = |text: &str| ["table", "trace"].contains(&text).then(|| text == "trace");
    let mode = settings::read(SETTING, "table or trace", parse)?;
    let named = std::env::var_os("LIBOMPTARGET_PROFILE").filter(|path| !path.is_empty());
    let book = match (mode, named) {
        (None, None) => return Ok(()),
        (None | Some(false), Some(path)) => {
            let path = report::own_copy(path.as_ref());
            let refuse =
                |why| Error::Other(format!("LIBOMPTARGET_PROFILE: cannot write {path:?}: {why}"));
            Book::with_own_trace(mode.is_some(), &path).map_err(refuse)?
        }
        _ => open_for_command(mode),
    };
    // SAFETY: the handler touches one atomic.
    unsafe { libc::pthread_atfork(None, None, Some(note_fork)) };
    observe::attach(Box::leak(Box::new(Profiler { book: Mutex::new(book), mode })));
    Ok(())
}

/// If the trace cannot be written, neither can the summary, which warns of that.
fn open_for_command(mode: Option<bool>) -> Book {
    let trace = report::path(TRACE).filter(|_| mode == Some(true));
    Book::new(mode.is_some(), trace.and_then(|path| File::create(path).ok()))
}

/// Nanoseconds on the one clock of all tracks.
fn now() -> u64 {
    Timestamps::of_host().host
}

fn with_running<T>(work: impl FnOnce(&mut Running) -> T) -> T {
    thread_local!(static RUNNING: Cell<Option<Box<Running>>> = const { Cell::new(None) });
    crate::with_spare(&RUNNING, work)
}

fn bytes(transfers: &[Transfer]) -> u64 {
    transfers.iter().map(|one| one.bytes() as u64).sum()
}

impl Profiler {
    fn book(&self) -> MutexGuard<'_, Book> {
        let mut book = self.book.lock();
        if IS_FORKED.load(Relaxed) {
            IS_FORKED.store(false, Relaxed);
            // Dropping it would write out the parent's buffer.
            std::mem::forget(std::mem::replace(&mut *book, open_for_command(self.mode)));
        }
        book
    }

    fn count_allocation(&self, line: usize, len: usize) {
        let Book { ledger, vacancies, .. } = &mut *self.book();
        if let Some(fewer) = vacancies.checked_sub(1) {
            *vacancies = fewer;
            let index = ledger.variable_of(line, Label::default(), len.max(1));
            ledger.variable(line, index).reallocations += 1;
        }
    }
}

impl Observer for Profiler {
    fn needs(&self) -> Needs {
        Needs::empty()
    }

    fn unloading(&self, _: &Device, _: &Program) {
        if !IS_FORKED.load(Relaxed) {
            self.book().ledger.forget_addresses();
        }
    }

    fn begin(&self, call: &Call<'_>) -> Result<(), Error> {
        let line = self.book().ledger.line_of(call);
        with_running(|Running { frames, spans, .. }| {
            let start = now();
            frames.push(Frame {
                line,
                first_span: spans.len(),
                step_start: start,
                ..Frame::default()
            });
            spans.push(Span { start, ..Span::default() });
        });
        Ok(())
    }

    fn mapped(&self, call: &Call<'_>, mappings: &[Mapping]) {
        let mut made = mappings.iter().filter(|one| one.is_new && one.len >= SHORTEST).peekable();
        let line =
            made.peek().and_then(|_| with_running(|running| Some(running.frames.last()?.line)));
        let Some(line) = line else { return };
        let (device, Book { ledger, audit, .. }) = (call.device.number(), &mut *self.book());
        for &Mapping { begin: host, len, label, .. } in made {
            if audit.is_mapped_again(Range { device, host, len, place: DeviceAddr(0) }) {
                let index = ledger.variable_of(line, label, len);
                ledger.variable(line, index).reallocations += 1;
            }
        }
    }

    fn before(&self, call: &Call<'_>, step: &Step<'_>) -> Result<(), Error> {
        with_running(|Running { frames, to_hash, .. }| {
            let Some(frame) = frames.last_mut() else { return };
            match step {
                // Afterwards, the host's bytes may be those that came back.
                Step::Launch { riders: Some(riders), .. } => {
                    self.count_copies(call, frame, &riders.uploads, Way::Up, to_hash);
                }
                // A routine's ranges are not known to be sound until it has succeeded.
                Step::Upload { transfers, .. } if !call.items.is_empty() => {
                    self.count_copies(call, frame, transfers, Way::Up, to_hash);
                }
                _ => {}
            }
            frame.step_start = now();
        });
        Ok(())
    }

    fn after(&self, call: &Call<'_>, step: &Step<'_>, error: Option<&Error>) {
        let end = now();
        with_running(|Running { frames, spans, to_hash }| {
            let Some(frame) = frames.last_mut().filter(|_| error.is_none()) else { return };
            let (activity, bytes) = match *step {
                Step::Launch { riders, .. } => {
                    let downloads = riders.map_or(&[][..], |riders| &riders.downloads);
                    self.count_copies(call, frame, downloads, Way::Down, to_hash);
                    frame.totals.kernel_ns += end - frame.step_start;
                    let (activity, start) = (Activity::Kernel, frame.step_start);
                    return spans.push(Span { activity, start, end, bytes: 0 });
                }
                Step::Upload { transfers, .. } => {
                    if call.items.is_empty() {
                        self.count_copies(call, frame, transfers, Way::Up, to_hash);
                    }
                    (Activity::Upload, bytes(transfers))
                }
                Step::Download { transfers } => {
                    self.count_copies(call, frame, transfers, Way::Down, to_hash);
                    (Activity::Download, bytes(transfers))
                }
                Step::Copy { shape, .. } => (Activity::Copy, (shape.len * shape.rows) as u64),
                Step::Fill { len, .. } => (Activity::Fill, len as u64),
                Step::Alloc { len, .. } => return self.count_allocation(frame.line, len),
                Step::Free { .. } => return self.book().vacancies += 1,
                Step::Associate { .. } | Step::Disassociate { .. } => return,
            };
            if matches!(step, Step::Copy { .. } | Step::Fill { .. }) {
                frame.totals.bytes_on_device += bytes;
            }
            frame.totals.transfer_ns += end - frame.step_start;
            frame.totals.bytes_timed += bytes;
            spans.push(Span { activity, start: frame.step_start, end, bytes });
        });
    }

    fn end(&self, call: &Call<'_>, outcome: Outcome<'_>) {
        let end = now();
        with_running(|Running { frames, spans, .. }| {
            let Some(Frame { line, first_span, totals, own_time, .. }) = frames.pop() else {
                return;
            };
            if !matches!(outcome, Outcome::Withdrawn) {
                spans[first_span].end = end;
                let runtime_ns =
                    (end - spans[first_span].start).saturating_sub(totals.time() + own_time);
                self.book().add(
                    call,
                    line,
                    Totals { calls: 1, runtime_ns, ..totals },
                    &spans[first_span..],
                );
            }
            spans.truncate(first_span);
        });
    }

    fn finish(&self) {
        if !IS_FORKED.load(Relaxed) {
            self.book().close();
        }
    }
}
