//! `ferry replay`.

mod compare;

use std::collections::BTreeMap;
use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::value_parser;
use compare::{Difference, compare};
use ferry_host_rt::DeviceKind;
use ferry_host_rt::backend::{Convention, Shape};
use ferry_host_rt::record::{self, Block, Header, Recording};

use crate::reports::place::Place;
use crate::reports::table::{columns, counted, size, time, visible};
use crate::{Error, Install};

/// The most blocks whose differences are described.
const MOST_DESCRIBED: usize = 10;

#[derive(clap::Args)]
pub struct Replay {
    /// What `ferry record` has saved
    #[arg(value_name = "FILE")]
    recording: PathBuf,
    /// The numbers of teams to try, with commas [default: as recorded]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = grid_size)]
    teams: Vec<u32>,
    /// The limits on a team's threads to try, with commas [default: as recorded]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = grid_size)]
    threads: Vec<u32>,
    /// How often to run each grid
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    repeat: u32,
    /// Accept floating-point outputs with this relative error
    #[arg(long, value_name = "ERROR")]
    tolerance: Option<f64>,
    /// The kind of device [default: the GPU that it was recorded on, else emu]
    #[arg(long, value_name = "NAME", env = "FERRY_DEVICE")]
    device: Option<DeviceKind>,
}

fn grid_size(text: &str) -> Result<u32, String> {
    let size = text.trim().parse::<i32>().ok().filter(|size| *size > 0);
    size.map(|size| size as u32).ok_or(format!("give whole numbers from 1 to {}", i32::MAX))
}

fn failed(error: ferry_host_rt::Error) -> Error {
    Error::Other(visible(&error.to_string()))
}

/// What the runs with one grid came to.
struct Trial {
    nanos: Vec<u64>,
    /// The first difference in each block.
    differences: BTreeMap<usize, Difference>,
    is_rounded: bool,
}

impl Replay {
    pub fn execute(self, install: &Install) -> Result<ExitCode, Error> {
        let outcome = self.load(install).and_then(|replay| self.try_grids(&replay));
        ferry_host_rt::shut_down();
        outcome
    }

