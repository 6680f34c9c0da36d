use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use ferry_tests::{Compiler, Result, run};
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::{Desk, cases, cases_without_lines, expect, intel_regions, line_of, trial};

/// The size of each of the programs' arrays.
const ARRAY: u64 = 64 << 10;

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![
        trial("profile::intel", intel),
        trial("profile::no_waste_in_a_frugal_program", frugal),
        trial("profile::without_lines", without_lines),
        trial("profile::trace_of_threads", trace_of_threads),
        trial("profile::ranks_are_merged", ranks),
        trial("profile::a_fork_counts_nothing_twice", fork),
        trial("profile::ends_as_the_program_does", endings),
        trial("profile::names_stay_text", names),
    ];
    for (device, staged) in [("emu", "no"), ("host", "no"), ("emu", "yes")] {
        let name = format!("profile::waste::{device}::staged_{staged}");
        trials.push(trial(name, move |desk| waste(desk, device, staged)));
    }
    trials
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn profile(desk: &Desk, program: &Path, case: &str) -> Result<Value> {
    desk.run("profile --json p.json --trace t.json", program, case)?.succeeded()?;
    desk.json("p.json")
}

/// The calls and the bytes each way.
fn figures(profile: &Value, line: u64) -> Value {
    let row =
        list(&profile["lines"]).iter().find(|row| row["line"] == line).unwrap_or(&Value::Null);
    json!([row["calls"], row["bytes_to_device"], row["bytes_from_device"]])
}

fn findings(profile: &Value, line: u64) -> BTreeSet<String> {
    let here = list(&profile["waste"]).iter().filter(|one| one["line"] == line);
    let describe = |one: &Value| format!("{} {} {}", one["kind"], one["variables"], one["times"]);
    here.map(|one| describe(one).replace('"', "")).collect()
}

fn set<const N: usize>(texts: [&str; N]) -> BTreeSet<String> {
    texts.map(String::from).into()
}

fn waste(desk: &Desk, device: &str, staged: &str) -> Result {
    let words = format!("profile --json p.json --device {device}");
    let mut command = desk.command_for(&words, &cases(Compiler::CLANG_22)?, "wasteful")?;
    let outcome = run(command.env("FERRY_EMU_STAGED", staged))?;
    let line = line_of("cases.c", "wasteful");
    let finding = format!("cases.c:{line}: round-trip: table:");
    expect(&outcome, 0, &["bandwidth", &finding, "`map(to: table)` is enough"])?;
    let profile = desk.json("p.json")?;
    assert_eq!(figures(&profile, line), json!([10, 20 * ARRAY, 20 * ARRAY]));
    let expected = [
        "allocation-in-loop [state,table] 18",
        "implicit-map [table] 20",
        "round-trip [state] 9",
        "round-trip [table] 10",
        "sent-again [table] 9",
    ];
    assert_eq!(findings(&profile, line), set(expected));
    let at = |comment| findings(&profile, line_of("cases.c", comment));
    assert_eq!(at("scratch"), set(["allocation-in-loop [a range of 1.00 MiB] 9"]));
    assert_eq!(at("refetch"), set(["fetched-again [state] 9"]));
    Ok(())
}

fn intel(desk: &Desk) -> Result {
    let (profile, line) = (profile(desk, &intel_regions(desk)?, "")?, line_of("regions.c", "add"));
    assert_eq!(profile["lines"][0]["kernel"], "add");
    assert_eq!(figures(&profile, line)[0], 10);
    assert!(figures(&profile, line)[1].as_u64() >= Some(20 * ARRAY));
    assert!(
        findings(&profile, line)
            .is_superset(&set(["sent-again [table] 9", "round-trip [table] 10"]))
    );
    assert!(profile["waste"].to_string().contains("`in(table)` is enough"));
    Ok(())
}

fn frugal(desk: &Desk) -> Result {
    let profile = profile(desk, &cases(Compiler::CLANG_19)?, "frugal")?;
    assert_eq!(profile["waste"], json!([]));
    assert_eq!(figures(&profile, line_of("cases.c", "send")), json!([10, 10 * ARRAY, 0]));
    assert_eq!(figures(&profile, line_of("cases.c", "compute")), json!([10, 0, 0]));
    Ok(())
}

fn without_lines(desk: &Desk) -> Result {
    let region = format!("wasteful:{} ", line_of("cases.c", "wasteful"));
    let outcome = desk.run("profile", &cases_without_lines()?, "wasteful")?;
    expect(&outcome, 0, &[&region, " at cases+0x", "a range of 64.0 KiB", "Compile with -g"])
}

