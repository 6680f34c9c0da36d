//! The `interop` construct, which hands a device's stream and context to a foreign library.
//!
//! Ferry's own work has finished when a construct's dependences have, so the stream needs no more
//! ordering than waiting for those.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use ferry_abi::openmp::Ident;
use ferry_host_rt::backend::Interop;
use ferry_host_rt::{Device, Error};
use parking_lot::Mutex;

use super::devices;
use super::libomp::{self, Dependence};
use super::site::Site;

type Callback = unsafe extern "C" fn(*const Object, *mut c_void);

/// What an `omp_interop_t` points to.
pub struct Object {
    device: &'static Device,
    /// CPU devices have no foreign runtime.
    handles: Option<Box<dyn Interop>>,
    has_stream: bool,
    /// To be called when the stream is next waited for.
    callbacks: Mutex<Vec<(Callback, *mut c_void)>>,
}

#[repr(C)]
pub struct Context {
    version: u32,
    flags: u32,
}

#[repr(C)]
pub struct Dependences {
    counts: [i32; 2],
    lists: [*const Dependence; 2],
}

/// The flag of an object that a `dispatch` construct asks for, and never releases.
const IMPLICIT: u32 = 1;

thread_local! {
    static IMPLICIT_OBJECTS: RefCell<Vec<*mut Object>> = const { RefCell::new(Vec::new()) };
}

impl Object {
    fn create(site: Site, device: i64, has_stream: bool) -> *mut Self {
        let create = |device: &'static Device| {
            let object = Self {
                device,
                handles: device.interop()?,
                has_stream,
                callbacks: Mutex::default(),
            };
            Ok(Box::into_raw(Box::new(object)))
        };
        let object =
            devices::of_construct(device).and_then(|device| device.map_or(Ok(null_mut()), create));
        object.unwrap_or_else(|error: Error| site.fatal(error))
    }

    fn wait(&self, site: Site) {
        let waited = self.handles.as_ref().map_or(Ok(()), |handles| handles.wait());
        waited.unwrap_or_else(|error| site.fatal(self.device.failure(error)));
        let callbacks = std::mem::take(&mut *self.callbacks.lock());
        for (callback, data) in callbacks {
            // SAFETY: whoever added the callback promised that it can be called so.
            unsafe { callback(self, data) };
        }
    }
}

unsafe fn wait_for(dependences: Option<&Dependences>) {
    for (count, list) in dependences.iter().flat_map(|all| all.counts.into_iter().zip(all.lists)) {
        // SAFETY: the caller's promise.
        unsafe { libomp::wait_for(count, list) };
    }
}

/// # Safety
/// The arguments are a compiler's.
#[unsafe(export_name = "ferry_openmp___tgt_interop_get")]
pub unsafe extern "C" fn get(
    ident: *const Ident,
    kind: i32,
    device: i64,
    _preference_count: i32,
    _preferences: *const c_void,
    context: Option<&Context>,
    dependences: Option<&Dependences>,
) -> *mut Object {
    // SAFETY: the caller's promise.
    let (site, ()) = unsafe { (Site::new(ident), wait_for(dependences)) };
    let has_stream = kind == 1;
    if context.is_none_or(|context| context.flags & IMPLICIT == 0) {
        return Object::create(site, device, has_stream);
    }
    let wanted = devices::of_construct(device).ok().flatten().map(Device::number);
    IMPLICIT_OBJECTS.with_borrow_mut(|objects| {
        let fits = |object: &Object| {
            Some(object.device.number()) == wanted && object.has_stream == has_stream
        };
        // SAFETY: the list holds only live objects.
        objects.iter().copied().find(|object| fits(unsafe { &**object })).unwrap_or_else(|| {
            let object = Object::create(site, device, has_stream);
            objects.extend((!object.is_null()).then_some(object));
            object
        })
    })
}

/// # Safety
/// The arguments are a compiler's.
#[unsafe(export_name = "ferry_openmp___tgt_interop_use60")]
pub unsafe extern "C" fn synchronise(
    ident: *const Ident,
    object: Option<&Object>,
    _: Option<&Context>,
    dependences: Option<&Dependences>,
) -> c_int {
    // SAFETY: the caller's promise.
    let (site, ()) = unsafe { (Site::new(ident), wait_for(dependences)) };
    object.map_or(-1, |object| {
        object.wait(site);
        0
    })
}

