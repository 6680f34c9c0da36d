//! The extents of the program's own objects: its heap blocks and its executable's variables.

use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ferry_target_rt::unwind::File;
use object::read::ReadCache;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::lock::Lock;
use crate::address_map::AddressMap;

#[derive(Clone, Copy)]
pub struct Block {
    len: usize,
    /// A part of it is or was mapped.
    is_watched: bool,
}

pub static BLOCKS: Lock<AddressMap<Block>> = Lock::new();
static IS_INFORMED: AtomicBool = AtomicBool::new(false);

/// Records a block that the program has allocated.
pub fn allocated(start: usize, len: usize) {
    // The checker's own are of no interest.
    if super::STATE.is_mine() {
        return;
    }
    BLOCKS.with(|blocks| {
        IS_INFORMED.store(true, Relaxed);
        blocks.insert(start, Block { len, is_watched: false })
    });
}

/// Forgets a block that the program is about to free, and returns its length.
pub fn freeing(start: usize) -> Option<usize> {
    let Block { len, is_watched } = BLOCKS.with(|blocks| blocks.remove(start))??;
    if is_watched {
        super::STATE.with(|state| state.host_freed(start..start + len));
    }
    Some(len)
}

/// Whether the program's allocator reports here.
pub fn is_informed() -> bool {
    IS_INFORMED.load(Relaxed)
}

#[derive(Clone)]
pub struct Extent {
    pub range: Range<usize>,
    pub is_writable: bool,
}

/// The object that holds an address. With `watch`, the checker hears when it is freed.
pub fn holding(address: usize, watch: bool) -> Option<Extent> {
    let block = BLOCKS.with(|blocks| {
        let (start, block) = blocks.at_or_before(address)?;
        let range = Some(start..start + block.len).filter(|range| range.contains(&address))?;
        if watch && !block.is_watched {
            blocks.insert(start, Block { is_watched: true, ..block });
        }
        Some(Extent { range, is_writable: true })
    });
    block.flatten().or_else(|| variable_holding(address))
}

fn variable_holding(address: usize) -> Option<Extent> {
    /// No executable is larger.
    const REACH: usize = 1 << 36;
    // SAFETY: getauxval has no preconditions.
    let headers = unsafe { libc::getauxval(libc::AT_PHDR) } as usize;
    static VARIABLES: LazyLock<Vec<Extent>> =
        LazyLock::new(|| read_variables().unwrap_or_default());
    let variables = (address.wrapping_sub(headers) < REACH).then(|| &*VARIABLES)?;
    let after = variables.partition_point(|one| one.range.start <= address);
    Some(variables[after.checked_sub(1)?].clone()).filter(|one| one.range.contains(&address))
}

fn read_variables() -> Option<Vec<Extent>> {
    // SAFETY: getauxval has no preconditions.
    let base = File::holding(unsafe { libc::getauxval(libc::AT_PHDR) } as usize)?.base;
    let cache = ReadCache::new(std::fs::File::open("/proc/self/exe").ok()?);
    let file = ElfFile64::<LittleEndian, _>::parse(&cache).ok()?;
    let data =
        file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Data && symbol.size() > 0);
    let mut variables: Vec<Extent> = data
        .filter_map(|symbol| {
            let section = file.section_by_index(symbol.section_index()?).ok()?;
            let is_writable = [".data", ".bss", ".ldata", ".lbss"].contains(&section.name().ok()?);
            let start = base + symbol.address() as usize;
            Some(Extent { range: start..start + symbol.size() as usize, is_writable })
        })
        .collect();
    // Of symbols that overlap, as in a common block, the outermost counts.
    variables.sort_by_key(|one| (one.range.start, std::cmp::Reverse(one.range.end)));
    variables.dedup_by(|inner, outer| inner.range.end <= outer.range.end);
    Some(variables)
}