/// Its name, with its events' starts and ends in order.
type Track = (String, Vec<[u64; 2]>);

/// By process and thread.
fn tracks(trace: &Value) -> BTreeMap<(u64, u64), Track> {
    let mut tracks = BTreeMap::<_, Track>::new();
    for event in list(&trace["traceEvents"]).iter().filter(|event| event["tid"].is_u64()) {
        let nanos = |key: &str| (event[key].as_f64().unwrap() * 1e3).round() as u64;
        let key = (event["pid"].as_u64().unwrap(), event["tid"].as_u64().unwrap());
        let (name, spans) = tracks.entry(key).or_default();
        match event["args"]["name"].as_str() {
            Some(text) => *name = text.into(),
            None => spans.push([nanos("ts"), nanos("ts") + nanos("dur")]),
        }
    }
    tracks.values_mut().for_each(|(_, spans)| spans.sort());
    tracks
}

fn trace_of_threads(desk: &Desk) -> Result {
    profile(desk, &cases(Compiler::CLANG_22)?, "threads")?;
    let tracks = tracks(&desk.json("t.json")?);
    let on = |kind: &str| -> Vec<[u64; 2]> {
        let named = tracks.values().filter(|(name, _)| name.starts_with(kind));
        named.flat_map(|(_, spans)| spans.clone()).collect()
    };
    let (calls, steps) = (on("host thread"), on("device 0 (emu) queue"));
    assert_eq!((calls.len(), steps.len()), (150, 450));
    assert!(
        steps.iter().all(|step| calls.iter().any(|call| call[0] <= step[0] && step[1] <= call[1]))
    );
    for (name, spans) in tracks.values() {
        assert!(spans.windows(2).all(|pair| pair[0][1] <= pair[1][0]), "events overlap on {name}");
    }
    Ok(())
}

fn ranks(desk: &Desk) -> Result {
    let mut launcher = desk.command("profile --json p.json --trace t.json --by-rank -- sh -c")?;
    launcher.arg("for rank in 1 0; do PMI_RANK=$rank PMI_SIZE=2 \"$0\" frugal & done; wait");
    let outcome = run(launcher.arg(cases(Compiler::CLANG_22)?))?;
    expect(&outcome, 0, &["the sum of 2 processes", "ferry profile: cases, rank 1, on"])?;
    let (profile, line) = (desk.json("p.json")?, line_of("cases.c", "send"));
    assert_eq!(figures(&profile, line), json!([20, 20 * ARRAY, 0]));
    for rank in 0..2 {
        assert_eq!(profile["processes"][rank]["rank"], rank);
        assert_eq!(figures(&profile["processes"][rank], line), json!([10, 10 * ARRAY, 0]));
    }
    let processes: BTreeSet<u64> = tracks(&desk.json("t.json")?).keys().map(|key| key.0).collect();
    assert_eq!(processes.len(), 2);
    Ok(())
}

fn fork(desk: &Desk) -> Result {
    let profile = profile(desk, &cases(Compiler::CLANG_22)?, "forks")?;
    assert_eq!(profile["totals"]["calls"], 100);
    let events: usize = tracks(&desk.json("t.json")?).values().map(|(_, spans)| spans.len()).sum();
    assert_eq!(events, 400);
    Ok(())
}

fn endings(desk: &Desk) -> Result {
    let program = cases(Compiler::CLANG_22)?;
    expect(&desk.run("profile", &program, "7")?, 7, &["offloaded nothing"])?;
    expect(&desk.run("profile", &program, "crashes")?, 1, &["a kernel crashed", "bandwidth"])?;
    expect(&desk.run("profile --trace no/t.json", &program, "")?, 1, &["cannot write no/t.json"])?;
    let killed = desk.run("profile --trace t.json", &program, "killed")?;
    killed.expect(killed.status.signal() == Some(libc::SIGTERM), "the program's signal")?;
    killed.expect(killed.stderr.contains("did not end normally"), "a word on the missing calls")?;
    assert!(!tracks(&desk.json("t.json")?).is_empty());
    Ok(())
}

fn names(desk: &Desk) -> Result {
    let (program, name) = (cases(Compiler::CLANG_22)?, "odd \"name\"\u{1b}[2J\n.c");
    let outcome = desk.run("profile --json p.json --trace t.json", &program, "odd_name")?;
    expect(&outcome, 0, &[r#"odd "name"\u{1b}[2J\n.c:2 "#])?;
    assert_eq!(desk.json("p.json")?["lines"][0]["file"], name);
    let title = format!("region {name}:2");
    assert!(list(&desk.json("t.json")?["traceEvents"]).iter().any(|event| event["name"] == title));
    Ok(())
}
