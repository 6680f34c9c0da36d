//! Reads, writes, copies and fills of buffers.

use ferry_host_rt::direct::{Extent, Layout, Queue, View};

use super::buffer::BUFFERS;
use super::queues::QUEUES;
use super::shared::Pointer;
use super::status::{Result, given, invalid, list};
use crate::handles::Handle;

const LONGEST_PATTERN: usize = 128;

pub type LayoutIn<'a> = Option<&'a Layout>;
pub type RegionIn<'a> = Option<&'a Extent>;

pub fn copy_box(
    queue: &Queue,
    (dst, dst_layout): (View<u8>, LayoutIn),
    (src, src_layout): (View<u8>, LayoutIn),
    region: RegionIn,
) -> Result {
    let (to, from) = given(dst_layout.zip(src_layout), "a layout")?;
    Ok(queue.copy_rect((dst, *to), (src, *from), *given(region, "the region")?)?)
}

/// A pattern whose size divides each of the named quantities.
///
/// # Safety
/// It is null, or has that size.
pub unsafe fn pattern<'a>(start: *const u8, size: usize, of: &[(&str, usize)]) -> Result<&'a [u8]> {
    if !size.is_power_of_two() || size > LONGEST_PATTERN {
        return Err(invalid(format!(
            "the pattern has {size} bytes, which is not a power of two up to {LONGEST_PATTERN}"
        )));
    }
    if let Some((name, value)) = of.iter().find(|(_, value)| !value.is_multiple_of(size)) {
        return Err(invalid(format!(
            "a pattern of {size} bytes does not divide the {name} {value}"
        )));
    }
    // SAFETY: the caller's promise.
    unsafe { list(start, size, "the pattern") }
}

/// # Safety
/// As for [`pattern`].
pub unsafe fn fill_box(
    queue: &Queue,
    (dst, layout): (View<u8>, LayoutIn),
    region: RegionIn,
    (start, size): (*const u8, usize),
) -> Result {
    let (layout, region) = (*given(layout, "the layout")?, *given(region, "the region")?);
    let multiples = [("origin", layout.origin[0]), ("row pitch", layout.row_pitch)];
    // SAFETY: the caller's promise.
    Ok(queue.fill_rect((dst, layout), region, unsafe { pattern(start, size, &multiples) }?)?)
}

entry_points! {
    "ferry_api_ferry_read"
    fn read(queue: Handle, dst: *mut u8, src: Handle, offset: usize, size: usize) {
        let (queue, src) = (QUEUES.get(queue)?, BUFFERS.get(src)?);
        src.require_host_access(true, false)?;
        // SAFETY: the header's rules.
        let dst = unsafe { Pointer::new(dst) }?;
        let src = src.range_on(&queue, offset, size)?;
        Ok(queue.copy(dst.range(size)?, src)?)
    }

    "ferry_api_ferry_write"
    fn write(queue: Handle, dst: Handle, offset: usize, src: *const u8, size: usize) {
        let (queue, dst) = (QUEUES.get(queue)?, BUFFERS.get(dst)?);
        dst.require_host_access(false, true)?;
        // SAFETY: the header's rules.
        let src = unsafe { Pointer::new(src) }?;
        Ok(queue.copy(dst.range_on(&queue, offset, size)?, src.range(size)?)?)
    }

    "ferry_api_ferry_copy"
    fn copy(queue: Handle, dst: Handle, to: usize, src: Handle, from: usize, size: usize) {
        let (queue, dst, src) = (QUEUES.get(queue)?, BUFFERS.get(dst)?, BUFFERS.get(src)?);
        // Either may be on another device.
        let [dst, src] = [(&dst, to), (&src, from)]
            .map(|(buffer, offset)| super::buffer::range(buffer.view(), offset, size));
        Ok(queue.copy(dst?, src?)?)
    }

    "ferry_api_ferry_copy_with_size"
    fn copy_with_size(
        queue: Handle, dst: Handle, to: usize, src: Handle, from: usize, size: usize, filled: Handle,
    ) {
        let (queue, dst, src) = (QUEUES.get(queue)?, BUFFERS.get(dst)?, BUFFERS.get(src)?);
        let (dst, src) = (dst.range_on(&queue, to, size)?, src.range_on(&queue, from, size)?);
        Ok(queue.copy_filled(dst, src, (BUFFERS.get(filled)?.view().cast::<u64>(), from))?)
    }

    "ferry_api_ferry_fill"
    fn fill(queue: Handle, dst: Handle, offset: usize, size: usize, with: *const u8, len: usize) {
        let (queue, dst) = (QUEUES.get(queue)?, BUFFERS.get(dst)?);
        // SAFETY: the header's rules.
        let pattern = unsafe { pattern(with, len, &[("offset", offset)]) }?;
        Ok(queue.fill(dst.range_on(&queue, offset, size)?, pattern)?)
    }

    "ferry_api_ferry_read_rect"
    fn read_rect(
        queue: Handle, dst: *mut u8, to: LayoutIn, src: Handle, from: LayoutIn, region: RegionIn,
    ) {
        let (queue, src) = (QUEUES.get(queue)?, BUFFERS.get(src)?);
        src.require_host_access(true, false)?;
        // SAFETY: the header's rules.
        let dst = unsafe { Pointer::new(dst) }?;
        copy_box(&queue, (dst.onwards(), to), (src.on(&queue)?, from), region)
    }

    "ferry_api_ferry_write_rect"
    fn write_rect(
        queue: Handle, dst: Handle, to: LayoutIn, src: *const u8, from: LayoutIn, region: RegionIn,
    ) {
        let (queue, dst) = (QUEUES.get(queue)?, BUFFERS.get(dst)?);
        dst.require_host_access(false, true)?;
        // SAFETY: the header's rules.
        let src = unsafe { Pointer::new(src) }?;
        copy_box(&queue, (dst.on(&queue)?, to), (src.onwards(), from), region)
    }

    "ferry_api_ferry_copy_rect"
    fn copy_rect(
        queue: Handle, dst: Handle, to: LayoutIn, src: Handle, from: LayoutIn, region: RegionIn,
    ) {
        let (queue, dst, src) = (QUEUES.get(queue)?, BUFFERS.get(dst)?, BUFFERS.get(src)?);
        copy_box(&queue, (dst.view(), to), (src.view(), from), region)
    }

    "ferry_api_ferry_fill_rect"
    fn fill_rect(
        queue: Handle, dst: Handle, at: LayoutIn, region: RegionIn, with: *const u8, len: usize,
    ) {
        let (queue, dst) = (QUEUES.get(queue)?, BUFFERS.get(dst)?);
        // SAFETY: the header's rules.
        unsafe { fill_box(&queue, (dst.view(), at), region, (with, len)) }
    }
}
