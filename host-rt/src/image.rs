//! Device code as compilers embed it.

pub(crate) mod amdgpu;
mod target;

use std::sync::Arc;

use object::elf::{self, FileHeader64};
use object::read::elf::{
    Dyn, FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym, SymbolTable,
};
use object::{LittleEndian as Le, ReadRef, SectionIndex, U64};
pub use target::{Gfx, Target};

type Header = FileHeader64<Le>;

const OFFLOAD_BINARY_MAGIC: [u8; 4] = [0x10, 0xff, 0x10, 0xad];
const STO_CUDA_ENTRY: u8 = 0x10;
const REBUILD: &str = "rebuild the program or library that holds it";

/// An ELF file whose headers and sections all lie inside its bytes.
#[derive(Clone, Debug)]
pub struct Image {
    bytes: Arc<[u8]>,
    target: Target,
}

/// A symbol that an image defines.
#[derive(Clone, Copy, Debug)]
pub struct Symbol<'a> {
    pub name: &'a [u8],
    /// Its initial bytes before relocation; empty if the file stores none.
    pub contents: &'a [u8],
    pub size: u64,
    pub role: Role,
    /// Whether a link allows no other definition of it.
    pub is_strong: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// One in global or constant memory.
    Variable,
    /// A kernel of a cubin.
    CudaEntry,
    Other,
}

impl Image {
    /// Copies an ELF image, bare or inside an LLVM offload binary.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let truncated = |why: &str| {
            format!(
                "the device image ({} bytes) is truncated or damaged ({why}); {REBUILD}",
                bytes.len()
            )
        };
        let bytes = if bytes.starts_with(&OFFLOAD_BINARY_MAGIC) {
            unwrap(bytes).ok_or_else(|| truncated("its offload wrapper points past its end"))?
        } else {
            bytes
        };
        if !bytes.starts_with(&elf::ELFMAG) {
            return Err(not_elf(bytes).unwrap_or_else(|| truncated("no ELF header")));
        }
        let (header, sections) = checked(bytes).map_err(|error| truncated(&error.to_string()))?;
        Ok(Self { target: classify(header, &sections, bytes)?, bytes: bytes.into() })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn target(&self) -> Target {
        self.target
    }

    /// Whether a device can load it, as opposed to an object that a linker takes.
    pub fn is_linked(&self) -> bool {
        Header::parse(self.bytes()).is_ok_and(|header| header.e_type(Le) != elf::ET_REL)
    }

    /// The name and the bytes of each section.
    pub fn sections(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let (sections, _) = self.tables();
        sections.iter().filter_map(move |one| {
            Some((sections.section_name(Le, one).ok()?, one.data(Le, self.bytes()).ok()?))
        })
    }

    /// The names of the symbols that the image needs and does not define.
    pub fn imports(&self) -> impl Iterator<Item = &[u8]> {
        self.undefined(true)
    }

    /// The imports without which it does not load.
    pub fn required_imports(&self) -> impl Iterator<Item = &[u8]> {
        self.undefined(false)
    }

    fn undefined(&self, weak_too: bool) -> impl Iterator<Item = &[u8]> {
        let (_, table) = self.tables();
        table
            .iter()
            .filter(move |symbol| symbol.is_undefined(Le) && (weak_too || !symbol.is_weak()))
            .filter_map(move |symbol| table.symbol_name(Le, symbol).ok())
            .filter(|name| !name.is_empty())
    }

    /// The names of the libraries that it asks the loader for.
    pub fn needed(&self) -> impl Iterator<Item = &[u8]> {
        let (sections, _) = self.tables();
        let (entries, link) =
            sections.dynamic(Le, self.bytes()).ok().flatten().unwrap_or((&[], SectionIndex(0)));
        let strings = sections.strings(Le, self.bytes(), link).unwrap_or_default();
        let needed = entries.iter().filter(|entry| entry.tag32(Le) == Some(elf::DT_NEEDED));
        needed.filter_map(move |entry| entry.string(Le, strings).ok())
    }

    pub fn symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        let (sections, table) = self.tables();
        table.enumerate().filter_map(move |(index, symbol)| {
            let home = table.symbol_section(Le, symbol, index).ok()??;
            let section = sections.section(home).ok()?;
            let data = section.data(Le, self.bytes()).unwrap_or_default();
            let offset = symbol.st_value(Le).wrapping_sub(section.sh_addr(Le));
            let size = symbol.st_size(Le);
            let contents = data.read_bytes_at(offset, size).unwrap_or_default();
            let is_per_block = || sections.section_name(Le, section).is_ok_and(is_shared_memory);
            let role = match symbol.st_type() {
                elf::STT_OBJECT if !is_per_block() => Role::Variable,
                elf::STT_FUNC if symbol.st_other() & STO_CUDA_ENTRY != 0 => Role::CudaEntry,
                _ => Role::Other,
            };
            let is_strong = symbol.st_bind() == elf::STB_GLOBAL;
            Some(Symbol {
                name: table.symbol_name(Le, symbol).ok()?,
                contents,
                size,
                role,
                is_strong,
            })
        })
    }

    pub fn variable(&self, name: &[u8]) -> Option<Symbol<'_>> {
        self.symbols().find(|symbol| symbol.role == Role::Variable && symbol.name == name)
    }

    /// The symbols that a loader sees: the dynamic ones, or all in a cubin, which has none.
    fn tables(&self) -> (SectionTable<'_, Header>, SymbolTable<'_, Header>) {
        let bytes = self.bytes();
        let sections = Header::parse(bytes).and_then(|h| h.sections(Le, bytes)).unwrap_or_default();
        let mut tables = [elf::SHT_DYNSYM, elf::SHT_SYMTAB]
            .into_iter()
            .filter_map(|kind| sections.symbols(Le, bytes, kind).ok());
        (sections, tables.find(|table| !table.is_empty()).unwrap_or_default())
    }
}

