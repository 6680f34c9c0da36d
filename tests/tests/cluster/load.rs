//! Many threads, regions and mappings.

use ferry_tests::{Result, run, run_within};
use libtest_mimic::Trial;

use crate::{CPU_DEVICES, case, on_request};

/// Each case with its size in every run of the tests, and its full size.
const CASES: [(&str, u64, u64); 4] = [
    ("threads", 6_400, 1_000_000),
    ("regions", 50_000, 10_000_000),
    ("mappings", 50_000, 1_000_000),
    ("large_blocks", 2_000, 100_000),
];

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for device in CPU_DEVICES {
        for (name, usual, full) in CASES {
            let test = move || Ok(measure(name, device, usual).map(drop)?);
            trials.push(Trial::test(format!("load::{name}::{device}"), test));
            let test = move || Ok(grows_no_faster_than_the_job(name, device, full)?);
            let full = Trial::test(format!("load::{name}::{device}::full_size"), test);
            trials.extend(on_request("long and timed", vec![full]));
        }
        let test = move || Ok(run(&mut case("load.c", "idle", device)?)?.succeeded().map(drop)?);
        trials.push(Trial::test(format!("load::idle::{device}"), test));
    }
    trials
}

/// Seconds and KiB.
fn measure(name: &str, device: &str, size: u64) -> Result<[f64; 2]> {
    let mut command = case("load.c", name, device)?;
    // Both sizes must fit the pool, since a block past its limit costs more.
    let memory = if name == "large_blocks" { "256g" } else { "32g" };
    command.arg(size.to_string()).env("FERRY_EMU_MEMORY", memory);
    command.env("FERRY_EMU_DEVICES", if name == "threads" { "4" } else { "1" });
    let outcome = run_within(&mut command, std::time::Duration::from_secs(600))?.succeeded()?;
    let numbers: Vec<f64> = outcome.stdout.split(' ').flat_map(str::parse).collect();
    numbers.try_into().map_err(|_| format!("expected a time and a size\n{outcome}"))
}

fn grows_no_faster_than_the_job(name: &str, device: &str, size: u64) -> Result {
    let ([time, memory], [full_time, full_memory]) =
        (measure(name, device, size / 10)?, measure(name, device, size)?);
    let figures = format!(
        "{name} on {device}: {} take {time} s and {memory} KiB; {size} take {full_time} s and \
         {full_memory} KiB",
        size / 10
    );
    println!("{figures}");
    // The larger table no longer fits the caches.
    let growth = if ["threads", "regions"].contains(&name) { 1.5 } else { 10.0 };
    if full_time < 25.0 * time && full_memory < growth * memory { Ok(()) } else { Err(figures) }
}
