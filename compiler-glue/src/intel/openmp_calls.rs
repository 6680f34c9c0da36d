//! The OpenMP routines that are not about memory. Both libraries have the `omp_*_target` ones.

use std::ffi::c_int;
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};

use ferry_abi::intel::{IN, ItemType, OUT, TARGET_MIC, VarDesc};
use ferry_target_rt::intel::openmp::{REGION, Request, Routine, is_on_a_device};

use super::failure::{Result, or_exit};
use super::{exports, settings};

/// Negative until the program sets it.
static DEFAULT_DEVICE: AtomicI32 = AtomicI32::new(-1);

pub fn default_device() -> Result<c_int> {
    match DEFAULT_DEVICE.load(Relaxed) {
        ..0 => {
            let count = || super::target::all().map_or(0, <[_]>::len);
            let by_rank = || ferry_host_rt::rank::default_device(count) as u32;
            Ok(settings::get()?.default_device.unwrap_or_else(by_rank) as c_int)
        }
        device => Ok(device),
    }
}

#[unsafe(export_name = "ferry_michost_omp_set_default_device")]
extern "C" fn set_default_device(device: c_int) {
    if device >= 0 {
        DEFAULT_DEVICE.store(device, Relaxed);
    }
}

#[unsafe(export_name = "ferry_michost_omp_get_default_device")]
extern "C" fn get_default_device() -> c_int {
    or_exit("omp_get_default_device", default_device)
}

#[unsafe(export_name = "ferry_michost_omp_get_num_devices")]
extern "C" fn get_num_devices() -> c_int {
    exports::number_of_devices()
}

/// A region cannot offload, so there any number means its own device.
fn on_device(device: c_int, routine: Routine, values: [c_int; 2]) -> [c_int; 2] {
    let mut request = Request { routine, values };
    if is_on_a_device() {
        request.serve();
        return request.values;
    }
    let item = VarDesc {
        r#type: ItemType::Data as u8 * 0x11,
        direction: IN | OUT,
        size: size_of::<Request>() as i64,
        count: 1,
        ptr: (&raw mut request).cast(),
        ..VarDesc::default()
    };
    // SAFETY: the item describes the request. A mandatory acquire never returns null.
    unsafe {
        let offload = exports::acquire(TARGET_MIC, device, 0, null_mut(), null(), 0);
        exports::offload1(offload, REGION.as_ptr(), 0, 1, &item, null(), 0, null(), null());
    }
    request.values
}

macro_rules! wrappers {
    ($($host:literal $target:literal $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? = |$device:pat_param| $body:expr;)*) => {$(
        #[unsafe(export_name = $host)]
        extern "C" fn $name(_kind: c_int, $device: c_int $(, $argument: $type)*) $(-> $result)? {
            $body
        }
        const _: () = {
            #[unsafe(export_name = $target)]
            extern "C" fn on_target(kind: c_int, device: c_int $(, $argument: $type)*) $(-> $result)? {
                $name(kind, device $(, $argument)*)
            }
        };
    )*};
}

