//! `<ferry/device.h>`: the engine's buffer and program operations for C, with OpenCL's checks.
//!
//! # Safety
//! Each pointer that an entry point takes is null, or is what the header says it is.

/// Defines entry points that turn their body's error into a status.
macro_rules! entry_points {
    ($($symbol:literal fn $name:ident($($parameter:ident: $type:ty),* $(,)?) $body:block)+) => {$(
        #[unsafe(export_name = $symbol)]
        unsafe extern "C" fn $name($($parameter: $type),*) -> $crate::buffers::status::Status {
            $crate::buffers::status::answer($symbol, || $body)
        }
    )+};
}

mod binaries;
mod buffer;
mod devices;
mod maps;
mod programs;
mod queues;
mod shared;
mod status;
mod transfers;
