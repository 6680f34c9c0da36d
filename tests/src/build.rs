//! Compiles one source file, unless the same build is already there.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::ferry::profile_folder;
use crate::{Ferry, Result, about, bundle, repository, run_within, toolchains};

const TIME_LIMIT: Duration = Duration::from_secs(300);

#[derive(Clone, Hash)]
pub struct Build {
    program: PathBuf,
    args: Vec<OsString>,
    source: PathBuf,
    /// The flags of each further output, by the suffix of its name.
    companions: Vec<(String, Vec<OsString>)>,
}

impl Build {
    pub fn new(compiler: impl AsRef<Path>, source: &Path) -> Self {
        let program = compiler.as_ref().into();
        Self { program, args: vec![source.into()], source: source.into(), companions: Vec::new() }
    }

    pub fn with_ferry_cc(ferry: &Ferry, compiler: impl AsRef<Path>, source: &Path) -> Self {
        let mut build = Self::new(ferry.folder.join("ferry"), source);
        build.args.splice(0..0, ["cc".into(), "--compiler".into(), compiler.as_ref().into()]);
        build
    }

    /// A program of the Intel interface, with both its halves.
    pub fn with_regions(ferry: &Ferry, compiler: impl AsRef<Path>, source: &Path) -> Self {
        let mut build = Self::with_ferry_cc(ferry, compiler, source);
        build.args.insert(1, "--regions".into());
        build
    }

    /// Adds what a program needs to use Ferry's own C interfaces.
    pub fn on_api(self, ferry: &Ferry) -> Self {
        let (include, lib) = (repository("include"), ferry.lib());
        let (include, lib) = (include.display(), lib.display());
        self.flags([format!("-I{include}"), format!("-L{lib}"), format!("-Wl,-rpath,{lib}")])
            .flags(["-lferry-api"])
    }

    pub fn flags(mut self, flags: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.args.extend(flags.into_iter().map(|flag| flag.as_ref().into()));
        self
    }

    /// Builds the source once more with further flags, as the program's name plus `suffix`.
    pub fn companion(mut self, suffix: &str, flags: &[&str]) -> Self {
        self.companions.push((suffix.into(), flags.iter().map(OsString::from).collect()));
        self
    }

    /// Returns the program.
    pub fn finish(&self) -> Result<PathBuf> {
        // A bundle is unpacked somewhere else, on a machine with another home.
        let moving = [profile_folder()?, toolchains()].map(|folder| folder.display().to_string());
        let whole = format!("{:?}", (&self.program, &self.args, &self.companions));
        let key = digest(moving.iter().fold(whole, |text, folder| text.replace(folder, "")));
        let stem = self.source.file_stem().unwrap_or_default();
        bundle::kept(&key, stem, || self.make(stem))
    }

    fn make(&self, stem: &OsStr) -> Result<PathBuf> {
        let name = format!("{}-{}", stem.display(), digest(self));
        let folder = profile_folder()?.join("programs").join(name);
        fs::create_dir_all(&folder).map_err(about(&folder))?;
        let lock = File::create(folder.join("lock")).map_err(about(&folder))?;
        lock.lock().map_err(about(&folder))?;

        let (output, stamp, inputs) = (folder.join(stem), folder.join("inputs"), self.inputs());
        if fs::read_to_string(&stamp).ok().as_ref() != Some(&inputs) {
            fs::write(&stamp, "").map_err(about(&stamp))?;
            self.compile(&folder, &output, &[])?;
            for (suffix, flags) in &self.companions {
                self.compile(&folder, format!("{}{suffix}", output.display()).as_ref(), flags)?;
            }
            fs::write(&stamp, inputs).map_err(about(&stamp))?;
        }
        Ok(output)
    }

    fn compile(&self, folder: &Path, output: &Path, flags: &[OsString]) -> Result {
        let mut command = Command::new(&self.program);
        // Fortran modules land in the working folder.
        command.current_dir(folder).args(&self.args).args(flags).arg("-o").arg(output);
        run_within(&mut command, TIME_LIMIT)?.succeeded().map(drop)
    }

    /// Covers the source, the headers that it can reach, and the compiler.
    fn inputs(&self) -> String {
        let folders = [
            self.source.with_file_name("."),
            repository("include"),
            repository("include/ferry"),
            repository("benches/applications"),
        ];
        let files = folders.iter().flat_map(fs::read_dir).flatten().flatten();
        let mut paths: Vec<_> = files.map(|file| file.path()).collect();
        paths.retain(|path| path.extension() == Some("h".as_ref()) || *path == self.source);
        paths.sort();
        let texts: Vec<_> = paths.iter().map(|path| fs::read(path).ok()).collect();
        digest((texts, fs::metadata(&self.program).and_then(|file| file.modified()).ok()))
    }
}

pub(crate) fn digest(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}
