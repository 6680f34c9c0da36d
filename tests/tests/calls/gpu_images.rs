//! The same sources compile for GPUs. The stand-in's programs cover OpenMP for sm_90.

use std::process::Command;

use ferry_host_rt::{Image, calls::has_client};
use ferry_tests::{Build, Compiler, Result, about, repository, run, toolchains};
use libtest_mimic::Trial;

use crate::{build, source};

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    let families: [(_, &[&str]); 4] =
        [("print.c", &[]), ("handlers.c", &[]), ("mpi.c", &["mpi"]), ("hdf5.c", &["hdf5"])];
    for (name, calls) in families {
        trials.push(Trial::test(format!("compiles::{name}::gfx90a"), move || {
            Ok(for_amd(name, calls)?)
        }));
    }
    for arch in ["sm_90", "gfx90a"] {
        trials.push(Trial::test(format!("compiles::fortran_stubs::{arch}"), move || {
            Ok(stubs(arch)?)
        }));
        trials.push(Trial::test(format!("compiles::kernel::{arch}"), move || Ok(kernel(arch)?)));
    }
    trials
}

fn for_amd(name: &str, calls: &[&str]) -> Result {
    let mut compiler = Compiler::CLANG_19;
    compiler.flags = &["-fopenmp", "--offload-arch=gfx90a", "-nogpulib", "-lomptarget.devicertl"];
    // Below -O2, clang 19 crashes as it links any AMDGPU image.
    let program = build(compiler, name, calls)?.flags(["-O2"]).finish()?;
    let bytes = std::fs::read(&program).map_err(about(&program))?;
    let starts = (0..bytes.len()).filter(|at| bytes[*at..].starts_with(b"\x10\xff\x10\xad"));
    let mut images = starts.flat_map(|at| Image::parse(&bytes[at..]));
    images.any(|image| has_client(&image)).then_some(()).ok_or("the image has no client".into())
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
