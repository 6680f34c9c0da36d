//! What can go wrong, in words that name the cause and the fix.

use std::fmt;

use crate::{DeviceAddr, DeviceError, Named};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{asked} extends the mapping of {mapped}; map the whole range first, or end that mapping \
         before this one"
    )]
    Extends { asked: Box<Named>, mapped: Box<Named> },
    #[error("{0} must be present on the device, but is not; map all of it before this construct")]
    NotPresent(Box<Named>),
    #[error(
        "out of device memory: {what} needs {}, and {device} has {} free{detail}; map less at a \
         time, or end mappings that are no longer needed",
        Bytes(*.len as u64), Bytes(*.free)
    )]
    OutOfMemory { device: String, what: String, len: usize, free: u64, detail: String },
    #[error("{device} is {arch}, but this program has code only for {built_for}; {fix}")]
    NoImage { device: String, arch: String, built_for: String, fix: String },
    #[error("the image for {device} lacks `{name}`; compile all files with the same offload flags")]
    NoSymbol { device: String, name: String },
    #[error("{len} bytes at {addr} are not inside one allocation of {device}")]
    NotDeviceMemory { device: String, addr: DeviceAddr, len: usize },
    /// The device crashed or went away, and stays unusable.
    #[error("{device} is lost: {reason}")]
    Lost { device: String, reason: String },
    #[error("{0}")]
    Other(String),
}

impl From<DeviceError> for Error {
    fn from(error: DeviceError) -> Self {
        Self::Other(error.to_string())
    }
}

/// A size in binary units, with the exact count where they round.
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = self.0.checked_ilog(1024).unwrap_or(0);
        let unit = ["bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize];
        match 1_u64 << (10 * power) {
            scale if self.0.is_multiple_of(scale) => write!(f, "{} {unit}", self.0 / scale),
            scale => write!(f, "{:.1} {unit} ({} bytes)", self.0 as f64 / scale as f64, self.0),
        }
    }
}
