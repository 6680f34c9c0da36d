use std::path::PathBuf;
use std::process::Command;

use ferry_tests::{Build, Compiler, Device, Ferry, Outcome, Result, run, toolchains};
use libtest_mimic::Trial;

use crate::{Desk, cases, expect, source, trial};

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![
        trial("ompt::attached_pointers", attached_pointers),
        trial("ompt::threads_that_libomp_has_not_met", threads),
    ];
    for compiler in [Compiler::CLANG_19, Compiler::CLANG_22] {
        for form in ["emi", "plain", "both"] {
            let name = format!("ompt::same_events_as_stock::{form}::{}", compiler.name);
            trials.push(trial(name, move |desk| same_as_stock(desk, compiler, form)));
        }
    }
    for device in [Device::CudaStandIn, Device::HipStandIn] {
        trials.push(trial(format!("ompt::same_events_as_emu::{}", device.name()), move |_| {
            on_gpu(device)
        }));
    }
    trials
}

fn tool() -> Result<PathBuf> {
    Build::new(toolchains().join("bin/clang-22"), &source("tool.c"))
        .flags(["-shared", "-fPIC"])
        .finish()
}

fn watch(command: &mut Command, form: &str) -> Result<Outcome> {
    run(command.env("OMP_TOOL_LIBRARIES", tool()?).env("TOOL_FORM", form))?.succeeded()
}

fn same_as_stock(desk: &Desk, compiler: Compiler, form: &str) -> Result {
    let program = cases(compiler)?;
    let stock = watch(Ferry::built()?.plain(&program).arg("constructs"), form)?;
    stock.expect(stock.stdout.lines().count() > 40, "events from libomptarget")?;
    for (device, staged) in [("emu", "no"), ("emu", "yes"), ("host", "no")] {
        let mut command =
            desk.command_for(&format!("run --device {device}"), &program, "constructs")?;
        let ours = watch(command.env("FERRY_EMU_STAGED", staged), form)?;
        ours.expect(ours.stdout == stock.stdout, format!("these events:\n{}", stock.stdout))?;
    }
    Ok(())
}

fn on_gpu(device: Device) -> Result {
    // ptxas rejects the debug information that clang 19 gives this program.
    let program = device.compiler().build(&source("cases.c"))?.flags(["-O1"]).finish()?;
    let events = |device: Device| watch(device.run(&program)?.arg("constructs"), "emi");
    let (on_emu, ours) = (events(Device::Emu)?, events(device)?);
    ours.expect(ours.stdout == on_emu.stdout, format!("these events:\n{}", on_emu.stdout))
}

fn attached_pointers(desk: &Desk) -> Result {
    let outcome =
        watch(&mut desk.command_for("run", &cases(Compiler::CLANG_22)?, "pointers")?, "emi")?;
    let pointer = "end op 2: host 0 -> device 5, 8 bytes";
    let association = "end op 5: host 7 -> device 6, 65536 bytes";
    expect(&outcome, 0, &[pointer, association, "end op 6: host 7", "finalize\nthe tool"])
}

/// Each region has its own pair of events, and a pair each for memory, two copies, launch and release.
fn threads(desk: &Desk) -> Result {
    let mut command = desk.command_for("run", &cases(Compiler::CLANG_22)?, "threads")?;
    let events = format!("the tool has seen {} events", 3 + 150 * 12);
    expect(&watch(command.env("TOOL_QUIET", "1"), "emi")?, 0, &[&events])
}
