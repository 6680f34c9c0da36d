//! The calls that print what the runtime knows.

use std::ffi::{CStr, c_char, c_int, c_void};

use ferry_host_rt::trace::{self, Topics};
use ferry_host_rt::{Bytes, Device, Item, MapFlags, Named};

use super::devices;
use super::items::Phase;
use super::profile::{self, Span};
use super::site::Site;

/// Introduces a construct, ahead of what the engine says about it. It lasts until the result drops.
#[must_use]
pub fn announce(
    device: &'static Device,
    site: Site,
    phase: Phase,
    kernel: Option<&CStr>,
    items: &[Item],
) -> Option<Span> {
    let construct = || match (phase, kernel) {
        (_, Some(name)) => format!("region {}", name.to_string_lossy()),
        (Phase::Enter, _) => "entering data".into(),
        (Phase::Exit, _) => "exiting data".into(),
        _ => "update".into(),
    };
    if trace::wants(Topics::all()) {
        trace::say(device, format_args!("{} at {site}", construct()));
        list_arguments(device, items);
    }
    profile::span(|| [construct(), format!("{site} on {device}")])
}

/// Whether each construct has to be shown once, and in full.
pub fn is_watching() -> bool {
    trace::wants(Topics::all()) || profile::is_on()
}

fn list_arguments(device: &Device, items: &[Item]) {
    for item in items.iter().filter(|_| trace::wants(Topics::ARGUMENTS)) {
        let flags = item.flags.difference(MapFlags::ACQUIRE | MapFlags::RELEASE | MapFlags::PARAM);
        let flags: Vec<String> = flags.iter_names().map(|(name, _)| name.to_lowercase()).collect();
        trace::say(device, format_args!("  {} [{}]", Named::of(item), flags.join(", ")));
    }
}

#[unsafe(export_name = "ferry_openmp___tgt_set_info_flag")]
pub extern "C" fn set_info_flag(mask: u32) {
    trace::set(Topics::from_bits_truncate(mask));
}

#[unsafe(export_name = "ferry_openmp___tgt_print_device_info")]
pub extern "C" fn print_device_info(number: i64) -> c_int {
    devices::routine("__tgt_print_device_info", 0, || {
        let Some(device) = devices::numbered(number)? else { return Ok(0) };
        let info = device.info();
        trace::say(
            device,
            format_args!("{}, {}, {}, {}", info.name, info.arch, Bytes(info.memory), info.uid),
        );
        Ok(1)
    })
}

#[unsafe(export_name = "ferry_openmp_ompx_dump_mapping_tables")]
pub extern "C" fn dump_mapping_tables() {
    devices::all().iter().for_each(|device| trace::print_table(device, &device.mappings()));
}

/// icx announces each construct's position here. It also passes it to the construct itself.
#[unsafe(export_name = "ferry_openmp___tgt_push_code_location")]
pub extern "C" fn push_code_location(_text: *const c_char, _function: *const c_void) {}
