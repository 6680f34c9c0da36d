//! Finds the program's code that has called into this library.
//!
//! Unwinding takes microseconds. But the library's frames have fixed sizes, so a path that has been
//! unwound once is recognised by its return addresses, and then tells where the program's lies.

use std::cell::Cell;
use std::ffi::OsStr;
use std::ops::{ControlFlow, Range};
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;

use ferry_target_rt::unwind::{self, File};

/// Above this many, the paths that a thread remembers start again.
const MOST_PATHS: usize = 32;

/// The library's return addresses, innermost first, and then the place of the program's. Places
/// count from an anchor in the innermost frame.
#[derive(Default)]
struct Path {
    own: Vec<(usize, usize)>,
    last: Option<usize>,
}

#[derive(Default)]
struct Known(Vec<Path>);

/// An address in a file of code, as a debugger or `addr2line` takes it.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Code {
    pub file: String,
    pub address: u64,
}

/// Empty if the engine is part of the executable, where its frames look like the program's.
static OWN_CODE: LazyLock<Range<usize>> = LazyLock::new(|| {
    let own = File::own().filter(|own| !own.path.is_empty());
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
            paths.push(path_from(anchor));
            paths.len() - 1
        });
        paths[known].last.map_or(0, read)
    })
}

#[cold]
fn path_from(anchor: usize) -> Path {
    let mut path = Path::default();
    unwind::walk(|frame| {
        // The address that leads into a frame lies just below it.
        match frame.stack_pointer.checked_sub(anchor + size_of::<usize>()) {
            None => {}
            Some(place) if OWN_CODE.contains(&frame.code) => path.own.push((place, frame.code)),
            last => path.last = last,
        }
        path.last.map_or(ControlFlow::Continue(()), |_| ControlFlow::Break(()))
    });
    path
}

impl Code {
    /// The file and the address in it of loaded code.
    pub fn at(address: usize) -> Option<Self> {
        let File { path, base, .. } = File::holding(address)?;
        let path = OsStr::from_bytes(if path.is_empty() { b"/proc/self/exe" } else { path });
        let file = std::fs::canonicalize(path).ok()?.to_string_lossy().into();
        Some(Self { file, address: (address - base) as u64 })
    }
}
