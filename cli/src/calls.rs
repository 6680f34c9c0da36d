//! What `ferry cc --calls` adds for each family of host calls.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::ValueEnum;

use crate::compiler::{Compiler, Family};
use crate::{Error, Install};

const FORTRAN_STUBS: &str = "ferry/emissary_fortran.c";
/// The calls of flang's that the stubs take over, less `_FortranA`.
const FORTRAN_CALLS: &str = "ioBeginExternalListOutput ioBeginExternalFormattedOutput \
    ioOutputInteger8 ioOutputInteger16 ioOutputInteger32 ioOutputInteger64 ioOutputInteger128 \
    ioOutputReal32 ioOutputReal64 ioOutputComplex32 ioOutputComplex64 ioOutputLogical ioOutputAscii \
    ioOutputDescriptor ioOutputNamelist ioOutputDerivedType ioEndIoStatement ioEnableHandlers \
    ioGetIoMsg ioSetAdvance ioSetAsynchronous ioSetDecimal ioSetDelim ioSetPos ioSetRec ioSetRound \
    ioSetSign StopStatement StopStatementText Abort";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Calls {
    Mpi,
    Hdf5,
    #[value(alias = "fortrt")]
    Fortran,
}

impl Calls {
    /// The library that registers the family when it is loaded.
    pub fn library(self) -> &'static str {
        match self {
            Self::Mpi => "-lferry_mpi",
            Self::Hdf5 => "-lferry_hdf5",
            Self::Fortran => "-lferry_fortran",
        }
    }

    /// The flags for the library that the family calls, unless the compiler or the user names it.
    /// If none is found, the compiler says what it misses.
    pub fn dependency(self, compiler: &Compiler, args: &[OsString], links: bool) -> Vec<OsString> {
        let name = compiler.program.file_name().unwrap_or_default().to_string_lossy();
        let is_named = |wrapper: &str, library: &str| {
            let names = |arg: &str| {
                arg.starts_with(&format!("-l{library}")) || arg.contains(&format!("/lib{library}."))
            };
            name.starts_with(wrapper) || args.iter().any(|arg| names(&arg.to_string_lossy()))
        };
        let flags = match self {
            Self::Mpi if !is_named("mpi", "mpi") => {
                words("mpicc", &["-show"]).into_iter().skip(1).collect()
            }
            Self::Hdf5 if !is_named("h5", "hdf5") => {
                words("pkg-config", &["--cflags", "--libs", "hdf5"])
            }
            Self::Fortran if compiler.family != Family::Flang && links => {
                let flang = Compiler::best_for(&["a.f90".into()]).map(|flang| flang.program);
                let folder = words(flang.unwrap_or_default(), &["-print-resource-dir"]).join(" ");
                vec![
                    format!("{folder}/lib/x86_64-pc-linux-gnu/libflang_rt.runtime.a"),
                    "-lm".into(),
                ]
            }
            _ => Vec::new(),
        };
        let is_for_linker =
            |flag: &str| ["-l", "-L", "-Wl,"].iter().any(|start| flag.starts_with(start));
        flags.into_iter().filter(|flag| links || !is_for_linker(flag)).map(OsString::from).collect()
    }
}

/// Removes `--calls` from among the compiler's arguments, where a build system's flags put it.
pub fn take_from(args: &mut Vec<OsString>) -> Result<Vec<Calls>, Error> {
    let mut calls = Vec::new();
    let is_option = |arg: &OsString| arg.to_string_lossy().split('=').next() == Some("--calls");
    while let Some(at) = args.iter().position(is_option) {
        let taken = if args[at] == "--calls" { args.len().min(at + 2) } else { at + 1 };
        let typed = args.drain(at..taken).collect::<Vec<_>>().join("=".as_ref());
        for name in typed.to_string_lossy().split_once('=').unwrap_or_default().1.split(',') {
            let unknown =
                |_| Error::Other(format!("--calls takes mpi, hdf5 or fortran, not {name:?}"));
            calls.push(Calls::from_str(name.trim(), true).map_err(unknown)?);
        }
    }
    Ok(calls)
}

fn words(program: impl AsRef<Path>, args: &[&str]) -> Vec<String> {
    let output = Command::new(program.as_ref()).args(args).output().map(|output| output.stdout);
    String::from_utf8_lossy(&output.unwrap_or_default())
        .split_whitespace()
        .map(String::from)
        .collect()
}

/// The command that compiles the device's side of Fortran output, and the flags that link it.
/// `offload` has the program's own choice of devices.
pub fn fortran_stubs(
    flang: &Path,
    offload: impl Iterator<Item = OsString>,
    install: &Install,
    object: &Path,
) -> Result<(Command, Vec<OsString>), Error> {
    let clang =
        PathBuf::from(words(flang, &["-print-resource-dir"]).join(" ")).join("../../../bin/clang");
    if !clang.exists() {
        return Err(Error::Other(format!(
            "--calls fortran needs the clang of {}'s own version; install it",
            flang.display()
        )));
    }
    let mut compile = Command::new(clang);
    compile.args(offload).args(["-O2", "-fPIC", "-c", "-I"]).arg(&install.include);
    compile.arg(install.include.join(FORTRAN_STUBS)).arg("-o").arg(object);
    let wrap = |call| {
        ["-Xoffload-linker-x86_64-pc-linux-gnu".into(), format!("--wrap=_FortranA{call}").into()]
    };
    let wraps = FORTRAN_CALLS.split(' ').flat_map(wrap);
    Ok((compile, [object.into()].into_iter().chain(wraps).collect()))
}
