use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot find the path of this program: {0}")]
    OwnPath(io::Error),
    #[error("{} is missing; build it with `cargo build --release --workspace`", .0.display())]
    NotBuilt(PathBuf),
    #[error(
        "the loader cannot search {}, as its name holds ':' or ';'; move Ferry elsewhere",
        .0.display()
    )]
    UnsearchableFolder(PathBuf),
    #[error("cannot run {}: {source}", program.display())]
    Start { program: PathBuf, source: io::Error },
    #[error("there is no {0} on PATH; install it, or name a compiler with --compiler")]
    NoCompiler(&'static str),
    #[error("{} is not clang, flang, icx or gcc; name one of those with --compiler", .0.display())]
    UnknownCompiler(PathBuf),
    #[error("{} failed ({status})", program.display())]
    CompilerFailed { program: PathBuf, status: std::process::ExitStatus },
    #[error("cannot write a temporary file: {0}; check TMPDIR")]
    Scratch(io::Error),
    #[error("{0} is not a GPU architecture such as sm_90 or gfx90a")]
    UnknownArch(String),
    #[error("{0}")]
    Other(String),
}

impl Error {
    /// Follows the shell for a program that cannot be started.
    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(match self {
            Self::Start { source, .. } if source.kind() == io::ErrorKind::NotFound => 127,
            Self::Start { .. } => 126,
            _ => 1,
        })
    }
}

/// Replaces this process, so that signals and the exit status are the program's own.
pub fn exec(mut command: Command) -> Error {
    let source = command.exec();
    Error::Start { program: command.get_program().into(), source }
}
