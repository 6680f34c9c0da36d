//! Prepares launches of the second kernel in `mover.c`, which copies or fills a box.

use ferry_abi::transfer::Rect;

use super::geometry::Geometry;

// Both are also in `mover.c`.
pub const INLINE_PATTERN: usize = 256;
const BLOCK: u64 = 512;

const WIDEST: usize = 16;
/// Enough to fill any GPU.
const MAX_BLOCKS: u64 = 4096;

#[repr(C, align(16))]
pub struct Sweep {
    pattern: [u8; INLINE_PATTERN],
    rect: Rect,
    size_at: u64,
    skip: u64,
    period: u64,
    unit: u64,
    _padding: u64,
}

const _: () = assert!(size_of::<Sweep>() == 368);

impl Sweep {
    fn new(rect: Rect, period: u64) -> Self {
        let Rect { plane, dst_slice_pitch, src_slice_pitch, .. } = rect;
        let rows = if plane.rows > 1 { plane.dst_pitch | plane.src_pitch } else { 0 };
        let slices = if rect.slices > 1 { dst_slice_pitch | src_slice_pitch } else { 0 };
        let bits = plane.dst | plane.src | rows | slices | period;
        let fits = |&unit: &u64| bits.is_multiple_of(unit) && unit <= plane.len;
        let unit = [WIDEST as u64, 8, 4].into_iter().find(fits).unwrap_or(1);
        Self { pattern: [0; _], rect, size_at: 0, skip: 0, period, unit, _padding: 0 }
    }

    pub fn copy(rect: Rect) -> Self {
        Self::new(rect, 0)
    }

    pub fn copy_up_to(rect: Rect, size_at: u64, skip: u64) -> Self {
        Self { size_at, skip, ..Self::copy(rect) }
    }

    /// A pattern longer than [`INLINE_PATTERN`] must already be at the start of the destination.
    pub fn fill(mut rect: Rect, pattern: &[u8]) -> Self {
        (rect.plane.src_pitch, rect.src_slice_pitch) = (0, 0);
        if pattern.len() > INLINE_PATTERN {
            rect.plane.src = rect.plane.dst;
            return Self::new(rect, pattern.len() as u64);
        }
        rect.plane.src = 0;
        // Several patterns make a period that wide stores divide.
        let periods = (pattern.len()..=INLINE_PATTERN).step_by(pattern.len());
        let period = periods.min_by_key(|period| WIDEST >> period.trailing_zeros().min(4));
        let mut sweep = Self::new(rect, period.unwrap_or(pattern.len()) as u64);
        sweep.pattern.iter_mut().zip(pattern.iter().cycle()).for_each(|(to, from)| *to = *from);
        sweep
    }

    pub fn geometry(&self) -> Geometry {
        let units =
            self.rect.plane.len.div_ceil(self.unit) * self.rect.plane.rows * self.rect.slices;
        let (blocks, threads) = (units.div_ceil(BLOCK).min(MAX_BLOCKS), units.min(BLOCK));
        ([blocks as u32, 1, 1], [threads as u32, 1, 1])
    }
}
