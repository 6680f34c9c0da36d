//! Finds the host's libraries, and chooses those that a coprocessor has to load for an image.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::read::elf::{FileHeader, Sym};
use object::{LittleEndian as Le, ReadCache, elf};
use rustc_hash::FxHashSet;

use crate::Image;

/// What a coprocessor does about an image's libraries.
#[derive(Default)]
pub struct Needs {
    /// It would not find those that came through the program's own run path.
    pub preload: Vec<CString>,
    /// A bit for each of the image's libraries that it takes nothing from. An image lists all that
    /// the program links, and loading them again would run their constructors again.
    pub unused: u64,
}

pub fn needs_of(image: &Image) -> Needs {
    let loaded = loaded_files();
    let find = |wanted: &dyn Fn(&[u8]) -> bool| {
        loaded.iter().find(|path| {
            wanted(path.to_bytes().rsplit(|byte| *byte == b'/').next().unwrap_or_default())
        })
    };
    // Calls of the OpenMP runtime are bound by the target itself, so none counts as open.
    let is_openmp = |name: &&[u8]| name.starts_with(b"__kmpc_") || name.starts_with(b"omp_");
    let mut open: FxHashSet<&[u8]> =
        image.required_imports().filter(|name| !is_openmp(name)).collect();
    let imports: FxHashSet<&[u8]> = image.imports().collect();
    // Some images name no OpenMP runtime, and count on the program's.
    let openmp = find(&is_openmp_runtime);
    let (mut needs, mut all) = (Needs::default(), Vec::from_iter(openmp.cloned()));
    needs.preload.clone_from(&all);
    for (index, name) in (0..).zip(image.needed()) {
        let Some(path) = find(&|file| file == name).filter(|path| Some(*path) != openmp) else {
            continue;
        };
        let mut is_used = false;
        let read = for_each_export(path, |name| {
            if imports.contains(name) {
                is_used = true;
                open.remove(name);
            }
        });
        all.push(path.clone());
        match 1_u64.checked_shl(index).filter(|_| read.is_some() && !is_used) {
            Some(bit) => needs.unused |= bit,
            None => needs.preload.push(path.clone()),
        }
    }
    // What is still open may come from a library that one of these needs in turn.
    if open.is_empty() { needs } else { Needs { preload: all, unused: 0 } }
}

pub fn is_openmp_runtime(file: &[u8]) -> bool {
    file.starts_with(b"libomp.so") || file.starts_with(b"libiomp5.so")
}

fn for_each_export(library: &CStr, mut visit: impl FnMut(&[u8])) -> Option<()> {
    let file = &ReadCache::new(File::open(OsStr::from_bytes(library.to_bytes())).ok()?);
    let sections = elf::FileHeader64::<Le>::parse(file).ok()?.sections(Le, file).ok()?;
    let symbols = sections.symbols(Le, file, elf::SHT_DYNSYM).ok()?;
    // In one read, since the cache would make one for each name.
    let names = object::read::elf::SectionHeader::data(
        sections.section(symbols.string_section()).ok()?,
        Le,
        file,
    )
    .ok()?;
    for symbol in symbols.iter().filter(|symbol| !symbol.is_undefined(Le)) {
        visit(
            CStr::from_bytes_until_nul(names.get(symbol.st_name(Le) as usize..)?).ok()?.to_bytes(),
        );
    }
    Some(())
}

/// Unlike `dlopen`, this does not wait for a thread that is loading or unloading a library.
pub fn loaded_files() -> Vec<CString> {
    unsafe extern "C" fn note(file: *mut libc::dl_phdr_info, _: usize, list: *mut c_void) -> c_int {
        // SAFETY: the loader describes one file, and `list` is the vector below.
        unsafe { (*list.cast::<Vec<CString>>()).push(CStr::from_ptr((*file).dlpi_name).into()) };
        0
    }
    let mut list = Vec::new();
    // SAFETY: the callback gets the list that it expects.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut list).cast()) };
    list
}

/// The folder of the library or executable that holds this code.
pub fn own_folder() -> Option<PathBuf> {
    // The kernel's name for a mapping is absolute, whatever the working folder has become.
    let code = own_folder as *const () as usize;
    let maps = std::fs::read("/proc/self/maps").ok()?;
    maps.split(|byte| *byte == b'\n').find_map(|line| {
        let mut bounds = line.split(|byte| b"- ".contains(byte));
        let mut bound =
            || usize::from_str_radix(std::str::from_utf8(bounds.next()?).ok()?, 16).ok();
        let path = &line[line.iter().position(|byte| *byte == b'/')?..];
        (bound()?..bound()?)
            .contains(&code)
            .then(|| Path::new(OsStr::from_bytes(path)).parent())?
            .map(Path::to_owned)
    })
}
