//! `LIBOMPTARGET_PROFILE`: a Chrome trace with one event for each construct.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::sync::LazyLock;
use std::time::Instant;

use parking_lot::Mutex;

use crate::boundary::fatal;

struct Profile {
    /// `None` once it is finished.
    file: Mutex<Option<BufWriter<File>>>,
    start: Instant,
    process: u32,
}

static PROFILE: LazyLock<Option<Profile>> = LazyLock::new(|| {
    let path = std::env::var_os("LIBOMPTARGET_PROFILE").filter(|path| !path.is_empty())?;
    let file = File::create(&path)
        .and_then(|mut file| file.write_all(b"{\"traceEvents\":[\n").map(|()| file));
    let file = file.unwrap_or_else(|error| {
        fatal(format_args!("LIBOMPTARGET_PROFILE: cannot write {path:?}: {error}"))
    });
    crate::boundary::at_end(finish);
    Some(Profile {
        file: Mutex::new(Some(BufWriter::new(file))),
        start: Instant::now(),
        process: std::process::id(),
    })
});

/// A construct that is running. Dropping it records the event.
pub struct Span {
    profile: &'static Profile,
    /// The event's name and detail, as JSON.
    texts: [String; 2],
    start: Instant,
}

pub fn is_on() -> bool {
    PROFILE.is_some()
}

/// `describe` gives the construct's name and its place.
pub fn span(describe: impl FnOnce() -> [String; 2]) -> Option<Span> {
    let profile = PROFILE.as_ref()?;
    let texts = describe().map(|text| serde_json::Value::from(text).to_string());
    Some(Span { profile, texts, start: Instant::now() })
}

impl Profile {
    /// A forked child leaves its parent's file alone.
    fn with_file(&self, write: impl FnOnce(&mut Option<BufWriter<File>>) -> std::io::Result<()>) {
        if std::process::id() == self.process {
            let mut file = self.file.lock();
            if let Err(error) = write(&mut file) {
                crate::boundary::report(format_args!(
                    "LIBOMPTARGET_PROFILE: the trace is cut short: {error}"
                ));
                *file = None;
            }
        }
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        let Self { profile, texts: [name, detail], start } = self;
        let [at, took] =
            [*start - profile.start, start.elapsed()].map(|time| time.as_secs_f64() * 1e6);
        // SAFETY: gettid has no preconditions.
        let (process, thread) = (profile.process, unsafe { libc::gettid() });
        profile.with_file(|file| {
            file.iter_mut().try_for_each(|file| {
                let place =
                    format_args!(r#""pid":{process},"tid":{thread},"ts":{at:.3},"dur":{took:.3}"#);
                writeln!(
                    file,
                    r#"{{"ph":"X","name":{name},{place},"args":{{"detail":{detail}}}}},"#
                )
            })
        });
    }
}

fn finish() {
    let Some(profile) = PROFILE.as_ref() else { return };
    profile.with_file(|file| {
        let Some(mut file) = file.take() else { return Ok(()) };
        let process = profile.process;
        writeln!(
            file,
            r#"{{"ph":"M","name":"process_name","pid":{process},"args":{{"name":"host"}}}}]}}"#
        )?;
        file.flush()
    });
}
