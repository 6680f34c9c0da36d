//! The headers outside OpenMP compile for GPUs. The stand-ins' programs cover OpenMP.

use std::process::Command;

use ferry_host_rt::{Image, calls::has_client};
use ferry_tests::{Build, Result, about, repository, run, toolchains};
use libtest_mimic::Trial;

use crate::source;

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for arch in ["sm_90", "gfx90a"] {
        trials.push(Trial::test(format!("compiles::fortran_stubs::{arch}"), move || {
            Ok(stubs(arch)?)
        }));
        trials.push(Trial::test(format!("compiles::kernel::{arch}"), move || Ok(kernel(arch)?)));
    }
    trials
}

fn stubs(arch: &str) -> Result {
    let target = if arch == "sm_90" {
        ["--target=nvptx64-nvidia-cuda", "-march=sm_90", "--cuda-feature=+ptx80"]
    } else {
        ["--target=amdgcn-amd-amdhsa", "-mcpu=gfx90a", "-fvisibility=hidden"]
    };
    let mut clang = Command::new(toolchains().join("bin/clang-22"));
    clang
        .args(target)
        .args(["-nogpulib", "-ffreestanding", "-O1", "-S", "-o", "-", "-I"])
        .arg(repository("include"));
    let outcome = run(clang.arg(repository("include/ferry/emissary_fortran.c")))?.succeeded()?;
    outcome.expect(outcome.stdout.contains("_FortranAioOutputDescriptor"), "the runtime's names")
}

fn kernel(arch: &str) -> Result {
    let (driver, language): (_, &[&str]) = match arch {
        "sm_90" => ("bin/clang++-19-nvptx", &["-nocudainc", "-nocudalib"]),
        _ => ("bin/clang++-22", &["-nogpuinc", "-nogpulib", "--no-gpu-bundle-output"]),
    };
    let name = if arch == "sm_90" { "kernel.cu" } else { "kernel.hip" };
    let build = Build::new(toolchains().join(driver), &source(name)).flags(language);
    let file = build
        .flags(["--cuda-device-only", "-O1", "-c", &format!("--offload-arch={arch}"), "-I"])
        .flags([repository("include")])
        .finish()?;
    let image = Image::parse(&std::fs::read(&file).map_err(about(&file))?)?;
    has_client(&image).then_some(()).ok_or("the image has no client".into())
}
