//! Platforms and devices. Their handles are addresses in tables that last as long as the process.

use std::sync::OnceLock;

use ferry_abi::liboffload::{
    Code, DeviceInfo, DeviceType, FP_IEEE_WITH_FMA, PlatformBackend, PlatformInfo,
};
use ferry_host_rt::backend::Properties;
use ferry_host_rt::direct::Queue;
use ferry_host_rt::{Device, DeviceKind, calls};
use parking_lot::Mutex;

use super::answer::{Answer, unknown};
use super::areas::Areas;
use super::arguments::{Callback, Handle, Pointer, Visitor};
use super::failure::{Result, fail};
use super::processor::PROCESSOR;
use crate::locks::Locks;

const VERSION: &str = concat!("Ferry ", env!("CARGO_PKG_VERSION"));

struct Platform {
    /// `None` for the host's.
    kind: Option<DeviceKind>,
    name: &'static str,
    vendor: &'static str,
    backend: PlatformBackend,
}

static PLATFORMS: [Platform; 5] = {
    use PlatformBackend as Backend;
    const fn platform(
        kind: Option<DeviceKind>,
        name: &'static str,
        vendor: &'static str,
        backend: Backend,
    ) -> Platform {
        Platform { kind, name, vendor, backend }
    }
    // Clients pass over the backend `HOST`, so the CPU devices cannot have it.
    [
        platform(Some(DeviceKind::Emu), "Ferry emulated coprocessor", "Ferry", Backend::UNKNOWN),
        platform(Some(DeviceKind::Host), "Ferry in-process device", "Ferry", Backend::UNKNOWN),
        platform(Some(DeviceKind::Cuda), "CUDA", "NVIDIA", Backend::CUDA),
        platform(Some(DeviceKind::Hip), "AMDGPU", "AMD", Backend::AMDGPU),
        platform(None, "Host", "Ferry", Backend::HOST),
    ]
};

/// A device as liboffload lists it.
pub struct Listed {
    /// `None` for the last, which only names the host's side of a copy.
    pub device: Option<&'static Device>,
    properties: Properties,
    /// Two coprocessors can have variables at one address, so each device has its own list.
    pub variables: Areas,
    pub locks: Locks,
    /// The queues of calls that came without one.
    spare_queues: Mutex<Vec<Queue>>,
}

static LISTED: OnceLock<Vec<Listed>> = OnceLock::new();

pub fn all() -> &'static [Listed] {
    LISTED.get().map_or(&[], Vec::as_slice)
}

/// Makes the list. No device starts before it is used.
pub fn find() -> Result {
    let listed = |device, properties| {
        let (variables, locks, spare_queues) = Default::default();
        Listed { device, properties, variables, locks, spare_queues }
    };
    if LISTED.get().is_none() {
        let devices = ferry_host_rt::direct_devices()?.iter();
        let real = devices.map(|device| Ok(listed(Some(device), device.properties()?)));
        let _ =
            LISTED.set(real.chain([Ok(listed(None, host_properties()))]).collect::<Result<_>>()?);
    }
    Ok(())
}

fn host_properties() -> Properties {
    Properties {
        vendor: "Ferry".into(),
        driver_version: VERSION.into(),
        compute_units: 1,
        max_group_items: 1,
        max_group_size: [1; 3],
        max_groups: [u32::MAX; 3],
        ..Properties::default()
    }
}

fn entry_at<T>(table: &[T], address: usize) -> Option<&T> {
    let offset = address.wrapping_sub(table.as_ptr() as usize);
    table.get(offset / size_of::<T>()).filter(|_| offset.is_multiple_of(size_of::<T>()))
}

fn platform(handle: Handle) -> Result<&'static Platform> {
    handle.resolve("platform", Code::INVALID_PLATFORM, |at| entry_at(&PLATFORMS, at as usize))
}

pub fn listed(handle: Handle) -> Result<&'static Listed> {
    handle.resolve("device", Code::INVALID_DEVICE, |at| entry_at(all(), at as usize))
}

impl Listed {
    pub fn handle(&self) -> Handle {
        Handle::of(self)
    }

    /// The device, unless this is the host.
    pub fn real(&self) -> Result<&'static Device> {
        let details = "the host device only names the host's side of a copy; choose another";
        self.device.ok_or_else(|| fail(Code::INVALID_DEVICE, details))
    }

    /// Lends `submit` a queue, and waits for what it submits.
    pub fn at_once(&self, submit: impl FnOnce(&Queue) -> Result) -> Result {
        let spare = self.spare_queues.lock().pop();
        let queue = match spare {
            Some(queue) => queue,
            None => Queue::new(self.real()?)?,
        };
        let outcome = submit(&queue).and_then(|()| Ok(queue.finish()?));
        self.spare_queues.lock().push(queue);
        outcome
    }
}

