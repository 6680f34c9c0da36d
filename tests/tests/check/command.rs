//! The command itself: folding, statuses, ranks and odd input.

use std::path::PathBuf;

use ferry_tests::{Compiler, Ferry, Result, about, run};
use libtest_mimic::Trial;

use crate::{Checked, build, check, source};

pub fn trials() -> Vec<Trial> {
    let tests = [
        ("repeats_are_folded", repeats_are_folded as fn() -> Result),
        ("ranks_are_merged", ranks_are_merged),
        ("the_programs_status_passes_through", the_programs_status_passes_through),
        ("odd_names_stay_text", odd_names_stay_text),
        ("other_devices_are_refused", other_devices_are_refused),
    ];
    tests.map(|(name, test)| Trial::test(format!("command::{name}"), move || Ok(test()?))).into()
}

fn bugs() -> Result<PathBuf> {
    build(&source("bugs.c"), Some(Compiler::CLANG_22), &["-g", "-O0"])
}

fn repeats_are_folded() -> Result {
    let program = bugs()?;
    let Checked { outcome, json } =
        check(|command| command.arg(program).arg("changed_every_step"))?;
    outcome.expect(json["findings"][0]["count"] == 5 && json["regions"] == 6, "5 of 6 regions")?;
    outcome.expect(outcome.stderr.contains("update to(time)"), "the fix")
}

fn ranks_are_merged() -> Result {
    let program = bugs()?;
    let script =
        "for rank in 0 1 2; do PMI_RANK=$rank PMI_SIZE=3 \"$0\" one_byte_past & done; wait";
    let Checked { outcome, json } =
        check(|command| command.args(["sh", "-c", script]).arg(program))?;
    let is_merged =
        json["errors"] == 1 && json["findings"][0]["ranks"] == serde_json::json!([0, 1, 2]);
    outcome.expect(
        is_merged && outcome.stderr.contains("on ranks 0, 1, 2"),
        "one report of three ranks",
    )
}

fn the_programs_status_passes_through() -> Result {
    let Checked { outcome, json } = check(|command| command.args(["sh", "-c", "exit 7"]))?;
    outcome.expect(outcome.status.code() == Some(7) && json["program_status"] == 7, "status 7")?;
    outcome.expect(outcome.stderr.contains("nothing was checked"), "no claim of success")
}

fn odd_names_stay_text() -> Result {
    let folder = tempfile::tempdir().map_err(about("a temporary folder"))?;
    let (odd, program) = (folder.path().join("a \"b\"\u{1b}[2J.c"), folder.path().join("program"));
    std::fs::copy(source("given/section-too-short.c"), &odd).map_err(about(&odd))?;
    let mut compile = Ferry::built()?.command("cc");
    compile.arg("--compiler").args(Compiler::CLANG_22.driver(&odd));
    run(compile.arg("-g").arg(&odd).arg("-o").arg(&program))?.succeeded()?;
    let Checked { outcome, json } = check(|command| command.arg(program))?;
    outcome.expect(
        json["findings"][0]["access"]["file"] == *odd.to_string_lossy(),
        "the file's name",
    )?;
    outcome.expect(!outcome.stderr.contains('\u{1b}'), "no escape character")
}

fn other_devices_are_refused() -> Result {
    let outcome = run(Ferry::built()?.command("check").args(["--device", "host", "--", "true"]))?;
    outcome.expect(
        !outcome.status.success() && outcome.stderr.contains("only the device emu"),
        "a refusal",
    )
}
