//! The file through which each process hands a tool's findings to the `ferry` command.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

/// Names the folder. The `ferry` command sets it.
pub const FOLDER: &str = "FERRY_REPORTS";
/// A command reads only the reports of its own version.
pub const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Process {
    pub rank: Option<u32>,
    pub host: String,
    pub id: u32,
    pub program: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Report<T> {
    pub version: u32,
    pub process: Process,
    pub body: T,
}

impl Process {
    pub fn this() -> Self {
        let program = std::env::current_exe().unwrap_or_default();
        Self {
            rank: crate::rank::Rank::own().map(|rank| rank.global),
            host: rustix::system::uname().nodename().to_string_lossy().into(),
            id: std::process::id(),
            program: program.to_string_lossy().into(),
        }
    }
}

/// This process's file with this extension, if a `ferry` command collects reports.
pub fn path(extension: &str) -> Option<PathBuf> {
    // Process ids repeat among machines and containers, and an `exec` keeps one.
    static FIRST_ASKED: LazyLock<u128> =
        LazyLock::new(|| std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos());
    static PLACE: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
        std::env::var_os(FOLDER).filter(|folder| !folder.is_empty()).map(PathBuf::from)
    });
    Some(PLACE.as_ref()?.join(format!("{}-{}.{extension}", *FIRST_ASKED, std::process::id())))
}

/// Replaces this process's report for a tool, in one step. Saving as findings come keeps them if the
/// process is killed.
pub fn save(tool: &str, body: &impl Serialize) {
    let Some(path) = path(tool) else { return };
    let report = Report { version: VERSION, process: Process::this(), body };
    if let Err(error) = replace(&path, &report) {
        static WARNED: std::sync::Once = std::sync::Once::new();
        WARNED.call_once(|| {
            crate::output::print_line(&format!(
                "ferry: warning: cannot write {}: {error}; across machines, start `ferry {tool}` \
                 in a folder that all of them share",
                path.display()
            ));
        });
    }
}

/// `trace.json` becomes `trace.rank3.json`.
pub fn with_rank(path: &Path, rank: u32) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!(".rank{rank}"));
    name.extend(path.extension().into_iter().flat_map(|extension| [".".as_ref(), extension]));
    path.with_file_name(name)
}

/// A file's name, with the rank in it if other ranks would write it too.
pub(crate) fn own_copy(path: &Path) -> PathBuf {
    let rank = crate::rank::Rank::own().filter(|rank| rank.size > 1);
    rank.map_or(path.into(), |rank| with_rank(path, rank.global))
}

fn replace(path: &Path, report: &impl Serialize) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
    file.write_all(&serde_json::to_vec(report)?)?;
    file.persist(path)?;
    Ok(())
}

impl std::fmt::Display for Process {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let program = self.program.rsplit('/').next().unwrap_or_default();
        match self.rank {
            Some(rank) => write!(f, "{program}, rank {rank}"),
            None => write!(f, "{program}, process {}", self.id),
        }
    }
}
