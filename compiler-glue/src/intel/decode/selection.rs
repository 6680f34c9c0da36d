//! Which bytes of an object an item selects.

use ferry_abi::intel::{DimDesc, DopeDim, Interval, MAX_RANK};
use ferry_abi::transfer::Move;

use super::Mistake;

/// Evenly spaced runs count as one block, so only ragged or many-dimensional items come near this.
pub const MAX_BLOCKS: u64 = 1 << 22;
/// No object is larger than the address space. Below this, sums of a few sizes cannot overflow.
const MAX_BYTES: i128 = 1 << 56;

/// `rows` runs of `len` bytes, in rising order and apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub offset: i64,
    pub len: u64,
    pub rows: u64,
    pub pitch: u64,
}

/// Bytes at offsets from a base address. Its blocks are kept in a [`Blocks`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Selection {
    /// The offset of the lowest byte.
    pub start: i64,
    /// From the lowest byte to the end of the highest.
    pub span: u64,
    /// Without the gaps.
    pub bytes: u64,
    /// Empty if the selection is its whole span, in order.
    blocks: (usize, usize),
}

impl Selection {
    pub fn contiguous(start: i128, len: i128) -> Result<Self, Mistake> {
        let (start, len) = (bounded(start)?, bounded(len)? as u64);
        Ok(Self { start, span: len, bytes: len, blocks: (0, 0) })
    }

    /// `count` elements of `size` bytes, from element `first` on.
    pub fn elements(first: i64, count: i64, size: i64) -> Result<Self, Mistake> {
        let size = i128::from(natural("size", size)?);
        Self::contiguous(i128::from(first) * size, i128::from(natural("count", count)?) * size)
    }

    pub fn is_contiguous(&self) -> bool {
        self.blocks.0 == self.blocks.1
    }

    pub fn with_gaps(self) -> Self {
        Self { bytes: self.span, blocks: (0, 0), ..self }
    }
}

fn bounded(bytes: i128) -> Result<i64, Mistake> {
    if bytes.abs() < MAX_BYTES { Ok(bytes as i64) } else { Err(Mistake::Overflow) }
}

fn natural(what: &'static str, value: i64) -> Result<i64, Mistake> {
    if value < 0 { Err(Mistake::Negative(what, value)) } else { Ok(value) }
}

/// One dimension of a regular selection.
#[derive(Clone, Copy, Default)]
struct Axis {
    count: i64,
    pitch: i64,
}

/// A copy of `rows` runs between two selections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pair {
    pub offsets: [i64; 2],
    pub len: u64,
    pub rows: u64,
    pub pitches: [u64; 2],
}

/// The blocks of all of one offload's selections.
#[derive(Default)]
pub struct Blocks(Vec<Block>);

impl Blocks {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// A C array section, with 1 to [`MAX_RANK`] dimensions.
    pub fn section(&mut self, dims: &[DimDesc]) -> Result<Selection, Mistake> {
        let mut axes = [Axis::default(); MAX_RANK];
        let mut first = 0;
        for (axis, (number, dim)) in axes.iter_mut().zip(dims.iter().enumerate().rev()) {
            if dim.stride == 0 {
                return Err(Mistake::ZeroStride(number));
            }
            let size = i128::from(bounded(natural("size", dim.size)?.into())?);
            let (lower, stride) = (i128::from(dim.lower), i128::from(dim.stride));
            let count = ((i128::from(dim.upper) - lower + stride) / stride).max(0);
            let pitch = if count > 1 { bounded(size * stride)? } else { 0 };
            *axis = Axis { count: bounded(count)?, pitch };
            first += i128::from(bounded((lower - i128::from(dim.lindex)) * size)?);
        }
        let element = dims.last().map_or(0, |dim| dim.size);
        self.regular(bounded(first)?, element, &axes[..dims.len()])
    }

    /// A whole Fortran array, with at most [`MAX_RANK`] dimensions.
    pub fn dope_vector(&mut self, element: i64, dims: &[DopeDim]) -> Result<Selection, Mistake> {
        let mut axes = [Axis::default(); MAX_RANK];
        for (axis, dim) in axes.iter_mut().zip(dims) {
            *axis = Axis { count: natural("extent", dim.extent)?, pitch: dim.mult };
        }
        self.regular(0, natural("element size", element)?, &axes[..dims.len()])
    }

    pub fn intervals(&mut self, intervals: &[Interval]) -> Result<Selection, Mistake> {
        let first_block = self.0.len();
        let (mut low, mut high, mut bytes) = (i64::MAX, i64::MIN, 0);
        for interval in intervals.iter().filter(|interval| interval.size != 0) {
            let Selection { start, span, .. } = Selection::contiguous(
                interval.lower.into(),
                natural("interval size", interval.size)?.into(),
            )?;
            self.0.push(Block { offset: start, len: span, rows: 1, pitch: span });
            (low, high) = (low.min(start), high.max(start + span as i64));
            bytes = bounded(i128::from(bytes) + i128::from(span))?;
        }
        if bytes == 0 {
            return Ok(Selection::default());
        }
        let blocks = (first_block, self.0.len());
        Ok(Selection { start: low, span: (high - low) as u64, bytes: bytes as u64, blocks })
    }

