//! The plugin's entries one by one, and the OpenMP programs through LLVM 18's libomptarget.

mod exceptions;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use ferry_tests::Device::{self, *};
use ferry_tests::{Build, Case, Compiler, Ferry, Program, Result};
use ferry_tests::{about, loader18, repository, run};
use libtest_mimic::{Arguments, Completion, Trial};

/// `host` and HIP take the same paths as the other two, so the rest need `--include-ignored`.
const USUAL: [&str; 2] = ["classes", "globals"];

fn main() -> Result<ExitCode> {
    let mut trials = vec![
        Trial::test("entries::description", || Ok(describes_a_device()?)),
        with_loader("ferry_run_keeps_the_loader".into(), || {
            ferry_run_keeps_the_loader().map(|()| None)
        }),
        with_loader("a_recording_replays".into(), || a_recording_replays().map(|()| None)),
    ];
    // With staging, operations are gathered as on a GPU.
    for device in [Emu, Host, Staged] {
        for case in Program::read(&entries_source())?.cases {
            let name =
                format!("entries::{}::{}", case.name.as_deref().unwrap_or_default(), device.name());
            trials.push(Trial::test(name, move || {
                let mut command = device.run(&entries()?)?;
                case.prepare(&mut command);
                Ok(case.judge(&run(&mut command)?)?)
            }));
        }
    }
    for (name, device) in [("costs", CudaStandIn), ("requires", Host)] {
        let program = Program::read(&repository(format!("tests/programs/plugin/{name}.c")))?;
        trials.push(through_loader(Arc::new(program), Case::default(), device));
    }
    let programs = openmp_programs()?;
    for device in [Emu, CudaStandIn, Host, HipStandIn] {
        for program in &programs {
            let is_usual = |name: &&str| program.source.file_stem() == Some(name.as_ref());
            let is_left_out = [Host, HipStandIn].contains(&device) && !USUAL.iter().any(is_usual);
            let trial = |case: &Case| through_loader(program.clone(), case.clone(), device);
            trials.extend(
                program.cases.iter().map(|case| trial(case).with_ignored_flag(is_left_out)),
            );
        }
    }
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}

fn entries_source() -> PathBuf {
    repository("tests/programs/plugin/entries.c")
}

fn entries() -> Result<PathBuf> {
    let build = Build::new("cc", &entries_source()).flags(["-O1", "-Wall", "-Wextra", "-Werror"]);
    build.companion(".so", &["-DPLUGIN", "-shared", "-fPIC"]).finish()
}

fn describes_a_device() -> Result {
    let mut command = Ferry::built()?.run("emu", &entries()?);
    let outcome = run(command.arg("description").env("FERRY_EMU_DEVICES", "2"))?.succeeded()?;
    outcome.expect(outcome.stdout.contains("emu (emu-1)"), "the second device")
}

/// The test gives its reason for a skip, if it has one.
fn with_loader(
    name: String,
    test: impl FnOnce() -> Result<Option<String>> + Send + 'static,
) -> Trial {
    Trial::ignorable_test(name, move || {
        let skip = loader18::absence().map_or_else(test, |reason| Ok(Some(reason.into())))?;
        Ok(skip.map_or(Completion::Completed, Completion::ignored_with))
    })
}

fn ferry_run_keeps_the_loader() -> Result {
    let source = repository("examples/poisson.c");
    let loader = loader18::libraries().display().to_string();
    let build = Compiler::CLANG_19.build(&source)?;
    let build = build.flags(["-lm", "-L", &loader, &format!("-Wl,-rpath,{loader}")]);
    let mut command = Ferry::built()?.run("emu", &build.finish()?);
    let outcome =
        run(command.env("LD_DEBUG", "files").env("LIBOMPTARGET_INFO", "0x10"))?.succeeded()?;
    outcome
        .expect(outcome.stderr.contains("loader18/lib/libomptarget.so.18.1"), "LLVM's loader")?;
    outcome.expect(outcome.stderr.contains("ferry: device 0 (emu): launching"), "Ferry's plugin")
}

fn a_recording_replays() -> Result {
    let (ferry, folder) = (Ferry::built()?, tempfile::tempdir().map_err(about("a folder"))?);
    let program = Program::read(&repository("tests/programs/openmp/classes.cpp"))?;
    let mut command = loader18::command(ferry, Some("emu"), &program.build(Compiler::CLANG_19)?)?;
    command.arg("lambdas").env("LIBOMPTARGET_RECORD", "1").env("LIBOMPTARGET_RR_SAVE_OUTPUT", "1");
    run(command.current_dir(&folder))?.succeeded()?;
    let files = fs::read_dir(&folder).map_err(about(&folder))?.flatten().map(|file| file.path());
    let recordings: Vec<_> =
        files.filter(|file| file.extension() == Some("ferry".as_ref())).collect();
    assert_eq!(recordings.len(), 2);
    recordings
        .iter()
        .try_for_each(|one| run(ferry.command("replay").arg(one))?.succeeded().map(drop))
}

fn openmp_programs() -> Result<Vec<Arc<Program>>> {
    let folder = repository("tests/programs/openmp");
    let files = fs::read_dir(&folder).map_err(about(&folder))?.flatten().map(|file| file.path());
    let mut sources: Vec<_> =
        files.filter(|file| Compiler::CLANG_19.driver(file).is_some()).collect();
    sources.push(repository("examples/poisson.c"));
    sources.sort();
    sources.iter().map(|source| Program::read(source).map(Arc::new)).collect()
}

fn through_loader(program: Arc<Program>, case: Case, device: Device) -> Trial {
    let compiler = if device.is_gpu() { device.compiler() } else { Compiler::CLANG_19 };
    let stem = program.source.file_stem().unwrap_or_default().to_string_lossy();
    let name =
        [Some(&*stem), case.name.as_deref()].into_iter().flatten().collect::<Vec<_>>().join("::");
    with_loader(format!("{name}::loader18::{}", device.name()), move || {
        let skip = device.skip_reason(&case, compiler);
        if let Some(reason) = skip.or(exceptions::reason(&name, &case)) {
            return Ok(Some(reason.into()));
        }
        let mut command =
            loader18::command(Ferry::built()?, Some(device.kind()), &program.build(compiler)?)?;
        device.equip(&mut command)?;
        case.prepare(&mut command);
        case.judge(&run(&mut command)?).map(|()| None)
    })
}