    fn load(&self, install: &Install) -> Result<record::Replay, Error> {
        let recording = Recording::read(&self.recording).map_err(failed)?;
        let kind = self.device.or(recording.image.target().gpu_kind()).unwrap_or(DeviceKind::Emu);
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var("FERRY_DEVICE", kind.to_string()) };
        open_libraries(&recording.header, install);
        let devices = ferry_host_rt::devices().map_err(failed)?;
        let fitting = devices.iter().find(|device| device.accepts(&recording.image));
        let none = || Error::Other(format!("there is no {kind} device; `ferry info` tells why"));
        let device = fitting.or(devices.first()).ok_or_else(none)?;
        print!("{}", heading(&recording, kind));
        // SAFETY: running this code is what the user has asked for.
        unsafe { record::Replay::new(device, recording) }.map_err(failed)
    }

    fn try_grids(&self, replay: &record::Replay) -> Result<ExitCode, Error> {
        let Recording { header, result, .. } = &replay.recording;
        let mut rows =
            vec![["outputs", "teams", "threads", "best", "median"].map(String::from).to_vec()];
        let mut differences = BTreeMap::new();
        for shape in self.grids(header.shape) {
            let mut trial = self.trial(replay, shape).map_err(|error| {
                let hint = "; a recording lacks what earlier kernels took from malloc";
                Error::Other(format!(
                    "{}{}",
                    failed(error),
                    if result.is_some() { hint } else { "" }
                ))
            })?;
            let verdict = match result {
                None => "unchecked",
                Some(_) if !trial.differences.is_empty() => "differ",
                Some(_) if trial.is_rounded => "close",
                Some(_) => "match",
            };
            let shown = |size: u32| if size == 0 { "default".into() } else { size.to_string() };
            let teams = shown(shape.teams.map_or(1, |teams| teams[0]));
            let [best, median] = [0, trial.nanos.len() / 2].map(|rank| time(trial.nanos[rank]));
            rows.push(vec![verdict.into(), teams, shown(shape.threads[0]), best, median]);
            differences.append(&mut trial.differences);
        }
        print!("\n{}", columns(&rows, 1));
        let is_on_cpu = replay.recording.image.target().gpu_kind().is_none();
        match header.shape.teams.map(|teams| teams[0]) {
            _ if self.teams.is_empty() => {}
            None => println!("--teams is left out: the region has no teams construct."),
            Some(1..) if is_on_cpu && header.convention == Convention::LaunchEnvironment => {
                println!("The region sets its teams itself. On a CPU, clang's code keeps to that.");
            }
            Some(_) => {}
        }
        for (index, difference) in differences.iter().take(MOST_DESCRIBED) {
            println!("{}", describe(&header.blocks[*index], difference));
        }
        if let Some(more @ 1..) = differences.len().checked_sub(MOST_DESCRIBED) {
            println!("and {}", counted(more as u64, "more block"));
        }
        Ok(if differences.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    /// A region with no teams construct would run once in each team, so it keeps its one.
    fn grids(&self, recorded: Shape) -> Vec<Shape> {
        let choices = |asked: &[u32], [x, y, z]: [u32; 3]| match asked {
            [] => vec![[x, y, z]],
            _ => asked.iter().map(|size| [*size, y, z]).collect(),
        };
        let teams = match recorded.teams {
            Some(teams) => choices(&self.teams, teams).into_iter().map(Some).collect(),
            None => vec![None],
        };
        let threads = choices(&self.threads, recorded.threads);
        let with = |teams| threads.iter().map(move |&threads| Shape { teams, threads, ..recorded });
        teams.into_iter().flat_map(with).collect()
    }

    fn trial(&self, replay: &record::Replay, shape: Shape) -> Result<Trial, ferry_host_rt::Error> {
        let mut trial =
            Trial { nanos: Vec::new(), differences: BTreeMap::new(), is_rounded: false };
        for _ in 0..self.repeat {
            trial.nanos.push(replay.run(shape)?.as_nanos() as u64);
            for (index, block) in replay.recording.header.blocks.iter().enumerate() {
                let Some(expected) = replay.recording.output(index) else { break };
                let Some(difference) = compare(expected, &replay.contents(block)?) else {
                    continue;
                };
                match difference.error.zip(self.tolerance) {
                    Some(((error, _), tolerance)) if error <= tolerance => trial.is_rounded = true,
                    _ => _ = trial.differences.entry(index).or_insert(difference),
                }
            }
        }
        trial.nanos.sort();
        Ok(trial)
    }
}

/// A device takes an image's libraries from those of its host. One that is not found here is
/// left to the device's loader, which names it.
fn open_libraries(header: &Header, install: &Install) {
    for path in &header.libraries {
        let own = install.lib.join(path.file_name().unwrap_or_default());
        let path = if own.exists() { own } else { path.clone() };
        let path = CString::new(path.into_os_string().into_vec()).unwrap_or_default();
        // SAFETY: the recorded program had loaded this library.
        unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_GLOBAL) };
    }
}

fn heading(Recording { header, result, .. }: &Recording, device: DeviceKind) -> String {
    let place = Place::of_kernel(&header.kernel, header.source.as_ref());
    let program = header.program.rsplit('/').next().unwrap_or_default();
    let bytes = size(header.blocks.iter().map(|block| block.size() as u64).sum());
    let then =
        result.as_ref().map_or("did not finish".into(), |it| format!("took {}", time(it.nanos)));
    let (place, was_on) = (place.brief(), &header.device);
    let text = format!("{place} of {program} on {device}, with {bytes}; on {was_on} it {then}");
    format!("ferry replay: {}\n", visible(&text))
}

fn describe(block: &Block, Difference { bytes, first, error }: &Difference) -> String {
    let name =
        block.name.as_deref().map_or("a block".into(), |name| format!("`{}`", visible(name)));
    let rounding =
        error.filter(|(error, _)| *error < 0.01).map_or(String::new(), |(error, kind)| {
            format!("; as {kind}, by a relative error of {error:.1e} (see --tolerance)")
        });
    format!("{name}: {bytes} of {} bytes differ, from byte {first}{rounding}", block.size())
}
