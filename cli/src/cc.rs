//! `ferry cc`.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;

use crate::calls::{self, Calls};
use crate::compiler::{Compiler, Family};
use crate::regions::Regions;
use crate::{Error, Install, error};

const CPU_TARGET: &str = "-fopenmp-targets=x86_64-pc-linux-gnu";
const OPENMP_FLAGS: &[&str] = &["-fopenmp", "-fiopenmp", "-qopenmp"];
const TARGET_FLAGS: &[&str] = &["-fopenmp-targets", "--offload-targets", "--offload-arch"];
const NO_OPENMP_FLAGS: &[&str] = &["-fno-openmp", "-fno-iopenmp", "-qno-openmp"];
const NO_LINK_FLAGS: &[&str] = &["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only", "-r"];
/// These let Ferry keep the program's Fortran output in order with the device's.
const FORTRAN_OUTPUT_FLAGS: &[&str] =
    &["-Wl,--wrap=isatty,--export-dynamic-symbol=_ZN7Fortran7runtime2io8OpenFile*"];

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Cc {
    /// clang, flang, icx or gcc, under any name [default: the newest clang, clang++ or flang]
    #[arg(long, env = "FERRY_CC", value_name = "CC")]
    compiler: Option<PathBuf>,
    /// Build regions of the Intel interface (<ferry/region.h>) instead of OpenMP ones
    #[arg(long)]
    regions: bool,
    /// clang, nvcc or hipcc, for --regions with --offload-arch [default: the newest clang]
    #[arg(long, requires = "regions", value_name = "CC")]
    gpu_compiler: Option<PathBuf>,
    /// Let device code call these libraries of the host's (<ferry/emissary.h>)
    #[arg(long, value_delimiter = ',', ignore_case = true, conflicts_with = "regions")]
    calls: Vec<Calls>,
    /// Print the command instead of running it (with --regions: print each one as it runs)
    #[arg(long)]
    show: bool,
    /// Print help
    #[arg(long, action = clap::ArgAction::Help)]
    help: (),
    /// The compiler's arguments
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
}

impl Cc {
    pub fn execute(mut self, install: &Install) -> Result<(), Error> {
        self.calls.extend(calls::take_from(&mut self.args)?);
        if self.regions {
            return self.build_regions(install);
        }
        let compiler = match &self.compiler {
            Some(program) => Compiler::named(program.clone())?,
            None => Compiler::best_for(&self.args)?,
        };
        let mut command = Command::new(&compiler.program);
        command.args(self.arguments(compiler.family, install));
        let links = !self.has(NO_LINK_FLAGS);
        for calls in self.calls.iter().filter(|_| !self.only_asks()) {
            command.args(calls.dependency(&compiler, &self.args, links));
        }
        let needs_stubs = compiler.family == Family::Flang && self.calls.contains(&Calls::Fortran);
        if needs_stubs && links && !self.only_asks() {
            return self.link_with_stubs(command, install);
        }
        if !self.show {
            return Err(error::exec(command));
        }
        println!("{}", spell(&command));
        Ok(())
    }

    fn link_with_stubs(&self, mut link: Command, install: &Install) -> Result<(), Error> {
        let scratch = tempfile::tempdir().map_err(Error::Scratch)?;
        let chooses = |arg: &&OsStr| is_one_of(arg, OPENMP_FLAGS) || is_one_of(arg, TARGET_FLAGS);
        let offload = link.get_args().filter(chooses).map(OsString::from);
        let object = scratch.path().join("emissary_fortran.o");
        let (compile, flags) =
            calls::fortran_stubs(link.get_program().as_ref(), offload, install, &object)?;
        link.args(flags);
        for mut command in [compile, link] {
            if self.show {
                println!("{}", spell(&command));
                continue;
            }
            let program = PathBuf::from(command.get_program());
            let status = command
                .status()
                .map_err(|source| Error::Start { program: program.clone(), source })?;
            if !status.success() {
                return Err(Error::CompilerFailed { program, status });
            }
        }
        Ok(())
    }

    fn build_regions(&self, install: &Install) -> Result<(), Error> {
        let newest = || Compiler::best_for(&self.args).map(|compiler| compiler.program);
        let compiler = match self.compiler.clone().map_or_else(newest, Ok) {
            Err(Error::NoCompiler("clang")) => "cc".into(),
            Err(Error::NoCompiler("clang++")) => "c++".into(),
            found => found?,
        };
        let gpu_compiler = &|| self.gpu_compiler.clone().map_or_else(newest, Ok);
        Regions { compiler: &compiler, gpu_compiler, install, show: self.show }.build(&self.args)
    }

