//! Device numbers, and `OMP_TARGET_OFFLOAD`.

use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ferry_host_rt::{Device, Error, expected_devices, rank, settings};

use super::libomp;
use crate::boundary::{fatal, report};

const INITIAL_DEVICE: i64 = -1;
const INVALID_DEVICE: c_int = -2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Policy {
    Disabled,
    Default,
    Mandatory,
}

static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    let parse = |text: &str| match text {
        "disabled" => Some(Policy::Disabled),
        "default" => Some(Policy::Default),
        "mandatory" => Some(Policy::Mandatory),
        _ => None,
    };
    let policy = settings::read("OMP_TARGET_OFFLOAD", "mandatory, default or disabled", parse);
    policy.unwrap_or_else(|error| fatal(error)).unwrap_or(Policy::Default)
});

pub fn all() -> &'static [Device] {
    static DEVICES: LazyLock<&[Device]> = LazyLock::new(|| match *POLICY {
        Policy::Disabled => &[],
        _ => ferry_host_rt::devices().unwrap_or_else(|error| fatal(error)),
    });
    *DEVICES
}

/// Gives an MPI rank its own default device, unless the user has chosen one. It must come before
/// the program's code, which may ask libomp directly. A later program may bring the first GPUs.
pub fn assign_default() {
    static IS_ASSIGNED: AtomicBool = AtomicBool::new(false);
    let is_open = || {
        !IS_ASSIGNED.load(Relaxed)
            && std::env::var_os(libomp::DEFAULT_DEVICE_VARIABLE).is_none()
            && *POLICY != Policy::Disabled
    };
    let number = rank::default_device(|| if is_open() { expected_devices() } else { 0 });
    if number != 0 && !IS_ASSIGNED.swap(true, Relaxed) {
        libomp::start_with_default_device(number as c_int);
    }
}

/// The device that a routine's argument names, or `None` for the host.
pub fn numbered(number: impl Into<i64>) -> Result<Option<&'static Device>, Error> {
    super::ompt::connect();
    let (number, devices) = (number.into(), all());
    match usize::try_from(number).ok().and_then(|index| devices.get(index)) {
        None if number != INITIAL_DEVICE && number != devices.len() as i64 => {
            Err(Error::Other(format!(
                "there is no device {number}: omp_get_num_devices() is {}; `ferry info` lists the \
             devices, and FERRY_EMU_DEVICES sets how many are emulated",
                devices.len()
            )))
        }
        found => Ok(found),
    }
}

/// The device that a construct runs on, or `None` for the host. There -1 means the default.
pub fn of_construct(number: i64) -> Result<Option<&'static Device>, Error> {
    if all().is_empty() {
        return match *POLICY {
            Policy::Mandatory => Err(Error::Other(
                "OMP_TARGET_OFFLOAD is mandatory, but there is no device; `ferry info` tells why"
                    .into(),
            )),
            _ => Ok(None),
        };
    }
    numbered(if number == -1 { libomp::default_device().into() } else { number })
}

/// Gives a routine's result, or reports its error and gives `failure`.
pub fn routine<T>(name: &str, failure: T, body: impl FnOnce() -> Result<T, Error>) -> T {
    body().unwrap_or_else(|error| {
        report(format_args!("{name}: {error}"));
        failure
    })
}

#[unsafe(export_name = "ferry_openmp_omp_get_num_devices")]
pub extern "C" fn count() -> c_int {
    all().len() as c_int
}

/// libomp asks for this name first.
#[unsafe(export_name = "ferry_openmp___tgt_get_num_devices")]
pub extern "C" fn count_for_libomp() -> c_int {
    count()
}

#[unsafe(export_name = "ferry_openmp_omp_get_initial_device")]
pub extern "C" fn initial_device() -> c_int {
    count()
}

/// Only the host calls this; images get their device's number when they are loaded.
#[unsafe(export_name = "ferry_openmp_omp_get_device_num")]
pub extern "C" fn own_number() -> c_int {
    count()
}

/// One for each device, then the host's.
static UIDS: LazyLock<Vec<CString>> = LazyLock::new(|| {
    let uids = all().iter().map(|device| device.info().uid.as_str()).chain(["HOST"]);
    uids.map(|uid| CString::new(uid).unwrap_or_default()).collect()
});

#[unsafe(export_name = "ferry_openmp_omp_get_uid_from_device")]
pub extern "C" fn uid_of(number: c_int) -> *const c_char {
    let index = numbered(number)
        .map(|device| device.map_or(all().len(), |device| device.number() as usize));
    index.map_or(std::ptr::null(), |index| UIDS[index].as_ptr())
}

/// # Safety
/// `uid` is null or a C string.
#[unsafe(export_name = "ferry_openmp_omp_get_device_from_uid")]
pub unsafe extern "C" fn with_uid(uid: *const c_char) -> c_int {
    // SAFETY: the caller's promise.
    let uid = (!uid.is_null()).then(|| unsafe { CStr::from_ptr(uid) });
    UIDS.iter()
        .position(|known| Some(known.as_c_str()) == uid)
        .map_or(INVALID_DEVICE, |index| index as c_int)
}

#[unsafe(export_name = "ferry_openmp___tgt_init_all_rtls")]
pub extern "C" fn start_all() {
    super::ompt::connect();
    all().iter().for_each(|device| _ = device.backend().unwrap_or_else(|error| fatal(error)));
}

/// Devices start when they are first used, so there is nothing to prepare.
#[unsafe(export_name = "ferry_openmp___tgt_rtl_init")]
pub extern "C" fn initialise() {}

/// Devices last until the process ends, because other programs in it may still use them.
#[unsafe(export_name = "ferry_openmp___tgt_rtl_deinit")]
pub extern "C" fn finalise() {}
