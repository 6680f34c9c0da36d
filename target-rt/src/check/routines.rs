//! The C library's copying routines, with tests of the marks. Compilers turn loops into them.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};

use ferry_abi::check::{PACKED, SPACED};

use super::access::Purpose;
use super::judge::Marked;
use super::{HEAP, image};

pub fn binding(import: &CStr) -> Option<usize> {
    HEAP.get().filter(|heap| heap.has_marks)?;
    // icx has routines of its own.
    let name = import.to_bytes();
    match name.strip_prefix(b"_intel_fast_").unwrap_or(name) {
        b"memcpy" | b"memmove" => Some(copy as *const () as usize),
        b"memset" => Some(fill as *const () as usize),
        _ => None,
    }
}

pub fn has_marks(address: u64, len: usize) -> bool {
    let ends = [address, address.wrapping_add(len as u64).wrapping_sub(1)];
    let heap = HEAP.get().map_or(0, |heap| heap.start);
    ends[0] <= ends[1]
        && (ends.iter().all(|end| (SPACED.start..PACKED.end).contains(&end.wrapping_sub(heap)))
            || ends.into_iter().all(image::is_variable))
}

thread_local!(static CALLER: Cell<[u64; 2]> = const { Cell::new([0; 2]) });

/// The instruction that has called one of these routines, if this thread is in one.
pub fn last_caller() -> Option<u64> {
    let [return_address, signature] = CALLER.get();
    [return_address.wrapping_sub(1), signature]
        .into_iter()
        .find(|code| image::source_of(*code).is_some())
}

fn test(address: *const c_void, len: usize, writes: bool) {
    let range = address as u64..(address as u64).wrapping_add(len as u64);
    if !has_marks(range.start, len) {
        return;
    }
    // SAFETY: that has just been checked.
    let marked = unsafe { Marked::new(range) };
    if !marked.is_fine()
        && let Some(sighting) = marked.examine(!writes, writes, Purpose::Copy)
    {
        sighting.tell(last_caller());
    }
}

type Pointer = *mut c_void;

unsafe extern "C" fn copy_from(to: Pointer, from: Pointer, len: usize, caller: Caller) -> Pointer {
    CALLER.set([caller.0, caller.1]);
    test(from, len, false);
    test(to, len, true);
    // SAFETY: the program has asked for this.
    unsafe { libc::memmove(to, from, len) };
    CALLER.set([0; 2]);
    to
}

unsafe extern "C" fn fill_from(to: Pointer, value: c_int, len: usize, caller: Caller) -> Pointer {
    CALLER.set([caller.0, caller.1]);
    test(to, len, true);
    // SAFETY: the program has asked for this.
    unsafe { libc::memset(to, value, len) };
    CALLER.set([0; 2]);
    to
}

/// The return address, and what a tail call has left in `r11`.
#[repr(C)]
struct Caller(u64, u64);

#[unsafe(naked)]
unsafe extern "C" fn copy() {
    std::arch::naked_asm!("mov rcx, [rsp]", "mov r8, r11", "jmp {}", sym copy_from)
}

#[unsafe(naked)]
unsafe extern "C" fn fill() {
    std::arch::naked_asm!("mov rcx, [rsp]", "mov r8, r11", "jmp {}", sym fill_from)
}
