//! Each bug gets one report with its kind, variable and lines, and a correct program gets none.

use std::fs;
use std::path::{Path, PathBuf};

use ferry_tests::{Compiler, Program, Result, about, repository};
use libtest_mimic::{Completion, Trial};
use serde_json::Value;

use crate::{Checked, build, check, source};

const SLOW: &str = "on request: CI has no time for every compiler and level";

/// The file, kind, variable, and lines of the access and of the clause.
const GIVEN: [(&str, &str, &str, u64, u64); 7] = [
    ("device-pointer-on-host", "device-pointer-on-host", "buffer", 5, 4),
    ("from-instead-of-tofrom", "uninitialized", "totals", 6, 5),
    ("member-not-mapped", "unmapped", "v.values", 7, 6),
    ("missing-update-from", "stale-on-host", "heat", 11, 7),
    ("missing-update-to", "stale-on-device", "scale", 9, 5),
    ("section-too-short", "out-of-bounds", "samples", 8, 7),
    ("use-after-unmap", "use-after-free", "p", 7, 4),
];

/// Programs of the OpenMP suite that read an old or unsent copy to show that nothing was copied.
const DELIBERATE: [&str; 10] = [
    "classes",
    "fortran_data",
    "globals",
    "map_types",
    "mappers",
    "random_sequences",
    "repeated_regions",
    "settings",
    "strided_update",
    "structs",
];

#[derive(Clone, Default)]
struct Case {
    argument: String,
    /// None for a correct program.
    expected: Option<[String; 3]>,
    access: Option<u64>,
    mapped: Option<u64>,
}

pub fn trials() -> Result<Vec<Trial>> {
    let mut programs = Vec::new();
    for name in ["bugs.c", "right.c", "classes.cpp", "fortran.f90", "intel.c"] {
        programs.push((source(name), cases_in(&source(name))?));
    }
    programs.extend(GIVEN.map(|(name, kind, variable, access, mapped)| {
        let expected = Some(["error", kind, variable].map(String::from));
        let case = Case { expected, access: Some(access), mapped: Some(mapped), ..Case::default() };
        (source(&format!("given/{name}.c")), vec![case])
    }));
    let mut trials = Vec::new();
    for (source, cases) in &programs {
        let fits = |compiler: &&Compiler| compiler.driver(source).is_some();
        let mut compilers: Vec<_> =
            Compiler::FOR_CPU.iter().filter(fits).copied().map(Some).collect();
        if source.ends_with("intel.c") {
            compilers = vec![None];
        }
        for (compiler, level) in compilers.into_iter().flat_map(|one| [(one, "-O0"), (one, "-O2")])
        {
            let is_usual =
                compiler.is_none_or(|one| [Compiler::CLANG_22, Compiler::FLANG_22].contains(&one));
            let usual_level = if source.ends_with("right.c") || source.ends_with("classes.cpp") {
                "-O2"
            } else {
                "-O0"
            };
            let is_quick = is_usual && (level == usual_level || source.ends_with("bugs.c"));
            let all = cases.iter().map(|case| trial(source.clone(), case.clone(), compiler, level));
            trials.extend(all.map(|trial| if is_quick { trial } else { on_request(trial) }));
        }
    }
    trials.extend(other_suites()?.into_iter().map(on_request));
    Ok(trials)
}

fn on_request(trial: Trial) -> Trial {
    trial.with_kind(SLOW).with_ignored_flag(true)
}

fn cases_in(source: &Path) -> Result<Vec<Case>> {
    let mut cases: Vec<Case> = Vec::new();
    for (number, line) in (1..).zip(fs::read_to_string(source).map_err(about(source))?.lines()) {
        let words: Vec<&str> =
            line.split_whitespace().skip_while(|word| !word.starts_with('@')).collect();
        let start =
            |name: &str, expected| Case { argument: name.into(), expected, ..Case::default() };
        match (&words[..], cases.last_mut()) {
            (["@right", name], _) => cases.push(start(name, None)),
            ([mark @ ("@bug" | "@note"), name, kind, variable], _) => {
                let severity = if *mark == "@bug" { "error" } else { "note" };
                cases.push(start(name, Some([severity, kind, variable].map(String::from))));
            }
            (marks, Some(case)) => {
                case.access = marks.contains(&"@access").then_some(number).or(case.access);
                case.mapped = marks.contains(&"@mapped").then_some(number).or(case.mapped);
            }
            _ => {}
        }
    }
    Ok(cases)
}

