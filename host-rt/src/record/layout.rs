//! Where a loaded image and its variables lie on the device.

use std::ffi::CString;
use std::ops::Range;

use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};

use super::file::{Block, Home};
use crate::backend::Module;
use crate::{Image, Target};

#[derive(Clone, Default)]
pub struct Layout {
    /// All of a CPU's image, whose functions and tables the data may point to.
    pub extent: Option<Range<u64>>,
    /// Those that kernels can change, with a CPU's `static` ones. An image's order is fixed.
    pub variables: Vec<Block>,
}

const VARIABLE_SECTIONS: [&str; 5] = [".data", ".bss", ".ldata", ".lbss", ".nv.global"];
/// The state of compilers and runtimes, which means nothing in another process.
const FOREIGN_PREFIXES: [&str; 3] = [".", "__", "DW."];

impl Layout {
    pub fn of(image: &Image, module: &dyn Module) -> Self {
        let Ok(file) = object::File::parse(image.bytes()) else { return Self::default() };
        let find = |name: &str| Some(module.global(&CString::new(name).ok()?).ok()??.0);
        let bias_by = |symbol: object::Symbol<'_, '_>| {
            find(symbol.name().ok()?)?.checked_sub(symbol.address())
        };
        let exports = file.dynamic_symbols().filter(|symbol| symbol.is_definition());
        let bias = exports.filter(|_| image.target() == Target::X86_64).find_map(bias_by);
        let end = file.segments().map(|one| one.address() + one.size()).max().unwrap_or(0);
        let mut layout = Self { extent: bias.map(|bias| bias..bias + end), variables: Vec::new() };
        let is_stripped = file.symbols().next().is_none();
        for symbol in if is_stripped { file.dynamic_symbols() } else { file.symbols() } {
            let section = symbol.section_index().and_then(|at| file.section_by_index(at).ok());
            let section = section.as_ref().and_then(|one| one.name().ok()).unwrap_or_default();
            let name = symbol.name().unwrap_or_default();
            if symbol.kind() == SymbolKind::Data
                && symbol.size() > 0
                && VARIABLE_SECTIONS.iter().any(|known| section.starts_with(known))
                && !section.starts_with(".data.rel.ro")
                && !FOREIGN_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
                && let Some(start) =
                    bias.map_or_else(|| find(name), |at| Some(at + symbol.address()))
            {
                let (home, len) = (Home::Variable(layout.variables.len()), symbol.size() as usize);
                layout.variables.push(Block::new(Some(name.into()), home, start, len));
            }
        }
        layout
    }
}
