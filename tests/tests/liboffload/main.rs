//! The programs in `programs/liboffload` on every device, and LLVM's own client.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use ferry_tests::{Build, Case, Compiler, Ferry, Program, Result, gpu, repository, run};
use libtest_mimic::{Arguments, Completion, Trial};

const LLVM: &str = "/usr/lib/llvm-22";
const PROGRAMS: [&str; 5] = ["devices", "memory", "mistakes", "programs", "queues"];
/// Each name in tests and for `@skip`, with its kind.
const DEVICES: [(&str, &str); 3] = [("emu", "emu"), ("host", "host"), ("emu-staged", "emu")];

fn main() -> Result<ExitCode> {
    let mut trials = vec![
        Trial::test("device_info_lists_every_device", || Ok(device_info_lists_every_device()?)),
        Trial::test("a_bad_setting_fails_the_start", || Ok(a_bad_setting_fails_the_start()?)),
    ];
    for device in DEVICES {
        for name in PROGRAMS {
            let cases = Program::read(&source(name))?.cases;
            trials.extend(cases.into_iter().map(|case| trial(name, case, device)));
        }
    }
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}

fn source(name: &str) -> PathBuf {
    repository(format!("tests/programs/liboffload/{name}.c"))
}

fn cc(name: &str) -> Build {
    let build = Build::new("cc", &source(name)).flags(["-O1", "-Wall", "-Wextra", "-Werror", "-I"]);
    build.flags([repository("include")])
}

/// Links with LLVM's library, unless the program calls the function that it lacks.
fn client(name: &str) -> Result<PathBuf> {
    let lib = if name == "mistakes" { Ferry::built()?.lib() } else { Path::new(LLVM).join("lib") };
    let (include, lib) = (format!("-isystem{LLVM}/include"), lib.display());
    cc(name)
        .flags([include, format!("-L{lib}"), format!("-Wl,-rpath,{lib}")])
        .flags(["-lLLVMOffload"])
        .finish()
}

fn trial(name: &'static str, case: Case, (device, kind): (&'static str, &'static str)) -> Trial {
    let title = format!("{name}::{}::{device}", case.name.as_deref().unwrap_or_default());
    Trial::ignorable_test(title, move || {
        let skip = [kind, device].into_iter().find_map(|d| case.skip_reason(Compiler::CLANG_22, d));
        if let Some(reason) = skip {
            return Ok(Completion::ignored_with(reason));
        }
        let mut command = Ferry::built()?.run(kind, &client(name)?);
        command.env("FERRY_EMU_DEVICES", "2").env("FERRY_EMU_MEMORY", "256m");
        command.env("KERNELS", cc("kernels").flags(["-shared", "-fPIC"]).finish()?);
        match device {
            "emu-staged" => command.env("FERRY_EMU_STAGED", "1"),
            "cuda-stand-in" => command.env("LD_LIBRARY_PATH", gpu::stand_in()?),
            _ => &mut command,
        };
        case.prepare(&mut command);
        case.judge(&run(&mut command)?)?;
        Ok(Completion::Completed)
    })
}

fn device_info_lists_every_device() -> Result {
    let mut command = Ferry::built()?.command("run");
    command.arg("llvm-offload-device-info-22").env("FERRY_EMU_DEVICES", "2");
    command.env("FERRY_DEVICE", "emu,host,cuda").env("LD_LIBRARY_PATH", gpu::stand_in()?);
    let outcome = run(&mut command)?.succeeded()?;
    outcome.expect(outcome.stderr.is_empty(), "no complaint")?;
    let names = ["Ferry emulated coprocessor", "emu-1", "host-0", "CUDA stand-in", "Virtual Host"];
    names.iter().try_for_each(|name| outcome.expect(outcome.stdout.contains(name), name))
}

fn a_bad_setting_fails_the_start() -> Result {
    let mut command = Ferry::built()?.command("run");
    let outcome = run(command.arg(client("devices")?).arg("iteration").env("FERRY_DEVICE", "gpu"))?;
    outcome.expect(outcome.stderr.contains("olInit: FERRY_DEVICE"), "the setting's name")
}
