//! Calls from device code to the host, with real compilers and the real libraries.

mod families;
mod gpu_images;
mod protocol;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use ferry_tests::Device::{self, *};
use ferry_tests::{Build, Compiler, Ferry, Program, Result, repository, run, toolchains};
use libtest_mimic::{Arguments, Completion, Trial};

/// `ferry run`, with no calls allowed beyond the default ones.
fn on(device: Device, program: &Path) -> Result<Command> {
    let mut command = device.run(program)?;
    command.env_remove("FERRY_CALLS_ALLOW").env("STAND_IN_CONCURRENT", "1");
    Ok(command)
}

fn trial(
    device: Device,
    name: &str,
    skip: Option<String>,
    test: impl FnOnce() -> Result + Send + 'static,
) -> Trial {
    Trial::ignorable_test(format!("{name}::{}", device.name()), move || {
        match skip.as_deref().or(device.absence()) {
            Some(reason) => Ok(Completion::ignored_with(reason)),
            None => Ok(test().map(|()| Completion::Completed)?),
        }
    })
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
    let everywhere = Device::ALL.map(|device| (device.compiler(), device));
    let others = [(Compiler::ICX, Emu), (Compiler::ICX_INTEL, Emu)];
    let mut trials = Vec::new();
    for (compiler, device) in everywhere.into_iter().chain(others) {
        for name in ["print.c", "handlers.c", "objects.cpp"] {
            for case in Program::read(&source(name))?.cases {
                let skip = device.skip_reason(&case, compiler).map(String::from);
                let title = [Some(name), case.name.as_deref(), Some(compiler.name)];
                let title = title.into_iter().flatten().collect::<Vec<_>>().join("::");
                trials.push(trial(device, &title, skip, move || {
                    let mut command = on(device, &build(compiler, name, &[])?.finish()?)?;
                    case.prepare(&mut command);
                    case.judge(&run(&mut command)?)
                }));
            }
        }
    }
    Ok(trials)
}

fn grid(device: Device) -> Trial {
    trial(device, "grid", None, move || {
        let program = Build::new("cc", &source("grid.c")).on_api(Ferry::built()?).finish()?;
        let folders = [repository("include"), source("")].map(|it| format!("-I{}", it.display()));
        let twin =
            Build::new("cc", &source("grid_kernel.c")).flags(["-shared", "-fPIC", &folders[0]]);
        let mut command = on(device, &program)?;
        command.arg(format!("'{}'", folders.join("' '"))).env("STAND_IN_TWIN", twin.finish()?);
        run(command.env("CUDA_HOME", toolchains().join("nvrtc")))?.succeeded().map(drop)
    })
}

fn main() -> Result<ExitCode> {
    let trials = [
        directed()?,
        [Emu, Host, CudaStandIn].map(grid).into(),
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
