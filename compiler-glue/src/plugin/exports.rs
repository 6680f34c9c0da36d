//! The `__tgt_rtl_*` entries, once for each of the three plugin files.

use std::ffi::{c_char, c_void};

use ferry_abi::openmp::{DeviceImage, KernelArgs};
use ferry_abi::plugin::{AsyncInfo, FAILURE, NativeHandles, SUCCESS, WholeAsyncInfo};
use ferry_host_rt::DeviceAddr;

use super::{AMDGPU, CUDA, Error, X86_64};
use crate::boundary::report;
use crate::handles::Handle;

/// What an entry gives the loader. One that is `void` there returns a status all the same.
trait Reply {
    type Encoded;
    const FAILED: Self::Encoded;
    fn encode(self) -> Self::Encoded;
}

macro_rules! replies {
    ($($from:ty => $to:ty, $encode:expr, else $failed:expr;)*) => {$(
        impl Reply for $from {
            type Encoded = $to;
            const FAILED: $to = $failed;
            fn encode(self) -> $to {
                $encode(self)
            }
        }
    )*};
}

replies! {
    // `init_requires` returns 64 bits, and the others read the low half.
    () => i64, |()| SUCCESS.into(), else FAILURE as i64;
    bool => i32, i32::from, else 0;
    usize => i32, |count| count as i32, else 0;
    DeviceAddr => u64, |addr: DeviceAddr| addr.0, else 0;
}

#[cold]
fn failed<T: Reply>(export: &str, error: Error) -> T::Encoded {
    report(format_args!("{}: {error}", export.trim_start_matches("ferry_rtl_")));
    T::FAILED
}

macro_rules! exports {
    ($plugin:ident $ending:literal $(
        $export:literal $method:ident($($name:ident: $type:ty),*) -> $reply:ty;
    )*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!($export, $ending))]
            unsafe extern "C" fn entry($($name: $type),*) -> <$reply as Reply>::Encoded {
                // SAFETY: the loader keeps the contract of the entry, which is that of its method.
                #[allow(unused_unsafe)]
                let outcome: Result<$reply, Error> = unsafe { $plugin.$method($($name),*) };
                outcome.map_or_else(|error| failed::<$reply>($export, error), Reply::encode)
            }
        };
    )*};
}

macro_rules! for_each_plugin {
    ($($entries:tt)*) => {
        exports! { X86_64 "_x86_64" $($entries)* }
        exports! { CUDA "_cuda" $($entries)* }
        exports! { AMDGPU "_amdgpu" $($entries)* }
    };
}

type Out<'a, T> = Option<&'a mut T>;
type Info<'a> = Option<&'a mut AsyncInfo>;

for_each_plugin! {
    "ferry_rtl___tgt_rtl_init_plugin" init() -> ();
    "ferry_rtl___tgt_rtl_number_of_devices" count() -> usize;
    "ferry_rtl___tgt_rtl_set_device_offset" set_offset(offset: i32) -> ();
    "ferry_rtl___tgt_rtl_init_requires" require(flags: u64) -> ();
    "ferry_rtl___tgt_rtl_init_device" init_device(device: i32) -> ();
    "ferry_rtl___tgt_rtl_use_auto_zero_copy" is_zero_copy(device: i32) -> bool;
    "ferry_rtl___tgt_rtl_set_info_flag" set_info_flag(mask: u32) -> ();
    "ferry_rtl___tgt_rtl_print_device_info" describe(device: i32) -> ();
    "ferry_rtl___tgt_rtl_initialize_record_replay" record(
        device: i32, size: i64, address: u64, records: bool, saves_output: bool,
        offset: Out<u64>
    ) -> ();

    "ferry_rtl___tgt_rtl_is_valid_binary" accepts(image: Option<&DeviceImage>) -> bool;
    "ferry_rtl___tgt_rtl_supports_empty_images" supports_empty_images() -> bool;
    "ferry_rtl___tgt_rtl_load_binary" load(
        device: i32, image: Option<&DeviceImage>, binary: Out<Handle>
    ) -> ();
    "ferry_rtl___tgt_rtl_get_global" global(
        binary: Handle, size: u64, name: *const c_char, address: Out<u64>
    ) -> ();
    "ferry_rtl___tgt_rtl_get_function" function(
        binary: Handle, name: *const c_char, kernel: Out<Handle>
    ) -> ();
    "ferry_rtl___tgt_rtl_launch_kernel" launch(
        device: i32, kernel: Handle, args: *const u64, offsets: *const u64,
        launch: Option<&KernelArgs>, info: Info
    ) -> ();

    "ferry_rtl___tgt_rtl_data_alloc" alloc(
        device: i32, size: i64, host: *const c_void, kind: i32
    ) -> DeviceAddr;
    "ferry_rtl___tgt_rtl_data_delete" free(device: i32, address: u64, kind: i32) -> ();
    "ferry_rtl___tgt_rtl_data_submit" upload_now(device: i32, to: u64, from: u64, size: i64) -> ();
    "ferry_rtl___tgt_rtl_data_submit_async" upload(
        device: i32, to: u64, from: u64, size: i64, info: Info
    ) -> ();
    "ferry_rtl___tgt_rtl_data_retrieve" download_now(
        device: i32, to: u64, from: u64, size: i64
    ) -> ();
    "ferry_rtl___tgt_rtl_data_retrieve_async" download(
        device: i32, to: u64, from: u64, size: i64, info: Info
    ) -> ();
    "ferry_rtl___tgt_rtl_is_data_exchangable" can_exchange(source: i32, target: i32) -> bool;
    "ferry_rtl___tgt_rtl_data_exchange" exchange_now(
        source: i32, from: u64, target: i32, to: u64, size: i64
    ) -> ();
    "ferry_rtl___tgt_rtl_data_exchange_async" exchange(
        source: i32, from: u64, target: i32, to: u64, size: i64, info: Info
    ) -> ();
    "ferry_rtl___tgt_rtl_data_lock" lock(
        device: i32, host: usize, size: i64, locked: Out<usize>
    ) -> ();
    "ferry_rtl___tgt_rtl_data_unlock" unlock(device: i32, host: usize) -> ();
    "ferry_rtl___tgt_rtl_data_notify_mapped" note_mapped(device: i32, host: usize, size: i64) -> ();
    "ferry_rtl___tgt_rtl_data_notify_unmapped" note_unmapped(device: i32, host: usize) -> ();

    "ferry_rtl___tgt_rtl_synchronize" synchronize(device: i32, info: Info) -> ();
    "ferry_rtl___tgt_rtl_query_async" query(device: i32, info: Info) -> ();
    "ferry_rtl___tgt_rtl_create_event" create_event(device: i32, event: Out<Handle>) -> ();
    "ferry_rtl___tgt_rtl_record_event" record_event(device: i32, event: Handle, info: Info) -> ();
    "ferry_rtl___tgt_rtl_wait_event" follow_event(device: i32, event: Handle, info: Info) -> ();
    "ferry_rtl___tgt_rtl_sync_event" sync_event(device: i32, event: Handle) -> ();
    "ferry_rtl___tgt_rtl_destroy_event" destroy_event(device: i32, event: Handle) -> ();
    "ferry_rtl___tgt_rtl_init_async_info" create_info(
        device: i32, info: Out<*mut WholeAsyncInfo>
    ) -> ();
    "ferry_rtl___tgt_rtl_init_device_info" native_handles(
        device: i32, handles: Out<NativeHandles>, complaint: Out<*const c_char>
    ) -> ();
}