fn is_shared_memory(section: &[u8]) -> bool {
    section.starts_with(b".nv.shared") || section.starts_with(b".nv_debug.shared")
}

fn unwrap(wrapper: &[u8]) -> Option<&[u8]> {
    let word = |at: u64| Some(wrapper.read_at::<U64<Le>>(at).ok()?.get(Le));
    let entry = word(16)?;
    wrapper.read_bytes_at(word(entry.checked_add(24)?)?, word(entry.checked_add(32)?)?).ok()
}

/// `None` if there are too few bytes to tell.
fn not_elf(bytes: &[u8]) -> Option<String> {
    Some(match bytes.first_chunk::<4>()? {
        b"BC\xc0\xde" => "the device image is LLVM bitcode, which Ferry does not compile; rebuild \
                          without -fopenmp-target-jit"
            .into(),
        start => format!(
            "the device image is not an ELF file (it starts with {start:02x?}); {REBUILD} with \
             -fopenmp-targets=x86_64-pc-linux-gnu or --offload-arch"
        ),
    })
}

fn checked(
    bytes: &[u8],
) -> Result<(&Header, SectionTable<'_, Header>), Box<dyn std::error::Error>> {
    let header = Header::parse(bytes)?;
    header.endian()?;
    for segment in header.program_headers(Le, bytes)? {
        segment.data(Le, bytes).map_err(|()| "a segment lies past its end")?;
    }
    let sections = header.sections(Le, bytes)?;
    // A cubin has section types of its own that, like NOBITS, take no room in the file.
    for section in sections.iter().filter(|section| section.sh_type(Le) < elf::SHT_LOPROC) {
        section.data(Le, bytes)?;
    }
    Ok((header, sections))
}

fn classify(
    header: &Header,
    sections: &SectionTable<'_, Header>,
    bytes: &[u8],
) -> Result<Target, String> {
    let flags = header.e_flags(Le);
    match header.e_machine(Le) {
        elf::EM_X86_64 => Ok(Target::X86_64),
        elf::EM_CUDA if header.e_ident().abi_version < 8 => Ok(Target::Cuda(flags & 0xff)),
        elf::EM_CUDA => Ok(Target::Cuda((flags >> 8) & 0xff)),
        elf::EM_AMDGPU => amdgpu::Metadata::read(bytes)
            .and_then(|metadata| metadata.target())
            .map_err(|why| format!("the device image cannot be used, since {why}; {REBUILD}")),
        _ if sections.section_by_name(Le, b"__openmp_offload_spirv_0").is_some() => {
            Ok(Target::Spirv)
        }
        machine => Err(format!(
            "the device image is for ELF machine {machine}, which no device of Ferry runs; \
             {REBUILD} with -fopenmp-targets=x86_64-pc-linux-gnu or --offload-arch"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn own_program() -> Vec<u8> {
        std::fs::read("/proc/self/exe").unwrap()
    }

    fn header(machine: u16, abi_version: u8, flags: u32) -> Vec<u8> {
        let mut bytes = vec![0; 64];
        bytes[..9].copy_from_slice(&[0x7f, b'E', b'L', b'F', 2, 1, 1, 0, abi_version]);
        bytes[18..20].copy_from_slice(&machine.to_le_bytes());
        bytes[48..52].copy_from_slice(&flags.to_le_bytes());
        bytes
    }

    fn wrapped(image: &[u8]) -> Vec<u8> {
        let len = image.len() as u64;
        let words = [0x1_ad10_ff10, 72 + len, 32, 40, 0, 0, 0, 72, len];
        words.iter().flat_map(|word| word.to_le_bytes()).chain(image.iter().copied()).collect()
    }

    #[test]
    fn classifies_by_machine_and_abi_version() {
        let name = |bytes: Vec<u8>| Image::parse(&bytes).unwrap().target().to_string();
        assert_eq!(name(header(190, 7, 0x005a_055a)), "sm_90");
        assert_eq!(name(header(190, 8, 0x0600_7802)), "sm_120");
        assert_eq!(name(wrapped(&header(62, 0, 0))), "x86_64");
    }

    #[test]
    fn lists_imports() {
        let image = Image::parse(&own_program()).unwrap();
        assert!(image.imports().any(|name| name == b"malloc"));
    }

    #[test]
    fn refuses_a_truncated_image() {
        for whole in [own_program(), wrapped(&header(62, 0, 0))] {
            for len in [0, 3, 20, 63, whole.len() / 2, whole.len() - 1] {
                assert!(Image::parse(&whole[..len]).unwrap_err().contains("truncated"), "{len}");
            }
        }
    }

    #[test]
    fn names_what_a_foreign_image_is() {
        assert!(Image::parse(b"BC\xc0\xde....").unwrap_err().contains("bitcode"));
        assert!(Image::parse(b".version 8.0").unwrap_err().contains("not an ELF file"));
        assert!(Image::parse(&header(183, 0, 0)).unwrap_err().contains("machine 183"));
        assert!(Image::parse(&header(224, 3, 0)).unwrap_err().contains("no AMDGPU metadata"));
    }
}
