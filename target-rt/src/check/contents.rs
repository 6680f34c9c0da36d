//! Where an image's parts are, once it is loaded.

use std::ops::Range;

use object::read::elf::{FileHeader, ProgramHeader, Sym};
use object::{LittleEndian as LE, elf};

/// Fortran's input and output is most of an image that prints, and uses only `memcpy` on arrays.
const LEFT_ALONE: [&[u8]; 3] = [b"_ZN7Fortran", b"_ZNK7Fortran", b"_FortranAio"];

/// Variables whose addresses device code at most passes on.
const RUNTIMES_OWN: [&[u8]; 2] = [b".offloading.entry.", b".gomp_critical_user_"];

#[derive(Default)]
pub struct Contents {
    pub text: Range<u64>,
    /// Whole pages.
    pub variables: Range<u64>,
    /// What lies between the program's variables.
    pub gaps: Vec<Range<u64>>,
    pub end: u64,
    /// In order, and apart.
    pub functions: Vec<Range<u64>>,
    pub catches: bool,
}

impl Contents {
    pub fn read(bytes: &[u8], base: u64) -> object::Result<Self> {
        let header = elf::FileHeader64::<LE>::parse(bytes)?;
        let variables = crate::image::variables::pages(bytes, base);
        let mut contents = Self { variables, ..Self::default() };
        for segment in header.program_headers(LE, bytes)? {
            let start = base + segment.p_vaddr(LE);
            let end = start + segment.p_memsz(LE);
            contents.end = contents.end.max(end);
            if segment.p_type(LE) == elf::PT_LOAD && segment.p_flags(LE) & elf::PF_X != 0 {
                contents.text = start..end;
            }
        }
        let symbols = header.sections(LE, bytes)?.symbols(LE, bytes, elf::SHT_SYMTAB)?;
        let mut objects = Vec::new();
        for symbol in symbols.iter() {
            let name = symbol.name(LE, symbols.strings())?;
            let start = base.wrapping_add(symbol.st_value(LE));
            let end = start.saturating_add(symbol.st_size(LE));
            contents.catches |= name.starts_with(b"__cxa_end_catch");
            if symbol.st_type() == elf::STT_OBJECT && contents.variables.contains(&start) {
                // The C library gives some of its words no size.
                objects.push(start..if end > start { end } else { start + 8 });
                if RUNTIMES_OWN.iter().any(|prefix| name.starts_with(prefix)) {
                    contents.gaps.push(start..end.min(contents.variables.end));
                }
            }
            if symbol.st_type() == elf::STT_FUNC
                && contents.text.contains(&start)
                && (start + 1..=contents.text.end).contains(&end)
                && !LEFT_ALONE.iter().any(|prefix| name.starts_with(prefix))
            {
                contents.functions.push(start..end);
            }
        }
        contents.functions.sort_by_key(|function| function.start);
        contents.functions.dedup_by(|later, earlier| later.start < earlier.end);
        contents.add_padding(objects);
        Ok(contents)
    }

    fn add_padding(&mut self, mut objects: Vec<Range<u64>>) {
        objects.sort_by_key(|object| object.start);
        let mut end = 0_u64;
        for object in objects {
            // Any other gap may hold data that has no symbol.
            if [2, 4, 8, 16].iter().any(|to| end.next_multiple_of(*to) == object.start) {
                self.gaps.push(end..object.start);
            }
            end = end.max(object.end);
        }
        self.gaps.push(self.end.max(end).min(self.variables.end)..self.variables.end);
    }
}
