//! Reads the images and the entry table that each executable and library registers.

use std::ffi::{CStr, CString, c_void};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Once};

use ferry_abi::openmp::{
    BinDesc, DeviceImage, ENTRY_KIND_OPENMP, ENTRY_VERSION, Entry19, Entry22, EntryFlags, Requires,
};
use ferry_host_rt::{Global, HostAddr, Image, Program};
use parking_lot::Mutex;

use crate::boundary::fatal;

static REGISTERED: Mutex<Vec<(HostAddr, Arc<Program>)>> = Mutex::new(Vec::new());
/// What `icx -fiopenmp` announces ahead of a registration.
static ANNOUNCED: AtomicU64 = AtomicU64::new(0);

/// # Safety
/// `desc` and the tables it points to are a compiler's.
#[unsafe(export_name = "ferry_openmp___tgt_register_lib")]
pub unsafe extern "C" fn register(desc: *const BinDesc) {
    // SAFETY: the caller's promise.
    let Some(tables) = (unsafe { desc.as_ref() }) else { return };
    // SAFETY: as above.
    let program = unsafe { decode(tables) }.unwrap_or_else(|error| fatal(error));
    super::latecomers::note_arrival(&program);
    REGISTERED.lock().push((HostAddr::of(desc), ferry_host_rt::register(program)));
    super::devices::assign_default();
    static FIRST: Once = Once::new();
    FIRST.call_once(super::libomp::enable_helper_threads);
}

#[unsafe(export_name = "ferry_openmp___tgt_unregister_lib")]
pub extern "C" fn unregister(desc: *const BinDesc) {
    let gone = REGISTERED.lock().extract_if(.., |(key, _)| *key == HostAddr::of(desc)).next();
    if let Some((_, program)) = gone {
        super::latecomers::note_departure(&program);
        ferry_host_rt::unregister(&program);
        if REGISTERED.lock().is_empty() {
            super::latecomers::note_that_all_have_gone();
            super::ompt::finalize_devices();
        }
    }
}

#[unsafe(export_name = "ferry_openmp___tgt_register_requires")]
pub extern "C" fn register_requires(flags: u64) {
    ANNOUNCED.fetch_or(flags, Ordering::Relaxed);
}

/// One image with its entry table, as a plugin gets it.
///
/// # Safety
/// The image and the table are a compiler's.
pub unsafe fn decode_image(image: &DeviceImage) -> Result<Program, String> {
    let DeviceImage { entries_begin, entries_end, .. } = *image;
    // SAFETY: the caller's promise.
    unsafe { decode(&BinDesc { image_count: 1, images: image, entries_begin, entries_end }) }
}

unsafe fn decode(desc: &BinDesc) -> Result<Program, String> {
    let mut program = Program::default();
    let mut requires = Requires::from_bits_retain(ANNOUNCED.swap(0, Ordering::Relaxed));
    for index in 0..desc.image_count.max(0) as usize {
        // SAFETY: the compiler's list has that many images, each with the bytes it names.
        program.images.push(Image::parse(unsafe {
            let image = &*desc.images.add(index);
            between(image.start.cast(), image.end.cast())
        }));
    }
    // SAFETY: the table is the compiler's.
    for entry in unsafe { entries(desc) }? {
        let flags = EntryFlags::from_bits_retain(entry.flags);
        if flags.contains(EntryFlags::REQUIRES) {
            requires |= Requires::from_bits_retain(entry.data);
        } else if !entry.address.is_null() && !entry.name.is_null() {
            // SAFETY: an entry's name is a C string.
            add(&mut program, &entry, flags, unsafe { CStr::from_ptr(entry.name) }.into());
        }
    }
    program.needs_shared_memory = requires.contains(Requires::UNIFIED_SHARED_MEMORY);
    Ok(program)
}

fn add(program: &mut Program, entry: &Entry22, flags: EntryFlags, name: CString) {
    let (host, size) = (HostAddr::of(entry.address), entry.size as usize);
    let is_function = flags.contains(EntryFlags::INDIRECT);
    if flags.contains(EntryFlags::CONSTRUCTOR) && size == 0 {
        program.constructors.push(name);
    } else if flags.contains(EntryFlags::DESTRUCTOR) && size == 0 {
        program.destructors.push(name);
    } else if size == 0 && !is_function {
        program.kernels.insert(host, name);
    } else {
        let cell = if (is_function || flags.contains(EntryFlags::VTABLE)) && size > 0 {
            Some(name.clone())
        } else {
            // icx lists names that are not symbols, and exports the image's own entry for each.
            CString::new([b".omp_offloading.entry.", name.as_bytes()].concat()).ok()
        };
        program.globals.push(Global { host, len: if is_function { 0 } else { size }, name, cell });
    }
}

/// The OpenMP entries of a table of either generation, in the newer form.
unsafe fn entries(desc: &BinDesc) -> Result<Vec<Entry22>, String> {
    // SAFETY: the caller's promise.
    let table = unsafe { between(desc.entries_begin, desc.entries_end) };
    // An old table can start with zeros too, but its name's address is not a version and a kind.
    let starts_as_new = table
        .first_chunk::<10>()
        .is_some_and(|start| start[..8] == [0; 8] && start[8..] == ENTRY_VERSION.to_le_bytes());
    if starts_as_new && table.len().is_multiple_of(size_of::<Entry22>()) {
        // SAFETY: any bytes are a valid entry.
        let entries = unsafe { read_all::<Entry22>(table) };
        return Ok(entries.filter(|entry| entry.kind == ENTRY_KIND_OPENMP).collect());
    }
    // LLVM 22's `llvm-omp-kernel-replay` lists its one kernel with neither a version nor a kind.
    if table.len() == size_of::<Entry22>() && table.starts_with(&u64::from(u32::MAX).to_le_bytes())
    {
        // SAFETY: as above.
        return Ok(unsafe { read_all(table) }.collect());
    }
    let has_newer_version = table.first_chunk::<12>().is_some_and(|start| {
        start[..8] == [0; 8]
            && start[9..] == [0, 1, 0]
            && table.len().is_multiple_of(size_of::<Entry22>())
    });
    if has_newer_version || !table.len().is_multiple_of(size_of::<Entry19>()) {
        return Err("the program's offload entry table has an unknown ABI version; build it with \
                    clang 19 to 22, flang 22 or icx 2025"
            .into());
    }
    let modernise = |Entry19 { address, name, size, flags, data }| Entry22 {
        reserved: 0,
        version: ENTRY_VERSION,
        kind: ENTRY_KIND_OPENMP,
        flags,
        address,
        name,
        size,
        data: data.into(),
        auxiliary: std::ptr::null(),
    };
    // SAFETY: as above.
    Ok(unsafe { read_all(table) }.map(modernise).collect())
}

/// # Safety
/// Any bytes are a valid `T`.
unsafe fn read_all<T>(table: &[u8]) -> impl Iterator<Item = T> {
    // SAFETY: each chunk has the size of a `T`; the rest is the caller's promise.
    table
        .chunks_exact(size_of::<T>())
        .map(|chunk| unsafe { chunk.as_ptr().cast::<T>().read_unaligned() })
}

/// # Safety
/// The bytes from `start` up to `end` are readable.
unsafe fn between<'a>(start: *const c_void, end: *const c_void) -> &'a [u8] {
    match (end as usize).saturating_sub(start as usize) {
        // SAFETY: the caller's promise.
        len if len > 0 && !start.is_null() => unsafe {
            std::slice::from_raw_parts(start.cast(), len)
        },
        _ => &[],
    }
}