    /// `axes` come innermost first.
    fn regular(&mut self, first: i64, element: i64, axes: &[Axis]) -> Result<Selection, Mistake> {
        if element == 0 || axes.iter().any(|axis| axis.count == 0) {
            return Selection::contiguous(first.into(), 0);
        }
        let (mut low, mut high) = (first, bounded(i128::from(first) + i128::from(element))?);
        let mut bytes = bounded(element.into())?;
        for axis in axes {
            let reach = i128::from(axis.count - 1) * i128::from(axis.pitch);
            low = bounded(i128::from(low) + reach.min(0))?;
            high = bounded(i128::from(high) + reach.max(0))?;
            bytes = bounded(i128::from(bytes) * i128::from(axis.count))?;
        }
        let (block, outer) = innermost_block(first, element, axes);
        let first_block = self.0.len();
        if bytes as u64 != block.len {
            if bytes as u64 / (block.len * block.rows) > MAX_BLOCKS {
                return Err(Mistake::TooScattered);
            }
            self.repeat(block, outer);
        }
        let blocks = (first_block, self.0.len());
        Ok(Selection { start: low, span: (high - low) as u64, bytes: bytes as u64, blocks })
    }

    fn repeat(&mut self, block: Block, axes: &[Axis]) {
        let Some((outermost, inner)) = axes.split_last() else { return self.0.push(block) };
        for index in 0..outermost.count {
            self.repeat(Block { offset: block.offset + index * outermost.pitch, ..block }, inner);
        }
    }

    pub fn of(&self, selection: &Selection) -> impl Iterator<Item = Block> + use<'_> {
        let Selection { start: offset, span: len, blocks: (first, end), .. } = *selection;
        let whole =
            (first == end && len != 0).then_some(Block { offset, len, rows: 1, pitch: len });
        whole.into_iter().chain(self.0[first..end].iter().copied())
    }

    /// Each run's offset and length, in the order of the elements.
    pub fn runs(&self, selection: &Selection) -> impl Iterator<Item = (i64, u64)> + use<'_> {
        self.of(selection).flat_map(|block| {
            (0..block.rows).map(move |row| (block.offset + (row * block.pitch) as i64, block.len))
        })
    }

    /// Pairs the bytes of two selections in order, until either ends.
    pub fn pair(&self, selections: [&Selection; 2], mut emit: impl FnMut(Pair)) {
        let [a, b] = selections;
        if a.is_contiguous() && b.is_contiguous() {
            let len = a.span.min(b.span);
            if len != 0 {
                emit(Pair { offsets: [a.start, b.start], len, rows: 1, pitches: [len; 2] });
            }
        } else if a.blocks == b.blocks {
            for Block { offset, len, rows, pitch } in self.of(a) {
                emit(Pair { offsets: [offset; 2], len, rows, pitches: [pitch; 2] });
            }
        } else {
            self.pair_runs(selections, emit);
        }
    }

    fn pair_runs(&self, selections: [&Selection; 2], mut emit: impl FnMut(Pair)) {
        let mut sides = selections.map(|selection| self.runs(selection));
        let mut current = [sides[0].next(), sides[1].next()];
        let mut open: Option<Pair> = None;
        while let [Some(a), Some(b)] = current {
            let (offsets, len) = ([a.0, b.0], a.1.min(b.1));
            if !open.as_mut().is_some_and(|pair| pair.extend(offsets, len)) {
                let pair = Pair { offsets, len, rows: 1, pitches: [len; 2] };
                open.replace(pair).map(&mut emit);
            }
            for (side, (offset, left)) in [a, b].into_iter().enumerate() {
                let rest = (left > len).then(|| (offset + len as i64, left - len));
                current[side] = rest.or_else(|| sides[side].next());
            }
        }
        open.map(emit);
    }
}

/// Folds as many of the inner axes as it can into one block, and returns the others.
fn innermost_block(offset: i64, element: i64, mut axes: &[Axis]) -> (Block, &[Axis]) {
    let mut block = Move::contiguous(0, 0, element as u64);
    while let Some((&Axis { count, pitch }, outer)) = axes.split_first()
        && (pitch >= 0 || count == 1)
        && block.widen(count as u64, [pitch as u64; 2])
    {
        axes = outer;
    }
    (Block { offset, len: block.len, rows: block.rows, pitch: block.dst_pitch }, axes)
}

impl Pair {
    /// Takes one more run if it continues the pattern.
    fn extend(&mut self, offsets: [i64; 2], len: u64) -> bool {
        let last_row =
            |side: usize| self.offsets[side] + ((self.rows - 1) * self.pitches[side]) as i64;
        let steps = [0, 1].map(|side| (offsets[side] - last_row(side)).max(0) as u64);
        let fits = len == self.len
            && if self.rows == 1 { steps[0].min(steps[1]) >= len } else { steps == self.pitches };
        if fits {
            (self.rows, self.pitches) = (self.rows + 1, steps);
        }
        fits
    }
}
