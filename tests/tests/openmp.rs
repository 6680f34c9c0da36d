//! Every program in `programs/openmp`, from every compiler, on every device.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use ferry_tests::{Case, Compiler, Ferry, Program, Result, about, bundle, gpu, repository, run};
use libtest_mimic::{Arguments, Completion, Trial};

struct Device {
    /// In test names, and for `@skip`. Programs in a folder of this name run on it alone.
    name: &'static str,
    /// For `--device` and `@skip`.
    kind: &'static str,
    compilers: &'static [Compiler],
    /// The environment that it needs, or the reason why this machine cannot have it.
    prepare: fn() -> Result<Availability>,
}

type Availability = std::result::Result<Vec<(&'static str, PathBuf)>, String>;

const DEVICES: &[Device] = &[
    Device { name: "emu", kind: "emu", compilers: Compiler::FOR_CPU, prepare: always },
    Device { name: "host", kind: "host", compilers: Compiler::FOR_CPU, prepare: always },
    // Copies go through staging buffers and queues, as on a GPU.
    Device {
        name: "emu-staged",
        kind: "emu",
        compilers: &[Compiler::CLANG_22],
        prepare: || Ok(Ok(vec![("FERRY_EMU_STAGED", "1".into())])),
    },
    Device { name: "cuda-hardware", kind: "cuda", compilers: Compiler::FOR_GPU, prepare: hardware },
    Device {
        name: "cuda-stand-in",
        kind: "cuda",
        compilers: &[Compiler::CLANG_19_SM90_TWIN],
        prepare: stand_in,
    },
    Device {
        name: "hip-stand-in",
        kind: "hip",
        compilers: &[Compiler::CLANG_19_GFX90A_TWIN],
        prepare: || Ok(Ok(vec![("LD_LIBRARY_PATH", gpu::hip_stand_in()?)])),
    },
];

/// Images for the HIP stand-in are slow to build. `icx -fopenmp`, and clang 19 on `host`, add
/// little to clang 22. Their other programs need `--include-ignored`.
const USUAL: &[&str] = &["classes", "globals", "halo_updates", "launch_rules"];
const USUAL_FOR_ICX: &[&str] = &["constructs", "lifecycle", "map_types", "mappers", "poisson"];

fn is_left_out(stem: &str, compiler: Compiler, device: &Device) -> bool {
    match compiler {
        Compiler::ICX => !USUAL.contains(&stem) && !USUAL_FOR_ICX.contains(&stem),
        Compiler::CLANG_19 => device.kind == "host" && !USUAL.contains(&stem),
        _ => device.kind == "hip" && !USUAL.contains(&stem),
    }
}

fn hardware() -> Result<Availability> {
    Ok(gpu::absence().map_or(Ok(Vec::new()), |reason| Err(reason.into())))
}

fn stand_in() -> Result<Availability> {
    Ok(Ok(vec![("LD_LIBRARY_PATH", gpu::stand_in()?)]))
}

fn always() -> Result<Availability> {
    Ok(Ok(Vec::new()))
}

fn main() -> Result<ExitCode> {
    let mut trials = Vec::new();
    let wanted = |device: &&Device| bundle::sources().is_none() || device.name == "cuda-hardware";
    // Neighbours in the list run at once, so they should not wait for the same build.
    for device in DEVICES.iter().filter(wanted) {
        let programs = programs(device)?;
        for &compiler in device.compilers {
            for program in programs.iter().filter(|p| compiler.driver(&p.source).is_some()) {
                let cases = program.cases.iter().cloned();
                trials.extend(cases.map(|case| trial(program.clone(), case, compiler, device)));
            }
        }
    }
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}

fn programs(device: &Device) -> Result<Vec<Arc<Program>>> {
    let mut sources = ["examples/poisson.c", "benches/overheads.c", "benches/fortran.f90"]
        .map(repository)
        .to_vec();
    for folder in ["tests/programs/openmp", "benches/applications"].map(repository) {
        let files = fs::read_dir(&folder).map_err(about(&folder))?;
        sources.extend(files.flatten().map(|file| file.path()));
    }
    let own = fs::read_dir(repository("tests/programs").join(device.name));
    sources.extend(own.into_iter().flatten().flatten().map(|file| file.path()));
    sources.retain(|source| source.extension() != Some("h".as_ref()));
    sources.sort();
    sources.iter().map(|source| Program::read(source).map(Arc::new)).collect()
}

fn trial(program: Arc<Program>, case: Case, compiler: Compiler, device: &'static Device) -> Trial {
    let stem = program.source.file_stem().unwrap_or_default().to_string_lossy();
    let parts = [Some(&*stem), case.name.as_deref(), Some(compiler.name), Some(device.name)];
    let name = parts.into_iter().flatten().collect::<Vec<_>>().join("::");
    let is_left_out = is_left_out(&stem, compiler, device);
    let trial = Trial::ignorable_test(name, move || {
        let mut names = [device.kind, device.name].into_iter().chain(gpu::memory_kind(device.name));
        let skip = names.find_map(|d| case.skip_reason(compiler, d));
        if let Some(reason) = skip.or(compiler.skip_reason()) {
            return Ok(Completion::ignored_with(reason));
        }
        if bundle::is_being_packed() {
            program.build(compiler)?;
            return Ok(Completion::ignored_with("only built"));
        }
        let environment = match (device.prepare)()? {
            Ok(environment) => environment,
            Err(reason) => return Ok(Completion::ignored_with(reason)),
        };
        let mut command = Ferry::built()?.run(device.kind, &program.build(compiler)?);
        case.prepare(command.envs(environment));
        case.judge(&run(&mut command)?)?;
        Ok(Completion::Completed)
    });
    trial.with_ignored_flag(is_left_out)
}
