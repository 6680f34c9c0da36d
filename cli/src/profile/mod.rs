//! `ferry profile`.

mod merge;
mod text;
mod waste;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use ferry_host_rt::observe::report::{Process, Report};
use ferry_host_rt::profile::chrome::Trace;
use ferry_host_rt::profile::summary::Summary;
use ferry_host_rt::profile::{SETTING, TOOL, TRACE};
use merge::{Places, Table};
use serde::Serialize;

use crate::reports::{self, Share, cannot_write, table};
use crate::run::Run;
use crate::{Error, Install};

const JSON_VERSION: u32 = 1;

#[derive(clap::Args)]
pub struct Profile {
    /// Write a Chrome trace, which Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Write all figures as JSON, merged and for each process
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Print a table for each rank or process too
    #[arg(long)]
    by_rank: bool,
    /// The most lines that a table shows
    #[arg(long, value_name = "N", default_value_t = 30)]
    lines: usize,
    #[command(flatten)]
    run: Run,
}

#[derive(Serialize)]
struct Findings {
    version: u32,
    #[serde(flatten)]
    merged: Table,
    processes: Vec<Part>,
}

#[derive(Serialize)]
struct Part {
    #[serde(flatten)]
    process: Process,
    is_complete: bool,
    elapsed_ns: u64,
    #[serde(flatten)]
    table: Table,
}

impl Profile {
    pub fn execute(self, install: &Install) -> Result<ExitCode, Error> {
        [&self.trace, &self.json]
            .into_iter()
            .flatten()
            .try_for_each(|path| reports::check_output(path))?;
        let mut command = self.run.command(install)?;
        command.env(SETTING, if self.trace.is_some() { "trace" } else { "table" });
        let collected = reports::collect(TOOL, command)?;
        if collected.share == Share::HandedOver {
            return Ok(collected.exit());
        }
        let reports = collected.reports::<Summary>()?;
        let places = &mut Places::default();
        let findings = Findings::of(&reports, places);
        table::print(&text::report(&findings, self.lines, self.by_rank));
        if let Some(path) = self.json.as_deref().map(|path| collected.output(path)) {
            let json = serde_json::to_vec_pretty(&findings).map_err(Into::into);
            json.and_then(|json| fs::write(&path, json)).map_err(cannot_write(&path))?;
        }
        if let Some(path) = self.trace.as_deref().map(|path| collected.output(path)) {
            write_trace(&reports, places, &path).map_err(cannot_write(&path))?;
        }
        Ok(collected.exit())
    }
}

fn write_trace(
    reports: &[(PathBuf, Report<Summary>)],
    places: &mut Places,
    path: &Path,
) -> io::Result<()> {
    let zero = reports.iter().map(|(_, report)| report.body.epoch).min().unwrap_or(0);
    let mut trace = Trace::new(File::create(path)?, zero)?;
    for (file, Report { process, body, .. }) in reports {
        let timeline = File::open(file.with_extension(TRACE))?;
        trace.add(process, body, timeline, |line| Some(places.of(line).place))?;
        if body.untraced_calls > 0 {
            let name = table::visible(&process.to_string());
            let calls = table::counted(body.untraced_calls, "call");
            table::print(&format!(
                "The trace lacks the last {calls} of {name}: a viewer would not open more.\n"
            ));
        }
    }
    trace.close()
}

impl Findings {
    fn of(reports: &[(PathBuf, Report<Summary>)], places: &mut Places) -> Self {
        let merged = Table::of(reports.iter().flat_map(|(_, report)| &report.body.lines), places);
        let part = |(_, Report { process, body, .. }): &(_, Report<Summary>)| Part {
            process: process.clone(),
            is_complete: body.is_complete,
            elapsed_ns: body.elapsed,
            table: Table::of(body.lines.iter(), places),
        };
        Self { version: JSON_VERSION, merged, processes: reports.iter().map(part).collect() }
    }
}
