//! Turns a driver's result codes into errors.

use std::ffi::CStr;
use std::ops::RangeInclusive;

use super::calls::*;
use super::driver::Driver;
use crate::foreign::Code;
use crate::{DeviceError, DeviceKind};

/// Calls a function of a table, giving `Result<(), Failure>`.
macro_rules! call {
    ($table:tt.$function:ident($($argument:expr),*)) => {{
        let function = &$table.$function;
        $crate::backend::gpu::check(function.name, (function.call)($($argument),*))
    }};
}

/// Calls a function whose first parameter receives its result, and gives that result.
macro_rules! fetch {
    ($table:tt.$function:ident($($argument:expr),*)) => {{
        let mut result = Default::default();
        $crate::backend::gpu::call!($table.$function(&raw mut result $(, $argument)*))
            .map(|()| result)
    }};
}

pub(crate) use {call, fetch};

/// CUDA's codes for a bad stack, instruction, alignment, address space or program counter.
const CRASHES: RangeInclusive<Code> = 714..=718;
/// CUDA's codes for faults of NVLink, of a contained error and of an external device.
const HARDWARE_FAULTS: [Code; 3] = [220, 226, 911];

#[derive(Clone, Copy, Debug)]
pub struct Failure {
    call: &'static str,
    pub code: Code,
}

pub fn check(call: &'static str, code: Code) -> Result<(), Failure> {
    if code == 0 { Ok(()) } else { Err(Failure { call, code }) }
}

/// Gives `None` where the call failed with `expected`.
pub fn unless<T>(expected: Code, result: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match result {
        Err(failure) if failure.code == expected => Ok(None),
        other => other.map(Some),
    }
}

/// Nothing is left to release once the driver has ended, at process exit, or in a forked child.
pub fn released(result: Result<(), Failure>) -> Result<(), DeviceError> {
    unless(NOT_INITIALIZED, unless(DEINITIALIZED, result))?;
    Ok(())
}

impl Failure {
    /// The driver's own words.
    pub fn text(self) -> String {
        let kind = if self.call.starts_with("hip") { DeviceKind::Hip } else { DeviceKind::Cuda };
        let words = Driver::of(kind).map(|driver| driver.vendor.explain(self.code)).ok();
        let Some(words) = words.filter(|words| words.iter().all(|text| !text.is_null())) else {
            return format!("{kind} error {}", self.code);
        };
        // SAFETY: both are static strings.
        let [name, meaning] = words.map(|text| unsafe { CStr::from_ptr(text) }.to_string_lossy());
        if name == meaning { name.into() } else { format!("{meaning} ({name})") }
    }
}

impl From<Failure> for DeviceError {
    #[cold]
    fn from(failure: Failure) -> Self {
        let what = match failure.code {
            OUT_OF_MEMORY => return Self::OutOfMemory,
            ILLEGAL_ADDRESS | TIMEOUT | ASSERT | LAUNCH_FAILED => "a kernel crashed on the GPU",
            code if CRASHES.contains(&code) => "a kernel crashed on the GPU",
            code if code == BAD_MEMORY || HARDWARE_FAULTS.contains(&code) => "the GPU failed",
            CONTEXT_DESTROYED => "the program has reset the GPU",
            NOT_INITIALIZED => "a forked child cannot use its parent's GPU",
            DEINITIALIZED => "the process is exiting",
            _ => return Self::Failed(format!("{} failed: {}", failure.call, failure.text())),
        };
        Self::Lost { reason: format!("{what}: {}", failure.text()), address: None }
    }
}

#[cfg(test)]
mod tests {
    use cudarc::driver::sys::CUresult::*;

    use super::*;

    #[test]
    fn cudas_own_codes_have_their_numbers() {
        assert_eq!(
            CRASHES,
            CUDA_ERROR_HARDWARE_STACK_ERROR as Code..=CUDA_ERROR_INVALID_PC as Code
        );
        let faults =
            [CUDA_ERROR_NVLINK_UNCORRECTABLE, CUDA_ERROR_CONTAINED, CUDA_ERROR_EXTERNAL_DEVICE];
        assert_eq!(HARDWARE_FAULTS, faults.map(|code| code as Code));
    }
}
