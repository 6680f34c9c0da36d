//! A stream of the driver's, for work that nobody waits for at once.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ferry_abi::transfer::{Move, Rect};
use parking_lot::Mutex;

use super::callback::{self, host_copy};
use super::calls::{EVENT_TIMED, EVENT_UNTIMED};
use super::clock::Anchor;
use super::device::Gpu;
use super::failure::{Failure, call, fetch};
use super::kernel::GpuKernel;
use super::objects::{Buffer, Event, RawStream};
use super::sweep::{INLINE_PATTERN, Sweep};
use crate::backend::{Convention, Direction, HostFunction, Launch, Mark, Operation, Stream};
use crate::{DeviceError, output};

/// Both drivers refuse a larger one.
const MAX_PITCH: u64 = i32::MAX as u64 - 1;

pub struct GpuStream {
    raw: Arc<RawStream>,
    gpu: Arc<Gpu>,
    may_have_printed: AtomicBool,
    /// Locked through a copy, whose parts take turns in it.
    bounce: Mutex<Option<Buffer>>,
    has_panicked: Arc<AtomicBool>,
}

impl GpuStream {
    pub fn new(gpu: Arc<Gpu>) -> Result<Self, Failure> {
        gpu.context.enter()?;
        // Loading it later could wait for this very stream.
        gpu.mover();
        Ok(Self {
            raw: RawStream::new(gpu.context)?.into(),
            gpu,
            may_have_printed: false.into(),
            bounce: Mutex::default(),
            has_panicked: Arc::default(),
        })
    }

    unsafe fn copy(&self, rect: Rect, way: Direction) -> Result<(), DeviceError> {
        let host = if way == Direction::Upload { rect.plane.src } else { rect.plane.dst };
        // SAFETY: the caller of `submit` keeps the memory alive until the copy has run.
        unsafe {
            let is_pinned = || fetch!((self.gpu.context.driver).pinned_flags(host)).is_ok();
            match way {
                Direction::Outside => self.call_back(host_copy(rect, None)),
                // Copy engines are slow on short rows, and within a GPU refuse some pitches.
                Direction::Within if !is_one_row(&rect) && self.gpu.mover().is_some() => {
                    return self.sweep(&Sweep::copy(rect));
                }
                Direction::Upload | Direction::Download
                    if callback::any_is_pending() && !is_pinned() =>
                {
                    self.bounce(rect, way, None)
                }
                _ => self.copy_box(rect, way),
            }?;
        }
        Ok(())
    }

    /// `kept` is the source, unless the caller of `submit` keeps that.
    unsafe fn bounce(
        &self,
        rect: Rect,
        way: Direction,
        kept: Option<Arc<[u8]>>,
    ) -> Result<(), Failure> {
        let mut own = self.bounce.lock();
        let buffer = own.take().map_or_else(|| self.gpu.bounces.take(self.gpu.context), Ok)?;
        let buffer = own.insert(buffer);
        // SAFETY: the parts lie in the caller's boxes, and take turns in the buffer.
        unsafe {
            let by_host = |rect| self.call_back(host_copy(rect, kept.clone()));
            for [way_in, way_out] in callback::through(buffer.addr, rect) {
                if way == Direction::Upload {
                    by_host(way_in).and_then(|()| self.copy_box(way_out, way))?;
                } else {
                    self.copy_box(way_in, way).and_then(|()| by_host(way_out))?;
                }
            }
        }
        Ok(())
    }

    /// One call, unless the pitches are of a kind that a driver cannot be told.
    unsafe fn copy_box(&self, mut rect: Rect, way: Direction) -> Result<(), Failure> {
        let Move { dst, src, len, rows, dst_pitch, src_pitch } = rect.plane;
        let (slices, slice_pitches) = (rect.slices, [rect.dst_slice_pitch, rect.src_slice_pitch]);
        let is_stack = |(pitch, slice): (u64, u64)| slice % pitch == 0 && slice / pitch >= rows;
        // SAFETY: each part lies in the caller's boxes.
        unsafe {
            if rows == 1 && slices > 1 {
                let [dst_pitch, src_pitch] = slice_pitches;
                let plane = Move { rows: slices, dst_pitch, src_pitch, ..rect.plane };
                return self.copy_box(Rect { plane, slices: 1, ..rect }, way);
            }
            let is_flat = [dst_pitch, src_pitch].iter().all(|it| (len..=MAX_PITCH).contains(it));
            if slices == 1 && (rows == 1 || !is_flat) {
                let copy = |row| self.raw.copy(dst + row * dst_pitch, src + row * src_pitch, len);
                return (0..rows).try_for_each(copy);
            }
            if slices == 1 {
                (rect.dst_slice_pitch, rect.src_slice_pitch) = (rows * dst_pitch, rows * src_pitch);
            } else if !is_flat
                || ![dst_pitch, src_pitch].into_iter().zip(slice_pitches).all(is_stack)
            {
                let copy = |plane| self.copy_box(Rect { plane, slices: 1, ..rect }, way);
                return rect.planes().try_for_each(copy);
            }
            self.gpu.context.driver.vendor.copy_box(&rect, way, self.raw.raw)
        }
    }

