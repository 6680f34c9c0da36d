//! The `cuda` back end beyond the programs that every device runs.

use std::fs;
use std::process::Command;

use ferry_tests::{Compiler, Ferry, Result, about, gpu, repository, run, toolchains};

const MOVER: &str = "host-rt/src/backend/gpu/mover.ptx";

#[test]
fn the_committed_mover_is_what_its_source_compiles_to() -> Result {
    let folder = tempfile::tempdir().map_err(about("a folder"))?;
    run(Command::new(repository("scripts/make-mover")).arg(folder.path()))?.succeeded()?;
    for name in ["mover.ptx", "mover.hipfb"] {
        let [fresh, committed] = [folder.path().join(name), repository(MOVER).with_file_name(name)]
            .map(|file| fs::read(&file).map_err(about(&file)));
        assert!(fresh? == committed?, "run scripts/make-mover");
    }
    Ok(())
}

#[test]
fn the_mover_assembles_without_a_stack() -> Result {
    for arch in ["sm_75", "sm_90", "sm_120"] {
        let mut ptxas = Command::new(toolchains().join("cuda/bin/ptxas"));
        let output = format!("{}/mover-{arch}.cubin", env!("CARGO_TARGET_TMPDIR"));
        ptxas.args(["-v", "-arch", arch, "-o", &output]).arg(repository(MOVER));
        let outcome = run(&mut ptxas)?.succeeded()?;
        outcome.expect(
            outcome.stderr.matches(" 0 bytes stack frame").count() == 2,
            "no local memory",
        )?;
    }
    Ok(())
}

#[test]
fn a_cpu_program_does_not_load_the_driver() -> Result {
    let ferry = Ferry::built()?;
    let loads_it = |compiler: Compiler| -> Result<bool> {
        let source = repository("tests/programs/openmp/map_to_from_order.c");
        let mut command = ferry.command("run");
        command.arg(compiler.build(&source)?.finish()?);
        command.env("LD_LIBRARY_PATH", gpu::stand_in()?).env("LD_DEBUG", "files");
        Ok(run(&mut command)?.succeeded()?.stderr.contains("libcuda.so"))
    };
    assert!(loads_it(Compiler::CLANG_19_SM90_TWIN)?);
    assert!(!loads_it(Compiler::CLANG_19)?);
    Ok(())
}

#[test]
fn info_names_the_gpu_or_what_the_driver_lacks() -> Result {
    let info =
        |folder| run(Ferry::built()?.command("info").env("LD_LIBRARY_PATH", folder))?.succeeded();
    let outcome = info(gpu::stand_in()?)?;
    outcome.expect(outcome.stdout.contains("CUDA stand-in"), "the device's name")?;

    let empty = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("empty-driver");
    fs::create_dir_all(&empty).map_err(about(&empty))?;
    for name in ["libcuda.so", "libcuda.so.1"] {
        let args = ["-shared", "-x", "c", "/dev/null", "-o"];
        run(Command::new("cc").args(args).arg(empty.join(name)))?.succeeded()?;
    }
    let outcome = info(empty)?;
    outcome.expect(outcome.stdout.contains("lacks cuInit"), "the missing symbol")
}
