//! LLVM 18's libomptarget, the last that loads plugins, under the name that clang 19 asks for.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use crate::{Ferry, Result, about, toolchains};

pub fn libraries() -> PathBuf {
    toolchains().join("loader18/lib")
}

pub fn absence() -> Option<&'static str> {
    let reason = "libomptarget 18 is not installed: scripts/install-toolchains needs micromamba";
    (!libraries().exists()).then_some(reason)
}

/// Runs a program on the loader: with Ferry's plugins and this device, or else with LLVM's own.
pub fn command(ferry: &Ferry, device: Option<&str>, program: &Path) -> Result<Command> {
    let (name, plugins) = device.map_or(("stock", libraries()), |_| ("ferry", ferry.lib()));
    let folder = ferry.folder.join("loader18").join(name);
    fs::create_dir_all(&folder).map_err(about(&folder))?;
    let link =
        |target: PathBuf, name: &str| match std::os::unix::fs::symlink(target, folder.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            outcome => outcome.map_err(about(&folder)),
        };
    link(libraries().join("libomptarget.so.18.1"), "libomptarget.so.19.1")?;
    // The loader takes plugins from its own folder.
    for target in ["x86_64", "cuda", "amdgpu"] {
        let name = format!("libomptarget.rtl.{target}.so");
        link(plugins.join(&name), &name)?;
    }
    let mut command = ferry.plain(program);
    command.env("LD_LIBRARY_PATH", folder).envs(device.map(|device| ("FERRY_DEVICE", device)));
    Ok(command)
}
