//! `ferry check` on the programs in `programs/check`, whose `cases.h` explains their comments.

mod command;
mod findings;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use ferry_tests::{Build, Compiler, Ferry, Outcome, Result, about, repository, run};
use libtest_mimic::Arguments;
use serde_json::Value;

fn main() -> Result<ExitCode> {
    let trials = findings::trials()?.into_iter().chain(command::trials()).collect();
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}

fn source(name: &str) -> PathBuf {
    repository("tests/programs/check").join(name)
}

/// Without a compiler, gcc builds it for the Intel interface.
fn build(source: &Path, compiler: Option<Compiler>, flags: &[&str]) -> Result<PathBuf> {
    let build = match compiler {
        Some(compiler) => compiler.build(source)?,
        None => Build::with_regions(Ferry::built()?, "gcc", source),
    };
    build.flags(flags).finish()
}

struct Checked {
    outcome: Outcome,
    json: Value,
}

/// `prepare` adds the program to `ferry check --`.
fn check(prepare: impl FnOnce(&mut Command) -> &mut Command) -> Result<Checked> {
    let file = tempfile::NamedTempFile::new().map_err(about("a temporary file"))?;
    let mut command = Ferry::built()?.command("check");
    let outcome = run(prepare(command.arg("--json").arg(file.path()).arg("--")))?;
    let json = serde_json::from_reader(file).map_err(|error| format!("{error}\n{outcome}"))?;
    Ok(Checked { outcome, json })
}
