//! Devices. A handle is the address of the engine's own.

use std::ffi::{CString, c_char, c_uint};
use std::sync::OnceLock;

use ferry_host_rt::{Device, direct};

use super::status::{Out, Result, Status, c_string, give, given};
use crate::handles::Handle;

#[repr(C)]
struct Info {
    kind: *const c_char,
    name: *const c_char,
    arch: *const c_char,
    memory: u64,
    compute_units: u32,
    max_group_items: u32,
    max_group_size: [u32; 3],
    max_groups: [u32; 3],
    max_shared_bytes: u32,
}

fn all() -> Result<&'static [Device]> {
    ferry_host_rt::direct_devices().map_err(|error| Status::DeviceNotFound.because(error))
}

fn index_of(handle: Handle) -> Result<usize> {
    let refuse = || format!("{handle:p} is no device; get one from ferry_device_get");
    let index = all()?.iter().position(|device| std::ptr::addr_eq(device, handle));
    index.ok_or_else(|| Status::InvalidDevice.because(refuse()))
}

pub fn device(handle: Handle) -> Result<&'static Device> {
    Ok(&all()?[index_of(handle)?])
}

fn describe(handle: Handle) -> Result<Info> {
    static NAMES: OnceLock<Vec<[CString; 3]>> = OnceLock::new();
    let names_of = |device: &Device| {
        let info = device.info();
        [&info.kind.to_string(), &info.name, &info.arch].map(|text| c_string(text))
    };
    let (devices, index) = (all()?, index_of(handle)?);
    let [kind, name, arch] = &NAMES.get_or_init(|| devices.iter().map(names_of).collect())[index];
    let properties = devices[index].properties().map_err(direct::Error::from)?;
    Ok(Info {
        kind: kind.as_ptr(),
        name: name.as_ptr(),
        arch: arch.as_ptr(),
        memory: devices[index].info().memory,
        compute_units: properties.compute_units,
        max_group_items: properties.max_group_items,
        max_group_size: properties.max_group_size,
        max_groups: properties.max_groups,
        max_shared_bytes: properties.max_shared_bytes,
    })
}

entry_points! {
    "ferry_api_ferry_device_count" fn device_count(out: Out<c_uint>) {
        give(out, || Ok(all()?.len() as c_uint))
    }

    "ferry_api_ferry_device_get" fn device_get(index: c_uint, out: Out<*const Device>) {
        let devices = all()?;
        let refuse = || format!("there is no device {index}; there are {}", devices.len());
        let found = devices.get(index as usize);
        give(out, || Ok(found.ok_or_else(|| Status::DeviceNotFound.because(refuse()))?))
    }

    "ferry_api_ferry_device_describe" fn device_describe(handle: Handle, out: Out<Info>) {
        give(out, || describe(handle))
    }

    "ferry_api_ferry_device_timestamps"
    fn device_timestamps(handle: Handle, on_device: Out<u64>, on_host: Out<u64>) {
        let device = device(handle)?;
        let (on_device, on_host) = given(on_device.zip(on_host), "a place for a time")?;
        let now = direct::timestamps(device)?;
        on_device.write(now.device);
        on_host.write(now.host);
        Ok(())
    }
}
