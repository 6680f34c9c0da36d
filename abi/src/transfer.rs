//! The unit of copying that every device understands.

/// `rows` runs of `len` bytes. Both addresses are as the device sees them, and the two sides do
/// not overlap.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Move {
    pub dst: u64,
    pub src: u64,
    pub len: u64,
    pub rows: u64,
    pub dst_pitch: u64,
    pub src_pitch: u64,
}

static_assertions::const_assert_eq!(size_of::<Move>(), 48);

impl Move {
    pub const fn contiguous(dst: u64, src: u64, len: u64) -> Self {
        Self { dst, src, len, rows: 1, dst_pitch: len, src_pitch: len }
    }

    /// Becomes `count` of itself at these distances, if longer runs or more rows can say that.
    /// Every interface folds its sections with this, innermost dimension first.
    pub fn widen(&mut self, count: u64, [dst_pitch, src_pitch]: [u64; 2]) -> bool {
        let Self { dst, src, len, rows, .. } = *self;
        match rows {
            _ if count == 1 => {}
            1 if [dst_pitch, src_pitch] == [len; 2] => {
                *self = Self::contiguous(dst, src, len * count)
            }
            1 if dst_pitch.min(src_pitch) >= len => {
                *self = Self { rows: count, dst_pitch, src_pitch, ..*self };
            }
            2.. if [dst_pitch, src_pitch] == [rows * self.dst_pitch, rows * self.src_pitch] => {
                self.rows *= count;
            }
            _ => return false,
        }
        true
    }
}

/// `slices` planes like the first one.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rect {
    pub plane: Move,
    pub slices: u64,
    pub dst_slice_pitch: u64,
    pub src_slice_pitch: u64,
}

static_assertions::const_assert_eq!(size_of::<Rect>(), 72);

impl Rect {
    pub const fn contiguous(dst: u64, src: u64, len: u64) -> Self {
        let plane = Move::contiguous(dst, src, len);
        Self { plane, slices: 1, dst_slice_pitch: len, src_slice_pitch: len }
    }

    pub const fn bytes(&self) -> u64 {
        self.plane.len * self.plane.rows * self.slices
    }

    /// Each row of each plane, as a rectangle of its own.
    pub fn runs(self) -> impl Iterator<Item = Self> {
        self.planes().flat_map(|Move { dst, src, len, rows, dst_pitch, src_pitch }| {
            (0..rows)
                .map(move |row| Self::contiguous(dst + row * dst_pitch, src + row * src_pitch, len))
        })
    }

    pub fn planes(self) -> impl Iterator<Item = Move> {
        (0..self.slices).map(move |slice| Move {
            dst: self.plane.dst + slice * self.dst_slice_pitch,
            src: self.plane.src + slice * self.src_slice_pitch,
            ..self.plane
        })
    }
}
