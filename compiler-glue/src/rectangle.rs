//! `omp_target_memcpy_rect`, which two interfaces have.

use std::ffi::c_int;

use ferry_abi::transfer::Move;
use ferry_host_rt::{Error, Location, Rows};

/// One side of a rectangular copy: its array, and the offsets and sizes by dimension.
pub struct Side(pub Location, pub *const usize, pub *const usize);

/// The first element of a side's part, and the bytes from one index to the next by dimension.
unsafe fn lay_out(
    side: Side,
    element: usize,
    volume: &[usize],
) -> Result<(Location, Vec<usize>), Error> {
    let Side(array, offsets, sizes) = side;
    if offsets.is_null() || sizes.is_null() {
        return Err(Error::Other("a list of offsets or sizes is null".into()));
    }
    let (mut start, mut pitch, mut pitches) = (array, element, vec![0; volume.len()]);
    for (dimension, count) in volume.iter().enumerate().rev() {
        // SAFETY: both lists have an entry for each dimension.
        let (offset, size) = unsafe { (*offsets.add(dimension), *sizes.add(dimension)) };
        // The outermost size plays no part in any address.
        let fits = dimension == 0 || offset.checked_add(*count).is_some_and(|end| end <= size);
        if !fits {
            let part = format!("{count} elements from {offset}");
            return Err(Error::Other(format!(
                "{part} do not fit dimension {dimension}, which has {size}"
            )));
        }
        (start, pitches[dimension]) = (start.plus(offset.wrapping_mul(pitch)), pitch);
        pitch = pitch.saturating_mul(size);
    }
    Ok((start, pitches))
}

/// # Safety
/// Each list has `rank` entries, and both arrays are live when the job runs.
pub unsafe fn rectangle_job(
    dst: Side,
    src: Side,
    element: usize,
    rank: c_int,
    volume: *const usize,
) -> Result<impl FnOnce() -> Result<(), Error> + 'static, Error> {
    if element == 0 || rank < 1 || volume.is_null() {
        return Err(Error::Other(
            "it needs an element size, at least one dimension and a volume".into(),
        ));
    }
    // SAFETY: the caller's promise.
    let (volume, (dst, dst_pitches), (src, src_pitches)) = unsafe {
        let volume = std::slice::from_raw_parts(volume, rank as usize);
        (volume.to_vec(), lay_out(dst, element, volume)?, lay_out(src, element, volume)?)
    };
    Ok(move || {
        if volume.contains(&0) {
            return Ok(());
        }
        // The inner dimensions make one plane, and any others count planes.
        let (mut plane, mut outer) = (Move::contiguous(0, 0, element as u64), volume.len());
        let pitches = |inner: usize| [dst_pitches[inner] as u64, src_pitches[inner] as u64];
        while outer > 0 && plane.widen(volume[outer - 1] as u64, pitches(outer - 1)) {
            outer -= 1;
        }
        let plane = Rows::of(&plane);
        (0..volume[..outer].iter().product()).try_for_each(|mut index: usize| {
            let (mut dst, mut src) = (dst, src);
            for dimension in (0..outer).rev() {
                let within = index % volume[dimension];
                (dst, src) = (
                    dst.plus(within * dst_pitches[dimension]),
                    src.plus(within * src_pitches[dimension]),
                );
                index /= volume[dimension];
            }
            // SAFETY: the caller's promise.
            unsafe { ferry_host_rt::copy(dst, src, plane) }
        })
    })
}
