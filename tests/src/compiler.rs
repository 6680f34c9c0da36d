//! The stock compilers that `scripts/install-toolchains` provides.

use std::env;
use std::path::{Path, PathBuf};

use crate::{Build, Ferry, Result};

const CPU: &str = "-fopenmp-targets=x86_64-pc-linux-gnu";

/// The folder that `scripts/install-toolchains` fills: `bin`, `cuda`, `icx`.
pub fn toolchains() -> PathBuf {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let home_cache = || variable("HOME").unwrap_or_default().join(".cache");
    let cache = || variable("XDG_CACHE_HOME").unwrap_or_else(home_cache);
    variable("FERRY_TOOLCHAINS").unwrap_or_else(|| cache().join("ferry/toolchains"))
}

/// A compiler with the flags that make it offload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compiler {
    pub name: &'static str,
    /// The wrapper for each source extension.
    drivers: &'static [(&'static str, &'static str)],
    pub flags: &'static [&'static str],
}

impl Compiler {
    pub const CLANG_19: Self = Self {
        name: "clang19",
        drivers: &[("c", "clang-19"), ("cpp", "clang++-19")],
        flags: &["-fopenmp", CPU],
    };
    pub const CLANG_22: Self = Self {
        name: "clang22",
        drivers: &[("c", "clang-22"), ("cpp", "clang++-22")],
        flags: &["-fopenmp", CPU],
    };
    pub const ICX: Self =
        Self { name: "icx", drivers: &[("c", "icx"), ("cpp", "icpx")], flags: &["-fopenmp", CPU] };
    pub const ICX_INTEL: Self = Self { name: "icx-intel", flags: &["-fiopenmp", CPU], ..Self::ICX };
    pub const FLANG_22: Self =
        Self { name: "flang22", drivers: &[("f90", "flang-22")], flags: &[] };
    pub const CLANG_19_SM90: Self = Self {
        name: "clang19-sm90",
        drivers: &[("c", "clang-19-nvptx"), ("cpp", "clang++-19-nvptx")],
        flags: &["-fopenmp", "--offload-arch=sm_90"],
    };

    /// Adds the x86-64 image from which the stand-in driver runs the kernels.
    pub const CLANG_19_SM90_TWIN: Self = Self {
        flags: &[
            "-fopenmp",
            "--offload-arch=sm_90",
            "-fopenmp-targets=nvptx64-nvidia-cuda,x86_64-pc-linux-gnu",
        ],
        ..Self::CLANG_19_SM90
    };

    /// With the x86-64 image for the stand-in too.
    pub const CLANG_19_GFX90A_TWIN: Self = Self {
        name: "clang19-gfx90a",
        drivers: &[("c", "clang-19-amdgpu"), ("cpp", "clang++-19-amdgpu")],
        flags: &[
            "-fopenmp",
            "-fopenmp-targets=amdgcn-amd-amdhsa,x86_64-pc-linux-gnu",
            "-Xopenmp-target=amdgcn-amd-amdhsa",
            "-march=gfx90a",
        ],
    };

    pub const FOR_CPU: &[Self] =
        &[Self::CLANG_19, Self::CLANG_22, Self::ICX, Self::ICX_INTEL, Self::FLANG_22];

    pub fn all() -> impl Iterator<Item = Self> {
        Self::FOR_CPU.iter().copied().chain([Self::CLANG_19_SM90, Self::CLANG_19_GFX90A_TWIN])
    }

    pub fn named(name: &str) -> Result<Self> {
        let names = || Self::all().map(|compiler| compiler.name).collect::<Vec<_>>().join(", ");
        let found = Self::all().find(|compiler| compiler.name == name);
        found.ok_or_else(|| format!("there is no compiler {name:?}; there are {}", names()))
    }

    /// The wrapper for the language of `source`, if this compiler has one.
    pub fn driver(&self, source: &Path) -> Option<PathBuf> {
        let extension = source.extension()?;
        let (_, driver) = self.drivers.iter().find(|(known, _)| extension == *known)?;
        Some(toolchains().join("bin").join(driver))
    }

    /// Why tests skip this compiler. Only icx may be absent; any other fails its tests.
    pub fn skip_reason(&self) -> Option<&'static str> {
        let absent = self.drivers == Self::ICX.drivers && !toolchains().join("bin/icx").exists();
        absent.then_some("icx is not installed: scripts/install-toolchains needs micromamba for it")
    }

    /// Builds against the compiler's stock runtime, with no flag of Ferry's. Flang is the
    /// exception: it links only through `ferry cc`.
    pub fn build(&self, source: &Path) -> Result<Build> {
        let driver = self.driver(source);
        let driver = driver.ok_or(format!("{} cannot build {}", self.name, source.display()))?;
        if !driver.exists() && crate::bundle::sources().is_none() {
            return Err(format!("{} is missing; run scripts/install-toolchains", driver.display()));
        }
        if *self == Self::FLANG_22 {
            return Ok(Build::with_ferry_cc(Ferry::built()?, &driver, source));
        }
        Ok(Build::new(&driver, source).flags(self.flags))
    }
}
