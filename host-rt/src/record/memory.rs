//! Finds and reads the memory that a launch can reach.
//!
//! Types are unknown, so every aligned word that leads into a block counts as a pointer. Being
//! wrong only makes the recording larger.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::file::{Block, Home};
use crate::backend::Space;
use crate::observe::Call;
use crate::{Device, DeviceAddr, Error, HostAddr, Item, Location, MapFlags, Rows, copy};

/// Blocks that do not overlap, by their first address.
#[derive(Default)]
struct Blocks(BTreeMap<u64, Block>);

impl Blocks {
    fn holding(&mut self, address: u64) -> Option<&mut Block> {
        let before = self.0.range_mut(..=address).next_back();
        before.map(|(_, block)| block).filter(|block| block.addresses.contains(&address))
    }

    /// One that lies in another only lends it a name and a base.
    fn add(&mut self, new: Block, base: u64) {
        let start = new.addresses.start;
        if self.holding(start).is_none() {
            self.0.insert(start, Block { name: None, ..new });
        }
        if let Some(block) = self.holding(start) {
            block.name = block.name.take().or(new.name);
            block.is_indexed_from(base);
        }
    }
}

/// The offsets of the aligned words in `len` bytes that start at this address.
pub fn word_offsets(start: u64, len: usize) -> impl Iterator<Item = usize> {
    (start.wrapping_neg() as usize % 8..len.saturating_sub(7)).step_by(8)
}

pub fn word_at(bytes: &[u8], offset: usize) -> u64 {
    bytemuck::pod_read_unaligned(&bytes[offset..offset + 8])
}

pub fn download(device: &'static Device, start: u64, len: usize) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::<u8>::new();
    let refuse = |_| Error::Other(format!("the host has no room for a copy of {len} bytes"));
    bytes.try_reserve_exact(len).map_err(refuse)?;
    let host = Location::Host(HostAddr::of(bytes.as_mut_ptr()));
    // SAFETY: callers name the device's memory, and the copy fills the room just made.
    unsafe {
        copy(host, Location::Device(device, DeviceAddr(start)), Rows::one(len))?;
        bytes.set_len(len);
    }
    Ok(bytes)
}

/// # Safety
/// The range is the caller's own memory on the device.
pub unsafe fn upload(device: &'static Device, start: u64, bytes: &[u8]) -> Result<(), Error> {
    let host = Location::Host(HostAddr::of(bytes.as_ptr()));
    // SAFETY: the caller's promise.
    unsafe { copy(Location::Device(device, DeviceAddr(start)), host, Rows::one(bytes.len())) }
}

fn has_memory(item: &&Item) -> bool {
    !item.has(MapFlags::LITERAL | MapFlags::ATTACH)
}

/// `known` has the image's variables and the program's own allocations.
fn candidates(
    call: &Call<'_>,
    known: impl Iterator<Item = Block>,
    image: &Option<Range<u64>>,
) -> Blocks {
    const HOME: Home = Home::Allocated(Space::Device);
    let mut blocks = Blocks::default();
    known.for_each(|block| blocks.add(block.clone(), block.addresses.start));
    for row in call.device.mappings() {
        let is_function = row.count.is_none() && row.range.len == 1;
        if !is_function && !image.as_ref().is_some_and(|image| image.contains(&row.device.0)) {
            let base = row.device.plus(row.base.0.wrapping_sub(row.range.begin.0));
            blocks.add(Block::new(row.range.name, HOME, row.device.0, row.range.len), base.0);
        }
    }
    for item in call.items.iter().filter(has_memory) {
        let start = item.device_begin().0;
        if item.has(MapFlags::PRIVATE) && item.len > 0 || blocks.holding(start).is_some() {
            blocks.add(Block::new(item.label.text(), HOME, start, item.extent()), item.device.0);
        }
    }
    blocks
}

/// The blocks that the arguments, the clauses and the image's variables lead to, with their bytes.
pub fn reachable(
    call: &Call<'_>,
    args: &[u64],
    known: impl Iterator<Item = Block>,
    image: &Option<Range<u64>>,
) -> Result<(Vec<Block>, Vec<Vec<u8>>), Error> {
    let blocks: Vec<Block> = candidates(call, known, image).0.into_values().collect();
    let mut by_edge = FxHashMap::<u64, Vec<usize>>::default();
    for (index, Block { reach, .. }) in blocks.iter().enumerate() {
        for edge in [reach.start, reach.end] {
            by_edge.entry(edge).or_default().push(index);
        }
    }
    let edges = || by_edge.keys().copied();
    let all = edges().min().unwrap_or(0)..=edges().max().unwrap_or(0);
    let mut is_found: Vec<bool> =
        blocks.iter().map(|block| matches!(block.home, Home::Variable(_))).collect();
    let mut open: Vec<usize> = (0..blocks.len()).filter(|index| is_found[*index]).collect();
    let mut follow = |word: u64, open: &mut Vec<usize>| {
        if !all.contains(&word) {
            return;
        }
        let next = blocks.partition_point(|block| block.addresses.end <= word);
        let holder = blocks.get(next).filter(|block| block.addresses.start <= word).map(|_| next);
        let found = holder.iter().chain(by_edge.get(&word).into_iter().flatten());
        open.extend(found.filter(|index| !std::mem::replace(&mut is_found[**index], true)));
    };
    let named = call.items.iter().filter(has_memory).map(|item| item.device_begin().0);
    args.iter().copied().chain(named).for_each(|word| follow(word, &mut open));
    let mut contents = BTreeMap::new();
    while let Some(index) = open.pop() {
        let start = blocks[index].addresses.start;
        let bytes = download(call.device, start, blocks[index].size())?;
        word_offsets(start, bytes.len()).for_each(|at| follow(word_at(&bytes, at), &mut open));
        contents.insert(index, bytes);
    }
    Ok(contents.into_iter().map(|(index, bytes)| (blocks[index].clone(), bytes)).unzip())
}

/// Whether a clause's data is used where the host has it, as under unified shared memory.
pub fn uses_host_memory(call: &Call<'_>) -> bool {
    let is_in_place = |item: &Item| item.device.0 == item.base.0 as u64 && item.len > 0;
    call.device.info().shares_host_memory && call.items.iter().filter(has_memory).any(is_in_place)
}
