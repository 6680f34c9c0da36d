//! Prepares launches of the kernels in `mover.c`.

use std::borrow::Cow;

use ferry_abi::transfer::Move;

use super::calls::Handle;
use super::failure::Failure;
use super::objects::{Context, RawModule, RawStream};
use super::sweep::Sweep;
use crate::Target;

// These four are also in `mover.c`.
const BLOCK: u64 = 512;
const INLINE_MOVES: usize = 8;
const IN_FLIGHT: u64 = 4;
const DRIVER_COPY: u64 = 64 << 10;

const WARP: u64 = 32;
/// Enough threads to keep the bus busy.
const GRID: u64 = 128 * BLOCK;
/// The most moves, and the most loads, that one block is given.
const ONE_BLOCK_MOVES: u64 = 64;
const ONE_BLOCK_UNITS: u64 = 2 * IN_FLIGHT * BLOCK;

pub struct Mover {
    _module: RawModule,
    _code: Cow<'static, [u8]>,
    batches: Handle,
    sweeps: Handle,
}

impl Mover {
    pub fn load(context: Context, target: Target) -> Result<Self, String> {
        let code = context.driver.vendor.mover(target)?;
        // SAFETY: it is PTX that ends in NUL, or a checked image, and is kept below.
        let module = unsafe { RawModule::load(context, &code) }.map_err(Failure::text)?;
        let find = |name| module.function(name).map_err(Failure::text);
        let (batches, sweeps) = (find(c"ferry_mover")?, find(c"ferry_sweeper")?);
        Ok(Self { _module: module, _code: code, batches, sweeps })
    }

    /// # Safety
    /// The job's moves, table and flag stay valid until it has run.
    pub unsafe fn launch(&self, stream: &RawStream, job: &Job) -> Result<(), Failure> {
        let geometry = ([job.blocks, 1, 1], [job.threads, 1, 1]);
        // SAFETY: `Batch` is the kernel's one parameter.
        unsafe { stream.launch(self.batches, geometry, 0, &job.batch) }
    }

    /// # Safety
    /// The memory that it names stays valid until it has run.
    pub unsafe fn sweep(&self, stream: &RawStream, sweep: &Sweep) -> Result<(), Failure> {
        // SAFETY: `Sweep` is the kernel's one parameter.
        unsafe { stream.launch(self.sweeps, sweep.geometry(), 0, sweep) }
    }
}

/// Whether the mover skips this move, because a copy engine does it better.
pub fn is_left_to_the_driver(one: &Move) -> bool {
    one.rows == 1 && one.len >= DRIVER_COPY
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
struct Batch {
    table: u64,
    count: u64,
    flag: u64,
    ticket: u32,
    lane_bits: u32,
    /// A short table travels with the launch, which saves the kernel a read across the bus.
    moves: [Move; INLINE_MOVES],
}

const _: () = assert!(size_of::<Batch>() == 416);

/// One launch of the mover.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    batch: Batch,
    blocks: u32,
    threads: u32,
}

impl Job {
    /// `table` is where the device finds a copy of `moves`.
    pub fn new(moves: &[Move], table: u64) -> Self {
        let count = moves.len() as u64;
        let own = moves.iter().filter(|one| !is_left_to_the_driver(one)).map(units);
        let (total, largest) = own.fold((0, 0), |(sum, max), n| (sum + n, n.max(max)));
        let is_small = count <= ONE_BLOCK_MOVES && total <= ONE_BLOCK_UNITS;
        let room = if is_small { BLOCK } else { GRID };
        let lanes = largest.next_power_of_two().min(room / count.next_power_of_two()).max(WARP);
        let threads = (lanes * count.max(1)).min(room);

        let mut batch = Batch { table, count, lane_bits: lanes.ilog2(), ..Batch::default() };
        if let Some(inline) = batch.moves.get_mut(..moves.len()) {
            inline.copy_from_slice(moves);
        }
        Self { batch, blocks: threads.div_ceil(BLOCK) as u32, threads: threads.min(BLOCK) as u32 }
    }

    /// Only a single block knows when the whole job has ended.
    pub fn can_signal(&self) -> bool {
        self.blocks == 1
    }

    /// Has the job end by storing `ticket` at `flag`.
    pub fn signal(&mut self, flag: u64, ticket: u32) {
        (self.batch.flag, self.batch.ticket) = (flag, ticket);
    }
}

/// How many loads the kernel needs for a move.
fn units(one: &Move) -> u64 {
    let bits = one.dst | one.src | one.len | one.dst_pitch | one.src_pitch;
    let width = [16, 8, 4].into_iter().find(|&width| bits.is_multiple_of(width)).unwrap_or(1);
    one.len / width * one.rows
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn shape(moves: &[Move]) -> (u32, u32, u32) {
        let job = Job::new(moves, 0);
        (job.blocks, job.threads, 1 << job.batch.lane_bits)
    }

    #[test]
    fn small_jobs_take_one_block() {
        let column = Move { rows: 1024, src_pitch: 8192, ..Move::contiguous(0, 24, 8) };
        assert_eq!(shape(&[]), (1, 32, 32));
        assert_eq!(shape(&[Move::contiguous(0, 0, 4)]), (1, 32, 32));
        assert_eq!(shape(&[Move::contiguous(0, 0, 1024); 8]), (1, 512, 64));
        assert_eq!(shape(&[column]), (1, 512, 512));
    }

    #[test]
    fn large_jobs_fill_the_gpu() {
        let face = Move { rows: 1 << 20, src_pitch: 8192, ..Move::contiguous(0, 0, 8) };
        assert_eq!(shape(&[face]), (128, 512, 65536));
        assert_eq!(shape(&vec![Move::contiguous(0, 0, 100); 4000]), (128, 512, 32));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        /// Otherwise a move's last lanes would not exist, and their bytes would not be copied.
        #[test]
        fn the_threads_divide_into_whole_moves(
            count in prop_oneof![0..10usize, 0..3000usize],
            len in prop_oneof![0..64u64, 0..100_000u64],
            rows in 1..4u64,
        ) {
            let (blocks, threads, lanes) =
                shape(&vec![Move { rows, ..Move::contiguous(0, 0, len) }; count]);
            prop_assert!(blocks > 0 && (1..=512).contains(&threads));
            prop_assert_eq!(blocks * threads % lanes, 0);
        }
    }
}
