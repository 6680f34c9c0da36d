//! Names a call's place in the program, with `-g` or without.

use ferry_host_rt::observe::{Source, outlined_from};
use serde::Serialize;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    /// For people. Without `-g` it names a function.
    pub place: String,
    #[serde(flatten)]
    pub source: Option<Source>,
}

impl Place {
    pub fn at(source: Source) -> Self {
        Self { place: source.to_string(), source: Some(source) }
    }

    pub fn called(place: String) -> Self {
        Self { place, source: None }
    }

    pub fn of_kernel(kernel: &str, source: Option<&Source>) -> Self {
        let outlined = outlined_from(kernel).map(|(function, line)| {
            format!("{}:{line}", addr2line::demangle_auto(function.into(), None))
        });
        source.cloned().map_or_else(|| Self::called(outlined.unwrap_or(kernel.into())), Self::at)
    }

    /// Leaves out the working folder.
    pub fn brief(&self) -> &str {
        let here = std::env::current_dir().unwrap_or_default();
        self.place.strip_prefix(&format!("{}/", here.display())).unwrap_or(&self.place)
    }
}