/// # Safety
/// The arguments are a compiler's, and the object is not used again.
#[unsafe(export_name = "ferry_openmp___tgt_interop_release")]
pub unsafe extern "C" fn release(
    ident: *const Ident,
    object: *mut Object,
    context: Option<&Context>,
    dependences: Option<&Dependences>,
) -> c_int {
    // SAFETY: the caller's promise; an object is a box.
    unsafe {
        let status = synchronise(ident, object.as_ref(), context, dependences);
        let _ = IMPLICIT_OBJECTS
            .try_with(|objects| objects.borrow_mut().retain(|other| *other != object));
        drop((!object.is_null()).then(|| Box::from_raw(object)));
        status
    }
}

/// libomp calls this at a `taskwait`, to finish what `dispatch` constructs began.
///
/// # Safety
/// `ident` is null or a compiler's.
#[unsafe(export_name = "ferry_openmp___tgt_target_sync")]
pub unsafe extern "C" fn finish_implicit(ident: *const Ident) {
    for object in IMPLICIT_OBJECTS.try_with(|objects| objects.borrow().clone()).unwrap_or_default()
    {
        // SAFETY: the list holds only live objects; the rest is the caller's promise.
        unsafe { (*object).wait(Site::new(ident)) };
    }
}

/// # Safety
/// `callback` can be called with the object and `data`, on any thread.
#[unsafe(export_name = "ferry_openmp_ompx_interop_add_completion_callback")]
pub unsafe extern "C" fn add_callback(
    object: Option<&Object>,
    callback: Option<Callback>,
    data: *mut c_void,
) -> c_int {
    let Some((object, callback)) = object.zip(callback) else { return Status::Other as c_int };
    object.callbacks.lock().push((callback, data));
    Status::Success as c_int
}

/// # Safety
/// The arguments are a compiler's.
#[unsafe(export_name = "ferry_openmp___tgt_interop_init")]
pub unsafe extern "C" fn init(
    ident: *const Ident,
    _thread: i32,
    object: *mut *mut Object,
    kind: i32,
    device: i32,
    count: i32,
    list: *const Dependence,
) {
    // SAFETY: the caller's promise.
    unsafe {
        libomp::wait_for(count, list);
        object.write(Object::create(Site::new(ident), device.into(), kind == 2));
    }
}

/// # Safety
/// The arguments are a compiler's.
#[unsafe(export_name = "ferry_openmp___tgt_interop_use")]
pub unsafe extern "C" fn use_object(
    ident: *const Ident,
    _thread: i32,
    object: &*mut Object,
    _device: i32,
    count: i32,
    list: *const Dependence,
) {
    let dependences = Dependences { counts: [count, 0], lists: [list, null()] };
    // SAFETY: the caller's promise.
    unsafe { synchronise(ident, object.as_ref(), None, Some(&dependences)) };
}

/// # Safety
/// The arguments are a compiler's.
#[unsafe(export_name = "ferry_openmp___tgt_interop_destroy")]
pub unsafe extern "C" fn destroy(
    ident: *const Ident,
    _thread: i32,
    object: &mut *mut Object,
    _device: i32,
    count: i32,
    list: *const Dependence,
) {
    let dependences = Dependences { counts: [count, 0], lists: [list, null()] };
    // SAFETY: the caller's promise.
    unsafe { release(ident, std::mem::replace(object, null_mut()), None, Some(&dependences)) };
}

/// `omp_interop_rc_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    NoValue = 1,
    Success = 0,
    Empty = -1,
    OutOfRange = -2,
    IsInteger = -3,
    IsPointer = -4,
    IsText = -5,
    Other = -6,
}

/// A property's name, its kind and its type in CUDA, by `-1 - omp_interop_property_t`.
const PROPERTIES: [(&CStr, Status, &CStr); 9] = [
    (c"fr_id", Status::IsInteger, c"omp_interop_fr_t"),
    (c"fr_name", Status::IsText, c"const char *"),
    (c"vendor", Status::IsInteger, c"int"),
    (c"vendor_name", Status::IsText, c"const char *"),
    (c"device_num", Status::IsInteger, c"int"),
    (c"platform", Status::IsInteger, c"N/A"),
    (c"device", Status::IsPointer, c"CUdevice"),
    (c"device_context", Status::IsPointer, c"CUcontext"),
    (c"targetsync", Status::IsPointer, c"CUstream"),
];
/// From OpenMP's additional definitions.
const RUNTIME_CUDA: usize = 1;
const RUNTIME_HIP: usize = 5;
const VENDOR_AMD: usize = 1;
const VENDOR_UNKNOWN: usize = 0;
const VENDOR_NVIDIA: usize = 11;

