//! Puts a recording on a device, and runs it.
//!
//! A CPU device can usually give the memory its old addresses. Where it moves, every aligned word
//! that led into it is taken for a pointer, and moves along.

use std::ffi::CString;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::file::{Block, Home, Recording};
use super::layout::Layout;
use super::memory::{download, upload, word_at, word_offsets};
use crate::backend::{Convention, Kernel, Launch, Module, Shape, Space};
use crate::observe::Origin;
use crate::{Construct, Device, Error};

/// Memory that moves keeps its place in a page, and with that its alignment.
const PAGE: u64 = 4096;

/// Its memory stays on the device until the process ends.
pub struct Replay {
    device: &'static Device,
    /// With the addresses of this process.
    pub recording: Recording,
    kernel: Arc<dyn Kernel>,
    _module: Box<dyn Module>,
}

/// Old ranges in order, each with the distance by which it has moved. A range's end moves too.
#[derive(Default)]
struct Moves(Vec<(Range<u64>, u64)>);

impl Moves {
    fn apply(&self, word: u64) -> u64 {
        let after = self.0.partition_point(|(range, _)| range.start <= word);
        match self.0[..after].last() {
            Some((range, distance)) if word <= range.end => word.wrapping_add(*distance),
            _ => word,
        }
    }

    fn apply_to(&self, start: u64, bytes: &mut [u8]) {
        for at in word_offsets(start, bytes.len()) {
            let word = self.apply(word_at(bytes, at));
            bytes[at..at + 8].copy_from_slice(&word.to_ne_bytes());
        }
    }
}

/// Takes all of a CPU device's memory from its first free address to the end of `wanted`, and tells
/// whether that holds `wanted`.
pub fn claim(device: &'static Device, wanted: &Range<u64>) -> Result<bool, Error> {
    let backend = device.backend()?;
    let take = |len: u64| {
        let start = backend.alloc(Space::Device, len as usize).ok()?;
        let holds = start.0 <= wanted.start && wanted.end <= start.0 + len;
        if !holds {
            // SAFETY: it has just been allocated.
            let _ = unsafe { backend.free(Space::Device, start, len as usize) };
        }
        Some((start.0, holds))
    };
    let first = (!device.info().kind.is_gpu()).then(|| take(1)).flatten();
    Ok(first.is_some_and(|(first, holds)| {
        holds || first <= wanted.start && take(wanted.end - first).is_some_and(|(_, holds)| holds)
    }))
}

/// New memory for an old range, as the distance between them.
pub fn allocate(device: &'static Device, space: Space, old: &Range<u64>) -> Result<u64, Error> {
    let room = device.alloc(space, (old.end - old.start).saturating_add(PAGE) as usize)?;
    Ok(room.0.wrapping_sub(old.start).wrapping_add(PAGE - 1) & !(PAGE - 1))
}

/// From the first to the last address that is in the device's own memory.
pub fn span(blocks: &[Block]) -> Range<u64> {
    let own = || blocks.iter().filter(|block| block.home == Home::Allocated(Space::Device));
    let start = own().map(|block| block.addresses.start).min().unwrap_or(0);
    start..own().map(|block| block.addresses.end).max().unwrap_or(0)
}

/// Blocks whose reaches meet move as one, so that it does not matter which a pointer belongs to.
fn place(device: &'static Device, blocks: &[Block]) -> Result<Moves, Error> {
    let stays = claim(device, &span(blocks))?;
    let moving = blocks.iter().filter_map(|block| match block.home {
        Home::Allocated(space) if !(stays && space == Space::Device) => Some((&block.reach, space)),
        _ => None,
    });
    let mut moving: Vec<_> = moving.collect();
    moving.sort_by_key(|(reach, _)| reach.start);
    let mut areas = Vec::<(Range<u64>, Space)>::new();
    for (reach, space) in moving {
        match areas.last_mut() {
            Some((area, kind))
                if *kind == space && reach.start.saturating_sub(PAGE) <= area.end =>
            {
                area.end = area.end.max(reach.end);
            }
            _ => areas.push((reach.clone(), space)),
        }
    }
    let moved =
        |(area, space): (Range<u64>, Space)| Ok((area.clone(), allocate(device, space, &area)?));
    areas.into_iter().map(moved).collect::<Result<_, _>>().map(Moves)
}

