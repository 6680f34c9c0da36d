//! `<ferry/device.h>`: every program in `programs/buffers`, on every device.

use std::process::ExitCode;
use std::sync::Arc;

use ferry_tests::Device::{self, *};
use ferry_tests::{Build, Case, Compiler, Ferry, Program, Result, repository, run, toolchains};
use libtest_mimic::{Arguments, Completion, Trial};

fn main() -> Result<ExitCode> {
    let mut trials = Vec::new();
    let plain = [Emu, Host, Staged, CudaStandIn, CudaHardware].map(|device| (device, ""));
    for (device, ending) in plain.into_iter().chain([(Emu, "-profiled")]) {
        let own = ["memory", "programs", "beside_pocl"]
            .map(|it| format!("tests/programs/buffers/{it}.c"));
        for source in own.iter().map(repository).chain([repository("examples/buffers.c")]) {
            let program = Arc::new(Program::read(&source)?);
            let stem = source.file_stem().unwrap_or_default().display();
            for case in program.cases.iter().cloned() {
                let title = case.name.as_deref().unwrap_or("example");
                let name = format!("{stem}::{title}::{}{ending}", device.name());
                let program = program.clone();
                let test = move || Ok(test(&program, &case, device, !ending.is_empty())?);
                trials.push(Trial::ignorable_test(name, test));
            }
        }
    }
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}

fn test(program: &Program, case: &Case, device: Device, is_profiled: bool) -> Result<Completion> {
    if let Some(reason) = device.skip_reason(case, Compiler::CLANG_22) {
        return Ok(Completion::ignored_with(reason));
    }
    let ferry = Ferry::built()?;
    let build = Build::new(toolchains().join("bin/clang-22"), &program.source).on_api(ferry);
    let flags = ["-O1", "-Wall", "-Wextra", "-Werror", "-pthread", "-Wl,--as-needed", "-lOpenCL"];
    let mut command = device.run(&build.flags(flags).finish()?)?;
    command.envs(is_profiled.then_some(("LIBOMPTARGET_PROFILE", "/dev/null")));
    case.prepare(&mut command);
    case.judge(&run(&mut command)?).map(|()| Completion::Completed)
}
