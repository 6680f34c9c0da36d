//! Runs a program under a tool, and collects the report that each of its processes leaves.

mod child;
pub mod place;
mod ranks;
pub mod table;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};
use std::{env, fs, io};

use ferry_host_rt::observe::report::{FOLDER, Report, VERSION, with_rank};
use rustix::fs::{Access, access};
use rustix::io::Errno;
use serde::de::{DeserializeOwned, IgnoredAny};
use tempfile::TempDir;

use crate::Error;

/// Programs that start processes on other machines, which do not see this one's `/tmp`.
const LAUNCHERS: [&str; 7] = ["mpirun", "mpiexec", "orterun", "prterun", "srun", "aprun", "jsrun"];

/// What a run has left. Dropping it removes the files.
pub struct Collected {
    pub status: ExitStatus,
    pub share: Share,
    tool: &'static str,
    folder: TempDir,
}

/// Whose reports this command has, when a launcher has started one command for each rank.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Share {
    /// All that could be had: there is no launcher, or this is rank 0.
    All,
    /// Only its own, as this rank.
    Own(u32),
    /// None: rank 0 has taken them, and this command has nothing to say.
    HandedOver,
}

/// Runs the command to its end, passing signals on. `tool` is the name under which the processes
/// [save](ferry_host_rt::observe::report::save) their reports.
pub fn collect(tool: &'static str, mut command: Command) -> Result<Collected, Error> {
    let job = ranks::Job::find(tool);
    let name = Path::new(command.get_program()).file_stem().unwrap_or_default();
    let spans_machines = job.is_some() || LAUNCHERS.iter().any(|launcher| name == *launcher);
    let make = |parent: io::Result<PathBuf>| {
        tempfile::Builder::new().prefix(".ferry-reports-").tempdir_in(parent?)
    };
    let shared = spans_machines.then(|| make(env::current_dir()).ok()).flatten();
    let local = || make(std::path::absolute(env::temp_dir()));
    let folder = shared.map_or_else(local, Ok).map_err(Error::Scratch)?;
    let status = child::run(command.env(FOLDER, folder.path()))?;
    let share = job.map_or(Share::All, |job| job.gather(folder.path(), status.success()));
    Ok(Collected { status, share, tool, folder })
}

impl Collected {
    /// Each process's report with its file, by rank and then in the order in which they started.
    pub fn reports<T: DeserializeOwned>(&self) -> Result<Vec<(PathBuf, Report<T>)>, Error> {
        let read = |path: PathBuf| match read_report(&path) {
            Ok(report) => Ok((path, report)),
            Err(why) => Err(Error::Other(format!("cannot read {}: {why}", path.display()))),
        };
        let mut reports =
            self.files(self.tool)?.into_iter().map(read).collect::<Result<Vec<_>, _>>()?;
        reports.sort_by_key(|(_, report)| report.process.rank);
        Ok(reports)
    }

    fn files(&self, extension: &str) -> Result<Vec<PathBuf>, Error> {
        let mut files = list(self.folder.path()).map_err(Error::Scratch)?;
        // Those of other ranks have a folder each.
        for folder in files.clone().iter().filter(|path| path.is_dir()) {
            files.extend(list(folder).map_err(Error::Scratch)?);
        }
        files.retain(|path| path.extension().is_some_and(|found| found == extension));
        files.sort();
        Ok(files)
    }

    /// Where to write a file that the user has named, so that ranks do not overwrite each other's.
    pub fn output(&self, asked: &Path) -> PathBuf {
        match self.share {
            Share::Own(rank) if !asked.starts_with("/dev") => with_rank(asked, rank),
            _ => asked.into(),
        }
    }

    /// Ends as the program did, by the same signal if need be.
    pub fn exit(self) -> ExitCode {
        drop(self.folder);
        child::imitate(self.status)
    }
}

/// Refuses a file that cannot be written before the run, rather than after it.
pub fn check_output(path: &Path) -> Result<(), Error> {
    let folder = path.parent().filter(|folder| *folder != "").unwrap_or(".".as_ref());
    let allowed = match path.exists() {
        true if path.is_dir() => Err(Errno::ISDIR),
        true => access(path, Access::WRITE_OK),
        false => access(folder.join("."), Access::WRITE_OK),
    };
    allowed.map_err(|error| cannot_write(path)(error.into()))
}

pub fn cannot_write(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| Error::Other(format!("cannot write {}: {error}", path.display()))
}

fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

fn read_report<T: DeserializeOwned>(path: &Path) -> io::Result<Report<T>> {
    let bytes = fs::read(path)?;
    if serde_json::from_slice::<Report<IgnoredAny>>(&bytes)?.version != VERSION {
        return Err(io::Error::other("the program ran on another release of Ferry's libraries"));
    }
    Ok(serde_json::from_slice(&bytes)?)
}
