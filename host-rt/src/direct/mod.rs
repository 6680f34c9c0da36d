//! Devices without a compiler's help: typed buffers, queues, events, kernels and regions.
//!
//! Only [`Program::load`] is unsafe, because Rust cannot check a kernel. Queued work keeps what it
//! uses, so anything can be dropped at any time.
//!
//! # Queues and buffers
//!
//! ```
//! use ferry_host_rt::build::{self, Source};
//! use ferry_host_rt::direct::{self, Buffer, Grid, Program, Queue, Region};
//!
//! const AXPY: &str = "#include <ferry/kernel.h>
//!     FERRY_KERNEL(axpy, (float, a), (const float *, x), (float *, y), (size_t, count)) {
//!       size_t i = ferry_global_id(0);
//!       if (i < count) y[i] += a * x[i];
//!     }";
//!
//! let device = &direct::devices()?[0];
//! let built = build::from_source(device.info().target(), &Source::new(AXPY))?;
//! // SAFETY: the kernel is given the length of its arrays.
//! let axpy = unsafe { Program::load(device, built.image) }?.kernel("axpy")?;
//!
//! let queue = Queue::new(device)?;
//! let x = Buffer::from_slice(&queue, &[1.0_f32, 2.0, 3.0])?;
//! let y = Buffer::from_slice(&queue, &[10.0_f32; 3])?;
//! queue.launch(&axpy, Grid::covering(3), &[&2.0_f32, &x, &y, &y.len()])?;
//! drop(x);
//! assert_eq!(queue.to_vec(&y)?, [12.0, 14.0, 16.0]);
//!
//! // A region takes the host's own slices, and returns when its outputs are back.
//! let (x, mut y) = ([1.0_f32; 3], [5.0_f32; 3]);
//! let region = Region::new(&axpy, Grid::covering(3));
//! region.arg(&-1.0_f32).input(&x).in_out(&mut y).arg(&3_usize).run()?;
//! assert_eq!(y, [4.0; 3]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Boxes, events and maps
//!
//! ```
//! use ferry_host_rt::direct::{self, Access, Buffer, Layout, Queue, Space};
//!
//! let device = &direct::devices()?[0];
//! let (first, second) = (Queue::new(device)?, Queue::new(device)?);
//! let mut matrix = Buffer::<i32>::new(device, Space::Device, 9)?;
//!
//! first.fill(&matrix, &[0])?;
//! second.wait_for(&first.event()?)?;
//! let column = Layout { origin: [1, 0, 0], row_pitch: 3, slice_pitch: 0 };
//! second.fill_rect((&matrix, column), [1, 3, 1], &[7])?;
//!
//! let mut row = first.map(&mut matrix, 3..6, Access::ReadWrite)?;
//! row[0] = row[1] + 1;
//! row.unmap()?;
//! assert_eq!(first.to_vec(&matrix)?, [0, 7, 0, 8, 7, 0, 0, 7, 0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A mapped buffer is the host's alone:
//!
//! ```compile_fail,E0502
//! # use ferry_host_rt::direct::{Access, Buffer, Queue, Result};
//! fn race(queue: &Queue, mut buffer: Buffer<i32>) -> Result {
//!     let mapping = queue.map(&mut buffer, .., Access::Read)?;
//!     queue.fill(&buffer, &[0])?;
//!     mapping.unmap()
//! }
//! ```

mod arguments;
mod buffer;
mod error;
mod feeder;
mod in_use;
mod launch;
mod layout;
mod mapping;
mod perform;
mod program;
mod queue;
mod region;
mod transfers;

pub use arguments::{Argument, Passed, Value};
pub use buffer::{Buffer, View};
pub use error::{Error, Result};
pub use in_use::reclaim;
pub use launch::Grid;
pub use layout::{Extent, Layout};
pub use mapping::{Access, Mapping, RawMapping};
pub use program::{Global, Kernel, Program};
pub use queue::{Event, Queue};
pub use region::Region;
pub use transfers::copy;

use crate::Device;
pub use crate::backend::{Space, Timestamps};
pub use crate::direct_devices as devices;

/// The device's clock and the host's at one moment.
pub fn timestamps(device: &'static Device) -> Result<Timestamps> {
    queue::explain(device, device.backend()?.timestamps())
}