/// # Safety
/// The kernel is one of the device's, and these are its arguments.
pub unsafe fn launch(
    device: &'static Device,
    origin: Option<&Origin<'_>>,
    launch: Launch<'_>,
    args: &[u64],
) -> Result<(), Error> {
    let construct = &mut Construct {
        amend: Some(&|_, all, _| all.extend(args)),
        origin,
        ..Construct::new(&mut [], Some(launch))
    };
    // SAFETY: the caller's promise.
    unsafe { device.run(construct) }
}

impl Replay {
    /// # Safety
    /// It runs the recording's code, with this process's rights.
    pub unsafe fn new(device: &'static Device, mut recording: Recording) -> Result<Self, Error> {
        let Recording { header, image, inputs, result } = &mut recording;
        if !device.accepts(image) {
            return Err(Error::Other(format!(
                "{device} is {}, but the recording has code only for {}; it was made on {}",
                device.info().arch,
                image.target(),
                header.device
            )));
        }
        let mut moves = place(device, &header.blocks)?;
        let module = device.load_image(image, &[])?;
        let Layout { extent, variables } = Layout::of(image, &*module);
        let missing =
            |name: &str| Error::NoSymbol { device: device.to_string(), name: name.into() };
        let distance =
            |old: &Range<u64>, new: &Range<u64>| (old.clone(), new.start.wrapping_sub(old.start));
        moves.0.extend(header.extent.iter().zip(&extent).map(|(old, new)| distance(old, new)));
        for block in &header.blocks {
            if let Home::Variable(index) = block.home {
                let new = variables.get(index).filter(|new| new.size() == block.size());
                let new = new.ok_or_else(|| missing(block.name.as_deref().unwrap_or_default()))?;
                moves
                    .0
                    .extend(extent.is_none().then(|| distance(&block.addresses, &new.addresses)));
            }
        }
        moves.0.sort_by_key(|(range, _)| range.start);

        header.args.iter_mut().for_each(|word| *word = moves.apply(*word));
        let outputs =
            result.iter_mut().flat_map(|outputs| header.blocks.iter().zip(&mut outputs.changed));
        for (block, bytes) in header.blocks.iter().zip(inputs).chain(outputs) {
            moves.apply_to(block.addresses.start, bytes);
        }
        for block in &mut header.blocks {
            let start = moves.apply(block.addresses.start);
            *block = Block::new(block.name.take(), block.home, start, block.size());
        }

        let name = CString::new(header.kernel.as_str()).unwrap_or_default();
        let kernel = match header.convention {
            Convention::Table => device.backend()?.listed_region(&name),
            _ => module.kernel(&name),
        };
        let kernel = kernel.map_err(|error| device.failure(error))?;
        let kernel = kernel.ok_or_else(|| missing(&header.kernel))?;
        Ok(Self { device, recording, kernel, _module: module })
    }

    /// Restores the inputs, and times one launch.
    pub fn run(&self, shape: Shape) -> Result<Duration, Error> {
        let Recording { header, inputs, .. } = &self.recording;
        for (block, bytes) in header.blocks.iter().zip(inputs) {
            // SAFETY: `new` has made room for the block there.
            unsafe { upload(self.device, block.addresses.start, bytes) }?;
        }
        let one = Launch { kernel: &*self.kernel, shape, convention: header.convention };
        let start = Instant::now();
        // SAFETY: the kernel was launched with these arguments before; the rest was promised to `new`.
        unsafe { launch(self.device, None, one, &header.args) }?;
        Ok(start.elapsed())
    }

    /// What a block holds now.
    pub fn contents(&self, block: &Block) -> Result<Vec<u8>, Error> {
        download(self.device, block.addresses.start, block.size())
    }
}
