//! Where a three-dimensional box lies in a buffer, by OpenCL's rules.

use ferry_abi::transfer::{Move, Rect};

use super::error::{Error, Result, overflow};

/// A box's size: the elements of a row, the rows of a slice, and the slices.
pub type Extent = [usize; 3];

/// The first element of a box, and the distances between its rows and its slices, in elements.
/// A pitch of zero means that there are no gaps.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    pub origin: [usize; 3],
    pub row_pitch: usize,
    pub slice_pitch: usize,
}

/// A checked box, in bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Placed {
    pub start: u64,
    /// From its first byte to the end of its last.
    pub span: u64,
    pub row_pitch: u64,
    pub slice_pitch: u64,
}

impl Layout {
    /// Checks the box against the `len` elements of `T` at `base`.
    pub(super) fn place<T>(&self, extent: Extent, base: u64, len: usize) -> Result<Placed> {
        let refuse = |why: String| Err(Error::Invalid(why));
        let [width, height, depth] = extent;
        if extent.contains(&0) {
            return refuse(format!("the region {extent:?} is empty; a flat one has a depth of 1"));
        }
        let row = if self.row_pitch == 0 { width } else { self.row_pitch };
        if row < width {
            return refuse(format!("the row pitch {row} is less than the region's width, {width}"));
        }
        let rows = row.checked_mul(height).ok_or_else(overflow)?;
        let slice = if self.slice_pitch == 0 { rows } else { self.slice_pitch };
        if slice < rows || !slice.is_multiple_of(row) {
            return refuse(format!(
                "the slice pitch {slice} must be a multiple of the row pitch {row}, and hold \
                 {height} rows"
            ));
        }
        let offset = |[x, y, z]: [usize; 3]| {
            z.checked_mul(slice)?.checked_add(y.checked_mul(row)?)?.checked_add(x)
        };
        let (start, span) = (offset(self.origin), offset([width, height - 1, depth - 1]));
        let (start, span) = start.zip(span).ok_or_else(overflow)?;
        let end = start.checked_add(span).ok_or_else(overflow)?;
        if end > len {
            let unit = super::buffer::unit::<T>();
            return refuse(format!("the region ends at {end}, past a buffer of {len} {unit}"));
        }
        let bytes = |count: usize| (count as u64).checked_mul(size_of::<T>() as u64);
        let placed = || {
            let (start, span) = (base.checked_add(bytes(start)?)?, bytes(span)?);
            start.checked_add(span)?;
            Some(Placed { start, span, row_pitch: bytes(row)?, slice_pitch: bytes(slice)? })
        };
        placed().ok_or_else(overflow)
    }
}

impl Placed {
    pub fn has_pitches_of(&self, other: &Self) -> bool {
        (self.row_pitch, self.slice_pitch) == (other.row_pitch, other.slice_pitch)
    }

    /// Whether two boxes of this size, whose width is in bytes, share a byte. With different
    /// pitches it only tells whether their spans do.
    pub fn overlaps(&self, other: &Self, [width, height, depth]: [u64; 3]) -> bool {
        if self.start >= other.start + other.span || other.start >= self.start + self.span {
            return false;
        }
        if !self.has_pitches_of(other) {
            return true;
        }
        // The distance must be some whole slices and rows, and less than a row, either way.
        let remainders = |distance: u64, pitch: u64, count: u64| {
            let (steps, rest) = (distance / pitch, distance % pitch);
            let near = [(steps, rest), (steps + 1, pitch - rest)].into_iter();
            near.filter(move |(steps, _)| *steps < count).map(|(_, rest)| rest)
        };
        remainders(self.start.abs_diff(other.start), self.slice_pitch, depth)
            .flat_map(|rest| remainders(rest, self.row_pitch, height))
            .any(|rest| rest < width)
    }
}

/// The copy between two boxes, with as few and as long runs as their pitches allow.
pub(super) fn between(dst: &Placed, src: &Placed, [len, rows, mut slices]: [u64; 3]) -> Rect {
    let mut plane = Move::contiguous(dst.start, src.start, len);
    plane.widen(rows, [dst.row_pitch, src.row_pitch]);
    let mut pitches = [dst.slice_pitch, src.slice_pitch];
    if plane.widen(slices, pitches) {
        (slices, pitches) = (1, [plane.dst_pitch, plane.src_pitch].map(|row| row * plane.rows));
    }
    Rect { plane, slices, dst_slice_pitch: pitches[0], src_slice_pitch: pitches[1] }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn bytes_of(placed: &Placed, [width, height, depth]: [u64; 3]) -> Vec<u64> {
        let at = |i: u64| {
            let (x, y, z) = (i % width, i / width % height, i / width / height);
            placed.start + x + y * placed.row_pitch + z * placed.slice_pitch
        };
        (0..width * height * depth).map(at).collect()
    }

    fn place(extent: Extent, start: usize, [row_gap, slice_gap]: [usize; 2]) -> Placed {
        let row_pitch = extent[0] + row_gap;
        let slice_pitch = row_pitch * (extent[1] + slice_gap);
        let layout = Layout { origin: [start, 0, 0], row_pitch, slice_pitch };
        layout.place::<u8>(extent, 0, usize::MAX).unwrap()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4000, ..crate::seeded() })]

        #[test]
        fn overlap_means_a_shared_byte(
            extent in [1..4_usize, 1..4_usize, 1..4_usize],
            gaps in [0..5_usize, 0..5_usize],
            starts in [0..60_usize, 0..60_usize],
        ) {
            let ([a, b], size) = (starts.map(|at| place(extent, at, gaps)), extent.map(|n| n as u64));
            let shared = bytes_of(&a, size).iter().any(|byte| bytes_of(&b, size).contains(byte));
            prop_assert_eq!(a.overlaps(&b, size), shared);
        }

        #[test]
        fn merging_runs_keeps_every_pair_of_bytes(
            extent in [1..4_usize, 1..4_usize, 1..4_usize],
            gaps in [[0..2_usize, 0..2_usize], [0..2_usize, 0..2_usize]],
        ) {
            let ([dst, src], size) = (gaps.map(|gaps| place(extent, 7, gaps)), extent.map(|n| n as u64));
            let pairs = between(&dst, &src, size).planes().flat_map(|one| {
                (0..one.rows * one.len).map(move |i| {
                    let (x, y) = (i % one.len, i / one.len);
                    (one.dst + x + y * one.dst_pitch, one.src + x + y * one.src_pitch)
                })
            });
            prop_assert!(pairs.eq(bytes_of(&dst, size).into_iter().zip(bytes_of(&src, size))));
        }
    }
}
