//! Tells the checker how long each heap block is, and when it goes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ferry_host_rt::check;

use super::{IS_LOOKING_UP, interpose};

/// A coprocessor inherits the preloading, and has no use for it.
static IS_TRACKING: AtomicBool = AtomicBool::new(true);
static IS_PRELOADED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = start;

extern "C" fn start() {
    drop(std::hint::black_box(Box::new(0_u8)));
    if IS_PRELOADED.load(Relaxed) {
        IS_TRACKING.store(!ferry_target_rt::is_coprocessor(), Relaxed);
        check::guard_forks();
    }
}

fn allocated(start: usize, len: usize) -> usize {
    if start != 0 && IS_TRACKING.load(Relaxed) {
        check::allocated(start, len);
    }
    start
}

fn freeing(start: usize) -> Option<usize> {
    (start != 0 && IS_TRACKING.load(Relaxed)).then(|| check::freeing(start))?
}

interpose! {
    "ferry_check_malloc" fn malloc(len) |next| {
        if !next.is_known() {
            IS_PRELOADED.store(true, Relaxed);
            // Later, looking `free` up could call it, for an earlier error's text.
            free(0);
        }
        allocated(next.call([len]), len)
    };
    "ferry_check_free" fn free(start) |next| {
        freeing(start);
        next.call([start])
    };
    "ferry_check_calloc" fn calloc(count, size) |next| {
        // Before glibc 2.34, dlsym asks for memory that it can do without.
        match !next.is_known() && IS_LOOKING_UP.load(Relaxed) {
            true => 0,
            false => allocated(next.call([count, size]), count.wrapping_mul(size)),
        }
    };
    "ferry_check_realloc" fn realloc(start, len) |next| {
        let (old_len, moved) = (freeing(start), next.call([start, len]));
        if let Some(old_len) = old_len.filter(|_| moved == 0 && len > 0) {
            allocated(start, old_len);
        }
        allocated(moved, len)
    };
    "ferry_check_aligned_alloc" fn aligned_alloc(align, len) |next| allocated(next.call([align, len]), len);
    "ferry_check_memalign" fn memalign(align, len) |next| allocated(next.call([align, len]), len);
    "ferry_check_valloc" fn valloc(len) |next| allocated(next.call([len]), len);
    "ferry_check_posix_memalign" fn posix_memalign(place, align, len) |next| {
        let status = next.call([place, align, len]);
        if status as u32 == 0 {
            allocated(*(place as *const usize), len);
        }
        status
    };
}
