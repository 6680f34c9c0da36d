//! The offload engine. It knows no compiler's ABI.
//!
//! An interface decodes a construct into [`Item`]s and gives them to [`Device::run`]. The mapping
//! table turns them into a plan, and a batch carries that out on one of the back end's queues.

mod address;
mod address_map;
pub mod backend;
mod batch;
pub mod build;
pub mod calls;
pub mod check;
mod device;
mod device_error;
pub mod direct;
mod error;
mod foreign;
mod gaps;
mod image;
mod item;
pub mod observe;
pub mod output;
mod plan;
mod pool;
pub mod postmortem;
pub mod profile;
mod program;
pub mod ranges;
pub mod rank;
pub mod record;
mod runtime;
pub mod settings;
mod table;
pub mod trace;

pub use address::{DeviceAddr, HostAddr};
pub use backend::cpu::{
    on_coprocessor_thread, set_coprocessor_environment, set_coprocessor_program,
};
pub use device::{Construct, Device, Location, Region, Rows, copy, fill};
pub use device_error::DeviceError;
pub use error::{Bytes, Error};
pub use ferry_target_rt::with_spare;
pub use image::{Gfx, Image, Role, Symbol, Target};
pub use item::{Item, Label, MapFlags, Named};
pub use plan::{Transfer, Transfers};
pub use program::{Global, Program};
pub use runtime::{
    DeviceKind, all_devices, devices, direct_devices, expected_devices, named_kinds, register,
    shut_down, survey, unregister,
};
pub use table::{Epoch, LONGEST_DESCRIPTOR};

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(2016), failure_persistence: None, ..Config::default() }
}
