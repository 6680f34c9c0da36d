//! LLVM's protocol and the opcodes of its C library.

use ferry_tests::{Result, run};
use libtest_mimic::Trial;

use crate::Device::{self, *};
use crate::{build, refuses};

pub fn trials() -> Vec<Trial> {
    let versions = [("22", Emu), ("22", Host), ("22", StandIn), ("19", Emu)];
    let trial = |(version, device): (&'static str, Device)| {
        device.trial(&format!("llvm_{version}_client"), None, move || client(version, device))
    };
    versions.map(trial).into()
}

fn client(version: &str, device: Device) -> Result {
    let (lanes, warp): (_, &[&str]) =
        if device == StandIn { (3, &["-DLANES=32", "-DMASK=0x80000104ull"]) } else { (1, &[]) };
    let build =
        build(device.compiler(), "llvm_client.c", &[])?.flags([format!("-DLLVM_{version}")]);
    let program = build.flags(warp).finish()?;

    let outcome = run(device.run(&program)?.arg("library"))?.succeeded()?;
    let lines = ["-4 0.5 one (null) two\n", "5 1099511627776\n", "a line\n", "7\n"];
    let lines = lines.iter().take(if version == "19" { 3 } else { 4 });
    let expected: String = lines.map(|line| line.repeat(lanes)).collect();
    outcome.expect(outcome.stdout == expected, expected)?;

    let guards = ["FERRY_CALLS_ALLOW=system", "FERRY_CALLS_ALLOW=functions"];
    refuses(device.run(&program)?.arg("guarded"), &guards)?;
    let mut allowed = device.run(&program)?;
    let outcome =
        run(allowed.arg("guarded").env("FERRY_CALLS_ALLOW", "System, functions"))?.succeeded()?;
    outcome.expect(outcome.stdout == "ran\n".repeat(lanes), "the command's output")?;

    let outcome = run(device.run(&program)?.arg("exit"))?;
    outcome.expect(outcome.status.code() == Some(5) && outcome.stdout == "kept", "status 5")?;
    refuses(device.run(&program)?.arg("deserted"), &["the kernel ended in the middle"])?;
    refuses(device.run(&program)?.arg("scribble"), &["opcode 0x"])
}
