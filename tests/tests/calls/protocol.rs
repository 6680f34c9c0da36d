//! LLVM's protocol and the opcodes of its C library.

use ferry_tests::Device::{self, *};
use ferry_tests::{Result, run};
use libtest_mimic::Trial;

use crate::{build, on, refuses, trial};

pub fn trials() -> Vec<Trial> {
    let versions = [("22", Emu), ("22", Host), ("22", CudaStandIn), ("19", Emu)];
    let trial = |(version, device): (&'static str, Device)| {
        trial(device, &format!("llvm_{version}_client"), None, move || client(version, device))
    };
    versions.map(trial).into()
}

fn client(version: &str, device: Device) -> Result {
    let (lanes, warp): (_, &[&str]) =
        if device == CudaStandIn { (3, &["-DLANES=32", "-DMASK=0x80000104ull"]) } else { (1, &[]) };
    let build =
        build(device.compiler(), "llvm_client.c", &[])?.flags([format!("-DLLVM_{version}")]);
    let program = build.flags(warp).finish()?;

    let outcome = run(on(device, &program)?.arg("library"))?.succeeded()?;
    let lines = ["-4 0.5 one (null) two\n", "5 1099511627776\n", "a line\n", "7\n"];
    let lines = lines.iter().take(if version == "19" { 3 } else { 4 });
    let expected: String = lines.map(|line| line.repeat(lanes)).collect();
    outcome.expect(outcome.stdout == expected, expected)?;

    let guards = ["FERRY_CALLS_ALLOW=system", "FERRY_CALLS_ALLOW=functions"];
    refuses(on(device, &program)?.arg("guarded"), &guards)?;
    let mut allowed = on(device, &program)?;
    let outcome =
        run(allowed.arg("guarded").env("FERRY_CALLS_ALLOW", "System, functions"))?.succeeded()?;
    outcome.expect(outcome.stdout == "ran\n".repeat(lanes), "the command's output")?;

    let outcome = run(on(device, &program)?.arg("exit"))?;
    outcome.expect(outcome.status.code() == Some(5) && outcome.stdout == "kept", "status 5")?;
    refuses(on(device, &program)?.arg("deserted"), &["the kernel ended in the middle"])?;
    refuses(on(device, &program)?.arg("scribble"), &["opcode 0x"])
}
