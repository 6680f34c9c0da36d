//! What a compiler is given.

use std::path::{Component, Path};

use super::{BuildError, Fault};

/// C for `emu` and `host`, CUDA for `cuda` and HIP for `hip`. A source that is written with
/// `<ferry/kernel.h>` is all three.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a> {
    pub text: &'a str,
    /// Its name in the log. On a CPU device, a name that ends in `.cpp`, `.cc` or `.cxx` means C++.
    pub name: &'a str,
    /// The name by which each header is included, and its text.
    pub headers: &'a [(&'a str, &'a str)],
    /// The compiler's own, split as a shell would.
    pub options: &'a str,
}

/// Every source finds these without an installation.
const OWN_HEADERS: &[(&str, &str)] =
    &[("ferry/kernel.h", include_str!("../../../include/ferry/kernel.h"))];

impl<'a> Source<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, name: "source", headers: &[], options: "" }
    }

    pub(super) fn check(&self) -> Result<(), BuildError> {
        let mut seen = rustc_hash::FxHashSet::default();
        for (name, text) in self.headers.iter().chain([&(self.name, self.text)]) {
            let mut parts = Path::new(name).components();
            let is_inside = parts.all(|part| matches!(part, Component::Normal(_)));
            let why = if name.is_empty() || name.contains('\0') || !is_inside {
                "is no name for a source or a header; give a relative path without dots for folders"
            } else if text.contains('\0') {
                "holds a NUL character; give a binary to the call that takes one"
            } else if !seen.insert(Path::new(name)) {
                "is given twice; name each source and header differently"
            } else {
                continue;
            };
            return Err(Fault::Input.because(format!("{name:?} {why}")));
        }
        Ok(())
    }

    /// The caller's headers, and those of Ferry's and of `extra` whose names it has not taken.
    pub(super) fn all_headers(&self, extra: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
        let is_free = |(name, _): &&(&str, &str)| self.headers.iter().all(|(own, _)| own != name);
        self.headers
            .iter()
            .chain(OWN_HEADERS.iter().chain(extra).filter(is_free))
            .copied()
            .collect()
    }

    pub(super) fn rejected(&self, log: String) -> BuildError {
        Fault::Compile.with_log(format!("{:?} does not compile", self.name), log)
    }
}

pub fn words(options: &str) -> Result<Vec<String>, BuildError> {
    let words = shlex::split(options).filter(|_| !options.contains('\0'));
    words.ok_or_else(|| {
        Fault::Input.because(format!("the options {options:?} have an open quote or a NUL"))
    })
}
