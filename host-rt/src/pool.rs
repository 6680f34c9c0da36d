//! Keeps freed device memory for reuse, since a driver's allocation costs more than most regions.
//!
//! The pool only keeps accounts. Its owner makes the driver calls, with the pool unlocked.

use std::num::NonZeroUsize;

use crate::DeviceAddr;

/// What every back end guarantees.
const ALIGN: usize = 256;
/// Larger blocks are whole driver allocations; smaller ones are cut from slabs.
const LARGEST_CUT: usize = 128 << 10;
const SMALLEST_SLAB: usize = 64 << 10;
const WHOLE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub addr: DeviceAddr,
    len: NonZeroUsize,
    slab: u32,
}

/// One driver allocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Chunk {
    pub addr: DeviceAddr,
    pub len: usize,
}

#[derive(Clone, Copy, Default)]
struct Slab {
    /// Empty once it has been given back.
    chunk: Chunk,
    blocks_in_use: u32,
    last_used: u64,
}

/// The free chunks of one size, each with the tick at which it was freed.
struct Shelf {
    len: usize,
    chunks: Vec<(DeviceAddr, u64)>,
}

#[derive(Default)]
pub struct Pool {
    /// The free blocks of each size class.
    cut: Vec<Vec<Block>>,
    slabs: Vec<Slab>,
    vacant_slabs: Vec<u32>,
    /// Whole free allocations, smallest first. Rounding keeps the number of sizes small.
    whole: Vec<Shelf>,
    idle_bytes: usize,
    tick: u64,
}

/// The block size that serves `len` bytes, and its class: powers of two up to 1 KiB, then four
/// steps to each doubling.
fn class_of(len: usize) -> (usize, usize) {
    let len = len.max(32);
    let power = (len - 1).ilog2() as usize;
    let step = if power < 10 { 2 << power } else { 1 << (power - 2) };
    let size = len.next_multiple_of(step);
    (size, 4 * power + ((size - 1) >> (power - 2)) % 4)
}

impl Block {
    pub fn size(&self) -> usize {
        self.len.get()
    }

    /// One that no pool has given out, and none may get.
    pub fn foreign(addr: DeviceAddr) -> Self {
        Self::new(addr, 0, WHOLE)
    }

    fn new(addr: DeviceAddr, len: usize, slab: u32) -> Self {
        Self { addr, len: NonZeroUsize::new(len).unwrap_or(NonZeroUsize::MIN), slab }
    }
}

impl Pool {
    /// What a block of `len` bytes is aligned to, at least.
    pub fn alignment(len: usize) -> usize {
        len.clamp(32, ALIGN).next_power_of_two()
    }

    /// A free block of at least `len` bytes, or else the size of the chunk to [`Self::add`].
    pub fn take(&mut self, len: usize) -> Result<Block, usize> {
        if len > LARGEST_CUT {
            return self.take_whole(len);
        }
        let (size, class) = class_of(len);
        let block = self.cut.get_mut(class).and_then(Vec::pop);
        let block = block.ok_or_else(|| (4 * size).next_multiple_of(SMALLEST_SLAB))?;
        let slab = &mut self.slabs[block.slab as usize];
        if slab.blocks_in_use == 0 {
            self.idle_bytes -= slab.chunk.len;
        }
        slab.blocks_in_use += 1;
        Ok(block)
    }

    fn take_whole(&mut self, len: usize) -> Result<Block, usize> {
        // Rounding lets a size that creeps up reuse its block, and wastes at most a sixteenth.
        let step = (1 << (len.ilog2() - 4)).clamp(SMALLEST_SLAB, 16 << 20);
        let size = len.checked_next_multiple_of(step).unwrap_or(len);
        let first = self.whole.partition_point(|shelf| shelf.len < len);
        let mut fitting =
            self.whole[first..].iter_mut().take_while(|shelf| shelf.len / 5 * 4 <= size);
        let block =
            fitting.find_map(|shelf| Some(Block::new(shelf.chunks.pop()?.0, shelf.len, WHOLE)));
        block.inspect(|block| self.idle_bytes -= block.size()).ok_or(size)
    }

    /// The smallest chunk that serves `len` bytes, for when the device has no more to give.
    pub fn least_chunk(len: usize) -> usize {
        if len > LARGEST_CUT { len } else { class_of(len).0 }
    }

