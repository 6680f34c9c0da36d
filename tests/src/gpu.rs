//! What the GPU back ends are tested on: a GPU, and the stand-in drivers.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

use crate::build::digest;
use crate::ferry::profile_folder;
use crate::{Device, Result, about, repository, run, toolchains};

pub fn is_required() -> bool {
    env::var_os("FERRY_REQUIRE_GPU").is_some_and(|value| !value.is_empty())
}

/// Why tests cannot use a GPU here. With `FERRY_REQUIRE_GPU` set they try anyway, and so fail.
pub fn absence() -> Option<&'static str> {
    static FOUND: OnceLock<bool> = OnceLock::new();
    let found = || {
        let query = ["--query-gpu=compute_cap", "--format=csv,noheader"];
        let answer = run(Command::new("nvidia-smi").args(query));
        answer.is_ok_and(|answer| answer.stdout.lines().any(|line| line == "9.0"))
    };
    (!is_required() && !*FOUND.get_or_init(found)).then_some("nvidia-smi lists no sm_90 GPU")
}

/// A further name for `@skip`, which says whether a `cuda` device can reach any host address.
pub(crate) fn memory_kind(device: Device) -> Option<&'static str> {
    static UNIFIED: OnceLock<bool> = OnceLock::new();
    let says_so = |line: &str| {
        line.contains("Addressing Mode") && (line.ends_with("HMM") || line.ends_with("ATS"))
    };
    let ask =
        || run(Command::new("nvidia-smi").arg("-q")).is_ok_and(|a| a.stdout.lines().any(says_so));
    match device {
        // A bundle is packed for either kind.
        Device::CudaHardware if crate::bundle::is_being_packed() => None,
        Device::CudaHardware if *UNIFIED.get_or_init(ask) => Some("cuda-unified"),
        _ => device.is_gpu().then_some("cuda-discrete"),
    }
}

const CORE: [&str; 5] = ["driver.c", "memory.c", "modules.c", "operations.c", "streams.c"];
const HIP_LAYER: [&str; 3] =
    ["-DBENEATH_HIP", "-D__HIP_PLATFORM_AMD__", "../hip-stand-in/runtime.c"];
/// The name that Ferry tries first.
pub const HIP_LIBRARY: &str = "libamdhip64.so.7";

/// The folder of the stand-in `libcuda.so.1`, for `LD_LIBRARY_PATH`.
pub fn stand_in() -> Result<PathBuf> {
    static BUILT: OnceLock<Result<PathBuf>> = OnceLock::new();
    let inputs = [&CORE[..], &["cubin.c"]].concat();
    BUILT.get_or_init(|| build_stand_in("libcuda.so.1", &inputs, 0)).clone()
}

/// The folder of the stand-in HIP runtime.
pub fn hip_stand_in() -> Result<PathBuf> {
    static BUILT: OnceLock<Result<PathBuf>> = OnceLock::new();
    let inputs = [&CORE[..], &HIP_LAYER, &["../hip-stand-in/code_object.c"]].concat();
    BUILT.get_or_init(|| build_stand_in(HIP_LIBRARY, &inputs, 1)).clone()
}

/// A HIP runtime that calls whichever `libcuda.so.1` the loader finds.
pub fn hip_over_cuda() -> Result<PathBuf> {
    crate::bundle::kept("hip-over-cuda", HIP_LIBRARY.as_ref(), || {
        let driver = stand_in()?.join("libcuda.so.1").display().to_string();
        let own = ["../hip-stand-in/over_cuda.c", "-Wl,--wrap=cuModuleLoadData", &driver];
        Ok(build_stand_in(HIP_LIBRARY, &[HIP_LAYER, own].concat(), 0)?.join(HIP_LIBRARY))
    })
}

/// Builds it unless an earlier test program has, from the same sources.
fn build_stand_in(library: &str, inputs: &[&str], arena: u32) -> Result<PathBuf> {
    let folders = ["tests/cuda-stand-in", "tests/hip-stand-in"].map(repository);
    let files = folders.iter().flat_map(fs::read_dir).flatten().flatten().map(|file| file.path());
    let others = ["host-rt/src/backend/gpu/mover.c", "include/ferry/kernel.h"].map(repository);
    let texts: BTreeSet<_> = files.chain(others).flat_map(fs::read).collect();
    let folder = profile_folder()?.join(format!("stand-in-{}", digest((texts, inputs))));
    fs::create_dir_all(&folder).map_err(about(&folder))?;
    let lock = fs::File::create(folder.join("lock")).map_err(about(&folder))?;
    lock.lock().map_err(about(&folder))?;
    if folder.join("complete").exists() {
        return Ok(folder);
    }
    let compile = |name: &str, args: &[&str]| {
        let mut cc = Command::new("cc");
        cc.current_dir(&folders[0])
            .args(["-std=gnu2x", "-O1", "-fno-strict-aliasing", "-Wall", "-Wextra", "-Werror"])
            .args(["-I../../include", "-isystem"])
            .arg(toolchains().join("cuda/include"));
        run(cc.arg(format!("-DARENA_NUMBER={arena}")).args(args).arg("-o").arg(folder.join(name)))?
            .succeeded()
    };
    let naming = format!("-Wl,-z,defs,-soname,{library}");
    compile(library, &[inputs, &["-shared", "-fPIC", "-fvisibility=hidden", &naming]].concat())?;
    // An x86-64 image names libomptarget among its needs, and calls nothing in it.
    compile("worker", &["worker.c", "-rdynamic", "-Wl,-soname,libomptarget.so.19.1"])?;
    fs::write(folder.join("complete"), "").map_err(about(&folder))?;
    Ok(folder)
}
