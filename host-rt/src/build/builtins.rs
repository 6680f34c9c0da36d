//! Kernels that every device has.

use parking_lot::Mutex;

use super::{BuildError, Built, Fault, Source, from_source};
use crate::Target;

pub const BUILTIN_KERNELS: &[&str] = &[
    "ferry_abs_f32",
    "ferry_add_f32",
    "ferry_add_i32",
    "ferry_axpy_f32",
    "ferry_copy_i8",
    "ferry_mul_f32",
    "ferry_mul_i32",
];

/// A program that has the named kernels among others. It is compiled once for each target.
pub fn builtins(target: Target, names: &[&str]) -> Result<Built, BuildError> {
    static BUILT: Mutex<Vec<(Target, Built)>> = Mutex::new(Vec::new());
    if let Some(name) = names.iter().find(|name| !BUILTIN_KERNELS.contains(name)) {
        let all = BUILTIN_KERNELS.join(", ");
        return Err(
            Fault::Input.because(format!("{name:?} is no built-in kernel; there are {all}"))
        );
    }
    let mut known = BUILT.lock();
    if let Some((_, built)) = known.iter().find(|(built_for, _)| *built_for == target) {
        return Ok(built.clone());
    }
    let source = Source { name: "builtins", ..Source::new(include_str!("builtins.c")) };
    let built = from_source(target, &source)?;
    known.push((target, built.clone()));
    Ok(built)
}