    /// Takes in a new chunk, and serves the `len` bytes that it was got for.
    pub fn add(&mut self, chunk: Chunk, len: usize) -> Block {
        if len > LARGEST_CUT {
            return Block::new(chunk.addr, chunk.len, WHOLE);
        }
        let slab = self.vacant_slabs.pop().unwrap_or_else(|| {
            self.slabs.push(Slab::default());
            self.slabs.len() as u32 - 1
        });
        self.slabs[slab as usize] = Slab { chunk, blocks_in_use: 1, last_used: self.tick };
        let (size, class) = class_of(len);
        self.cut.resize_with(self.cut.len().max(class + 1), Vec::new);
        let block = |index: usize| Block::new(chunk.addr.plus(index * size), size, slab);
        self.cut[class].extend((1..chunk.len / size).rev().map(block));
        block(0)
    }

    pub fn put(&mut self, block: Block) {
        let len = block.len.get();
        if block.slab == WHOLE {
            let at = self.whole.partition_point(|shelf| shelf.len < len);
            if self.whole.get(at).is_none_or(|shelf| shelf.len != len) {
                self.whole.insert(at, Shelf { len, chunks: Vec::new() });
            }
            self.whole[at].chunks.push((block.addr, self.tick));
            self.idle_bytes += len;
            return;
        }
        self.cut[class_of(len).1].push(block);
        let slab = &mut self.slabs[block.slab as usize];
        slab.blocks_in_use -= 1;
        if slab.blocks_in_use == 0 {
            slab.last_used = self.tick;
            self.idle_bytes += slab.chunk.len;
        }
    }

    /// The bytes in chunks of which nothing is in use.
    pub fn idle_bytes(&self) -> usize {
        self.idle_bytes
    }

    pub fn tick(&mut self) {
        self.tick += 1;
    }

    /// Gives up the chunks that have been idle for at least `ticks`.
    pub fn evict(&mut self, ticks: u64) -> Vec<Chunk> {
        let is_old = |since: u64| self.tick - since >= ticks;
        let mut evicted = Vec::new();
        self.whole.retain_mut(|Shelf { len, chunks }| {
            let old = chunks.partition_point(|(_, since)| is_old(*since));
            evicted.extend(chunks.drain(..old).map(|(addr, _)| Chunk { addr, len: *len }));
            !chunks.is_empty()
        });
        let whole_chunks = evicted.len();
        for (index, slab) in (0..).zip(&mut self.slabs) {
            if slab.chunk.len > 0 && slab.blocks_in_use == 0 && is_old(slab.last_used) {
                evicted.push(std::mem::take(&mut slab.chunk));
                self.vacant_slabs.push(index);
            }
        }
        if evicted.len() > whole_chunks {
            let is_kept = |block: &Block| self.slabs[block.slab as usize].chunk.len > 0;
            self.cut.iter_mut().for_each(|blocks| blocks.retain(is_kept));
        }
        self.idle_bytes -= evicted.iter().map(|chunk| chunk.len).sum::<usize>();
        evicted
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn blocks_are_aligned_and_apart_and_all_memory_comes_back(
            steps in prop::collection::vec((0..23_u32, any::<u32>(), 0..8_u8), 1..200),
        ) {
            let (mut pool, mut live) = (Pool::default(), Vec::<(Block, usize)>::new());
            let (mut top, mut held) = (ALIGN, Vec::<Chunk>::new());
            for (power, noise, action) in steps {
                if action == 0 {
                    let evicted = pool.evict(0);
                    held.retain(|chunk| !evicted.contains(chunk));
                } else if action < 4 && !live.is_empty() {
                    pool.put(live.swap_remove(noise as usize % live.len()).0);
                } else {
                    let len = 1 + noise as usize % (1 << power);
                    let block = pool.take(len).unwrap_or_else(|size| {
                        held.push(Chunk { addr: DeviceAddr(top as u64), len: size });
                        top += size;
                        pool.add(held[held.len() - 1], len)
                    });
                    prop_assert_eq!(block.addr.0 % Pool::alignment(len) as u64, 0);
                    live.push((block, len));
                }
                live.sort_by_key(|(block, _)| block.addr);
                prop_assert!(live.windows(2).all(|pair| pair[0].0.addr.plus(pair[0].1) <= pair[1].0.addr));
                for (block, len) in &live {
                    let holds = |chunk: &Chunk| chunk.addr <= block.addr && block.addr.plus(*len) <= chunk.addr.plus(chunk.len);
                    prop_assert!(held.iter().any(holds));
                }
            }
            live.into_iter().for_each(|(block, _)| pool.put(block));
            prop_assert_eq!(pool.idle_bytes(), held.iter().map(|chunk| chunk.len).sum::<usize>());
            prop_assert_eq!(pool.evict(0).len(), held.len());
        }
    }
}
