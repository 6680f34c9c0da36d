//! NVIDIA GPUs, through the driver API.

mod device;
mod driver;
mod geometry;
mod kernel;
mod module;
mod mover;
mod queue;
mod reduction;

use std::ffi::CStr;

use self::driver::sys::{CUdevice, CUdevice_attribute as Attribute};
use self::driver::{attribute, call, fetch};
use super::{Adapter, Backend, DeviceInfo, Place};
use crate::{DeviceError, DeviceKind, Image, Target};

/// Initialises the driver ahead of its use. [`adapters`] reports a failure.
pub fn open_driver() {
    let _ = driver::open();
}

/// The machine's GPUs, or the reason why there is none. No context is made.
pub fn adapters() -> Result<Vec<Box<dyn Adapter>>, String> {
    driver::open()?;
    let found = || -> Result<Vec<Box<dyn Adapter>>, DeviceError> {
        // SAFETY: the driver is open, and the call only writes its result.
        let count = unsafe { fetch!(cuDeviceGetCount()) }?;
        (0..count).map(|ordinal| Ok(Box::new(Card::describe(ordinal)?) as _)).collect()
    };
    match found() {
        Ok(cards) if cards.is_empty() => Err("the NVIDIA driver reports no GPU".into()),
        cards => cards.map_err(|error| error.to_string()),
    }
}

struct Card {
    handle: CUdevice,
    sm: u32,
    info: DeviceInfo,
}

impl Card {
    fn describe(ordinal: i32) -> Result<Self, DeviceError> {
        let mut name = [0u8; 256];
        // SAFETY: each call only writes its result, and `name` is longer than the length given.
        let (handle, memory, uuid) = unsafe {
            let handle = fetch!(cuDeviceGet(ordinal))?;
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, handle))?;
            (handle, fetch!(cuDeviceTotalMem_v2(handle))?, fetch!(cuDeviceGetUuid_v2(handle))?)
        };
        let ask = |which| attribute(handle, which);
        let sm = 10 * ask(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + ask(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let info = DeviceInfo {
            kind: DeviceKind::Cuda,
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
            arch: Target::Cuda(sm).to_string(),
            memory: memory as u64,
            uid: uid(uuid.bytes.map(|byte| byte as u8)),
            shares_host_memory: ask(Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS)? != 0,
        };
        Ok(Self { handle, sm, info })
    }
}

impl Adapter for Card {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn accepts(&self, image: &Image) -> bool {
        Target::Cuda(self.sm).runs(image.target())
    }

    fn start(&self, place: Place) -> Result<Box<dyn Backend>, DeviceError> {
        Ok(Box::new(device::Gpu::start(self.handle, place)?))
    }
}

/// As `nvidia-smi -L` prints it.
fn uid(uuid: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid));
    format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uid_has_the_drivers_form() {
        let uuid = std::array::from_fn(|index| index as u8);
        assert_eq!(uid(uuid), "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f");
    }
}
