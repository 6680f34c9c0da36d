//! The callbacks that a tool has registered with the program's OpenMP runtime, as in `omp-tools.h`.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ferry_host_rt::{Device, Image};

pub type Lookup = unsafe extern "C" fn(*const c_char) -> *mut c_void;

/// `ompt_start_tool_result_t`.
#[repr(C)]
pub struct Start {
    pub initialize: Option<unsafe extern "C" fn(Lookup, c_int, *mut Data) -> c_int>,
    pub finalize: Option<unsafe extern "C" fn(*mut Data)>,
    pub data: Data,
}

/// `ompt_data_t`: a word that belongs to the tool.
pub type Data = u64;
type Id = u64;
type Address = usize;

#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Endpoint {
    Begin = 1,
    End,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub enum Construct {
    Target = 1,
    EnterData,
    ExitData,
    Update,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub enum Operation {
    Alloc = 1,
    ToDevice,
    FromDevice,
    Delete,
    Associate,
    Disassociate,
}

/// An address, and the number of its device.
pub type End = (Address, c_int);

#[derive(Clone, Copy)]
pub struct DataOp {
    pub operation: Operation,
    pub src: End,
    pub dst: End,
    pub len: usize,
}

/// What the events of one call share. It must not move, since the tool gets pointers into it.
pub struct Scope {
    pub caller: Address,
    task: *mut Data,
    target_task: *mut Data,
    target: Data,
    operation: Id,
}

pub struct Tool {
    lookup: Lookup,
    get_callback: unsafe extern "C" fn(c_int, *mut Address) -> c_int,
    task: unsafe extern "C" fn() -> *mut Data,
    target_task: unsafe extern "C" fn() -> *mut Data,
}

macro_rules! callbacks {
    ($($name:ident = $code:literal: ($($parameter:ty),*);)*) => {
        impl Tool {
            $(fn $name(&self) -> Option<extern "C" fn($($parameter),*)> {
                // SAFETY: OpenMP gives the callback with this code this type.
                unsafe { std::mem::transmute::<Address, _>(self.callback($code)) }
            })*

            /// A tool that watches only the host should not slow the devices down.
            pub fn watches_devices(&self) -> bool {
                $(self.$name().is_some())||*
            }
        }
    };
}

callbacks! {
    on_target = 8: (Construct, Endpoint, c_int, *mut Data, Id, Address);
    on_data_op = 9: (Id, Id, Operation, Address, c_int, Address, c_int, usize, Address);
    on_submit = 10: (Id, Id, c_uint);
    on_initialize = 12: (c_int, *const c_char, *const Device, Lookup, *const c_char);
    on_finalize = 13: (c_int);
    on_load = 14: (c_int, *const c_char, i64, Address, usize, *const u8, Address, Id);
    on_target_emi = 33: (Construct, Endpoint, c_int, *mut Data, *mut Data, *mut Data, Address);
    on_data_op_emi = 34: (
        Endpoint, *mut Data, *mut Data, *mut Id, Operation, Address, c_int, Address, c_int, usize,
        Address
    );
    on_submit_emi = 35: (Endpoint, *mut Data, *mut Id, c_uint);
}

fn new_id() -> Id {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

impl Scope {
    pub fn new(caller: Address) -> Self {
        Self { caller, task: null_mut(), target_task: null_mut(), target: 0, operation: 0 }
    }
}

/// Where a tool has registered both forms of a callback, it gets the EMI form alone.
impl Tool {
    /// # Safety
    /// `lookup` is what libomp gives to an offload runtime.
    pub unsafe fn new(lookup: Lookup) -> Option<Self> {
        unsafe fn find<F>(lookup: Lookup, name: &std::ffi::CStr) -> Option<F> {
            // SAFETY: the caller names the function's type.
            unsafe { std::mem::transmute_copy(&lookup(name.as_ptr())) }
        }
        // SAFETY: the types are those of libomp's ompt-general.cpp.
        unsafe {
            Some(Self {
                lookup,
                get_callback: find(lookup, c"ompt_get_callback")?,
                task: find(lookup, c"ompt_get_task_data")?,
                target_task: find(lookup, c"ompt_get_target_task_data")?,
            })
        }
    }

    pub fn lookup(&self) -> Lookup {
        self.lookup
    }

    /// Asked for each time: there is none once libomp has finalised the tool and closed its library.
    fn callback(&self, code: c_int) -> Address {
        let mut callback = 0;
        // SAFETY: it stores a function's address, or nothing.
        unsafe { (self.get_callback)(code, &mut callback) };
        callback
    }

    pub fn initialize(&self, device: &Device, kind: *const c_char) {
        if let Some(tell) = self.on_initialize() {
            tell(device.number() as c_int, kind, device, self.lookup, null());
        }
    }

    pub fn finalize(&self, device: c_int) {
        self.on_finalize().inspect(|tell| tell(device));
    }

    pub fn load(&self, device: &Device, image: &Image) {
        if let Some(tell) = self.on_load() {
            let (number, bytes) = (device.number() as c_int, image.bytes());
            tell(number, null(), 0, 0, bytes.len(), bytes.as_ptr(), 0, new_id());
        }
    }

    pub fn target(&self, at: Endpoint, scope: &mut Scope, kind: Construct, device: c_int) {
        if at == Endpoint::Begin {
            // Asking makes libomp know the thread, which a construct with a `device` clause does not.
            super::super::libomp::default_device();
            // SAFETY: any thread that libomp knows may call them.
            (scope.task, scope.target_task) = unsafe { ((self.task)(), (self.target_task)()) };
        }
        if let Some(tell) = self.on_target_emi() {
            return tell(
                kind,
                at,
                device,
                scope.task,
                scope.target_task,
                &mut scope.target,
                scope.caller,
            );
        }
        if at == Endpoint::Begin {
            scope.target = new_id();
        }
        if let Some(tell) = self.on_target() {
            tell(kind, at, device, scope.task, scope.target, scope.caller);
        }
    }

    pub fn data_op(&self, at: Endpoint, scope: &mut Scope, op: DataOp) {
        let DataOp { operation, src: (src, from), dst: (dst, to), len } = op;
        let Scope { caller, target_task, ref mut target, operation: ref mut id, .. } = *scope;
        if let Some(tell) = self.on_data_op_emi() {
            tell(at, target_task, target, id, operation, src, from, dst, to, len, caller);
        } else if let (Endpoint::Begin, Some(tell)) = (at, self.on_data_op()) {
            tell(*target, new_id(), operation, src, from, dst, to, len, caller);
        }
    }

    pub fn submit(&self, at: Endpoint, scope: &mut Scope, teams: c_uint) {
        if let Some(tell) = self.on_submit_emi() {
            tell(at, &mut scope.target, &mut scope.operation, teams);
        } else if let (Endpoint::Begin, Some(tell)) = (at, self.on_submit()) {
            tell(scope.target, new_id(), teams);
        }
    }
}
