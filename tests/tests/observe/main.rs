//! `ferry profile`, OMPT, `ferry record` and `ferry replay`, on programs from real compilers.

mod ompt;
mod profile;
mod record;
mod tutorial;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use ferry_tests::{Compiler, Ferry, Outcome, Result, about, repository, run};
use libtest_mimic::{Arguments, Trial};
use tempfile::TempDir;

fn main() -> ExitCode {
    let tutorial = vec![trial("tutorial", tutorial::is_true)];
    let trials = [tutorial, profile::trials(), ompt::trials(), record::trials()];
    libtest_mimic::run(&Arguments::from_args(), trials.into_iter().flatten().collect()).exit_code()
}

fn trial(name: impl Into<String>, test: impl FnOnce(&Desk) -> Result + Send + 'static) -> Trial {
    Trial::test(name, move || Ok(test(&Desk(TempDir::new().map_err(about("TMPDIR"))?))?))
}

/// A test's own working folder.
struct Desk(TempDir);

impl Desk {
    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// `ferry` with these words.
    fn command(&self, words: &str) -> Result<Command> {
        let mut words = words.split_whitespace();
        let mut command = Ferry::built()?.command(words.next().unwrap_or_default());
        command.args(words).current_dir(self.0.path());
        Ok(command)
    }

    /// `ferry WORDS -- PROGRAM CASE`.
    fn command_for(&self, words: &str, program: &Path, case: &str) -> Result<Command> {
        let mut command = self.command(words)?;
        command.arg("--").arg(program).arg(case);
        Ok(command)
    }

    fn run(&self, words: &str, program: &Path, case: &str) -> Result<Outcome> {
        run(&mut self.command_for(words, program, case)?)
    }

    fn json(&self, name: &str) -> Result<serde_json::Value> {
        let bytes = fs::read(self.file(name)).map_err(about(name))?;
        serde_json::from_slice(&bytes).map_err(|error| format!("{name}: {error}"))
    }
}

fn source(name: &str) -> PathBuf {
    repository("tests/programs/observe").join(name)
}

fn cases(compiler: Compiler) -> Result<PathBuf> {
    compiler.build(&source("cases.c"))?.flags(["-O1", "-g"]).finish()
}

fn cases_without_lines() -> Result<PathBuf> {
    Compiler::CLANG_22.build(&source("cases.c"))?.flags(["-O1"]).finish()
}

fn intel_regions(desk: &Desk) -> Result<PathBuf> {
    let mut compiler = desk.command("cc --regions --compiler gcc -O1 -o regions")?;
    run(compiler.arg(source("regions.c")))?.succeeded().map(|_| desk.file("regions"))
}

/// The line that ends in this comment.
fn line_of(file: &str, comment: &str) -> u64 {
    let text = fs::read_to_string(source(file)).unwrap();
    let found = text.lines().position(|line| line.ends_with(&format!("// {comment}")));
    found.expect("a line with the comment") as u64 + 1
}

/// The exit code, and texts that are among what was printed.
fn expect(outcome: &Outcome, code: i32, texts: &[&str]) -> Result {
    outcome.expect(outcome.status.code() == Some(code), format!("exit code {code}"))?;
    let is_there = |text: &str| outcome.stdout.contains(text) || outcome.stderr.contains(text);
    texts.iter().try_for_each(|text| outcome.expect(is_there(text), format!("{text:?}")))
}
