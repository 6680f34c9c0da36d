//! The `hip` back end beyond the programs that every device runs, and what it shares with `cuda`.

mod failures;
mod rig;
mod streams;

use std::process::ExitCode;

use ferry_host_rt::DeviceKind;
use ferry_tests::{Compiler, Ferry, gpu, repository, run};
use libtest_mimic::{Arguments, Completion, Failed, Trial};
use rig::Rig;

type Outcome = Result<(), Failed>;
type Case = fn(&Rig) -> Outcome;

fn main() -> Result<ExitCode, String> {
    let anywhere: [(_, Case); _] = [
        ("boxes", streams::boxes),
        ("fills", streams::fills),
        ("a_grid_kernel", streams::a_grid_kernel),
        ("times_and_panics", streams::times_and_panics),
    ];
    let counting: [(_, Case); _] = [
        ("a_box_is_one_operation", streams::a_box_is_one_operation),
        ("a_grid_launch_is_two_calls", streams::a_grid_launch_is_two_calls),
        ("every_call_can_fail", failures::every_call_can_fail),
    ];
    let mut trials = vec![
        Trial::ignorable_test("the_real_runtime_finds_no_gpu", the_real_runtime_finds_no_gpu),
        Trial::test("an_image_chooses_its_kind_of_gpu", an_image_chooses_its_kind_of_gpu),
        Trial::test("a_failed_call_ends_a_program", failures::a_failed_call_ends_a_program),
    ];
    rig::prepare()?;
    for (kind, real) in [(DeviceKind::Cuda, "cuda-hardware"), (DeviceKind::Hip, "hip-over-cuda")] {
        let stand_in = format!("{kind}-stand-in");
        let on_stand_in = anywhere.into_iter().chain(counting).map(|case| (case, &*stand_in));
        for ((name, case), driver) in on_stand_in.chain(anywhere.map(|case| (case, real))) {
            let is_skipped = (driver == real) != gpu::is_required();
            trials.push(Trial::ignorable_test(format!("{name}::{driver}"), move || {
                if is_skipped {
                    let why = "a process has one driver: a GPU's only with FERRY_REQUIRE_GPU";
                    return Ok(Completion::ignored_with(why));
                }
                Rig::with(kind, case).map(|()| Completion::Completed)
            }));
        }
    }
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}

fn amd_program() -> Result<std::path::PathBuf, String> {
    let source = repository("tests/programs/openmp/globals.c");
    ferry_tests::Program::read(&source)?.build(Compiler::CLANG_19_GFX90A_TWIN)
}

fn the_real_runtime_finds_no_gpu() -> Result<Completion, Failed> {
    if std::path::Path::new("/dev/kfd").exists() {
        return Ok(Completion::ignored_with("this machine has AMD's kernel driver"));
    }
    let ferry = Ferry::built()?;
    let words = "the HIP runtime finds no GPU: hipError";
    let info = run(&mut ferry.command("info"))?.succeeded()?;
    info.expect(info.stdout.contains(&format!("hip   missing: {words}")), words)?;
    let refused = run(ferry.run("HIP", &amd_program()?).arg("resident"))?;
    refused.expect(!refused.status.success() && refused.stderr.contains(words), words)?;
    Ok(Completion::Completed)
}

fn an_image_chooses_its_kind_of_gpu() -> Outcome {
    let ferry = Ferry::built()?;
    let both = std::env::join_paths([gpu::stand_in()?, gpu::hip_stand_in()?])?;
    let info = run(ferry.command("info").env("LD_LIBRARY_PATH", &both))?.succeeded()?;
    let line = "hip   HIP stand-in (not hardware): gfx90a:sramecc+:xnack-, 4.0 GiB (GPU-0000";
    info.expect(info.stdout.contains(line), line)?;
    // Only a driver that is in use can make the program fail.
    let mut command = ferry.command("run");
    command.env_remove("STAND_IN_TWIN");
    command.arg(amd_program()?).env("LD_LIBRARY_PATH", both).env("STAND_IN_FAIL_AT", "30");
    let outcome = run(command.arg("resident"))?;
    Ok(outcome.expect(outcome.stderr.contains("hipErrorUnknown"), "a call of HIP")?)
}
