//! Walks the calling thread's stack, and finds loaded files. Nothing here allocates.

use std::ffi::{CStr, c_int, c_void};
use std::ops::{ControlFlow, Range};

type Visit<'a> = &'a mut dyn FnMut(&Frame) -> ControlFlow<()>;

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        argument: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIPInfo(frame: *mut c_void, is_interrupted: &mut c_int) -> usize;
    fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
    fn _Unwind_GetGR(frame: *mut c_void, register: c_int) -> usize;
}

pub struct Frame {
    context: *mut c_void,
    /// A return address, unless the frame `is_interrupted`.
    pub code: usize,
    /// A signal has stopped it at `code`.
    pub is_interrupted: bool,
    pub stack_pointer: usize,
}

impl Frame {
    pub fn frame_pointer(&self) -> usize {
        const RBP: c_int = 6;
        // SAFETY: a frame is lent only while the unwinder stands at it.
        unsafe { _Unwind_GetGR(self.context, RBP) }
    }
}

/// Visits the frames from the innermost outwards.
pub fn walk(mut visit: impl FnMut(&Frame) -> ControlFlow<()>) {
    extern "C" fn step(context: *mut c_void, visit: *mut c_void) -> c_int {
        let mut is_interrupted = 0;
        // SAFETY: the unwinder has passed its context, and the argument that it was given.
        let (code, stack_pointer, visit) = unsafe {
            let code = _Unwind_GetIPInfo(context, &mut is_interrupted);
            (code, _Unwind_GetCFA(context), &mut *visit.cast::<Visit<'_>>())
        };
        let frame = Frame { context, code, is_interrupted: is_interrupted != 0, stack_pointer };
        visit(&frame).is_break().into()
    }
    let mut visit: Visit<'_> = &mut visit;
    // SAFETY: the callback gets the argument that it expects.
    unsafe { _Unwind_Backtrace(step, (&raw mut visit).cast()) };
}

/// A loaded file. The executable has no path.
pub struct File {
    pub base: usize,
    pub path: &'static [u8],
    /// The one that holds the address by which it was found.
    pub segment: Range<usize>,
}

impl File {
    /// The one that holds Ferry's own code.
    pub fn own() -> Option<Self> {
        Self::holding(Self::own as *const () as usize)
    }

    pub fn holding(address: usize) -> Option<Self> {
        type Search = (usize, Option<File>);
        unsafe extern "C" fn test(
            file: *mut libc::dl_phdr_info,
            _: usize,
            search: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader describes one file, which stays while its code is on the stack.
            unsafe {
                let (file, (address, found)) = (&*file, &mut *search.cast::<Search>());
                let base = file.dlpi_addr as usize;
                let headers = std::slice::from_raw_parts(file.dlpi_phdr, file.dlpi_phnum.into());
                let loads = headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
                let mut segments = loads.map(|load| {
                    let start = base.wrapping_add(load.p_vaddr as usize);
                    start..start + load.p_memsz as usize
                });
                *found = segments.find(|segment| segment.contains(address)).map(|segment| File {
                    base,
                    path: CStr::from_ptr(file.dlpi_name).to_bytes(),
                    segment,
                });
                found.is_some().into()
            }
        }
        let mut search: Search = (address, None);
        // SAFETY: the callback gets the search that it expects.
        unsafe { libc::dl_iterate_phdr(Some(test), (&raw mut search).cast()) };
        search.1
    }
}
