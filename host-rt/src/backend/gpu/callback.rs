//! Functions of the host's that a stream runs, and copies that must go through them.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use ferry_abi::transfer::{Move, Rect};
use ferry_target_rt::copy::carry_out;
use parking_lot::Mutex;

use super::calls::Handle;
use super::failure::{Failure, call};
use super::objects::{Buffer, Context, RawStream};
use crate::backend::{HostFunction, Space};
use crate::foreign::Code;

const BOUNCE: u64 = 1 << 20;

/// Counted over all streams, since one can follow another.
static PENDING: AtomicUsize = AtomicUsize::new(0);

/// While this holds, a driver must not be given memory that is not pinned. It could read that
/// before a function has written it, or hold the caller until a function returns.
pub fn any_is_pending() -> bool {
    PENDING.load(Ordering::Acquire) > 0
}

struct Errand {
    function: HostFunction,
    has_panicked: Arc<AtomicBool>,
}

/// The driver calls back exactly once, with an error if the device has failed by then.
extern "C" fn run(_: Handle, status: Code, errand: *mut c_void) {
    // SAFETY: `queue` made the box, and this is its only use.
    let Errand { function, has_panicked } = *unsafe { Box::from_raw(errand.cast()) };
    if catch_unwind(AssertUnwindSafe(|| (status == 0).then(function))).is_err() {
        has_panicked.store(true, Ordering::Relaxed);
    }
    PENDING.fetch_sub(1, Ordering::Release);
}

pub fn queue(
    stream: &RawStream,
    has_panicked: Arc<AtomicBool>,
    function: HostFunction,
) -> Result<(), Failure> {
    let errand = Box::into_raw(Box::new(Errand { function, has_panicked }));
    PENDING.fetch_add(1, Ordering::Relaxed);
    // SAFETY: the driver gives the box to `run`, unless it refuses it.
    unsafe { call!((stream.context.driver).call_back(stream.raw, run, errand.cast(), 0)) }
        .inspect_err(|failure| run(stream.raw, failure.code, errand.cast()))
}

/// The pinned buffers of streams that have been dropped. Freeing one would wait for the GPU.
#[derive(Default)]
pub struct Bounces(Mutex<Vec<(Buffer, Arc<RawStream>)>>);

impl Bounces {
    pub fn take(&self, context: Context) -> Result<Buffer, Failure> {
        let mut all = self.0.lock();
        match all.iter().position(|(_, user)| user.is_idle().unwrap_or(false)) {
            Some(index) => Ok(all.swap_remove(index).0),
            None => Buffer::new(context, Space::Host, BOUNCE as usize),
        }
    }

    pub fn give_back(&self, buffer: Buffer, user: Arc<RawStream>) {
        self.0.lock().push((buffer, user));
    }
}

impl Drop for Bounces {
    fn drop(&mut self) {
        for (_, user) in self.0.get_mut() {
            user.context.enter_anyway();
            let _ = user.synchronize();
        }
    }
}

/// Cuts a box into parts that fit a bounce buffer. Gives each one's way in and its way out.
pub fn through(bounce: u64, rect: Rect) -> impl Iterator<Item = [Rect; 2]> {
    let Rect { plane: all, slices, dst_slice_pitch, src_slice_pitch } = rect;
    let cuts = |count: u64, unit: u64| {
        let step = (BOUNCE / unit).max(1);
        (0..count).step_by(step as usize).map(move |first| (first, step.min(count - first)))
    };
    let rows = move |slices| cuts(all.rows, all.len).map(move |rows| (slices, rows));
    let bytes = move |(slices, rows)| cuts(all.len, 1).map(move |bytes| (slices, rows, bytes));
    let parts = cuts(slices, all.len * all.rows).flat_map(rows).flat_map(bytes);
    parts.map(move |((z, slices), (y, rows), (x, len))| {
        let dst = all.dst + z * dst_slice_pitch + y * all.dst_pitch + x;
        let src = all.src + z * src_slice_pitch + y * all.src_pitch + x;
        let way_in = Move { dst: bounce, src, len, rows, dst_pitch: len, ..all };
        let way_out = Move { dst, src: bounce, len, rows, src_pitch: len, ..all };
        [
            Rect { plane: way_in, slices, dst_slice_pitch: len * rows, src_slice_pitch },
            Rect { plane: way_out, slices, dst_slice_pitch, src_slice_pitch: len * rows },
        ]
    })
}

/// A function that copies within the host, and shares `kept` until then.
///
/// # Safety
/// Both boxes are alive when it runs.
pub unsafe fn host_copy(rect: Rect, kept: Option<Arc<[u8]>>) -> HostFunction {
    Box::new(move || {
        // SAFETY: the caller's promise.
        rect.planes().for_each(|plane| unsafe { carry_out(&[plane]) });
        drop(kept);
    })
}
