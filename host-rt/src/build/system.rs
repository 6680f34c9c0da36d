//! Builds for `emu` and `host` with the system's C compiler.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::{env, fs, io};

use super::source::words;
use super::{BuildError, Fault, Goal, Product, Source};

const COMPILER: &str = "FERRY_KERNEL_CC";
/// An undefined name is the link's error, not the load's. Options can undo each of these.
const LINK_FLAGS: &[&str] = &["-shared", "-Wl,-z,defs"];
const LIBRARIES: &[&str] = &["-Wl,--as-needed", "-lm", "-l:libstdc++.so.6"];

pub fn compile(source: &Source<'_>, goal: Goal) -> Product {
    let (options, folder) = (words(source.options)?, Folder::new()?);
    for (name, text) in source.all_headers(&[]) {
        folder.write(name, text.as_bytes())?;
    }
    let is_cxx = [".cpp", ".cc", ".cxx"].iter().any(|end| source.name.ends_with(end));
    let mut command = compiler();
    // Kernels on a GPU have no `errno` either, and with it no loop over `sqrt` is vectorised.
    command.args(["-O3", "-fPIC", "-pipe", "-fno-math-errno", "-fno-semantic-interposition"]);
    command.arg(format!("-ffile-prefix-map={}/=", folder.inputs().display()));
    command.arg("-I").arg(folder.inputs()).args(["-x", if is_cxx { "c++" } else { "c" }]);
    command.args(if goal == Goal::Image { LINK_FLAGS } else { &["-c"] });
    command.arg(folder.write(source.name, source.text.as_bytes())?).args(["-x", "none"]);
    command.args(options).args(if goal == Goal::Image { LIBRARIES } else { &[] });
    folder.run(command, |log| source.rejected(log))
}

pub fn link(parts: &[Arc<[u8]>], options: &[String]) -> Product {
    let (mut command, folder) = (compiler(), Folder::new()?);
    command.args(LINK_FLAGS);
    for (number, part) in (1..).zip(parts) {
        command.arg(folder.write(&format!("object{number}.o"), part)?);
    }
    command.args(options).args(LIBRARIES);
    folder.run(command, |log| Fault::Link.with_log("the objects do not link", log))
}

fn compiler() -> Command {
    Command::new(env::var_os(COMPILER).filter(|name| !name.is_empty()).unwrap_or("cc".into()))
}

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Result<Self, BuildError> {
        let mut builder = tempfile::Builder::new();
        builder.prefix("ferry-build-");
        builder.tempdir().or_else(|_| builder.tempdir_in("/dev/shm")).map(Self).map_err(no_room)
    }

    fn inputs(&self) -> PathBuf {
        self.0.path().join("in")
    }

    fn write(&self, name: &str, bytes: &[u8]) -> Result<PathBuf, BuildError> {
        let path = self.inputs().join(name);
        let made = fs::create_dir_all(path.parent().unwrap_or(Path::new("")));
        made.and_then(|()| fs::write(&path, bytes)).map_err(|error| {
            use io::ErrorKind::{AlreadyExists, InvalidFilename, IsADirectory, NotADirectory};
            match error.kind() {
                AlreadyExists | InvalidFilename | IsADirectory | NotADirectory => Fault::Input
                    .because(format!("{name:?} cannot be a file beside the others: {error}")),
                _ => no_room(error),
            }
        })?;
        Ok(path)
    }

    fn run(&self, mut command: Command, refusal: impl FnOnce(String) -> BuildError) -> Product {
        let product = self.0.path().join("out");
        command.arg("-o").arg(&product).env("TMPDIR", self.0.path()).stdin(Stdio::null());
        let output = command.output().map_err(|error| {
            Fault::NoCompiler.because(format!(
                "cannot run the C compiler {:?}: {error}; install one, or name it in {COMPILER}",
                command.get_program()
            ))
        })?;
        let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
            .replace(&format!("{}/", self.inputs().display()), "");
        match fs::read(product) {
            Ok(code) if output.status.success() => Ok((code, log)),
            _ => Err(refusal(log)),
        }
    }
}

fn no_room(error: io::Error) -> BuildError {
    Fault::NoCompiler.because(format!(
        "cannot write the compiler's files: {error}; set TMPDIR to a folder with room"
    ))
}
