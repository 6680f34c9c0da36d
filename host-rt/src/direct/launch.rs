//! Grids, and the launches of kernels on them.

use super::arguments::Words;
use super::error::{Error, Result};
use super::{Argument, Kernel, Queue};
use crate::backend::{Convention, Launch, Operation, Shape};

/// How many groups run a kernel, and how many items each has.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    pub groups: [u32; 3],
    pub group_size: [u32; 3],
    /// Memory for each group to share, besides what the kernel declares.
    pub shared_bytes: u32,
}

impl Grid {
    pub const ONE: Self = Self::linear(1, 1);

    pub const fn linear(groups: u32, group_size: u32) -> Self {
        Self { groups: [groups, 1, 1], group_size: [group_size, 1, 1], shared_bytes: 0 }
    }

    /// A line of at least this many items. The kernel must pass over the extra ones.
    pub fn covering(items: usize) -> Self {
        Self::linear(items.div_ceil(256).max(1).try_into().unwrap_or(u32::MAX), 256)
    }
}

impl Kernel {
    pub(super) fn on(&self, grid: Grid) -> Result<Launch<'_>> {
        let Grid { groups, group_size, shared_bytes } = grid;
        let (properties, limits) = (self.properties(), self.fixed_limits());
        let volume = |counts: [u32; 3]| {
            counts.into_iter().fold(1_u64, |all, count| all.saturating_mul(count.into()))
        };
        let within = |counts: [u32; 3], most: [u32; 3]| {
            counts.into_iter().zip(most).all(|(count, most)| (1..=most).contains(&count))
        };
        let refuse = |why: String| {
            Err(Error::Grid(format!("the kernel {:?} cannot run with {why}", self.name())))
        };
        if !within(groups, properties.max_groups) {
            return refuse(format!("{groups:?} groups; 1 to {:?} fit", properties.max_groups));
        }
        let (most, items) = (limits.max_group_items, volume(group_size));
        if !within(group_size, properties.max_group_size) || items > most.into() {
            let sizes = properties.max_group_size;
            return refuse(format!(
                "groups of {group_size:?} items; 1 to {sizes:?} fit, and {most} in all"
            ));
        }
        let room = properties.max_shared_bytes.saturating_sub(limits.static_shared_bytes);
        if shared_bytes > room {
            return refuse(format!("{shared_bytes} bytes of shared memory; {room} are left"));
        }
        let trip_count = volume(groups).saturating_mul(items);
        let shape = Shape { teams: Some(groups), threads: group_size, trip_count, shared_bytes };
        let convention = Convention::Grid { len: self.arguments_len() };
        Ok(Launch { kernel: self.entry(), shape, convention })
    }
}

impl Queue {
    /// Queues a kernel. It and the buffers among its arguments last until it has run.
    pub fn launch(&self, kernel: &Kernel, grid: Grid, arguments: &[&dyn Argument]) -> Result {
        let forms = || arguments.iter().map(|argument| argument.passed().0);
        self.start_launch(kernel, grid, &kernel.pack(forms())?)?;
        self.hold(forms().map(|form| form.users()));
        Ok(())
    }

    /// Like [`Self::launch`], with the arguments laid out as a C struct of the parameters.
    ///
    /// # Safety
    /// The memory that they point to lasts until the kernel has run.
    pub unsafe fn launch_packed(&self, kernel: &Kernel, grid: Grid, packed: &[u8]) -> Result {
        let (len, mut words) = (kernel.arguments_len() as usize, kernel.blank_arguments());
        let packed = packed.get(..len).ok_or_else(|| {
            Error::Arguments(format!(
                "the kernel {:?} takes {len} bytes of arguments, and was given {}",
                kernel.name(),
                packed.len()
            ))
        })?;
        bytemuck::cast_slice_mut(&mut words)[..len].copy_from_slice(packed);
        self.start_launch(kernel, grid, &words)
    }

    fn start_launch(&self, kernel: &Kernel, grid: Grid, words: &Words) -> Result {
        self.require_own("the kernel", kernel.device())?;
        let launch = Operation::Launch(kernel.on(grid)?, words);
        // SAFETY: the kernel is this device's and is held. Loading it promised the rest.
        unsafe { self.submit_named(&launch, Some(kernel.name())) }?;
        self.hold([Some(kernel.users())]);
        Ok(())
    }
}
