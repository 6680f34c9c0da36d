//! Runs a grid of groups. A thread takes whole groups, whose items are a loop in the kernel.

mod barrier;
mod stacks;

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use ferry_abi::grid::{Entry, MAX_SHARED_BYTES, Span};
use ferry_abi::protocol::{GridCall, Reply};

use crate::crew;

/// More pieces than threads even out groups that take different times.
const PIECES_PER_CORE: u64 = 4;

#[repr(align(128))]
struct SharedMemory(
    #[expect(dead_code, reason = "kernels use it")] [u8; MAX_SHARED_BYTES as usize],
);

/// # Safety
/// The entry is a grid kernel, the arguments are its own, and the grid is within the limits.
pub unsafe fn run(call: &GridCall<'_>) -> Reply {
    let groups: u64 = call.groups.iter().map(|count| u64::from(*count)).product();
    let pieces = if call.solo { 1 } else { groups.min(crew::cores() as u64 * PIECES_PER_CORE) };
    let boundary = |piece: u64| groups / pieces * piece + piece.min(groups % pieces);
    let work = AtomicU64::new(0);
    crew::share(pieces as usize, &|piece| {
        let (start, part) = (Instant::now(), boundary(piece as u64)..boundary(piece as u64 + 1));
        // SAFETY: the caller's promise.
        unsafe {
            match call.shared_bytes {
                0 => run_groups(call, part, std::ptr::null_mut()),
                _ => run_with_shared_memory(call, part),
            }
        }
        work.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
    });
    Reply { value: work.into_inner(), needs_team: false }
}

/// Apart, so that other kernels do not pay for probing its frame.
#[inline(never)]
unsafe fn run_with_shared_memory(call: &GridCall<'_>, groups: Range<u64>) {
    // SAFETY: the caller's promise.
    unsafe { run_groups(call, groups, MaybeUninit::uninit().as_mut_ptr()) }
}

unsafe fn run_groups(call: &GridCall<'_>, mut groups: Range<u64>, shared: *mut SharedMemory) {
    // SAFETY: the caller's promise.
    let entry = unsafe { std::mem::transmute::<u64, Entry>(call.entry) };
    let arguments = call.args.as_ptr().cast();
    let mut turns = barrier::Row::new(entry, arguments);
    let [width, height, _] = call.groups.map(u64::from);
    while !groups.is_empty() {
        let (row, x) = (groups.start / width, groups.start % width);
        let end = width.min(x + groups.end - groups.start);
        let span = Span {
            group_count: call.groups,
            group_size: call.size,
            first_group: [x, row % height, row / height].map(|index| index as u32),
            end_group: end as u32,
            first_item: [0; 3],
            end_item: call.size,
            dynamic_shared: shared.cast(),
            join: barrier::lead,
            meet: barrier::meet,
            part: barrier::part,
            runtime: (&raw mut turns).cast(),
        };
        // SAFETY: the caller's promise, and the span's functions get the state that they expect.
        unsafe { entry(arguments, &span) };
        groups.start += end - x;
    }
}
