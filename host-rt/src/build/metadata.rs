//! The kernels and variables of an image, read from the image alone.

use std::ffi::CString;

use rustc_hash::FxHashMap;

use crate::image::{Role, amdgpu};
use crate::{Image, Target};

/// The most that the parameters of one kernel may take together.
pub const MAX_PARAMETER_BYTES: u32 = 32 << 10;

/// `<ferry/kernel.h>` gives each kernel for a CPU a table: the count, then offsets and sizes.
const TABLE_PREFIX: &[u8] = b"ferry_parameters_";
/// The kernels that loading and unloading run.
const PHASES: [&[u8]; 2] = [b"nvptx$device$", b"amdgcn.device."];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelInfo {
    pub name: CString,
    pub parameters: Vec<Parameter>,
}

/// A parameter's place in the block of arguments.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub offset: u32,
    pub size: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GlobalInfo {
    pub name: CString,
    pub size: u64,
}

impl KernelInfo {
    /// The length of its arguments, without padding at the end.
    pub fn parameter_bytes(&self) -> u32 {
        Parameter::end_of(self.parameters.iter().copied())
    }
}

impl Parameter {
    pub(crate) fn end_of(all: impl Iterator<Item = Self>) -> u32 {
        all.map(|one| one.offset.saturating_add(one.size)).max().unwrap_or(0)
    }
}

/// A kernel's name, and its parameters unless their description is damaged.
type Found = (Vec<u8>, Option<Vec<Parameter>>);

/// The kernels, by name. For a CPU, those are the ones written with `FERRY_KERNEL`.
pub fn kernels(image: &Image) -> Result<Vec<KernelInfo>, String> {
    let mut found = match image.target() {
        Target::X86_64 => of_tables(image),
        Target::Cuda(_) => of_cubin(image),
        Target::Amdgpu(_) => of_code_object(image)?,
        Target::Spirv => Vec::new(),
    };
    found.retain(|(name, _)| !PHASES.iter().any(|phase| name.starts_with(phase)));
    found.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
    let checked = |(name, parameters): &Found| {
        let (name, parameters) = (CString::new(name.clone()).ok()?, parameters.clone()?);
        Some(KernelInfo { name, parameters }).filter(|k| k.parameter_bytes() <= MAX_PARAMETER_BYTES)
    };
    let refuse = |(name, _): &Found| {
        format!(
            "the parameters of the kernel `{}` are damaged in the image, or take more than \
             {MAX_PARAMETER_BYTES} bytes; build it again, and pass large data in a buffer",
            name.escape_ascii()
        )
    };
    found.iter().map(|one| checked(one).ok_or_else(|| refuse(one))).collect()
}

/// The variables that the host can look up, by name. Those of the toolchain are left out.
pub fn globals(image: &Image) -> Vec<GlobalInfo> {
    let is_internal = |name: &[u8]| {
        let starts =
            [TABLE_PREFIX, b"$", b".", b"__cudart_", b"__hip_cuid_", b"_ZN17__HIP_Coordinates"];
        starts.iter().any(|start| name.starts_with(start)) || name.ends_with(b".kd")
    };
    let variables = image.symbols().filter(|s| s.role == Role::Variable && !is_internal(s.name));
    let mut globals: Vec<_> = variables
        .filter_map(|one| Some(GlobalInfo { name: CString::new(one.name).ok()?, size: one.size }))
        .collect();
    globals.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    globals
}

fn of_tables(image: &Image) -> Vec<Found> {
    let parameters = |table: &[u8]| {
        let (words, []) = table.as_chunks::<4>() else { return None };
        let (count, pairs) = words.split_first()?;
        let (pairs, []) = pairs.as_chunks::<2>() else { return None };
        let pairs = pairs.iter().map(|pair| pair.map(u32::from_le_bytes));
        (pairs.len() == u32::from_le_bytes(*count) as usize)
            .then(|| pairs.map(|[offset, size]| Parameter { offset, size }).collect())
    };
    let tables = image.symbols().filter_map(|symbol| {
        Some((symbol.name.strip_prefix(TABLE_PREFIX)?.to_vec(), parameters(symbol.contents)))
    });
    tables.collect()
}

fn of_cubin(image: &Image) -> Vec<Found> {
    let named =
        |(name, data): (&'_ [u8], _)| Some((name.strip_prefix(b".nv.info.")?.to_vec(), data));
    let attributes: FxHashMap<_, _> = image.sections().filter_map(named).collect();
    let entries = image.symbols().filter(|symbol| symbol.role == Role::CudaEntry);
    let parameters = |name| cubin_parameters(attributes.get(name)?);
    entries.map(|symbol| (symbol.name.to_vec(), parameters(symbol.name))).collect()
}

/// An attribute is a format, a number and a 16-bit value, which in one format is a length.
fn cubin_parameters(mut attributes: &[u8]) -> Option<Vec<Parameter>> {
    const WITH_DATA: u8 = 4;
    const PARAMETER: u8 = 0x17;
    /// Used in kernels whose parameters take more than 4 KiB.
    const LARGE_PARAMETER: u8 = 0x45;
    let mut numbered = Vec::new();
    while let Some((&[format, number, low, high], rest)) = attributes.split_first_chunk() {
        let len = if format == WITH_DATA { u16::from_le_bytes([low, high]) } else { 0 };
        let data;
        (data, attributes) = rest.split_at_checked(len.into())?;
        if let PARAMETER | LARGE_PARAMETER = number {
            let [_, place, shape] = data.as_chunks().0.first_chunk()?.map(u32::from_le_bytes);
            let size = if number == PARAMETER { shape >> 18 } else { shape & 0xffff };
            numbered.push((place & 0xffff, Parameter { offset: place >> 16, size }));
        }
    }
    numbered.sort_by_key(|(ordinal, _)| *ordinal);
    Some(numbered.into_iter().map(|(_, parameter)| parameter).collect())
}

fn of_code_object(image: &Image) -> Result<Vec<Found>, String> {
    let describe = |kernel: amdgpu::Kernel| {
        let parameters = kernel.parameters().collect();
        (kernel.name.into_bytes(), Some(parameters))
    };
    Ok(amdgpu::Metadata::read(image.bytes())?.kernels.into_iter().map(describe).collect())
}