pub fn visit(visitor: Callback<Visitor>, data: Pointer) -> Result {
    let visitor = visitor.get()?;
    // SAFETY: the header's contract for the callback.
    let _ = all().iter().all(|one| unsafe { visitor(one.handle(), data) });
    Ok(())
}

pub fn register_handler(handle: Handle, handler: Callback<calls::Callback>) -> Result {
    let (platform, handler) = (platform(handle)?, handler.get()?);
    // The host's platform runs no kernels, so nothing could call.
    platform.kind.inspect(|_| calls::register_callback(handler));
    Ok(())
}

pub fn about_platform(handle: Handle, property: PlatformInfo) -> Result<Answer> {
    let platform = platform(handle)?;
    Ok(match property {
        PlatformInfo::NAME => Answer::Text(platform.name),
        PlatformInfo::VENDOR_NAME => Answer::Text(platform.vendor),
        // That of the interface, as in LLVM.
        PlatformInfo::VERSION => Answer::Text("v0.0.1"),
        PlatformInfo::BACKEND => Answer::Number(platform.backend.0),
        _ => return Err(unknown(property)),
    })
}

pub fn about(handle: Handle, property: DeviceInfo) -> Result<Answer> {
    use Answer::{Number, Text, Triple, Word};
    use DeviceInfo as Info;
    let Listed { device, properties, .. } = listed(handle)?;
    let info = device.map(Device::info);
    let kind = info.map(|info| info.kind);
    let items =
        |axis: usize| properties.max_groups[axis].saturating_mul(properties.max_group_size[axis]);
    let is_cpu = !kind.is_some_and(DeviceKind::is_gpu);
    Ok(match property {
        Info::TYPE => Number(match kind {
            None => DeviceType::HOST.0,
            Some(_) if is_cpu => DeviceType::CPU.0,
            Some(_) => DeviceType::GPU.0,
        }),
        Info::PLATFORM => {
            PLATFORMS.iter().find(|one| one.kind == kind).map_or(Handle::NULL, Handle::of).into()
        }
        Info::NAME | Info::PRODUCT_NAME => {
            Text(info.map_or("Virtual Host Device", |info| &info.name))
        }
        Info::UID => Text(info.map_or("HOST", |info| &info.uid)),
        Info::VENDOR => Text(&properties.vendor),
        Info::DRIVER_VERSION => Text(&properties.driver_version),
        Info::MAX_WORK_GROUP_SIZE => Number(properties.max_group_items),
        Info::MAX_WORK_GROUP_SIZE_PER_DIMENSION => Triple(properties.max_group_size),
        Info::MAX_WORK_SIZE => Number(items(0)),
        Info::MAX_WORK_SIZE_PER_DIMENSION => Triple(std::array::from_fn(items)),
        Info::VENDOR_ID if is_cpu => Number(PROCESSOR.vendor_id),
        Info::VENDOR_ID => Number(properties.vendor_id),
        Info::NUM_COMPUTE_UNITS => Number(properties.compute_units),
        // Only root can read the memory's clock, and clients take zero for a fault.
        Info::MAX_CLOCK_FREQUENCY | Info::MEMORY_CLOCK_RATE if is_cpu => {
            Number(PROCESSOR.clock_mhz)
        }
        Info::MAX_CLOCK_FREQUENCY => Number(properties.clock_mhz),
        Info::MEMORY_CLOCK_RATE => Number(properties.memory_clock_mhz),
        Info::ADDRESS_BITS => Number(u64::BITS),
        Info::MAX_MEM_ALLOC_SIZE | Info::GLOBAL_MEM_SIZE => Word(info.map_or(0, |one| one.memory)),
        Info::WORK_GROUP_LOCAL_MEM_SIZE => Word(properties.max_shared_bytes.into()),
        Info::SINGLE_FP_CONFIG | Info::DOUBLE_FP_CONFIG => Number(FP_IEEE_WITH_FMA),
        Info::HALF_FP_CONFIG | Info::NATIVE_VECTOR_WIDTH_HALF => Number(0),
        // Each item of a grid is scalar code.
        Info::NATIVE_VECTOR_WIDTH_CHAR
        | Info::NATIVE_VECTOR_WIDTH_SHORT
        | Info::NATIVE_VECTOR_WIDTH_INT
        | Info::NATIVE_VECTOR_WIDTH_LONG
        | Info::NATIVE_VECTOR_WIDTH_FLOAT
        | Info::NATIVE_VECTOR_WIDTH_DOUBLE => Number(1),
        _ => return Err(unknown(property)),
    })
}