fn describe(property: c_int) -> Option<(&'static CStr, Status, &'static CStr)> {
    PROPERTIES.get(usize::try_from(!property).ok()?).copied()
}

fn read(
    object: Option<&Object>,
    property: c_int,
    wanted: Status,
    status: Option<&mut c_int>,
) -> usize {
    let value = || {
        let object = object.ok_or(Status::Empty)?;
        let (name, kind, _) = describe(property).ok_or(Status::OutOfRange)?;
        // CUDA's device is a number, which programs ask for in both ways.
        let accepted = kind == wanted || (name == c"device" && wanted == Status::IsInteger);
        let text = |text: &CStr| text.as_ptr() as usize;
        let is_amd = object.device.info().kind == ferry_host_rt::DeviceKind::Hip;
        match (name.to_bytes(), &object.handles) {
            _ if !accepted => Err(kind),
            (b"device_num", _) => Ok(object.device.number() as usize),
            (b"vendor", None) => Ok(VENDOR_UNKNOWN),
            (b"vendor_name", None) => Ok(text(c"unknown")),
            (b"fr_id", Some(_)) if is_amd => Ok(RUNTIME_HIP),
            (b"fr_name", Some(_)) if is_amd => Ok(text(c"hip")),
            (b"vendor", Some(_)) if is_amd => Ok(VENDOR_AMD),
            (b"vendor_name", Some(_)) if is_amd => Ok(text(c"amd")),
            (b"device_context", Some(_)) if is_amd => Err(Status::NoValue),
            (b"fr_id", Some(_)) => Ok(RUNTIME_CUDA),
            (b"fr_name", Some(_)) => Ok(text(c"cuda")),
            (b"vendor", Some(_)) => Ok(VENDOR_NVIDIA),
            (b"vendor_name", Some(_)) => Ok(text(c"nvidia")),
            (b"device", Some(handles)) => Ok(handles.device()),
            (b"device_context", Some(handles)) => Ok(handles.context()),
            (b"targetsync", Some(handles)) if object.has_stream => Ok(handles.stream()),
            _ => Err(Status::NoValue),
        }
    };
    let value = value();
    if let Some(status) = status {
        *status = value.err().unwrap_or(Status::Success) as c_int;
    }
    value.unwrap_or(0)
}

#[unsafe(export_name = "ferry_openmp_omp_get_interop_int")]
pub extern "C" fn integer(
    object: Option<&Object>,
    property: c_int,
    status: Option<&mut c_int>,
) -> isize {
    read(object, property, Status::IsInteger, status) as isize
}

#[unsafe(export_name = "ferry_openmp_omp_get_interop_ptr")]
pub extern "C" fn pointer(
    object: Option<&Object>,
    property: c_int,
    status: Option<&mut c_int>,
) -> *mut c_void {
    read(object, property, Status::IsPointer, status) as _
}

#[unsafe(export_name = "ferry_openmp_omp_get_interop_str")]
pub extern "C" fn text(
    object: Option<&Object>,
    property: c_int,
    status: Option<&mut c_int>,
) -> *const c_char {
    read(object, property, Status::IsText, status) as _
}

#[unsafe(export_name = "ferry_openmp_omp_get_interop_name")]
pub extern "C" fn property_name(_: Option<&Object>, property: c_int) -> *const c_char {
    describe(property).map_or(null(), |(name, ..)| name.as_ptr())
}

#[unsafe(export_name = "ferry_openmp_omp_get_interop_type_desc")]
pub extern "C" fn property_type(object: Option<&Object>, property: c_int) -> *const c_char {
    object.and(describe(property)).map_or(null(), |(.., type_name)| type_name.as_ptr())
}

/// libomp forwards `omp_get_interop_rc_desc` to this spelling.
#[unsafe(export_name = "ferry_openmp_omp_get_interop_rec_desc")]
pub extern "C" fn status_text(_: Option<&Object>, status: c_int) -> *const c_char {
    const TEXTS: [&CStr; 8] = [
        c"the property has no value on this device",
        c"success",
        c"the object is omp_interop_none",
        c"there is no such property",
        c"the property is an integer; use omp_get_interop_int",
        c"the property is a pointer; use omp_get_interop_ptr",
        c"the property is a string; use omp_get_interop_str",
        c"the call failed",
    ];
    let index = usize::try_from(Status::NoValue as i64 - i64::from(status));
    index.ok().and_then(|index| TEXTS.get(index)).map_or(null(), |text| text.as_ptr())
}
