//! The build of Ferry under test.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use crate::{Result, about, repository};

pub struct Ferry {
    /// Holds `ferry` and `lib/`.
    pub folder: PathBuf,
}

impl Ferry {
    /// The release build, brought up to date: `cargo test` alone does not build `libferry.so`.
    pub fn built() -> Result<&'static Self> {
        static BUILT: OnceLock<Result<Ferry>> = OnceLock::new();
        BUILT.get_or_init(Self::build).as_ref().map_err(String::clone)
    }

    fn build() -> Result<Self> {
        let folder = profile_folder()?;
        if crate::bundle::sources().is_some() {
            return Ok(Self { folder });
        }
        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
        cargo.args(["build", "--workspace", "--release"]);
        cargo.arg("--target-dir").arg(folder.join("..")).current_dir(repository("."));
        let output = cargo.output().map_err(about("cargo"))?;
        if !output.status.success() {
            return Err(format!(
                "cannot build Ferry:\n{}",
                String::from_utf8_lossy(&output.stderr)
            ));
        }
        Ok(Self { folder })
    }

    pub fn lib(&self) -> PathBuf {
        self.folder.join("lib")
    }

    /// `ferry SUBCOMMAND`.
    pub fn command(&self, subcommand: &str) -> Command {
        let mut command = self.plain(self.folder.join("ferry"));
        command.arg(subcommand);
        command
    }

    /// `ferry run --device DEVICE -- PROGRAM`.
    pub fn run(&self, device: &str, program: &Path) -> Command {
        let mut command = self.command("run");
        command.args(["--device", device, "--"]).args(self.wrapped(program.as_ref()));
        command
    }

    /// Puts `FERRY_TEST_WRAPPER`, a command such as `valgrind -q`, before a program that a test built.
    fn wrapped(&self, program: &OsStr) -> Vec<OsString> {
        let folders = [self.folder.join("programs"), self.folder.with_file_name("tmp")];
        let is_built = folders.iter().any(|folder| Path::new(program).starts_with(folder));
        let wrapper = env::var("FERRY_TEST_WRAPPER").ok().filter(|_| is_built).unwrap_or_default();
        wrapper.split_whitespace().map(OsString::from).chain([program.into()]).collect()
    }

    /// A command without the caller's Ferry settings, and without the library path that Cargo
    /// gives tests, which would hide a missing RUNPATH.
    pub fn plain(&self, program: impl AsRef<OsStr>) -> Command {
        let words = self.wrapped(program.as_ref());
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        for (name, _) in env::vars_os().filter(|(name, _)| is_setting(name)) {
            command.env_remove(name);
        }
        let path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let kept = env::split_paths(&path).filter(|folder| !folder.starts_with(&self.folder));
        command.env("LD_LIBRARY_PATH", env::join_paths(kept).unwrap_or_default());
        command
    }
}

fn is_setting(name: &OsStr) -> bool {
    let prefixes = ["FERRY_DEVICE", "FERRY_EMU", "FERRY_CC", "OMP_TARGET", "OMP_DEFAULT_DEVICE"];
    prefixes.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
}

/// `target/release`, for a program in it or a test of any profile.
pub(crate) fn profile_folder() -> Result<PathBuf> {
    let mut folder = env::current_exe().map_err(about("this program"))?;
    folder.pop();
    if folder.ends_with("deps") {
        folder.pop();
        folder.set_file_name("release");
    }
    Ok(folder)
}