fn trial(source: PathBuf, case: Case, compiler: Option<Compiler>, level: &'static str) -> Trial {
    let stem = source.file_stem().unwrap_or_default().to_string_lossy();
    let parts = [&*stem, &case.argument, compiler.map_or("gcc", |one| one.name), &level[1..]];
    let name = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("::");
    Trial::ignorable_test(name, move || {
        if let Some(reason) = compiler.and_then(|compiler| compiler.skip_reason()) {
            return Ok(Completion::ignored_with(reason));
        }
        let program = build(&source, compiler, &["-g", level])?;
        judge(&check(|command| command.arg(program).arg(&case.argument))?, &case)?;
        Ok(Completion::Completed)
    })
}

fn judge(Checked { outcome, json }: &Checked, case: &Case) -> Result {
    let errors = case.expected.iter().filter(|[severity, ..]| severity == "error").count();
    outcome.expect(json["errors"] == errors, format!("{errors} errors"))?;
    outcome.expect(outcome.status.code() == Some(errors as i32), format!("status {errors}"))?;
    let Some([severity, kind, variable]) = &case.expected else { return Ok(()) };
    let finding = &json["findings"][0];
    outcome.expect(outcome.stderr.contains(&format!("{severity}: {kind}: ")), kind)?;
    outcome.expect(
        finding["kind"] == *kind && finding["variable"] == *variable,
        format!("`{variable}` in {finding}"),
    )?;
    for (role, line) in [("access", case.access), ("mapped", case.mapped)] {
        outcome.expect(
            line.is_none_or(|line| finding[role]["line"] == line),
            format!("{role} at {line:?}"),
        )?;
    }
    Ok(())
}

/// The programs of the OpenMP suite that are meant to succeed, and the example solvers.
fn other_suites() -> Result<Vec<Trial>> {
    let (mut sources, mut trials) = (vec![repository("examples/poisson.c")], Vec::new());
    for folder in ["tests/programs/openmp", "benches/applications"].map(repository) {
        sources.extend(
            fs::read_dir(&folder).map_err(about(&folder))?.flatten().map(|file| file.path()),
        );
    }
    for source in sources.iter().filter(|source| source.extension() != Some("h".as_ref())) {
        let program = std::sync::Arc::new(Program::read(source)?);
        for &compiler in Compiler::FOR_CPU.iter().filter(|one| one.driver(source).is_some()) {
            for case in program.cases.iter().filter(|case| {
                !case.expects_message() && case.skip_reason(compiler, "emu").is_none()
            }) {
                let stem = source.file_stem().unwrap_or_default().display();
                let name = format!(
                    "suite::{stem}::{}::{}",
                    case.name.as_deref().unwrap_or("all"),
                    compiler.name
                );
                let is_deliberate = DELIBERATE.contains(&&*stem.to_string());
                let (program, case) = (program.clone(), case.clone());
                trials.push(Trial::ignorable_test(name, move || {
                    if let Some(reason) = compiler.skip_reason() {
                        return Ok(Completion::ignored_with(reason));
                    }
                    let program = program.build(compiler)?;
                    let Checked { outcome, json } = check(|command| {
                        case.prepare(command.arg(program));
                        command
                    })?;
                    let is_allowed = |finding: &Value| {
                        let is_about_values = ["stale-on-host", "stale-on-device", "uninitialized"]
                            .iter()
                            .any(|kind| finding["kind"] == *kind);
                        finding["severity"] == "note" || is_deliberate && is_about_values
                    };
                    let findings =
                        json["findings"].as_array().ok_or("there is no list of findings")?;
                    outcome.expect(findings.iter().all(is_allowed), "no errors")?;
                    Ok(Completion::Completed)
                }));
            }
        }
    }
    Ok(trials)
}
