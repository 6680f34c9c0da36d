//! A construct's place in the source.

use std::fmt;

/// A place in a compiler's own encoding, decoded only when a report needs it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Site {
    raw: [usize; 2],
    decode: Option<unsafe fn([usize; 2]) -> Option<Source>>,
}

#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Source {
    pub file: String,
    pub line: u32,
}

impl Site {
    /// # Safety
    /// `decode(raw)` stays sound until a program is next unregistered.
    pub unsafe fn new(raw: [usize; 2], decode: unsafe fn([usize; 2]) -> Option<Source>) -> Self {
        Self { raw, decode: Some(decode) }
    }

    /// Sites with the same key are the same place, until a program is next unregistered.
    pub fn key(&self) -> [usize; 2] {
        self.raw
    }

    /// `None` if the compiler did not say, as without `-g`.
    pub fn source(&self) -> Option<Source> {
        // SAFETY: promised to `new`.
        self.decode.and_then(|decode| unsafe { decode(self.raw) })
    }
}

/// A kernel called `__omp_offloading_DEVICE_FILE_FUNCTION_lLINE` tells its place even without `-g`.
pub fn outlined_from(kernel: &str) -> Option<(&str, u32)> {
    let place = kernel.strip_prefix("__omp_offloading_")?.splitn(3, '_').nth(2)?;
    let (function, line) = place.rsplit_once("_l")?;
    Some((function, line.split('_').next()?.parse().ok()?))
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.source() {
            Some(source) => source.fmt(f),
            None => f.write_str("an unknown line"),
        }
    }
}
