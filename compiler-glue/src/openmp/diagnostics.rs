//! The calls that print what the runtime knows.

use std::ffi::{c_char, c_int, c_void};

use ferry_host_rt::Bytes;
use ferry_host_rt::trace::{self, Topics};

use super::devices;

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
