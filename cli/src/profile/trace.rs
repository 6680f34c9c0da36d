//! Joins the processes' traces into one, on one clock.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use ferry_host_rt::observe::report::Report;
use ferry_host_rt::profile::TRACE;
use ferry_host_rt::profile::summary::Summary;
use ferry_host_rt::profile::timeline::{OPENING, naming};

use crate::reports::table::{counted, print, visible};

pub fn merge(reports: &[(PathBuf, Report<Summary>)], path: &Path) -> io::Result<()> {
    let mut out = BufWriter::new(File::create(path)?);
    out.write_all(OPENING.as_bytes())?;
    let first = reports.iter().map(|(_, report)| report.body.epoch).min().unwrap_or(0);
    // Process ids repeat among machines, and would not sort by rank.
    for (number, (file, Report { process, body, .. })) in (1..).zip(reports) {
        for line in BufReader::new(File::open(file.with_extension(TRACE))?).split(b'\n') {
            if let Some((time, rest)) = str::from_utf8(&line?).ok().and_then(take_apart) {
                let time = time + (body.epoch - first);
                writeln!(
                    out,
                    r#"{{"ts":{}.{:03},"pid":{number},{rest}"#,
                    time / 1000,
                    time % 1000
                )?;
            }
        }
        let comma = if number as usize == reports.len() { "" } else { "," };
        writeln!(out, "{}{comma}", naming(process, number))?;
        if body.untraced_calls > 0 {
            let (name, calls) =
                (visible(&process.to_string()), counted(body.untraced_calls, "call"));
            print(&format!(
                "The trace lacks the last {calls} of {name}: a viewer would not open more.\n"
            ));
        }
    }
    out.write_all(b"]}\n")?;
    out.flush()
}

/// An event's time in nanoseconds, and what follows its process. A process that was killed can
/// leave half a line.
fn take_apart(line: &str) -> Option<(u64, &str)> {
    let (time, rest) = line.strip_prefix(r#"{"ts":"#)?.split_once(',')?;
    let (micros, nanos) = time.split_once('.')?;
    let time = micros.parse::<u64>().ok()? * 1000 + nanos.parse::<u64>().ok()?;
    line.ends_with("}},").then_some((time, rest.split_once(',')?.1))
}