wrappers! {
    "ferry_michost_omp_set_num_threads_target" "ferry_mictarget_omp_set_num_threads_target"
    set_num_threads(threads: c_int) =
        |device| _ = on_device(device, Routine::SetNumThreads, [threads, 0]);
    "ferry_michost_omp_set_dynamic_target" "ferry_mictarget_omp_set_dynamic_target"
    set_dynamic(is_on: c_int) =
        |device| _ = on_device(device, Routine::SetDynamic, [is_on, 0]);
    "ferry_michost_omp_set_nested_target" "ferry_mictarget_omp_set_nested_target"
    set_nested(is_on: c_int) =
        |device| _ = on_device(device, Routine::SetNested, [is_on, 0]);
    "ferry_michost_omp_set_schedule_target" "ferry_mictarget_omp_set_schedule_target"
    set_schedule(schedule: c_int, chunk: c_int) =
        |device| _ = on_device(device, Routine::SetSchedule, [schedule, chunk]);
    "ferry_michost_omp_get_max_threads_target" "ferry_mictarget_omp_get_max_threads_target"
    get_max_threads() -> c_int =
        |device| on_device(device, Routine::GetMaxThreads, [0; 2])[0];
    "ferry_michost_omp_get_num_procs_target" "ferry_mictarget_omp_get_num_procs_target"
    get_num_procs() -> c_int =
        |device| on_device(device, Routine::GetNumProcs, [0; 2])[0];
    "ferry_michost_omp_get_dynamic_target" "ferry_mictarget_omp_get_dynamic_target"
    get_dynamic() -> c_int =
        |device| on_device(device, Routine::GetDynamic, [0; 2])[0];
    "ferry_michost_omp_get_nested_target" "ferry_mictarget_omp_get_nested_target"
    get_nested() -> c_int =
        |device| on_device(device, Routine::GetNested, [0; 2])[0];
    "ferry_michost_omp_get_schedule_target" "ferry_mictarget_omp_get_schedule_target"
    get_schedule(schedule: &mut c_int, chunk: &mut c_int) =
        |device| [*schedule, *chunk] = on_device(device, Routine::GetSchedule, [0; 2]);

    // A lock lives in the host's memory, so a device would only ever see a copy of it.
    "ferry_michost_omp_init_lock_target" "ferry_mictarget_omp_init_lock_target"
    init_lock(lock: &AtomicU32) = |_| lock.store(0, Release);
    "ferry_michost_omp_destroy_lock_target" "ferry_mictarget_omp_destroy_lock_target"
    destroy_lock(_lock: &AtomicU32) = |_| ();
    "ferry_michost_omp_set_lock_target" "ferry_mictarget_omp_set_lock_target"
    set_lock(lock: &AtomicU32) =
        |_| until(|| lock.swap(1, Acquire) == 0);
    "ferry_michost_omp_unset_lock_target" "ferry_mictarget_omp_unset_lock_target"
    unset_lock(lock: &AtomicU32) = |_| lock.store(0, Release);
    "ferry_michost_omp_test_lock_target" "ferry_mictarget_omp_test_lock_target"
    test_lock(lock: &AtomicU32) -> c_int =
        |_| (lock.swap(1, Acquire) == 0).into();
    "ferry_michost_omp_init_nest_lock_target" "ferry_mictarget_omp_init_nest_lock_target"
    init_nest_lock(lock: &mut NestLock) =
        |_| *lock = NestLock::default();
    "ferry_michost_omp_destroy_nest_lock_target" "ferry_mictarget_omp_destroy_nest_lock_target"
    destroy_nest_lock(_lock: &NestLock) = |_| ();
    "ferry_michost_omp_set_nest_lock_target" "ferry_mictarget_omp_set_nest_lock_target"
    set_nest_lock(lock: &NestLock) =
        |_| until(|| lock.try_set() > 0);
    "ferry_michost_omp_unset_nest_lock_target" "ferry_mictarget_omp_unset_nest_lock_target"
    unset_nest_lock(lock: &NestLock) = |_| lock.unset();
    "ferry_michost_omp_test_nest_lock_target" "ferry_mictarget_omp_test_nest_lock_target"
    test_nest_lock(lock: &NestLock) -> c_int =
        |_| lock.try_set();
}

fn until(attempt: impl Fn() -> bool) {
    while !attempt() {
        std::thread::sleep(std::time::Duration::from_micros(20));
    }
}

#[repr(C)]
#[derive(Default)]
struct NestLock {
    depth: AtomicI32,
    owner: AtomicU64,
}

impl NestLock {
    /// Returns the new depth, or 0 if another thread holds the lock.
    fn try_set(&self) -> c_int {
        // SAFETY: pthread_self has no preconditions.
        let thread = unsafe { libc::pthread_self() };
        match self.owner.compare_exchange(0, thread, Acquire, Relaxed) {
            Err(owner) if owner != thread => 0,
            _ => self.depth.fetch_add(1, Relaxed) + 1,
        }
    }

    fn unset(&self) {
        if self.depth.fetch_sub(1, Relaxed) == 1 {
            self.owner.store(0, Release);
        }
    }
}
