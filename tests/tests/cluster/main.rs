//! What a cluster does to a runtime: faults, load, MPI ranks and installation.

mod faults;
mod load;
mod mpi;
mod package;
mod process;

use std::path::PathBuf;
use std::process::{Command, ExitCode};

use ferry_tests::{Compiler, Ferry, Outcome, Result, repository};
use libtest_mimic::{Arguments, Trial};

const CPU_DEVICES: [&str; 2] = ["emu", "host"];

fn main() -> ExitCode {
    let trials = [faults::trials, process::trials, load::trials, mpi::trials, package::trials];
    let trials = trials.into_iter().flat_map(|trials| trials()).collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

/// A trial for each function, under its name.
macro_rules! trials_of {
    ($($test:ident),* $(,)?) => {
        vec![$({
            let module = module_path!().trim_start_matches("cluster::");
            libtest_mimic::Trial::test(format!("{module}::{}", stringify!($test)), || Ok($test()?))
        }),*]
    };
}
use trials_of;

/// Leaves trials to `--ignored`, and shows why beside their names.
fn on_request(reason: &'static str, trials: Vec<Trial>) -> impl Iterator<Item = Trial> {
    trials.into_iter().map(move |trial| trial.with_kind(reason).with_ignored_flag(true))
}

fn source(name: &str) -> PathBuf {
    repository("tests/programs/cluster").join(name)
}

/// Built for the stock runtime.
fn program(name: &str) -> Result<PathBuf> {
    let build = Compiler::CLANG_22.build(&source(name))?.flags(["-g", "-O1"]);
    match name {
        "process.c" => build.companion(".so", &["-DPLUGIN", "-shared", "-fPIC"]).finish(),
        _ => build.finish(),
    }
}

fn case(file: &str, name: &str, device: &str) -> Result<Command> {
    let mut command = Ferry::built()?.run(device, &program(file)?);
    command.arg(name);
    Ok(command)
}

/// Checks the exit status, and that standard error holds each text, in this order.
fn ends_with(outcome: &Outcome, status: i32, texts: &[&str]) -> Result {
    outcome.expect(outcome.status.code() == Some(status), format!("status {status}"))?;
    says(outcome, texts)
}

fn says(outcome: &Outcome, texts: &[&str]) -> Result {
    let mut rest = outcome.stderr.as_str();
    for text in texts {
        outcome.expect(rest.contains(text), format!("{text:?} next in the message"))?;
        rest = rest.split_once(text).unwrap_or_default().1;
    }
    Ok(())
}
