//! The devices that tests run on.

use std::env;
use std::path::Path;
use std::process::Command;

use crate::{Case, Compiler, Ferry, Result, gpu};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    Emu,
    Host,
    /// `emu` whose copies go through staging buffers and queues, as on a GPU.
    Staged,
    CudaStandIn,
    HipStandIn,
    CudaHardware,
}

impl Device {
    pub const ALL: [Self; 6] = [
        Self::Emu,
        Self::Host,
        Self::Staged,
        Self::CudaHardware,
        Self::CudaStandIn,
        Self::HipStandIn,
    ];

    /// In test names, and for `@skip`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Emu => "emu",
            Self::Host => "host",
            Self::Staged => "emu-staged",
            Self::CudaStandIn => "cuda-stand-in",
            Self::HipStandIn => "hip-stand-in",
            Self::CudaHardware => "cuda-hardware",
        }
    }

    /// For `--device` and `@skip`.
    pub fn kind(self) -> &'static str {
        self.name().split_once('-').map_or(self.name(), |(kind, _)| kind)
    }

    pub fn is_gpu(self) -> bool {
        matches!(self, Self::CudaStandIn | Self::HipStandIn | Self::CudaHardware)
    }

    /// The usual one for its OpenMP programs.
    pub fn compiler(self) -> Compiler {
        match self {
            Self::CudaStandIn => Compiler::CLANG_19_SM90_TWIN,
            Self::HipStandIn => Compiler::CLANG_19_GFX90A_TWIN,
            Self::CudaHardware => Compiler::CLANG_19_SM90,
            Self::Emu | Self::Host | Self::Staged => Compiler::CLANG_22,
        }
    }

    /// Why this machine cannot have it.
    pub fn absence(self) -> Option<&'static str> {
        (self == Self::CudaHardware).then(gpu::absence).flatten()
    }

    /// Why a case from this compiler does not run on it.
    pub fn skip_reason(self, case: &Case, compiler: Compiler) -> Option<&str> {
        let mut names = [self.kind(), self.name()].into_iter().chain(gpu::memory_kind(self));
        let own = names.find_map(|name| case.skip_reason(compiler, name));
        own.or(compiler.skip_reason()).or_else(|| self.absence())
    }

    /// `ferry run` on it.
    pub fn run(self, program: &Path) -> Result<Command> {
        let mut command = Ferry::built()?.run(self.kind(), program);
        self.equip(&mut command).map(|()| command)
    }

    /// Adds the settings or the driver that it needs.
    pub fn equip(self, command: &mut Command) -> Result {
        const PATH: &str = "LD_LIBRARY_PATH";
        let driver = match self {
            Self::CudaStandIn => gpu::stand_in()?,
            Self::HipStandIn => gpu::hip_stand_in()?,
            Self::Staged => {
                command.env("FERRY_EMU_STAGED", "1");
                return Ok(());
            }
            Self::Emu | Self::Host | Self::CudaHardware => return Ok(()),
        };
        let own = command.get_envs().find(|(name, _)| *name == PATH).and_then(|(_, value)| value);
        let others = own.filter(|path| !path.is_empty()).into_iter().flat_map(env::split_paths);
        let path = env::join_paths([driver].into_iter().chain(others));
        command.env(PATH, path.map_err(|error| error.to_string())?);
        Ok(())
    }
}
