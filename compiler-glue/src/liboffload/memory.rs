//! Allocations, copies, fills and page locks.

use std::sync::Arc;

use ferry_abi::liboffload::{AllocType, Code, MemInfo};
use ferry_host_rt::direct::{self, Buffer, Queue, Space, View};
use ferry_host_rt::{DeviceAddr, HostAddr};

use super::answer::{Answer, unknown};
use super::areas::{Area, Areas, Storage};
use super::arguments::{Handle, Out, Pointer};
use super::devices::{self, Listed, listed};
use super::failure::{Failure, Result, fail};
use super::{queues, session};

static ALLOCATIONS: Areas = Areas::new();

fn not_empty(size: usize) -> Result {
    if size == 0 { Err(fail(Code::INVALID_SIZE, "Size is 0")) } else { Ok(()) }
}

pub fn alloc(device: Handle, kind: AllocType, size: usize, out: Out<Pointer>) -> Result {
    not_empty(size)?;
    let owner = listed(device)?;
    out.fill("AllocationOut", || {
        let space = match kind {
            AllocType::HOST => Space::Host,
            AllocType::DEVICE => Space::Device,
            AllocType::MANAGED => Space::Shared,
            _ => return Err(fail(Code::INVALID_ENUMERATION, format_args!("Type is {kind}"))),
        };
        let buffer = Buffer::new(owner.real()?, space, size).map_err(|error| match error {
            direct::Error::Engine(error) => error.into(),
            _ => fail(Code::OUT_OF_RESOURCES, format_args!("no device has {size} bytes")),
        })?;
        let area = Arc::new(Area { owner, kind, storage: Storage::Allocation(buffer) });
        let start = Pointer(area.start());
        ALLOCATIONS.add(area);
        Ok(start)
    })
}

/// Never waits. The memory is given out again only when the work queued before has finished.
pub fn free(address: Pointer) -> Result {
    let area = ALLOCATIONS.remove(address.given("Address")?).ok_or_else(|| {
        let why = match ALLOCATIONS.holding(address.0) {
            Some(area) => format!("lies inside the allocation at {}", Pointer(area.start())),
            None => "did not come from olMemAlloc, or has been freed".into(),
        };
        fail(Code::INVALID_ARGUMENT, format_args!("{address} {why}"))
    })?;
    queues::keep_for_kernels(area.view());
    Ok(())
}

pub fn about(pointer: Pointer, property: MemInfo) -> Result<Answer> {
    let area = ALLOCATIONS.holding(pointer.given("Ptr")?).ok_or_else(|| {
        fail(Code::NOT_FOUND, format_args!("{pointer} lies in no live allocation of olMemAlloc"))
    })?;
    Ok(match property {
        MemInfo::DEVICE => area.owner.handle().into(),
        MemInfo::BASE => Answer::Word(area.start() as u64),
        MemInfo::SIZE => Answer::Word(area.view().len() as u64),
        MemInfo::TYPE => Answer::Number(area.kind.0),
        _ => return Err(unknown(property)),
    })
}

pub fn register(device: Handle, start: Pointer, size: usize, pinned: Out<Pointer>) -> Result {
    not_empty(size)?;
    let (listed, host) = (listed(device)?, HostAddr(start.given("Ptr")?));
    pinned
        .fill("PinnedPtr", || Ok(listed.locks.lock(listed.real()?, host, size).map(|()| start)?))
}

pub fn unregister(device: Handle, inside: Pointer) -> Result {
    let (listed, host) = (listed(device)?, HostAddr(inside.given("Ptr")?));
    Ok(listed.locks.unlock(listed.real()?, host)?)
}

pub fn close() -> Result {
    ALLOCATIONS.clear();
    let unlock = |one: &Listed| one.device.map_or(Ok(()), |device| one.locks.unlock_all(device));
    Ok(devices::all().iter().try_for_each(unlock)?)
}

/// A pointer, the device that the caller says it is on, and what is known to be there.
struct End {
    name: &'static str,
    address: usize,
    named: &'static Listed,
    area: Option<&'static Area>,
}

impl End {
    #[inline(always)]
    fn find(name: &'static str, pointer: Pointer, named: &'static Listed) -> Result<Self> {
        let address = pointer.given(name)?;
        let variable = || named.device.and_then(|_| named.variables.holding(address));
        Ok(Self { name, address, named, area: ALLOCATIONS.holding(address).or_else(variable) })
    }

