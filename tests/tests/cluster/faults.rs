//! Devices that crash, are killed, are scribbled over or run out of memory.

use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use ferry_tests::{Compiler, Ferry, Outcome, Result, about, run};
use libtest_mimic::Trial;

use crate::{CPU_DEVICES, case, ends_with, on_request, says, source, trials_of};

pub fn trials() -> Vec<Trial> {
    let mut trials = trials_of![
        a_crash_has_its_region_and_a_backtrace,
        a_crash_on_host_has_them_too,
        without_debug_information_the_function_is_named,
        any_thread_may_crash_in_any_way,
        a_failed_region_copies_nothing_back,
        a_kill_is_noticed_at_any_point,
        an_intel_caller_gets_process_died,
        scribbling_cannot_crash_or_hang_the_host,
        pools_are_given_back_before_an_allocation_fails,
        running_out_of_memory_names_the_largest_mappings,
    ];
    trials.extend(on_request("timed", trials_of![a_death_is_reported_within_a_second]));
    trials
}

fn fault(name: &str, device: &str) -> Result<Outcome> {
    run(&mut case("faults.c", name, device)?)
}

/// `faults.c:LINE`, for the line that ends in this comment.
fn line(label: &str) -> Result<String> {
    let text = std::fs::read_to_string(source("faults.c")).map_err(about("faults.c"))?;
    let index = text.lines().position(|line| line.ends_with(&format!("// {label}")));
    Ok(format!("faults.c:{}", index.ok_or(format!("no line is labelled {label:?}"))? + 1))
}

fn a_crash_has_its_region_and_a_backtrace() -> Result {
    let (region, store, call) =
        (line("the region that crashes")?, line("the store")?, line("the call")?);
    let message = [&*region, "segmentation fault", "null pointer"];
    let frames = ["on the device", "store at", &store, &call, "on the host", "crash at", &region];
    for name in ["crash", "crash_beside_other_regions"] {
        let outcome = fault(name, "emu")?;
        ends_with(&outcome, 1, &[&message[..], &frames].concat())?;
        outcome.expect(outcome.stderr.matches("ferry: error").count() == 1, "one error")?;
        outcome.expect(outcome.stdout == "before\ninside\n", "the output up to the crash")?;
    }
    Ok(())
}

fn a_crash_on_host_has_them_too() -> Result {
    let outcome = fault("crash", "host")?;
    outcome.expect(outcome.status.signal() == Some(libc::SIGSEGV), "the kernel's signal")?;
    says(&outcome, &[&line("the region that crashes")?, &line("the store")?, "main at"])
}

fn without_debug_information_the_function_is_named() -> Result {
    let program = Compiler::CLANG_19.build(&source("faults.c"))?.finish()?;
    let outcome = run(Ferry::built()?.run("emu", &program).arg("crash"))?;
    let region = line("the region that crashes")?.replace("faults.c:", "in `crash` at line ");
    ends_with(&outcome, 1, &[&region, "store at the device image+0x", "crash at", "faults+0x"])
}

fn any_thread_may_crash_in_any_way() -> Result {
    let team = [&*line("the region with a team")?, "at address 0x8", &line("the store")?];
    ends_with(&fault("crash_in_a_team", "emu")?, 1, &team)?;
    ends_with(&fault("overflow", "emu")?, 1, &["stack overflowed", "descend at", "descend at"])?;
    ends_with(&fault("abort_in_a_region", "emu")?, 1, &["aborted", "on the device", "faults.c"])
}

fn a_failed_region_copies_nothing_back() -> Result {
    ["off", "on"].into_iter().try_for_each(|staged| {
        let mut command = case("faults.c", "nothing_comes_back", "emu")?;
        ends_with(&run(command.env("FERRY_EMU_STAGED", staged))?, 0, &["was killed"])
    })
}

fn a_kill_is_noticed_at_any_point() -> Result {
    for staged in ["off", "on"] {
        let killed = |name: &str, micros: u32, place: &str| {
            let mut command = case("faults.c", name, "emu")?;
            command.env("FERRY_EMU_STAGED", staged).env("DELAY", micros.to_string());
            ends_with(&run(&mut command)?, 1, &[place, "killed (signal 9", "on the host", "main"])
        };
        killed("killed_in_a_region", 20_000, &line("the region that waits")?)?;
        killed("killed_in_a_transfer", 20_000, &line("the transfer")?)?;
        (0..4).try_for_each(|step| killed("killed_at_any_point", step * 700, "faults.c:"))?;
    }
    Ok(())
}

fn a_death_is_reported_within_a_second() -> Result {
    for name in ["crash", "overflow", "killed_in_a_region", "killed_in_a_transfer"] {
        let (mut command, start) = (case("faults.c", name, "emu")?, Instant::now());
        let (outcome, time) = (run(&mut command)?, start.elapsed());
        println!("{name}: the whole program took {time:.0?}");
        ends_with(&outcome, 1, &["backtrace"])?;
        outcome.expect(time < Duration::from_secs(1), "an end within a second")?;
    }
    Ok(())
}

fn an_intel_caller_gets_process_died() -> Result {
    let ferry = Ferry::built()?;
    let folder = tempfile::tempdir().map_err(about("a temporary folder"))?;
    let (mut cc, program) = (ferry.command("cc"), folder.path().join("intel"));
    cc.args(["--regions", "--compiler", "cc", "-g", "-o"]).arg(&program).arg(source("intel.c"));
    run(&mut cc)?.succeeded()?;
    let dying_of = |signal: i32| run(ferry.plain(&program).arg(signal.to_string()));
    ends_with(&dying_of(libc::SIGKILL)?, 0, &["was killed"])?;
    ends_with(&dying_of(libc::SIGSEGV)?, 0, &["crashed", "on the device", "intel.c:8"])
}

fn scribbling_cannot_crash_or_hang_the_host() -> Result {
    for (pattern, staged) in
        [0, 1, 2, 3, 24, 31, 32, 33].into_iter().zip(["off", "off", "on"].iter().cycle())
    {
        let mut command = case("faults.c", "scribble", "emu")?;
        let outcome =
            run(command.env("PATTERN", pattern.to_string()).env("FERRY_EMU_STAGED", staged))?;
        if !outcome.status.success() {
            ends_with(&outcome, 1, &["ferry: error", "faults.c:"])?;
        }
    }
    Ok(())
}

fn on_a_small_device(name: &str, device: &str) -> Result<Outcome> {
    run(case("faults.c", name, device)?.env("FERRY_EMU_MEMORY", "64m"))
}

fn pools_are_given_back_before_an_allocation_fails() -> Result {
    CPU_DEVICES.into_iter().try_for_each(|device| {
        ends_with(&on_a_small_device("pools_are_given_back", device)?, 0, &["needs 8"])
    })
}

fn running_out_of_memory_names_the_largest_mappings() -> Result {
    let outcome = on_a_small_device("out_of_memory", "emu")?;
    let place = line("the mapping that does not fit")?;
    let sizes = [&*place, "`excess`", "needs 40", "has 22.9 MiB", "of 64", "4 live mappings"];
    ends_with(&outcome, 1, &[&sizes[..], &["`large`", "`middle`", "`small`"]].concat())
}
