//! The calls behind `llvm-omp-kernel-replay`.

use std::ffi::{c_int, c_void};

use ferry_abi::openmp::Ident;
use ferry_host_rt::backend::{Convention, Launch, Shape};
use ferry_host_rt::observe::{Kind, Origin};
use ferry_host_rt::{Device, Error, HostAddr, record};

use super::devices;
use super::site::Site;

const DONE: c_int = 0;
const FAILED: c_int = -1;

fn device(number: i64) -> Result<&'static Device, Error> {
    devices::of_construct(number)?.ok_or(Error::Other("it needs a device, not the host".into()))
}

#[unsafe(export_name = "ferry_openmp___tgt_activate_record_replay")]
pub extern "C" fn activate(
    number: i64,
    size: u64,
    address: u64,
    records: bool,
    saves_output: bool,
    offset: Option<&mut u64>,
) -> c_int {
    devices::routine("__tgt_activate_record_replay", FAILED, || {
        *offset.unwrap_or(&mut 0) =
            record::activate(device(number)?, size, address, records, saves_output)?;
        Ok(DONE)
    })
}

/// # Safety
/// `memory` has `size` bytes, and both arrays `count` words, whose sums are the kernel's arguments.
#[unsafe(export_name = "ferry_openmp___tgt_target_kernel_replay")]
pub unsafe extern "C" fn replay(
    ident: *const Ident,
    number: i64,
    id: *const c_void,
    memory: *const u8,
    size: i64,
    bases: *const u64,
    offsets: *const u64,
    count: i32,
    teams: i32,
    threads: i32,
    trip_count: u64,
) -> c_int {
    devices::routine("__tgt_target_kernel_replay", FAILED, || {
        if size > 0 && memory.is_null() || count > 0 && (bases.is_null() || offsets.is_null()) {
            return Err(Error::Other("the memory, the arguments or their offsets are null".into()));
        }
        let device = device(number)?;
        let region = device.region(HostAddr::of(id))?;
        let [teams, threads] = [teams, threads].map(|size| [size.max(0) as u32, 0, 0]);
        let shape = Shape { teams: Some(teams), threads, trip_count, ..Shape::default() };
        // The recorded arguments start with the hidden one.
        let launch = Launch { kernel: &*region.kernel, shape, convention: Convention::Plain };
        // SAFETY: the caller's promise.
        unsafe {
            let origin =
                Origin { kernel: Some(&region.name), ..Site::new(ident).origin(Kind::Region) };
            let sum = |index: usize| (*bases.add(index)).wrapping_add(*offsets.add(index));
            let args: Vec<u64> = (0..count.max(0) as usize).map(sum).collect();
            let contents =
                if size > 0 { std::slice::from_raw_parts(memory, size as usize) } else { &[] };
            record::replay_kernel(device, &origin, launch, &args, contents).map(|()| DONE)
        }
    })
}
