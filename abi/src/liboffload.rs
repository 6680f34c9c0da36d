//! The structs and enumerations of LLVM 22's `OffloadAPI.h`.

use core::ffi::c_char;

/// A C enumeration counted from zero. A caller can pass any number, so it is no Rust `enum`.
macro_rules! enumerations {
    ($($name:ident $prefix:literal { $($value:ident)* })*) => {$(
        #[repr(transparent)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct $name(pub u32);

        const _: () = {
            #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
            enum Order { $($value),* }
            impl $name {
                $(pub const $value: Self = Self(Order::$value as u32);)*
                /// The header's names, in the order of their values.
                pub const NAMES: &[&str] = &[$(concat!($prefix, stringify!($value))),*];
            }
        };

        impl core::fmt::Display for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                match Self::NAMES.get(self.0 as usize) {
                    Some(name) => f.write_str(name),
                    None => write!(f, "{}", self.0),
                }
            }
        }
    )*};
}

enumerations! {
    Code "OL_ERRC_" {
        SUCCESS UNKNOWN HOST_IO INVALID_BINARY INVALID_NULL_POINTER INVALID_ARGUMENT NOT_FOUND
        OUT_OF_RESOURCES INVALID_SIZE INVALID_ENUMERATION HOST_TOOL_NOT_FOUND INVALID_VALUE
        UNIMPLEMENTED UNSUPPORTED ASSEMBLE_FAILURE COMPILE_FAILURE LINK_FAILURE BACKEND_FAILURE
        UNINITIALIZED INVALID_NULL_HANDLE INVALID_PLATFORM INVALID_DEVICE INVALID_QUEUE
        INVALID_EVENT SYMBOL_KIND
    }
    AllocType "OL_ALLOC_TYPE_" { HOST DEVICE MANAGED }
    DeviceType "OL_DEVICE_TYPE_" { DEFAULT ALL GPU CPU HOST }
    PlatformBackend "OL_PLATFORM_BACKEND_" { UNKNOWN CUDA AMDGPU LEVEL_ZERO HOST }
    SymbolKind "OL_SYMBOL_KIND_" { KERNEL GLOBAL_VARIABLE }
    PlatformInfo "OL_PLATFORM_INFO_" { NAME VENDOR_NAME VERSION BACKEND }
    DeviceInfo "OL_DEVICE_INFO_" {
        TYPE PLATFORM NAME PRODUCT_NAME UID VENDOR DRIVER_VERSION MAX_WORK_GROUP_SIZE
        MAX_WORK_GROUP_SIZE_PER_DIMENSION MAX_WORK_SIZE MAX_WORK_SIZE_PER_DIMENSION VENDOR_ID
        NUM_COMPUTE_UNITS MAX_CLOCK_FREQUENCY MEMORY_CLOCK_RATE ADDRESS_BITS MAX_MEM_ALLOC_SIZE
        GLOBAL_MEM_SIZE WORK_GROUP_LOCAL_MEM_SIZE SINGLE_FP_CONFIG DOUBLE_FP_CONFIG HALF_FP_CONFIG
        NATIVE_VECTOR_WIDTH_CHAR NATIVE_VECTOR_WIDTH_SHORT NATIVE_VECTOR_WIDTH_INT
        NATIVE_VECTOR_WIDTH_LONG NATIVE_VECTOR_WIDTH_FLOAT NATIVE_VECTOR_WIDTH_DOUBLE
        NATIVE_VECTOR_WIDTH_HALF
    }
    QueueInfo "OL_QUEUE_INFO_" { DEVICE EMPTY }
    EventInfo "OL_EVENT_INFO_" { QUEUE IS_COMPLETE }
    MemInfo "OL_MEM_INFO_" { DEVICE BASE SIZE TYPE }
    SymbolInfo "OL_SYMBOL_INFO_" { KIND GLOBAL_VARIABLE_ADDRESS GLOBAL_VARIABLE_SIZE }
}

/// The floating-point flags of IEEE 754 hardware with FMA: all but `SOFT_FLOAT`.
pub const FP_IEEE_WITH_FMA: u32 = 0x7f;

/// What a result that is not null points to.
#[repr(C)]
#[derive(Debug)]
pub struct ErrorStruct {
    pub code: Code,
    pub details: *const c_char,
}
layouts! { ErrorStruct = 16 { code: 0, details: 8 } }

#[repr(C)]
#[derive(Debug)]
pub struct CodeLocation {
    pub function: *const c_char,
    pub file: *const c_char,
    pub line: u32,
    pub column: u32,
}
layouts! { CodeLocation = 24 { function: 0, file: 8, line: 16, column: 20 } }

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct LaunchSize {
    pub dimensions: usize,
    pub groups: [u32; 3],
    pub group_size: [u32; 3],
    pub shared_bytes: usize,
}
layouts! { LaunchSize = 40 { dimensions: 0, groups: 8, group_size: 20, shared_bytes: 32 } }
