//! Decodes the sections with gaps that `target update` takes.

use ferry_abi::openmp::{Dimension, MapType};
use ferry_abi::transfer::Move;
use ferry_host_rt::{Error, HostAddr, Item};

use super::items::{Arrays, Clause};

/// More than any compiler's arrays have.
const MAX_DIMENSIONS: usize = 32;

/// Adds an item for each plane of the section in `row`. `template` has its flags and its label.
///
/// # Safety
/// The arrays are a compiler's.
pub unsafe fn decode(
    arrays: &Arrays,
    row: usize,
    template: &Item,
    items: &mut Vec<Item>,
) -> Result<(), Error> {
    let refuse = |why: &str| {
        let name = template.label.text().map_or("a section".into(), |name| format!("`{name}`"));
        Error::Other(format!(
            "the strided update of {name} cannot be carried out, because {why}; update contiguous \
             sections, or use omp_target_memcpy_rect"
        ))
    };
    // SAFETY: the caller's promise.
    let clause = unsafe { arrays.clause(row) };
    // SAFETY: as above.
    let (dimensions, element) = unsafe { describe(&clause) }.ok_or_else(|| {
        refuse(
            "the compiler did not pass its strides (clang 22 does; icx needs -fopenmp instead of \
             -fiopenmp, and like clang 19 fails on a struct's members)",
        )
    })?;
    if dimensions.iter().any(|dimension| dimension.count == 0) {
        return Ok(());
    }
    let start = match (clause.kind & MapType::MEMBER_OF).bits() >> 48 {
        0 => start_of(dimensions, element).map(|offset| clause.base.plus(offset as usize)),
        // SAFETY: the caller's promise.
        parent => Some(unsafe { start_of_member(arrays, parent as usize - 1) }.ok_or_else(|| {
            refuse("the compiler does not tell where it starts when a construct updates several members of a struct")
        })?),
    };
    let span = dimensions.iter().try_fold(element, |span, dimension| {
        span.checked_add((dimension.count - 1).checked_mul(dimension.stride)?)
    });
    let start =
        start.zip(span).filter(|(start, span)| start.0.checked_add(*span as usize).is_some());
    let (start, _) = start.ok_or_else(|| refuse("a length or a stride is negative"))?;
    add_planes(
        start,
        dimensions,
        Item { base: clause.base, len: element as usize, ..*template },
        items,
    );
    Ok(())
}

/// The section's dimensions and its element's size, unless the clause points to the data instead.
///
/// The list ends with `{0, 1, element size}`, which a dimension can equal. The clause's size tells
/// which one is the end: it is the length of the list if the innermost count is a constant, and
/// that count in bytes if not.
unsafe fn describe<'a>(clause: &Clause) -> Option<(&'a [Dimension], u64)> {
    let (list, size) = (clause.begin.as_ptr::<Dimension>(), clause.size as u64);
    (clause.begin != clause.base && list.is_aligned()).then_some(())?;
    // SAFETY: it reads on only while what it finds could be a list, which data rarely is for long.
    let at = |index: usize| unsafe { *list.add(index) };
    // Each dimension lies within one step of the one before it. What follows the list does not.
    let nests = |index: &usize| {
        let Dimension { offset, count, stride } = at(*index);
        let room = index.checked_sub(1).map_or(1 << 56, |outer| at(outer).stride);
        stride > 0 && offset < room && stride.saturating_mul(count.max(2) - 1) <= room
    };
    let could_end = |len: &usize| {
        let Dimension { offset, count, stride } = at(*len);
        (offset, count) == (0, 1)
            && (size == *len as u64 + 1 || size == at(len - 1).count.wrapping_mul(stride))
    };
    let len = (0..MAX_DIMENSIONS).take_while(nests).skip(1).filter(could_end).last()?;
    // SAFETY: these dimensions have just been read.
    Some((unsafe { std::slice::from_raw_parts(list, len) }, at(len).stride))
}

/// An offset counts elements without the step, but a stride includes it. The innermost step shows
/// in the element's size. An outer one cannot be told from a longer row, and is taken as 1.
fn start_of(dimensions: &[Dimension], element: u64) -> Option<u64> {
    let (innermost, outer) = dimensions.split_last()?;
    outer.iter().try_fold(innermost.offset.checked_mul(element)?, |start, dimension| {
        start.checked_add(dimension.offset.checked_mul(dimension.stride)?)
    })
}

/// A member's base is its struct's, but the parent item starts at its lowest member's first element.
unsafe fn start_of_member(arrays: &Arrays, parent: usize) -> Option<HostAddr> {
    // SAFETY: the caller's promise; each row is below the count.
    let clause = |row: usize| unsafe { arrays.clause(row) };
    let is_member = |row: &usize| clause(*row).kind.bits() >> 48 == parent as u64 + 1;
    (parent < arrays.count && (0..arrays.count).filter(is_member).count() == 1)
        .then(|| clause(parent).begin)
}

/// Folds inner dimensions into one run, and the next into rows. Any further out repeat the item.
fn add_planes(
    start: HostAddr,
    mut dimensions: &[Dimension],
    mut plane: Item,
    items: &mut Vec<Item>,
) {
    let mut runs = Move::contiguous(0, 0, plane.len as u64);
    while let Some((inner, outer)) = dimensions.split_last()
        && runs.widen(inner.count, [inner.stride; 2])
    {
        dimensions = outer;
    }
    (plane.len, plane.more_rows) = (runs.len as usize, runs.rows as usize - 1);
    plane.pitch = if runs.rows > 1 { runs.dst_pitch as usize } else { 0 };
    let planes: u64 = dimensions.iter().map(|dimension| dimension.count).product();
    items.extend((0..planes).map(|mut index| {
        let offset = dimensions.iter().rev().map(|dimension| {
            let within = index % dimension.count;
            index /= dimension.count;
            within * dimension.stride
        });
        Item { begin: start.plus(offset.sum::<u64>() as usize), ..plane }
    }));
}
