//! What an AMDGPU code object says of itself, in a MessagePack note.

use object::LittleEndian as Le;
use object::read::elf::{FileHeader, SectionHeader};
use serde::Deserialize;

use super::{Header, Target};

use crate::build::Parameter;

const NT_AMDGPU_METADATA: u32 = 32;

#[derive(Deserialize)]
pub struct Metadata {
    /// Like `amdgcn-amd-amdhsa--gfx90a`. Code objects have it from version 4 on.
    #[serde(rename = "amdhsa.target", default)]
    triple: String,
    #[serde(rename = "amdhsa.kernels")]
    pub kernels: Vec<Kernel>,
}

#[derive(Deserialize)]
pub struct Kernel {
    #[serde(rename = ".name")]
    pub name: String,
    #[serde(rename = ".args", default)]
    arguments: Vec<Argument>,
    #[serde(rename = ".wavefront_size")]
    pub lanes: u32,
}

#[derive(Deserialize)]
pub struct Argument {
    #[serde(rename = ".offset")]
    pub offset: u32,
    #[serde(rename = ".size")]
    pub size: u32,
    #[serde(rename = ".value_kind")]
    kind: String,
}

impl Kernel {
    /// The arguments that the runtime does not supply.
    pub fn parameters(&self) -> impl Iterator<Item = Parameter> {
        let own = self.arguments.iter().filter(|argument| !argument.kind.starts_with("hidden_"));
        own.map(|&Argument { offset, size, .. }| Parameter { offset, size })
    }
}

impl Metadata {
    pub fn read(elf: &[u8]) -> Result<Self, String> {
        let sections = Header::parse(elf).and_then(|header| header.sections(Le, elf));
        let sections = sections.unwrap_or_default();
        let notes = sections.iter().filter_map(|section| section.notes(Le, elf).ok()?);
        let notes = notes.flat_map(|mut notes| std::iter::from_fn(move || notes.next().ok()?));
        let ours = notes.filter(|n| n.name() == b"AMDGPU" && n.n_type(Le) == NT_AMDGPU_METADATA);
        // A link of several objects leaves a note of each.
        let mut parts = ours.map(|note| rmp_serde::from_slice::<Self>(note.desc()));
        let damaged = |error| format!("its AMDGPU metadata cannot be read: {error}");
        let mut all = parts.next().ok_or("it has no AMDGPU metadata")?.map_err(damaged)?;
        for part in parts {
            all.kernels.extend(part.map_err(damaged)?.kernels);
        }
        Ok(all)
    }

    pub fn target(&self) -> Result<Target, String> {
        match self.triple.split_once("--").map(|(_, id)| id.parse()) {
            Some(Ok(target @ Target::Amdgpu(_))) => Ok(target),
            Some(_) => Err(format!("it is for the unknown processor {:?}", self.triple)),
            None => Err("it is an AMDGPU code object of a version before 4".into()),
        }
    }
}