    /// # Safety
    /// If liboffload did not give the memory out, it has `len` bytes while the view is in use.
    #[inline(always)]
    unsafe fn view(&self, len: usize) -> Result<View<'_, u8>> {
        let Some(area) = self.area else {
            // SAFETY: the caller's promise.
            return unsafe { self.view_of_unknown(len) };
        };
        let whole = area.view();
        let offset = self.address - whole.address().0 as usize;
        if area.kind == AllocType::DEVICE && !std::ptr::eq(area.owner, self.named) {
            let (owner, named) = (area.owner.real()?, self.named.device);
            let named = named.map_or("the host".into(), ToString::to_string);
            return Err(self.refuse(Code::INVALID_DEVICE, format!("is on {owner}, not {named}")));
        }
        whole.slice(offset..offset.saturating_add(len)).map_err(|_| {
            let left = whole.len() - offset;
            self.refuse(Code::INVALID_SIZE, format!("has {left} bytes behind it, not {len}"))
        })
    }

    /// A GPU's driver knows what other libraries have allocated, and checks for itself.
    #[inline(always)]
    unsafe fn view_of_unknown(&self, len: usize) -> Result<View<'_, u8>> {
        let Self { address, named, .. } = *self;
        if address.checked_add(len).is_none_or(|end| end > isize::MAX as usize) {
            return Err(self.refuse(Code::INVALID_SIZE, format!("cannot have {len} bytes")));
        }
        match named.device.filter(|_| !named.locks.holds(HostAddr(address), len)) {
            // SAFETY: the caller's promise.
            None => Ok(unsafe { View::of_host(address as *const u8, len) }),
            // SAFETY: as above.
            Some(device) if device.info().kind.is_gpu() || session::is_trusting() => Ok(unsafe {
                View::of_device(device, Space::Device, DeviceAddr(address as u64), len)
            }),
            Some(device) => Err(self.refuse(
                Code::INVALID_ARGUMENT,
                format!(
                    "is in no allocation or variable of {device}: it has been freed, or is the \
                     host's (if it is neither, set OFFLOAD_DISABLE_VALIDATION)"
                ),
            )),
        }
    }

    #[cold]
    fn refuse(&self, code: Code, why: String) -> Failure {
        fail(code, format_args!("{} ({}) {why}", self.name, Pointer(self.address)))
    }
}

/// # Safety
/// Memory that liboffload did not give out has `size` bytes until the copy has finished.
pub unsafe fn copy(
    queue: Handle,
    (to, dst): (Handle, Pointer),
    (from, src): (Handle, Pointer),
    size: usize,
) -> Result {
    let (to, from) = (listed(to)?, listed(from)?);
    let (dst, src) = (End::find("DstPtr", dst, to)?, End::find("SrcPtr", src, from)?);
    let line = queues::if_given(queue)?;
    if line.is_some() && to.device.or(from.device).is_none() {
        return Err(fail(Code::INVALID_ARGUMENT, "a copy from host to host takes no queue"));
    }
    // An empty range may start at the end of an allocation, where nothing would be found.
    if size == 0 {
        return Ok(());
    }
    // SAFETY: the caller's promise.
    let (dst, src) = unsafe { (dst.view(size)?, src.view(size)?) };
    match line {
        Some(line) => Ok(line.queue.copy(dst, src)?),
        None => Ok(direct::copy(dst, src)?),
    }
}

/// # Safety
/// The pattern has its size, and the rest is as for [`copy`].
pub unsafe fn fill(
    queue: Handle,
    start: Pointer,
    pattern_size: usize,
    pattern: Pointer,
    size: usize,
) -> Result {
    if pattern_size == 0 || !size.is_multiple_of(pattern_size) {
        let details = format_args!("PatternSize is {pattern_size}, which does not divide {size}");
        return Err(fail(Code::INVALID_SIZE, details));
    }
    let address = start.given("Ptr")?;
    // SAFETY: the caller's promise.
    let pattern = unsafe { pattern.bytes("PatternPtr", pattern_size) }?;
    let line = queues::if_given(queue)?;
    if size == 0 {
        return Ok(());
    }
    let fill = |named, queue: &Queue| {
        let end = End::find("Ptr", start, named)?;
        // SAFETY: as above.
        Ok(queue.fill(unsafe { end.view(size) }?, pattern)?)
    };
    if let Some(line) = line {
        return fill(line.owner, &line.queue);
    }
    let variable = || devices::all().iter().find_map(|one| one.variables.holding(address));
    let area = ALLOCATIONS.holding(address).or_else(variable).ok_or_else(|| {
        fail(Code::INVALID_ARGUMENT, format_args!("Ptr ({start}) is in no allocation or variable"))
    })?;
    area.owner.at_once(|queue| fill(area.owner, queue))
}
