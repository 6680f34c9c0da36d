//! A kernel together with the host's slices that it uses, like an OpenMP target region.

use bytemuck::Pod;
use smallvec::SmallVec;

use super::arguments::Form;
use super::error::Result;
use super::{Argument, Grid, Kernel};
use crate::observe::{Kind, Origin};
use crate::{Construct, HostAddr, Item, MapFlags, Transfers};

/// Takes the kernel's arguments in order. The slices travel in one batch with the launch, which
/// for small ones is much faster than a buffer for each.
#[must_use = "it does nothing until it is run"]
pub struct Region<'a> {
    kernel: &'a Kernel,
    grid: Grid,
    forms: SmallVec<[Form<'a>; 8]>,
    items: SmallVec<[Item; 4]>,
    /// The parameter that each item is for.
    places: SmallVec<[usize; 4]>,
}

impl<'a> Region<'a> {
    pub fn new(kernel: &'a Kernel, grid: Grid) -> Self {
        let (forms, items, places) = Default::default();
        Self { kernel, grid, forms, items, places }
    }

    pub fn arg(mut self, argument: &'a impl Argument) -> Self {
        self.forms.push(argument.passed().0);
        self
    }

    /// A slice that the kernel reads.
    pub fn input<T: Pod>(self, data: &'a [T]) -> Self {
        self.map(data.as_ptr(), data.len(), MapFlags::TO)
    }

    /// A slice whose every element the kernel sets.
    pub fn output<T: Pod>(self, data: &'a mut [T]) -> Self {
        self.map(data.as_mut_ptr(), data.len(), MapFlags::FROM)
    }

    /// A slice that the kernel reads and writes.
    pub fn in_out<T: Pod>(self, data: &'a mut [T]) -> Self {
        self.map(data.as_mut_ptr(), data.len(), MapFlags::TO | MapFlags::FROM)
    }

    fn map<T>(mut self, start: *const T, len: usize, direction: MapFlags) -> Self {
        if len > 0 {
            // Inputs may overlap each other, in this region or in another thread's.
            let flags = match direction {
                MapFlags::TO => MapFlags::PRIVATE,
                _ => MapFlags::ACQUIRE | MapFlags::RELEASE | MapFlags::ALWAYS,
            };
            self.items.push(Item::new(
                HostAddr::of(start),
                len * size_of::<T>(),
                direction | flags,
            ));
            self.places.push(self.forms.len());
        }
        self.forms.push(Form::Pointer { addr: 0, owner: None, users: None });
        self
    }

    /// Waits for queued work on the buffers among the arguments, and returns when the kernel has
    /// run and its outputs are back.
    pub fn run(mut self) -> Result {
        let (kernel, device) = (self.kernel, self.kernel.device());
        let (launch, words) = (kernel.on(self.grid)?, kernel.pack(self.forms.iter().copied())?);
        self.forms
            .iter()
            .filter_map(|form| form.users())
            .try_for_each(|users| users.wait(device))?;
        let amend = |items: &[Item], args: &mut Vec<u64>, _: &mut Transfers| {
            args.extend_from_slice(&words);
            let blob: &mut [u8] = bytemuck::cast_slice_mut(args);
            for (item, place) in items.iter().zip(&self.places) {
                let offset = kernel.parameters()[*place].offset as usize;
                blob[offset..][..8].copy_from_slice(&item.device.0.to_le_bytes());
            }
        };
        let mut construct = Construct::new(&mut self.items, Some(launch));
        let origin = Origin { kernel: Some(kernel.name()), ..Origin::of(Kind::Region) };
        construct.amend = Some(&amend);
        construct.origin = Some(&origin);
        // SAFETY: the slices are borrowed, and `pack` has checked the arguments.
        Ok(unsafe { device.run(&mut construct) }?)
    }
}
