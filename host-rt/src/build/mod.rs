//! Builds, links and exports device programs. None of it needs a started device.
//!
//! ```
//! use ferry_host_rt::Target;
//! use ferry_host_rt::build::{self, Source};
//!
//! let text = "#include <ferry/kernel.h>
//!     FERRY_KERNEL(scale, (float *, x), (float, by)) { x[ferry_global_id(0)] *= by; }";
//! let built = build::from_source(Target::X86_64, &Source::new(text))?;
//! assert_eq!(build::kernels(&built.image)?[0].parameters[1].offset, 8);
//!
//! let saved = build::export(&built.image);
//! assert_eq!(build::from_binary(Target::X86_64, &saved)?.image.bytes(), built.image.bytes());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod binary;
mod builtins;
mod export;
mod gpu_link;
mod metadata;
mod rtc;
mod source;
mod system;

use std::sync::Arc;

pub use binary::{from_binary, supports_binary};
pub use builtins::{BUILTIN_KERNELS, builtins};
pub use export::{FORMAT_VERSION, export};
pub use metadata::{GlobalInfo, KernelInfo, MAX_PARAMETER_BYTES, Parameter, globals, kernels};
pub use source::Source;

use crate::{Image, Target};

/// A program that a device can load.
#[derive(Clone, Debug)]
pub struct Built {
    pub image: Image,
    /// The compiler's and the linker's warnings.
    pub log: String,
}

/// Compiled code that has yet to be linked: one source's, or a library of several.
#[derive(Clone, Debug)]
pub struct Object {
    target: Target,
    parts: Vec<Arc<[u8]>>,
    /// The compiler's warnings.
    pub log: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A name, an option or a list is not what the call takes.
    Input,
    /// The compiler or the linker is not installed, or cannot run.
    NoCompiler,
    Compile,
    Link,
    /// The bytes are damaged, of no known format, or for another device.
    Binary,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}{}{}", if log.is_empty() { "" } else { ":\n" }, log.trim_end())]
pub struct BuildError {
    pub fault: Fault,
    pub message: String,
    /// What the compiler or the linker wrote.
    pub log: String,
}

impl Fault {
    fn because(self, message: impl Into<String>) -> BuildError {
        self.with_log(message, String::new())
    }

    fn with_log(self, message: impl Into<String>, log: String) -> BuildError {
        BuildError { fault: self, message: message.into(), log }
    }
}

/// What a compiler or a linker made, and its log.
type Product = Result<(Vec<u8>, String), BuildError>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    Object,
    Image,
}

/// Compiles and links one source.
pub fn from_source(target: Target, source: &Source<'_>) -> Result<Built, BuildError> {
    Built::new(target, translate(target, source, Goal::Image)?)
}

/// Compiles a source that may use functions and variables of others.
pub fn compile(target: Target, source: &Source<'_>) -> Result<Object, BuildError> {
    let (code, log) = translate(target, source, Goal::Object)?;
    Ok(Object { target, parts: vec![code.into()], log })
}

/// Links objects and libraries. `options` are the linker's, split as a shell would.
pub fn link(objects: &[&Object], options: &str) -> Result<Built, BuildError> {
    let (Object { target, parts, log }, options) = (library(objects)?, source::words(options)?);
    let (code, warnings) = match target {
        Target::Cuda(_) => gpu_link::nvidia(target, &parts, &options),
        Target::Amdgpu(_) => gpu_link::amd(&parts, &options),
        Target::X86_64 | Target::Spirv => system::link(&parts, &options),
    }?;
    Built::new(target, (code, log + &warnings))
}

/// Joins objects into one, to be linked later.
pub fn library(objects: &[&Object]) -> Result<Object, BuildError> {
    let target = objects.first().ok_or_else(|| Fault::Input.because("there is nothing to link"))?;
    let target = target.target;
    if let Some(other) = objects.iter().find(|object| object.target != target) {
        return Err(Fault::Input.because(format!(
            "code for {target} cannot be linked with code for {}; compile all for one device",
            other.target
        )));
    }
    let parts = objects.iter().flat_map(|object| object.parts.iter().cloned()).collect();
    Ok(Object { target, parts, log: objects.iter().map(|object| &*object.log).collect() })
}

fn translate(target: Target, source: &Source<'_>, goal: Goal) -> Product {
    source.check()?;
    match target {
        Target::X86_64 => system::compile(source, goal),
        Target::Cuda(_) | Target::Amdgpu(_) => rtc::compile(target, source, goal),
        Target::Spirv => Err(no_spirv()),
    }
}

fn no_spirv() -> BuildError {
    Fault::Input.because("no device of Ferry runs SPIR-V")
}

impl Built {
    fn new(target: Target, (code, log): (Vec<u8>, String)) -> Result<Self, BuildError> {
        let image = binary::loadable(target, &code).map_err(|why| {
            Fault::Input.with_log(format!("the options led to no program: {why}"), log.clone())
        })?;
        Ok(Self { image, log })
    }
}

impl Object {
    pub fn target(&self) -> Target {
        self.target
    }
}
