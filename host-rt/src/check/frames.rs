//! Locates an address in this thread's stack, so that debug information can tell its variable.

use std::ffi::{c_int, c_void};

use super::finding::Frame;
use crate::observe::Code;

/// No stack is taken to be deeper.
const DEEPEST: usize = 1 << 30;
const FRAME_POINTER: c_int = 6;

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        walk: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
    fn _Unwind_GetGR(frame: *mut c_void, register: c_int) -> usize;
}

pub fn may_hold(address: usize) -> bool {
    address.wrapping_sub((&raw const address).addr()) < DEEPEST
}

#[derive(Default)]
struct Walk {
    address: usize,
    /// Those of the last frame that starts at or below the address.
    code: usize,
    stack_pointer: usize,
    frame_pointer: usize,
    end: Option<usize>,
}

pub fn holding(address: usize) -> Option<Frame> {
    extern "C" fn visit(frame: *mut c_void, walk: *mut c_void) -> c_int {
        // SAFETY: the unwinder has passed this frame, and the walk that it was given.
        unsafe {
            let (walk, start) = (&mut *walk.cast::<Walk>(), _Unwind_GetCFA(frame));
            if start > walk.address {
                walk.end = Some(start);
                return 1;
            }
            (walk.code, walk.stack_pointer) = (_Unwind_GetIP(frame), start);
            walk.frame_pointer = _Unwind_GetGR(frame, FRAME_POINTER);
        }
        0
    }
    let mut walk = Walk { address, ..Walk::default() };
    // SAFETY: the visitor has the type that the unwinder expects.
    unsafe { _Unwind_Backtrace(visit, (&raw mut walk).cast()) };
    let from = |base: usize| address.wrapping_sub(base) as i64;
    Some(Frame {
        from_end: from(walk.end?),
        code: Code::at(walk.code.checked_sub(1)?)?,
        from_stack_pointer: from(walk.stack_pointer),
        from_frame_pointer: from(walk.frame_pointer),
    })
}
