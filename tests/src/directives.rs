//! The `// @name value` comments of a test program. `docs/testing.md` lists them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Compiler, Outcome, Result, about};

pub struct Program {
    pub source: PathBuf,
    flags: Vec<String>,
    plugin: bool,
    pub cases: Vec<Case>,
}

/// One run of a program, and what must come of it.
#[derive(Clone, Default)]
pub struct Case {
    /// The program's argument, if it has several cases.
    pub name: Option<String>,
    environment: Vec<(String, String)>,
    skips: Vec<Skip>,
    fails: bool,
    stdout: Option<String>,
    stderr: Vec<String>,
}

#[derive(Clone)]
struct Skip {
    compilers: Vec<String>,
    devices: Vec<String>,
    reason: String,
}

impl Program {
    pub fn read(source: &Path) -> Result<Self> {
        let text = fs::read_to_string(source).map_err(about(source))?;
        // The first case collects what all the named ones share.
        let cases = vec![Case::default()];
        let mut program = Self { source: source.into(), flags: Vec::new(), plugin: false, cases };
        for (line, number) in text.lines().zip(1..) {
            let line = line.trim_start();
            let Some(directive) = line.strip_prefix("// @").or(line.strip_prefix("! @")) else {
                continue;
            };
            let (name, value) = directive.split_once(' ').unwrap_or((directive, ""));
            let applied = program.apply(name, &with_line_numbers(value, source, number));
            applied.map_err(|why| format!("{}:{number}: {why}", source.display()))?;
        }
        if program.cases.len() > 1 {
            program.cases.remove(0);
        }
        Ok(program)
    }

    fn apply(&mut self, name: &str, value: &str) -> Result {
        match name {
            "flags" => self.flags.extend(words(value)),
            "plugin" => self.plugin = true,
            "case" => self.cases.push(Case { name: Some(value.into()), ..self.cases[0].clone() }),
            _ => self.cases.last_mut().ok_or("no case")?.apply(name, value)?,
        }
        Ok(())
    }

    pub fn build(&self, compiler: Compiler) -> Result<PathBuf> {
        let build = compiler.build(&self.source)?.flags(["-O1", "-lm"]).flags(&self.flags);
        if self.plugin {
            return build.companion(".so", &["-DPLUGIN", "-shared", "-fPIC"]).finish();
        }
        build.finish()
    }
}

impl Case {
    fn apply(&mut self, name: &str, value: &str) -> Result {
        match name {
            "env" => {
                let (name, value) = value.split_once('=').ok_or("write @env NAME=VALUE")?;
                self.environment.push((name.into(), value.into()));
            }
            "skip" => {
                let (who, reason) = value.split_once(": ").ok_or("write @skip WHO: REASON")?;
                let (compilers, devices) = words(who).partition(|w| Compiler::named(w).is_ok());
                self.skips.push(Skip { compilers, devices, reason: reason.into() });
            }
            "stdout" => self.stdout.get_or_insert_default().extend([value, "\n"]),
            "stderr" | "fails" => {
                self.fails |= name == "fails";
                self.stderr.push(value.into());
            }
            _ => return Err(format!("there is no directive @{name}")),
        }
        Ok(())
    }

    /// `device` is the kind, as `--device` spells it.
    pub fn skip_reason(&self, compiler: Compiler, device: &str) -> Option<&str> {
        // HIP shares its logic, its compiler and its stand-in with CUDA, and so its skips too.
        let covers = |names: &[String], name: &str| {
            let as_cuda = name.replace("hip", "cuda").replace("gfx90a", "sm90");
            names.is_empty() || names.iter().any(|known| known == name || *known == as_cuda)
        };
        let applies = |s: &&Skip| covers(&s.compilers, compiler.name) && covers(&s.devices, device);
        self.skips.iter().find(applies).map(|skip| skip.reason.as_str())
    }

    pub fn expects_message(&self) -> bool {
        !self.stderr.is_empty()
    }

    /// Completes a command that ends in the program.
    pub fn prepare(&self, command: &mut Command) {
        command.args(&self.name).envs(self.environment.iter().cloned());
    }

    pub fn judge(&self, outcome: &Outcome) -> Result {
        let expected_end = if self.fails { "a failure" } else { "success" };
        outcome.expect(outcome.status.success() != self.fails, expected_end)?;
        outcome.expect(!outcome.stderr.contains("panicked"), "no panic")?;
        if let Some(stdout) = &self.stdout {
            outcome.expect(outcome.stdout == *stdout, format!("this output:\n{stdout}"))?;
        }
        self.stderr.iter().try_for_each(|choices| {
            let found = choices.split(" | ").any(|text| outcome.stderr.contains(text));
            outcome.expect(found, format!("{choices:?} in the message"))
        })
    }
}

fn words(text: &str) -> impl Iterator<Item = String> {
    text.split_whitespace().map(String::from)
}

/// Turns `{line+N}` into `FILE:LINE`, for the line N below the directive.
fn with_line_numbers(value: &str, source: &Path, line: usize) -> String {
    let replaced = value.split_once("{line+").and_then(|(before, rest)| {
        let (distance, after) = rest.split_once('}')?;
        let (file, line) = (source.file_name()?.display(), line + distance.parse::<usize>().ok()?);
        Some(format!("{before}{file}:{line}{after}"))
    });
    replaced.unwrap_or_else(|| value.into())
}
