//! A private copy of a shared object, edited before the system's loader sees it.

use std::ffi::{CStr, CString};
use std::mem::size_of;

use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, U16, U64, elf, pod};

type Header = elf::FileHeader64<LE>;
type Symbol = elf::Sym64<LE>;
type Tag = elf::Dyn64<LE>;

pub struct Import {
    pub name: CString,
    /// Where its symbol is in the file.
    offset: usize,
}

/// What an image asks of the loader.
#[derive(Default)]
pub struct Linkage {
    pub imports: Vec<Import>,
    /// The libraries it needs.
    pub libraries: Vec<String>,
    /// Its own folders to search for them, separated by colons.
    pub search_path: String,
    /// The end of its highest segment.
    pub span: usize,
    pub has_fortran_io: bool,
    pub calls_host: bool,
    /// The address and size of its list of constructors.
    pub constructors: (usize, usize),
    /// Where the tag with that size is.
    constructors_tag: Option<usize>,
    /// Where the symbols that it defines are in the file.
    definitions: Vec<usize>,
    /// Where the tag of each of `libraries` is.
    library_tags: Vec<usize>,
    /// The libraries from which it takes versioned symbols.
    versioned: Vec<String>,
}

fn damaged(cause: impl std::fmt::Display) -> String {
    format!("the device image is truncated or damaged ({cause}); rebuild the program")
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl Linkage {
    pub fn read(bytes: &[u8]) -> Result<Self, String> {
        let header = Header::parse(bytes).map_err(damaged)?;
        if header.e_machine(LE) != elf::EM_X86_64 || header.e_type(LE) != elf::ET_DYN {
            return Err("the device image is not an x86-64 shared object".into());
        }
        let mut linkage = Self::default();
        for segment in header.program_headers(LE, bytes).map_err(damaged)? {
            // The loader would map it all the same, and the first access would raise SIGBUS.
            segment.data(LE, bytes).map_err(|()| damaged("a segment lies past its end"))?;
            let end = segment.p_vaddr(LE).saturating_add(segment.p_memsz(LE));
            linkage.span = linkage.span.max(end as usize);
        }
        linkage.read_tables(header, bytes).map_err(damaged)?;
        if linkage.imports.is_empty() && linkage.definitions.is_empty() {
            return Err(damaged("it has no symbol table"));
        }
        Ok(linkage)
    }

    fn read_tables(&mut self, header: &Header, bytes: &[u8]) -> object::Result<()> {
        let offset_of = |item: *const u8| item.addr() - bytes.as_ptr().addr();
        let sections = header.sections(LE, bytes)?;
        let symbols = sections.symbols(LE, bytes, elf::SHT_DYNSYM)?;
        let strings = symbols.strings();
        for symbol in symbols.iter().skip(1) {
            let offset = offset_of(pod::bytes_of(symbol).as_ptr());
            let name = symbol.name(LE, strings)?;
            self.has_fortran_io |= name == b"_FortranAioEndIoStatement";
            if symbol.is_undefined(LE) {
                self.imports.push(Import { name: CString::new(name).unwrap_or_default(), offset });
            } else {
                self.calls_host |= ferry_abi::rpc::is_client(name);
                self.definitions.push(offset);
            }
        }
        for tag in sections.dynamic(LE, bytes)?.map_or(&[][..], |(tags, _)| tags) {
            match tag.tag32(LE) {
                Some(elf::DT_NEEDED) => {
                    self.libraries.push(text(tag.string(LE, strings)?));
                    self.library_tags.push(offset_of(pod::bytes_of(tag).as_ptr()));
                }
                Some(elf::DT_RUNPATH | elf::DT_RPATH) => {
                    self.search_path = text(tag.string(LE, strings)?);
                }
                Some(elf::DT_INIT_ARRAY) => self.constructors.0 = tag.d_val(LE) as usize,
                Some(elf::DT_INIT_ARRAYSZ) => {
                    self.constructors.1 = tag.d_val(LE) as usize;
                    self.constructors_tag = Some(offset_of(pod::bytes_of(tag).as_ptr()));
                }
                _ => {}
            }
        }
        for section in sections.iter() {
            if let Some((mut needs, _)) = section.gnu_verneed(LE, bytes)? {
                while let Some((need, _)) = needs.next()? {
                    self.versioned.push(text(need.file(LE, strings)?));
                }
            }
        }
        Ok(())
    }

    pub fn import_names(&self) -> impl Iterator<Item = &CStr> {
        self.imports.iter().map(|import| import.name.as_c_str())
    }
}

pub struct Editor<'a> {
    linkage: &'a Linkage,
    pub bytes: Vec<u8>,
}

impl<'a> Editor<'a> {
    /// `linkage` was read from `bytes`.
    pub fn new(bytes: &[u8], linkage: &'a Linkage) -> Self {
        Self { linkage, bytes: bytes.to_vec() }
    }

    fn at<T: pod::Pod>(&mut self, offset: usize) -> &mut T {
        let bytes = &mut self.bytes[offset..offset + size_of::<T>()];
        pod::from_bytes_mut(bytes).expect("ELF records need no alignment").0
    }

    /// Makes `import` a hidden absolute symbol, which glibc takes as it is, without a search.
    pub fn bind(&mut self, import: &Import, address: usize) {
        let symbol: &mut Symbol = self.at(import.offset);
        symbol.st_shndx = U16::new(LE, elf::SHN_ABS);
        symbol.st_value = U64::new(LE, address as u64);
        symbol.st_other = elf::STV_HIDDEN;
    }

    /// Has the image use its own globals even where the host exports others of the same name.
    pub fn protect_definitions(&mut self) {
        for &offset in &self.linkage.definitions {
            let symbol: &mut Symbol = self.at(offset);
            if symbol.st_visibility() == elf::STV_DEFAULT {
                symbol.st_other |= elf::STV_PROTECTED;
            }
        }
    }

    /// Keeps the loader from running the constructors.
    pub fn hide_constructors(&mut self) {
        if let Some(offset) = self.linkage.constructors_tag {
            self.at::<Tag>(offset).d_val = U64::new(LE, 0);
        }
    }

    /// Spares the loader each library that is `unused`, by position and name, if no import is tied to it.
    pub fn drop_libraries(&mut self, unused: impl Fn(u32, &str) -> bool) {
        let Linkage { libraries, library_tags, versioned, .. } = self.linkage;
        for ((index, name), &offset) in (0..).zip(libraries).zip(library_tags) {
            if unused(index, name) && !versioned.contains(name) {
                // A tag cannot be blanked, but this one changes nothing under `RTLD_NOW`.
                self.at::<Tag>(offset).d_tag = U64::new(LE, elf::DT_BIND_NOW.into());
            }
        }
    }
}
