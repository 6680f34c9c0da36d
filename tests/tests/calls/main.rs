//! Calls from device code to the host, with real compilers and the real libraries.

mod families;
mod gpu_images;
mod protocol;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use ferry_tests::{Build, Compiler, Ferry, Program, Result, gpu, repository, run, toolchains};
use libtest_mimic::{Arguments, Completion, Trial};

#[derive(Clone, Copy, PartialEq)]
enum Device {
    Emu,
    Host,
    /// Copies go through queues, and no buffer is in the host's reach.
    Staged,
    StandIn,
    HipStandIn,
    Hardware,
}

use Device::*;

impl Device {
    /// Its name for tests and `@skip`, and its kind.
    fn names(self) -> [&'static str; 2] {
        match self {
            Emu => ["emu"; 2],
            Host => ["host"; 2],
            Staged => ["emu-staged", "emu"],
            StandIn => ["cuda-stand-in", "cuda"],
            HipStandIn => ["hip-stand-in", "hip"],
            Hardware => ["cuda-hardware", "cuda"],
        }
    }

    fn compiler(self) -> Compiler {
        match self {
            StandIn => Compiler::CLANG_19_SM90_TWIN,
            HipStandIn => Compiler::CLANG_19_GFX90A_TWIN,
            Hardware => Compiler::CLANG_19_SM90,
            _ => Compiler::CLANG_22,
        }
    }

    fn run(self, program: &Path) -> Result<Command> {
        let mut command = Ferry::built()?.run(self.names()[1], program);
        command.env_remove("FERRY_CALLS_ALLOW").env("STAND_IN_CONCURRENT", "1");
        match self {
            Staged => command.env("FERRY_EMU_STAGED", "1"),
            StandIn => command.env("LD_LIBRARY_PATH", gpu::stand_in()?),
            HipStandIn => command.env("LD_LIBRARY_PATH", gpu::hip_stand_in()?),
            _ => &mut command,
        };
        Ok(command)
    }

    fn trial(
        self,
        name: &str,
        skip: Option<String>,
        test: impl FnOnce() -> Result + Send + 'static,
    ) -> Trial {
        Trial::ignorable_test(format!("{name}::{}", self.names()[0]), move || {
            let absence = (self == Hardware).then(gpu::absence).flatten();
            match skip.as_deref().or(absence) {
                Some(reason) => Ok(Completion::ignored_with(reason)),
                None => Ok(test().map(|()| Completion::Completed)?),
            }
        })
    }
}

fn source(name: &str) -> PathBuf {
    repository("tests/programs/calls").join(name)
}

/// With `ferry cc`, and these families.
fn build(compiler: Compiler, name: &str, calls: &[&str]) -> Result<Build> {
    let driver = compiler.driver(&source(name)).ok_or(format!("no compiler for {name}"))?;
    let build = Build::with_ferry_cc(Ferry::built()?, driver, &source(name));
    let build = calls.iter().fold(build, |build, calls| build.flags(["--calls", calls]));
    let warnings = (!name.ends_with("f90")).then_some([
        "-Wall",
        "-Wextra",
        "-Werror",
        "-Wno-unknown-warning-option",
        "-Wno-recommended-option",
    ]);
    Ok(build.flags(compiler.flags).flags(["-O1"]).flags(warnings.into_iter().flatten()))
}

/// The programs whose comments say what must come of them.
fn directed() -> Result<Vec<Trial>> {
    let everywhere = [Emu, Host, Staged, StandIn, HipStandIn, Hardware]
        .map(|device| (device.compiler(), device));
    let others = [(Compiler::ICX, Emu), (Compiler::ICX_INTEL, Emu)];
    let mut trials = Vec::new();
    for (compiler, device) in everywhere.into_iter().chain(others) {
        for name in ["print.c", "handlers.c", "objects.cpp"] {
            for case in Program::read(&source(name))?.cases {
                let mut names =
                    device.names().into_iter().chain(gpu::memory_kind(device.names()[0]));
                let skip = names.find_map(|name| case.skip_reason(compiler, name));
                let skip = skip.or(compiler.skip_reason()).map(String::from);
                let title = [Some(name), case.name.as_deref(), Some(compiler.name)];
                let title = title.into_iter().flatten().collect::<Vec<_>>().join("::");
                trials.push(device.trial(&title, skip, move || {
                    let mut command = device.run(&build(compiler, name, &[])?.finish()?)?;
                    case.prepare(&mut command);
                    case.judge(&run(&mut command)?)
                }));
            }
        }
    }
    Ok(trials)
}

fn grid(device: Device) -> Trial {
    device.trial("grid", None, move || {
        let program = Build::new("cc", &source("grid.c")).on_api(Ferry::built()?).finish()?;
        let folders = [repository("include"), source("")].map(|it| format!("-I{}", it.display()));
        let twin =
            Build::new("cc", &source("grid_kernel.c")).flags(["-shared", "-fPIC", &folders[0]]);
        let mut command = device.run(&program)?;
        command.arg(format!("'{}'", folders.join("' '"))).env("STAND_IN_TWIN", twin.finish()?);
        run(command.env("CUDA_HOME", toolchains().join("nvrtc")))?.succeeded().map(drop)
    })
}

fn main() -> Result<ExitCode> {
    let trials = [
        directed()?,
        [Emu, Host, StandIn].map(grid).into(),
        protocol::trials(),
        families::trials(),
        gpu_images::trials(),
    ];
    Ok(libtest_mimic::run(&Arguments::from_args(), trials.into_iter().flatten().collect())
        .exit_code())
}

/// Fails unless a run has failed with each of these in its messages.
fn refuses(command: &mut Command, texts: &[&str]) -> Result {
    let outcome = run(command)?;
    outcome.expect(outcome.status.code() == Some(1), "status 1")?;
    texts.iter().try_for_each(|text| outcome.expect(outcome.stderr.contains(text), text))
}