    fn arguments(&self, family: Family, install: &Install) -> Vec<OsString> {
        if self.only_asks() {
            return self.args.clone();
        }
        let links = !self.has(NO_LINK_FLAGS);
        let mut all: Vec<OsString> = self.openmp_flags(family).map(OsString::from).collect();
        if links {
            // Ahead of the user's folders, one of which may hold the stock runtime.
            all.extend(["-L".into(), install.lib.clone().into()]);
            all.extend(["-Xlinker", "-rpath", "-Xlinker"].map(OsString::from));
            all.push(install.lib.clone().into());
            // Nothing refers to these, and what they refer to may come in an archive.
            for calls in &self.calls {
                all.extend(
                    [
                        "-Wl,--push-state,--no-as-needed",
                        calls.library(),
                        "-lferry-api",
                        "-Wl,--pop-state",
                    ]
                    .map(OsString::from),
                );
            }
        }
        all.extend(self.args.iter().cloned());
        all.extend(["-I".into(), install.include.clone().into()]);
        if links {
            all.extend(self.libraries(family).iter().map(OsString::from));
            all.extend(["-Xlinker".into(), install.include.join("ferry/api.ld").into()]);
        }
        all
    }

    fn openmp_flags(&self, family: Family) -> impl Iterator<Item = &'static str> {
        let wanted = self.offloads_openmp(family);
        let openmp = if family == Family::Icx { "-fiopenmp" } else { "-fopenmp" };
        let defaults = [(openmp, OPENMP_FLAGS), (CPU_TARGET, TARGET_FLAGS)];
        let missing = defaults.into_iter().filter(move |(_, given)| wanted && !self.has(given));
        missing.map(|(flag, _)| flag)
    }

    /// The driver names libomptarget itself.
    fn libraries(&self, family: Family) -> &'static [&'static str] {
        match (self.offloads_openmp(family), family) {
            (false, _) => &["-loffloadmic_host"],
            (true, Family::Flang) => FORTRAN_OUTPUT_FLAGS,
            (true, _) => &[],
        }
    }

    /// GCC's OpenMP code calls libgomp, which Ferry does not replace.
    fn offloads_openmp(&self, family: Family) -> bool {
        family != Family::Gcc && !self.has(NO_OPENMP_FLAGS)
    }

    /// Whether there is no input, as in `--version`. A library would then start a link.
    fn only_asks(&self) -> bool {
        self.args.iter().all(|arg| arg != "-" && arg.as_encoded_bytes().starts_with(b"-"))
    }

    /// Whether one of `flags` was given, alone or as `FLAG=VALUE`.
    fn has(&self, flags: &[&str]) -> bool {
        self.args.iter().any(|arg| is_one_of(arg, flags))
    }
}

fn is_one_of(arg: &OsStr, flags: &[&str]) -> bool {
    arg.to_str().and_then(|arg| arg.split('=').next()).is_some_and(|name| flags.contains(&name))
}

pub fn spell(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::Ferry;

    fn line(family: Family, typed: &str) -> String {
        let Ferry::Cc(cc) = Ferry::parse_from(format!("ferry cc {typed}").split(' ')) else {
            unreachable!()
        };
        let install = Install { lib: "LIB".into(), include: "INC".into() };
        cc.arguments(family, &install).join(OsStr::new(" ")).into_string().unwrap()
    }

    #[test]
    fn compiling_alone_gets_no_link_flags() {
        assert_eq!(line(Family::Clang, "-c a.c"), format!("-fopenmp {CPU_TARGET} -c a.c -I INC"));
        assert_eq!(line(Family::Gcc, "-E -"), "-E - -I INC");
    }

    #[test]
    fn the_users_target_and_dialect_stand() {
        let gpu = line(Family::Clang, "--offload-arch=sm_90 -c a.c");
        assert_eq!(gpu, "-fopenmp --offload-arch=sm_90 -c a.c -I INC");
        let icx = line(Family::Icx, "-fopenmp -c a.c");
        assert_eq!(icx, format!("{CPU_TARGET} -fopenmp -c a.c -I INC"));
    }

    #[test]
    fn a_question_goes_through_unchanged() {
        assert_eq!(line(Family::Gcc, "-v"), "-v");
        assert_eq!(line(Family::Clang, "--version"), "--version");
    }
}
