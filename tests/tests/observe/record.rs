use std::fs;
use std::path::Path;

use ferry_tests::{Compiler, Outcome, Result, about, run, toolchains};
use libtest_mimic::Trial;

use crate::{Desk, cases, cases_without_lines, expect, intel_regions, line_of, trial};

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![
        trial("record::intel", intel),
        trial("record::grids", grids),
        trial("record::a_crash_replays", crash),
        trial("record::nothing_matches", nothing_matches),
        trial("record::damaged_files_are_refused", damage),
        trial("record::llvms_tool_replays", llvms_tool),
        trial("record::memory_that_moves", moves),
    ];
    for (compiler, device) in [(Compiler::CLANG_22, "emu"), (Compiler::CLANG_19, "host")] {
        let name = format!("record::all_that_a_kernel_reaches::{}::{device}", compiler.name);
        trials.push(trial(name, move |desk| reaches(desk, compiler, device)));
    }
    trials
}

fn replay(desk: &Desk, options: &str) -> Result<Outcome> {
    run(&mut desk.command(&format!("replay region.ferry {options}"))?)
}

/// The first column of the table.
fn verdicts(outcome: &Outcome) -> Vec<&str> {
    let rows = outcome.stdout.lines().filter(|line| line.ends_with('s') && line.contains("  "));
    rows.filter_map(|row| row.split(' ').next()).collect()
}

fn replays_with(desk: &Desk, options: &str, expected: &[&str]) -> Result<Outcome> {
    let outcome = replay(desk, options)?;
    outcome.expect(verdicts(&outcome) == expected, format!("{expected:?}"))?;
    expect(&outcome, i32::from(expected.contains(&"differ")), &[]).map(|()| outcome)
}

fn reaches(desk: &Desk, compiler: Compiler, device: &str) -> Result {
    let place = format!("cases.c:{}", line_of("cases.c", "reaches"));
    let words = format!("record --device {device} --region {place} --launch 3");
    expect(&desk.run(&words, &cases(compiler)?, "reaches")?, 0, &["saved launch 3 of", &place])?;
    let size = fs::metadata(desk.file("region.ferry")).map_err(about("the recording"))?.len();
    assert!(size < 1 << 20, "a mapping that the kernel cannot reach is among the {size} bytes");
    replays_with(desk, "", &["match"])?;
    replays_with(desk, "--device host", &["match"]).map(drop)
}

/// The second device's memory is not where a replay's first device has any.
fn moves(desk: &Desk) -> Result {
    let mut command = desk.command_for("record", &cases(Compiler::CLANG_22)?, "linked")?;
    run(command.env("FERRY_EMU_DEVICES", "2"))?.succeeded()?;
    replays_with(desk, "", &["match"]).map(drop)
}

fn intel(desk: &Desk) -> Result {
    desk.run("record --region add --launch 4", &intel_regions(desk)?, "")?.succeeded()?;
    let outcome = replays_with(desk, "--teams 2", &["match"])?;
    expect(&outcome, 0, &["regions.c:", "no teams construct"])
}

fn grids(desk: &Desk) -> Result {
    let record = |comment| {
        let words = format!("record --region {}", line_of("cases.c", comment));
        let mut command = desk.command_for(&words, &cases_without_lines()?, "grids")?;
        run(command.env("OMP_NUM_TEAMS", "1").env("OMP_NUM_THREADS", "1"))?.succeeded()
    };
    record("squares")?;
    replays_with(desk, "--teams 1,3,64 --threads 1,2", &["match"; 6])?;
    record("counts")?;
    let counted = replays_with(desk, "--teams 1,5", &["match", "differ"])?;
    expect(&counted, 1, &["1 of 4 bytes differ"])?;
    record("rounds")?;
    expect(&replays_with(desk, "--teams 2 --threads 1", &["differ"])?, 1, &["as doubles"])?;
    replays_with(desk, "--teams 2 --threads 1 --tolerance 1e-12", &["close"]).map(drop)
}

fn crash(desk: &Desk) -> Result {
    let recorded = desk.run("record", &cases(Compiler::CLANG_22)?, "crashes")?;
    expect(&recorded, 1, &["a kernel crashed", "has no outputs"])?;
    expect(&replay(desk, "")?, 1, &["did not finish", "a kernel crashed"])
}

fn nothing_matches(desk: &Desk) -> Result {
    let program = cases(Compiler::CLANG_22)?;
    let offered = format!("cases.c:{}", line_of("cases.c", "rounds"));
    expect(&desk.run("record --region relax", &program, "grids")?, 1, &["\"relax\"", &offered])?;
    expect(&desk.run("record --launch 4", &program, "grids")?, 1, &["it ran 3 times"])?;
    expect(&desk.run("record", &program, "0")?, 1, &["launched no region"])?;
    assert!(!desk.file("region.ferry").exists());
    Ok(())
}

fn damage(desk: &Desk) -> Result {
    desk.run("record", &cases(Compiler::CLANG_22)?, "flat")?.succeeded()?;
    let path = desk.file("region.ferry");
    let whole = fs::read(&path).map_err(about(&path))?;
    let refuses = |bytes: &[u8], why: &str| {
        fs::write(&path, bytes).map_err(about(&path))?;
        expect(&replay(desk, "")?, 1, &["cannot replay region.ferry: ", why])
    };
    let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 2], &whole[at + 1..]].concat();
    refuses(b"", "not a recording")?;
    refuses(b"{\"Name\": \"kernel\"}", "not a recording")?;
    refuses(&flipped(8), "format version 3")?;
    for at in [16, 24, 32, 47, 60, whole.len() / 2, whole.len() - 1] {
        refuses(&flipped(at), "damaged")?;
        refuses(&whole[..at], "damaged")?;
    }
    Ok(())
}

/// Recording starts by a call in the one case and by a setting in the other.
fn llvms_tool(desk: &Desk) -> Result {
    let tool_19 = toolchains().join("llvm19/usr/lib/llvm-19/bin/llvm-omp-kernel-replay");
    let tool_22 = Path::new("/usr/lib/llvm-22/bin/llvm-omp-kernel-replay");
    for (compiler, tool, case, setting) in [
        (Compiler::CLANG_19, &*tool_19, "activates", "0"),
        (Compiler::CLANG_22, tool_22, "flat", "1"),
    ] {
        let desk = &Desk(tempfile::tempdir_in(desk.file("")).map_err(about("TMPDIR"))?);
        let settings =
            ["LIBOMPTARGET_RECORD", "LIBOMPTARGET_RR_SAVE_OUTPUT"].map(|it| (it, setting));
        run(desk.command_for("run", &cases(compiler)?, case)?.envs(settings))?.succeeded()?;
        let files = fs::read_dir(desk.file("")).map_err(about("TMPDIR"))?.flatten();
        let found =
            files.map(|file| file.path()).find(|path| path.extension() == Some("json".as_ref()));
        let description = found.ok_or("no kernel's description was saved")?;
        let replayed = run(desk.command_for("run", tool, "--verify")?.arg(&description))?;
        expect(&replayed, 0, &["Replay device memory verified"])?;
        expect(
            &run(desk.command("replay")?.arg(description.with_extension("ferry")))?,
            0,
            &["match"],
        )?;
    }
    Ok(())
}
