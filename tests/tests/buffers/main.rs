//! `<ferry/device.h>`: every program in `programs/buffers`, on every device.

use std::process::ExitCode;
use std::sync::Arc;

use ferry_tests::{
    Build, Case, Compiler, Ferry, Program, Result, gpu, repository, run, toolchains,
};
use libtest_mimic::{Arguments, Completion, Trial};

const DEVICES: &[&str] =
    &["emu", "host", "emu-staged", "emu-profiled", "cuda-stand-in", "cuda-hardware"];

fn main() -> Result<ExitCode> {
    let mut trials = Vec::new();
    for device in DEVICES {
        let own = ["memory", "programs", "beside_pocl"]
            .map(|it| format!("tests/programs/buffers/{it}.c"));
        for source in own.iter().map(repository).chain([repository("examples/buffers.c")]) {
            let program = Arc::new(Program::read(&source)?);
            let stem = source.file_stem().unwrap_or_default().display();
            for case in program.cases.iter().cloned() {
                let name =
                    format!("{stem}::{}::{device}", case.name.as_deref().unwrap_or("example"));
                let program = program.clone();
                trials
                    .push(Trial::ignorable_test(name, move || Ok(test(&program, &case, device)?)));
            }
        }
    }
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}

fn test(program: &Program, case: &Case, device: &str) -> Result<Completion> {
    let kind = device.split('-').next().unwrap_or(device);
    let skip = [kind, device].into_iter().find_map(|it| case.skip_reason(Compiler::CLANG_22, it));
    if let Some(reason) = skip.or_else(|| gpu::absence().filter(|_| device == "cuda-hardware")) {
        return Ok(Completion::ignored_with(reason));
    }
    let ferry = Ferry::built()?;
    let build = Build::new(toolchains().join("bin/clang-22"), &program.source).on_api(ferry);
    let flags = ["-O1", "-Wall", "-Wextra", "-Werror", "-pthread", "-Wl,--as-needed", "-lOpenCL"];
    let mut command = ferry.run(kind, &build.flags(flags).finish()?);
    match device {
        "emu-staged" => command.env("FERRY_EMU_STAGED", "1"),
        "emu-profiled" => command.env("LIBOMPTARGET_PROFILE", "/dev/null"),
        "cuda-stand-in" => command.env("LD_LIBRARY_PATH", gpu::stand_in()?),
        _ => &mut command,
    };
    case.prepare(&mut command);
    case.judge(&run(&mut command)?).map(|()| Completion::Completed)
}
