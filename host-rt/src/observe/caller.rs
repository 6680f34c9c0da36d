//! Finds the program's code that has called into this library.
//!
//! Unwinding takes microseconds. But the library's frames have fixed sizes, so a path that has been
//! unwound once is recognised by its return addresses, and then tells where the program's lies.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::sync::LazyLock;

/// Above this many, the paths that a thread remembers start again.
const MOST_PATHS: usize = 32;

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        walk: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
}

/// The library's return addresses, innermost first, and then the place of the program's. Places
/// count from an anchor in the innermost frame.
#[derive(Default)]
struct Path {
    own: Vec<(usize, usize)>,
    last: Option<usize>,
}

#[derive(Default)]
struct Known(Vec<Path>);

struct Walk {
    anchor: usize,
    path: Path,
}

/// An address in a file of code, as a debugger or `addr2line` takes it.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Code {
    pub file: String,
    pub address: u64,
}

struct Object {
    /// Empty for the executable.
    name: String,
    bias: usize,
    segment: Range<usize>,
}

/// Empty if the engine is part of the executable, where its frames look like the program's.
static OWN_CODE: LazyLock<Range<usize>> = LazyLock::new(|| {
    let own = object_at(caller as *const () as usize).filter(|own| !own.name.is_empty());
    own.map_or(0..0, |own| own.segment)
});

pub fn is_own_code(address: usize) -> bool {
    OWN_CODE.contains(&address)
}

/// The innermost return address outside this library, or zero.
#[inline(never)]
pub fn caller() -> usize {
    thread_local!(static PATHS: Cell<Option<Box<Known>>> = const { Cell::new(None) });
    if OWN_CODE.is_empty() {
        return 0;
    }
    let marker = 0_usize;
    let anchor = std::hint::black_box(&raw const marker) as usize;
    // SAFETY: each place is read only when those before it have shown that its frame is there.
    let read = |place: usize| unsafe { ((anchor + place) as *const usize).read_volatile() };
    crate::with_spare(&PATHS, |Known(paths)| {
        let fits = |path: &Path| path.own.iter().all(|(place, code)| read(*place) == *code);
        let known = paths.iter().position(fits).unwrap_or_else(|| {
            if paths.len() == MOST_PATHS {
                paths.clear();
            }
            paths.push(unwind(anchor));
            paths.len() - 1
        });
        paths[known].last.map_or(0, read)
    })
}

#[cold]
fn unwind(anchor: usize) -> Path {
    extern "C" fn visit(frame: *mut c_void, walk: *mut c_void) -> c_int {
        const GO_ON: c_int = 0;
        const STOP: c_int = 4;
        // SAFETY: the unwinder has passed this frame, and the walk that it was given.
        let (code, stack, walk) =
            unsafe { (_Unwind_GetIP(frame), _Unwind_GetCFA(frame), &mut *walk.cast::<Walk>()) };
        // The address that leads into a frame lies just below it.
        let Some(place) = stack.checked_sub(walk.anchor + size_of::<usize>()) else { return GO_ON };
        if OWN_CODE.contains(&code) {
            walk.path.own.push((place, code));
            return GO_ON;
        }
        walk.path.last = Some(place);
        STOP
    }
    let mut walk = Walk { anchor, path: Path::default() };
    // SAFETY: the visitor has the type that the unwinder expects.
    unsafe { _Unwind_Backtrace(visit, (&raw mut walk).cast()) };
    walk.path
}

impl Code {
    /// The file and the address in it of loaded code.
    pub fn at(address: usize) -> Option<Self> {
        let Object { name, bias, .. } = object_at(address)?;
        let path = std::fs::canonicalize(if name.is_empty() { "/proc/self/exe" } else { &name });
        Some(Self { file: path.ok()?.to_string_lossy().into(), address: (address - bias) as u64 })
    }
}

fn object_at(address: usize) -> Option<Object> {
    type Search = (usize, Option<Object>);
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, to: *mut c_void) -> c_int {
        // SAFETY: the loader describes a loaded file, and passes on the search.
        unsafe {
            let (info, (address, found)) = (&*info, &mut *to.cast::<Search>());
            let bias = info.dlpi_addr as usize;
            let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            let loads = headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
            let mut segments = loads.map(|load| {
                let start = bias.wrapping_add(load.p_vaddr as usize);
                start..start + load.p_memsz as usize
            });
            *found = segments.find(|segment| segment.contains(address)).map(|segment| {
                let name = CStr::from_ptr(info.dlpi_name).to_string_lossy().into();
                Object { name, bias, segment }
            });
            c_int::from(found.is_some())
        }
    }
    let mut search: Search = (address, None);
    // SAFETY: the visitor takes its last argument for what it is.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.1
}
