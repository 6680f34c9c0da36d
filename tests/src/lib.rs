//! Builds programs with real compilers and runs them on Ferry.

mod build;
pub mod bundle;
mod compiler;
mod device;
mod directives;
mod ferry;
pub mod gpu;
pub mod loader18;
mod process;

use std::path::{Path, PathBuf};

pub use build::Build;
pub use compiler::{Compiler, toolchains};
pub use device::Device;
pub use directives::{Case, Program};
pub use ferry::Ferry;
pub use process::{Outcome, run, run_within};

/// An error is a text for the person who reads the test log.
pub type Result<T = ()> = std::result::Result<T, String>;

/// A file of the repository.
pub fn repository(path: impl AsRef<Path>) -> PathBuf {
    match bundle::sources() {
        Some(sources) => sources.join(path),
        None => Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path.as_ref()),
    }
}

/// For `map_err`: says which file an I/O error is about.
pub fn about(path: impl AsRef<Path>) -> impl Fn(std::io::Error) -> String {
    move |error| format!("{}: {error}", path.as_ref().display())
}