    unsafe fn fill(&self, rect: Rect, pattern: &[u8]) -> Result<(), DeviceError> {
        let (driver, stream) = (self.gpu.context.driver, self.raw.raw);
        let (dst, len) = (rect.plane.dst, rect.plane.len as usize);
        let is_one_row = is_one_row(&rect);
        // SAFETY: the caller of `submit` vouches for the box. A long pattern's copy is kept.
        unsafe {
            match *pattern {
                [byte] if is_one_row => Ok(call!(driver.set_bytes(dst, byte as _, len, stream))?),
                [a, b, c, d] if is_one_row && dst.is_multiple_of(4) => {
                    let word = u32::from_ne_bytes([a, b, c, d]);
                    Ok(call!(driver.set_words(dst, word, len / 4, stream))?)
                }
                _ => {
                    if pattern.len() > INLINE_PATTERN {
                        let kept = Arc::<[u8]>::from(pattern);
                        let first = Rect::contiguous(dst, kept.as_ptr() as u64, kept.len() as u64);
                        self.bounce(first, Direction::Upload, Some(kept))?;
                    }
                    self.sweep(&Sweep::fill(rect, pattern))
                }
            }
        }
    }

    unsafe fn sweep(&self, sweep: &Sweep) -> Result<(), DeviceError> {
        // SAFETY: the caller of `submit` vouches for the memory.
        Ok(unsafe { self.gpu.required_mover()?.sweep(&self.raw, sweep) }?)
    }

    unsafe fn launch(&self, launch: &Launch<'_>, args: &[u64]) -> Result<(), DeviceError> {
        let kernel = GpuKernel::of(launch);
        if kernel.may_print {
            self.may_have_printed.store(true, Ordering::Relaxed);
        }
        // SAFETY: the caller of `submit` vouches for the kernel and its arguments.
        let start = |words| unsafe { kernel.launch(&self.gpu, &self.raw, launch, words) };
        match launch.convention {
            Convention::LaunchEnvironment if kernel.reduction_bytes().is_some() => {
                // Only a lane has the buffer that a reduction needs.
                self.raw.synchronize()?;
                self.gpu.lend(|queue| {
                    // SAFETY: as above.
                    unsafe { queue.launch(launch, args) }.and_then(|()| queue.wait())
                })
            }
            Convention::LaunchEnvironment => start(&[&[u64::MAX], args].concat()),
            _ => start(args),
        }
    }

    fn call_back(&self, function: HostFunction) -> Result<(), Failure> {
        callback::queue(&self.raw, self.has_panicked.clone(), function)
    }
}

fn is_one_row(rect: &Rect) -> bool {
    rect.plane.rows == 1 && rect.slices == 1
}

impl Drop for GpuStream {
    fn drop(&mut self) {
        if let Some(buffer) = self.bounce.get_mut().take() {
            self.gpu.bounces.give_back(buffer, self.raw.clone());
        }
    }
}

impl Stream for GpuStream {
    unsafe fn submit(&self, operation: &Operation<'_>) -> Result<(), DeviceError> {
        self.gpu.context.enter()?;
        // SAFETY: the caller's promise.
        unsafe {
            match *operation {
                Operation::Launch(ref launch, args) => self.launch(launch, args),
                Operation::Copy(rect, way) => self.copy(rect, way),
                Operation::Fill(rect, pattern) => self.fill(rect, pattern),
                Operation::CopyUpTo { dst, src, len, size, skip } => self
                    .sweep(&Sweep::copy_up_to(Rect::contiguous(dst.0, src.0, len), size.0, skip)),
            }
        }
    }

    fn call(&self, function: HostFunction) -> Result<(), DeviceError> {
        self.gpu.context.enter()?;
        Ok(self.call_back(function)?)
    }

    fn mark(&self, timed: bool) -> Result<Arc<dyn Mark>, DeviceError> {
        let context = self.gpu.context;
        context.enter()?;
        let anchor = timed.then(|| self.gpu.clock.anchor(context, false)).transpose()?;
        let event = Event::new(context, if timed { EVENT_TIMED } else { EVENT_UNTIMED })?;
        event.record(&self.raw)?;
        Ok(Arc::new(GpuMark { event, anchor }))
    }

    fn follow(&self, mark: Arc<dyn Mark>) -> Result<(), DeviceError> {
        let driver = self.gpu.context.driver;
        let own = (&*mark as &dyn Any).downcast_ref::<GpuMark>();
        let Some(own) = own.filter(|own| std::ptr::eq(own.event.context.driver, driver)) else {
            // A wait in a callback would hold up every stream's callbacks, and so perhaps itself.
            return mark.wait();
        };
        self.gpu.context.enter()?;
        // SAFETY: both handles are alive, and the driver notes the event's place during the call.
        Ok(unsafe { call!(driver.follow(self.raw.raw, own.event.raw, 0)) }?)
    }

    fn is_idle(&self) -> Result<bool, DeviceError> {
        self.gpu.context.enter()?;
        Ok(self.raw.is_idle()?)
    }

    fn wait(&self) -> Result<(), DeviceError> {
        self.gpu.context.enter()?;
        self.raw.synchronize()?;
        if self.may_have_printed.load(Ordering::Relaxed) {
            // The driver prints through the C library, which may buffer.
            output::flush_host();
        }
        if self.has_panicked.swap(false, Ordering::Relaxed) {
            return Err(DeviceError::Failed("a host function of the queue panicked".into()));
        }
        Ok(())
    }
}

struct GpuMark {
    event: Event,
    anchor: Option<Arc<Anchor>>,
}

impl Mark for GpuMark {
    fn is_reached(&self) -> Result<bool, DeviceError> {
        self.event.context.enter()?;
        Ok(self.event.is_reached()?)
    }

    fn wait(&self) -> Result<(), DeviceError> {
        self.event.context.enter()?;
        Ok(self.event.synchronize()?)
    }

    fn nanos(&self) -> Result<Option<u64>, DeviceError> {
        self.event.context.enter()?;
        Ok(self.anchor.as_ref().map(|anchor| anchor.time_of(&self.event)).transpose()?)
    }
}
