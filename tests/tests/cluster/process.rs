//! Signals, `exit`, `fork` and the limits that a machine puts on a process.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use ferry_tests::{Compiler, Ferry, Outcome, Result, about, run};
use libtest_mimic::{Completion, Trial};

use crate::{CPU_DEVICES, case, ends_with, program, source, trials_of};

/// These check themselves.
const CASES: [&str; 7] = [
    "library_constructor",
    "library_constructor_beside_regions",
    "caught_signals",
    "starting_thread_ends",
    "fork_before_and_after",
    "wait_for_all_children",
    "children_are_ignored",
];

/// Shell commands that confine the program, and the case that must pass there.
const LIMITS: [(&str, &str, &str); 4] = [
    ("few_addresses", "ulimit -v 1200000", "addresses_are_left"),
    ("small_files", "ulimit -f 200000", "work"),
    ("unlimited_stack", "ulimit -s $(ulimit -Hs) -v 1200000", "work"),
    ("one_core", "taskset -pc $(taskset -pc $$ | grep -o '[0-9]*$') $$", "work"),
];

pub fn trials() -> Vec<Trial> {
    let mut trials = trials_of![
        a_host_that_is_killed_leaves_nothing,
        exit_in_a_region_gives_its_status,
        fortran_stop_gives_its_status,
        exit_does_not_wait_for_work_in_flight,
        a_child_is_told_what_its_parents_device_holds,
    ];
    for device in CPU_DEVICES {
        trials.extend(CASES.map(|name| {
            let test = move || Ok(ends_with(&run(&mut case("process.c", name, device)?)?, 0, &[])?);
            Trial::test(format!("process::{name}::{device}"), test)
        }));
        trials.extend(LIMITS.map(|(name, limit, case)| {
            let test = move || Ok(ends_with(&after(&[], limit, device, case)?, 0, &[])?);
            Trial::test(format!("process::{name}::{device}"), test)
        }));
        let name = format!("process::hostile_temporary_folders::{device}");
        trials.push(Trial::ignorable_test(name, move || Ok(hostile_temporary_folders(device)?)));
    }
    trials
}

/// Runs a case after a shell command, in a shell that `launcher` starts.
fn after(launcher: &[&str], setup: &str, device: &str, name: &str) -> Result<Outcome> {
    let (ferry, script) = (Ferry::built()?, format!("{setup} && exec \"$@\""));
    let mut shell = ferry.plain("env");
    shell.args(launcher).args(["bash", "-c", &script, "bash"]).arg(ferry.folder.join("ferry"));
    run(shell.args(["run", "--device", device, "--"]).arg(program("process.c")?).arg(name))
}

/// The mounts are in a namespace of the test's own, and end with it.
fn hostile_temporary_folders(device: &str) -> Result<Completion> {
    let private = ["unshare", "--map-root-user", "--mount", "--propagation", "private"];
    if !run(Command::new("env").args(private).arg("true"))?.status.success() {
        return Ok(Completion::ignored_with("this machine gives no private mount namespace"));
    }
    let folder = tempfile::tempdir().map_err(about("a temporary folder"))?;
    for options in ["ro", "noexec"] {
        let setup = format!(
            "export TMPDIR='{}' && mount -t tmpfs -o {options} none \"$TMPDIR\" && cd \"$TMPDIR\" \
             && mount -t tmpfs -o size=16k,noexec none /dev/shm",
            folder.path().display()
        );
        ends_with(&after(&private, &setup, device, "addresses_are_left")?, 0, &[])?;
    }
    Ok(Completion::Completed)
}

fn a_host_that_is_killed_leaves_nothing() -> Result {
    for (name, signal) in [("host_is_killed", libc::SIGKILL), ("ctrl_c", libc::SIGINT)] {
        let folder = tempfile::tempdir().map_err(about("a temporary folder"))?;
        let mut command = case("process.c", name, "emu")?;
        // Process numbers are reused, so an old file can bear one of theirs.
        let older = names_in("/dev/shm".as_ref());
        let outcome = run(command.env("TMPDIR", folder.path()))?;
        outcome.expect(outcome.status.signal() == Some(signal), format!("signal {signal}"))?;
        outcome.expect(outcome.stderr.is_empty(), "no message")?;
        let processes: Vec<&str> = outcome.stdout.split_whitespace().collect();
        let is_running = |process: &&str| {
            fs::read_to_string(format!("/proc/{process}/stat")).is_ok_and(|s| !s.contains(") Z "))
        };
        let start = Instant::now();
        while processes.iter().any(is_running) && start.elapsed() < Duration::from_secs(20) {
            thread::sleep(Duration::from_millis(5));
        }
        outcome.expect(processes.len() == 3 && !processes.iter().any(is_running), "no process")?;
        let is_theirs = |name: &String| {
            let has_their_number = name.split('_').any(|part| processes.contains(&part));
            !older.contains(name) && (name.contains("ferry") || has_their_number)
        };
        let left = [
            names_in(folder.path()),
            names_in("/dev/shm".as_ref()).into_iter().filter(is_theirs).collect(),
        ]
        .concat();
        outcome.expect(left.is_empty(), format!("no file, but there is {left:?}"))?;
    }
    Ok(())
}

fn names_in(folder: &Path) -> Vec<String> {
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    files.map(|file| file.file_name().to_string_lossy().into()).collect()
}

fn exit_in_a_region_gives_its_status() -> Result {
    for (device, status) in [("emu", 0), ("emu", 42), ("host", 42)] {
        let mut command = case("process.c", "exit_in_a_region", device)?;
        let outcome = run(command.env("STATUS", status.to_string()))?;
        ends_with(&outcome, status, &[])?;
        outcome.expect(outcome.stdout == "leaving\ngoodbye\n", "the exit handler's output last")?;
    }
    Ok(())
}

fn fortran_stop_gives_its_status() -> Result {
    let program = Compiler::FLANG_22.build(&source("stop.f90"))?.finish()?;
    CPU_DEVICES.into_iter().try_for_each(|device| {
        let outcome = run(&mut Ferry::built()?.run(device, &program))?;
        ends_with(&outcome, 3, &["STOP"])?;
        outcome.expect(outcome.stdout == "before\n", "only the output before it")
    })
}

fn exit_does_not_wait_for_work_in_flight() -> Result {
    for device in CPU_DEVICES {
        for name in ["exit_with_work_in_flight", "exit_while_a_thread_offloads"] {
            let outcome = run(&mut case("process.c", name, device)?)?;
            ends_with(&outcome, 7, &[])?;
            outcome.expect(outcome.stderr.is_empty(), "no message")?;
        }
    }
    Ok(())
}

fn a_child_is_told_what_its_parents_device_holds() -> Result {
    let outcome = run(&mut case("process.c", "fork_with_data_mapped", "emu")?)?;
    ends_with(&outcome, 0, &["belongs to this process's parent", "`table`", "fork"])
}
