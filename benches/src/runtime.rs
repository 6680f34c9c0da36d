//! The runtimes that are compared, and how one of them runs one case.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;
use std::time::{Duration, Instant};

use ferry_tests::{Ferry, loader18, run_within};

use crate::cases::{Case, START_TO_END};
use crate::figures::median;
use crate::programs::{FLANG_CALLS, STOCK_22};

const STARTS: usize = 9;

#[derive(Clone)]
pub enum Runtime {
    Ferry { device: String },
    Peer(Peer),
}

/// `NAME[:LIBRARIES[:PROGRAMS]]`.
#[derive(Clone)]
pub struct Peer {
    name: String,
    libraries: Option<PathBuf>,
    programs: Option<PathBuf>,
}

impl FromStr for Peer {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.splitn(3, ':');
        let name = parts.next().unwrap_or_default().into();
        let mut folder = || {
            let given = parts.next().filter(|part| !part.is_empty());
            given.map(|part| Path::new(part).canonicalize().map_err(ferry_tests::about(part)))
        };
        Ok(Self { name, libraries: folder().transpose()?, programs: folder().transpose()? })
    }
}

/// A figure, or in a word or two why there is none.
pub type Sample = Result<f64, String>;

pub struct Runner<'a> {
    pub ferry: &'a Ferry,
    pub programs: &'a Path,
    pub limit: Duration,
    /// Each runtime is a set of plugins for libomptarget 18.
    pub loader18: bool,
}

impl Runtime {
    pub fn name(&self) -> &str {
        match self {
            Self::Ferry { device } => device,
            Self::Peer(peer) => &peer.name,
        }
    }
}

impl Runner<'_> {
    pub fn sample(&self, runtime: &Runtime, case: &Case) -> Sample {
        if case.is_intel() && matches!(runtime, Runtime::Peer(_)) {
            return Err("none".into());
        }
        if case.name != START_TO_END {
            return figure_in(&self.output(runtime, case)?, case.name);
        }
        let time = |_| {
            let start = Instant::now();
            self.output(runtime, case).map(|_| start.elapsed().as_secs_f64() * 1e3)
        };
        Ok(median((0..STARTS).map(time).collect::<Result<_, _>>()?))
    }

    fn output(&self, runtime: &Runtime, case: &Case) -> Result<String, String> {
        let start = Instant::now();
        let failure = |details: String, word: &str| {
            if matches!(runtime, Runtime::Ferry { .. }) {
                eprintln!("{} on {}: {details}", case.name, runtime.name());
            }
            word.to_string()
        };
        match run_within(self.command(runtime, case)?.arg(case.name), self.limit) {
            Ok(outcome) if outcome.status.success() => Ok(outcome.stdout),
            Ok(outcome) if outcome.stdout.contains("WRONG") => Err("wrong".into()),
            Ok(outcome) => Err(failure(outcome.to_string(), "failed")),
            Err(_) if start.elapsed() >= self.limit => Err("timed out".into()),
            Err(error) => Err(failure(error, "failed")),
        }
    }

    fn command(&self, runtime: &Runtime, case: &Case) -> Result<Command, String> {
        if self.loader18 {
            let device = matches!(runtime, Runtime::Ferry { .. }).then(|| runtime.name());
            return loader18::command(self.ferry, device, &self.programs.join(case.program()));
        }
        let peer = match runtime {
            Runtime::Ferry { device } => {
                return Ok(self.ferry.run(device, &self.programs.join(case.program())));
            }
            Runtime::Peer(peer) => peer,
        };
        let programs = peer.programs.as_deref().unwrap_or(self.programs);
        let mut command = self.ferry.plain(programs.join(case.program()));
        let mut libraries = peer.libraries.as_deref();
        if case.source.extension() == Some("f90".as_ref()) {
            // `ferry cc` built it, so left alone it would run on Ferry.
            libraries.get_or_insert(Path::new(STOCK_22));
            command.env("LD_PRELOAD", programs.join(FLANG_CALLS));
        }
        if let Some(libraries) = libraries {
            let mut path = libraries.as_os_str().to_owned();
            path.extend(
                std::env::var_os("LD_LIBRARY_PATH").iter().flat_map(|old| [":".as_ref(), &**old]),
            );
            command.env("LD_LIBRARY_PATH", path);
        }
        Ok(command)
    }
}

fn figure_in(output: &str, case: &str) -> Sample {
    let figure = |line: &str| line.strip_prefix(case)?.strip_prefix(' ')?.trim().parse().ok();
    output.lines().find_map(figure).ok_or("not built".into())
}
