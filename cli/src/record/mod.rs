//! `ferry record`.

use std::path::PathBuf;
use std::process::ExitCode;

use ferry_host_rt::observe::report::Report;
use ferry_host_rt::record::request::{Answer, Region, Request, SETTING, Saved, TOOL};

use crate::reports::place::Place;
use crate::reports::table::{self, columns, counted, size, visible};
use crate::reports::{self, Share, cannot_write};
use crate::run::Run;
use crate::{Error, Install};

/// The most regions that are offered when none was recorded.
const MOST_LISTED: usize = 40;

#[derive(clap::Args)]
pub struct Record {
    /// FILE:LINE, LINE, or a part of the function's or kernel's name [default: any]
    #[arg(long, value_name = "PLACE")]
    region: Option<String>,
    /// Which of the region's launches to save
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    launch: u64,
    /// Where to save it
    #[arg(short, long, value_name = "FILE", default_value = "region.ferry")]
    output: PathBuf,
    #[command(flatten)]
    run: Run,
}

impl Record {
    pub fn execute(self, install: &Install) -> Result<ExitCode, Error> {
        reports::check_output(&self.output)?;
        let request = std::path::absolute(&self.output).and_then(|path| {
            let region = self.region.clone().unwrap_or_default();
            Ok(serde_json::to_string(&Request { path, region, launch: self.launch })?)
        });
        let mut command = self.run.command(install)?;
        command.env(SETTING, request.map_err(cannot_write(&self.output))?);
        let collected = reports::collect(TOOL, command)?;
        if collected.share == Share::HandedOver {
            return Ok(collected.exit());
        }
        let reports = collected.reports::<Answer>()?;
        let answers = || reports.iter().map(|(_, Report { body, .. })| body);
        let chosen = || answers().filter_map(|answer| Some((answer, answer.chosen.as_ref()?)));
        let describe = |(answer, (index, saved)): (&Answer, &(usize, _))| {
            format!("ferry record: {}\n", visible(&self.describe(&answer.regions[*index], saved)))
        };
        let mut text: String = chosen().map(describe).collect();
        let is_saved = !text.is_empty() && chosen().all(|(_, (_, saved))| saved.is_ok());
        if text.is_empty() {
            let most = answers().map(|answer| &answer.regions).max_by_key(|all| all.len());
            text = self.explain_absence(most.map_or(&[], Vec::as_slice));
        }
        table::print(&text);
        let has_failed = !is_saved && collected.status.success();
        Ok(if has_failed { ExitCode::FAILURE } else { collected.exit() })
    }

    fn describe(&self, region: &Region, saved: &Result<Saved, String>) -> String {
        let place = Place::of_kernel(&region.kernel, region.source.as_ref());
        let Saved { path, bytes, has_outputs } = match saved {
            Ok(saved) => saved,
            Err(why) => return format!("cannot record {}: {why}", place.brief()),
        };
        let path = self.output.with_file_name(path.file_name().unwrap_or_default());
        let outputs = if *has_outputs { "" } else { "; it did not finish, so has no outputs" };
        let (place, path, bytes) = (place.brief(), path.display(), size(*bytes));
        format!("saved launch {} of {place} in {path} ({bytes}){outputs}", self.launch)
    }

    fn explain_absence(&self, regions: &[Region]) -> String {
        let matching = regions.iter().filter(|region| region.matches);
        let why = match (matching.map(|region| region.launches).sum::<u64>(), &self.region) {
            (0, Some(wanted)) if !regions.is_empty() => format!("no region matches {wanted:?}"),
            (0, _) => return "ferry record: the program launched no region\n".into(),
            (count, _) => {
                format!("--launch is {}, but it ran {}", self.launch, counted(count, "time"))
            }
        };
        let row = |region: &Region| {
            let place = Place::of_kernel(&region.kernel, region.source.as_ref());
            vec![place.brief().into(), region.kernel.clone(), region.launches.to_string()]
        };
        let mut rows = vec![["place", "kernel", "launches"].map(String::from).to_vec()];
        rows.extend(regions.iter().take(MOST_LISTED).map(row));
        let more = regions.len().saturating_sub(MOST_LISTED);
        rows.extend((more > 0).then(|| vec![format!("and {more} more")]));
        format!("ferry record: nothing was saved: {why}. These ran:\n\n{}", columns(&rows, 2))
    }
}
