//! Every program in `programs/openmp`, from every compiler, on every device.

use std::fs;
use std::process::ExitCode;
use std::sync::Arc;

use ferry_tests::{Case, Compiler, Device, Program, Result, about, bundle, repository, run};
use libtest_mimic::{Arguments, Completion, Trial};

/// Images for the HIP stand-in are slow to build. `icx -fopenmp`, and clang 19 on `host`, add
/// little to clang 22. Their other programs need `--include-ignored`.
const USUAL: &[&str] = &["classes", "globals", "halo_updates", "launch_rules"];
const USUAL_FOR_ICX: &[&str] = &["constructs", "lifecycle", "map_types", "mappers", "poisson"];

fn is_left_out(stem: &str, compiler: Compiler, device: Device) -> bool {
    match compiler {
        Compiler::ICX => !USUAL.contains(&stem) && !USUAL_FOR_ICX.contains(&stem),
        Compiler::CLANG_19 => device.kind() == "host" && !USUAL.contains(&stem),
        _ => device.kind() == "hip" && !USUAL.contains(&stem),
    }
}

fn compilers(device: Device) -> Vec<Compiler> {
    match device {
        Device::Emu | Device::Host => Compiler::FOR_CPU.into(),
        _ => vec![device.compiler()],
    }
}

fn main() -> Result<ExitCode> {
    let mut trials = Vec::new();
    let wanted = |device: &Device| bundle::sources().is_none() || *device == Device::CudaHardware;
    // Neighbours in the list run at once, so they should not wait for the same build.
    for device in Device::ALL.into_iter().filter(wanted) {
        let programs = programs(device)?;
        for compiler in compilers(device) {
            for program in programs.iter().filter(|p| compiler.driver(&p.source).is_some()) {
                let cases = program.cases.iter().cloned();
                trials.extend(cases.map(|case| trial(program.clone(), case, compiler, device)));
            }
        }
    }
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}

/// Those in a folder of the device's name run on it alone.
fn programs(device: Device) -> Result<Vec<Arc<Program>>> {
    let mut sources = ["examples/poisson.c", "benches/overheads.c", "benches/fortran.f90"]
        .map(repository)
        .to_vec();
    for folder in ["tests/programs/openmp", "benches/applications"].map(repository) {
        let files = fs::read_dir(&folder).map_err(about(&folder))?;
        sources.extend(files.flatten().map(|file| file.path()));
    }
    let own = fs::read_dir(repository("tests/programs").join(device.name()));
    sources.extend(own.into_iter().flatten().flatten().map(|file| file.path()));
    sources.retain(|source| source.extension() != Some("h".as_ref()));
    sources.sort();
    sources.iter().map(|source| Program::read(source).map(Arc::new)).collect()
}

fn trial(program: Arc<Program>, case: Case, compiler: Compiler, device: Device) -> Trial {
    let stem = program.source.file_stem().unwrap_or_default().to_string_lossy();
    let parts = [Some(&*stem), case.name.as_deref(), Some(compiler.name), Some(device.name())];
    let name = parts.into_iter().flatten().collect::<Vec<_>>().join("::");
    let is_left_out = is_left_out(&stem, compiler, device);
    let trial = Trial::ignorable_test(name, move || {
        if let Some(reason) = device.skip_reason(&case, compiler) {
            return Ok(Completion::ignored_with(reason));
        }
        if bundle::is_being_packed() {
            program.build(compiler)?;
            return Ok(Completion::ignored_with("only built"));
        }
        let mut command = device.run(&program.build(compiler)?)?;
        case.prepare(&mut command);
        case.judge(&run(&mut command)?)?;
        Ok(Completion::Completed)
    });
    trial.with_ignored_flag(is_left_out)
}
