//! The families that call Open MPI, libhdf5 and flang's runtime.

use std::process::Command;

use ferry_tests::Device::{self, *};
use ferry_tests::{Build, Compiler, Outcome, Result, about, run, toolchains};
use libtest_mimic::Trial;

use crate::{build, on, refuses, source, trial};

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for device in [Emu, Host, CudaStandIn, HipStandIn, CudaHardware] {
        trials.push(trial(device, "mpi::single", None, move || ranks_agree(device, "single")));
        trials.push(trial(device, "hdf5", None, move || hdf5(device)));
    }
    for device in [Emu, Host] {
        trials.push(trial(device, "mpi::multiple", None, move || ranks_agree(device, "multiple")));
        trials.push(trial(device, "fortran", None, move || fortran(device)));
    }
    trials.push(trial(Emu, "mpi::mistakes", None, mpi_mistakes));
    trials
}

/// On this machine only, through shared memory.
fn mpirun(device: Device, ranks: &str, case: &str) -> Result<Command> {
    let ferry = on(device, &build(device.compiler(), "mpi.c", &["mpi"])?.finish()?)?;
    let mut command = Command::new("mpirun");
    command.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", ranks]);
    command.args([
        "--mca",
        "pml",
        "ob1",
        "--mca",
        "btl",
        "self,vader",
        "--mca",
        "mpi_yield_when_idle",
        "1",
    ]);
    command.args(["--mca", "odls_base_sigkill_timeout", "0"]);
    command.arg(ferry.get_program()).args(ferry.get_args()).arg(case);
    for (name, value) in ferry.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    Ok(command)
}

fn ranks_agree(device: Device, level: &str) -> Result {
    let outcome = run(&mut mpirun(device, "2", level)?)?.succeeded()?;
    outcome.expect(outcome.stdout.matches(" agrees").count() == 2, "both ranks' word")
}

fn mpi_mistakes() -> Result {
    let texts = [
        "its count is -1",
        "it is a null pointer",
        "its communicator, 0x40, is not one of the host's",
        "it has 1 arguments, but takes (buffer, count, datatype, root, comm)",
    ];
    refuses(&mut mpirun(Emu, "1", "mistakes")?, &texts)?;
    refuses(&mut mpirun(Emu, "1", "thread")?, &["MPI_Init_thread with MPI_THREAD_SERIALIZED"])
}

fn hdf5(device: Device) -> Result {
    let program = build(device.compiler(), "hdf5.c", &["HDF5"])?.finish()?;
    let folder = tempfile::tempdir().map_err(about("a temporary folder"))?;
    let file = folder.path().join("grid.h5");
    run(on(device, &program)?.arg(&file))?.succeeded()?;
    let dump = run(Command::new("h5dump").args(["-y", "-d", "grid"]).arg(&file))?.succeeded()?;
    let words: String = dump.stdout.split_whitespace().collect();
    dump.expect(words.contains("DATA{0,1,4,9,16,-1,-2,49,64,-3,-4,121}"), "the region's values")?;
    let texts =
        ["12345, is not open", "variable length", "null pointer", "[2, 2] at [2, 3] is not inside"];
    refuses(on(device, &program)?.arg("mistakes").arg(&file), &texts)
}

fn fortran(device: Device) -> Result {
    let program = build(Compiler::FLANG_22, "output.f90", &["fortran"])?.finish()?;
    let peer = Build::new(toolchains().join("bin/flang-22"), &source("output.f90")).finish()?;
    let lines = |outcome: &Outcome, sorts: bool| {
        let mut lines: Vec<_> = outcome.stdout.lines().map(String::from).collect();
        if sorts {
            lines.sort();
        }
        lines
    };
    for ending in ["none", "stop", "error", "text", "crowd"] {
        let (seen, wanted) =
            (run(on(device, &program)?.arg(ending))?, run(Command::new(&peer).arg(ending))?);
        let agrees = lines(&seen, ending == "crowd") == lines(&wanted, ending == "crowd");
        let ends_alike = seen.status == wanted.status
            && seen.stderr.lines().next() == wanted.stderr.lines().next();
        seen.expect(agrees && ends_alike, &wanted)?;
    }
    let aborted = run(on(device, &program)?.arg("abort"))?;
    let signal = std::os::unix::process::ExitStatusExt::signal(&aborted.status);
    aborted.expect(
        signal == Some(libc::SIGABRT) && aborted.stdout.contains("last words"),
        "an abort",
    )?;
    refuses(on(device, &program)?.arg("format"), &["output.f90:35 failed: "])
}
