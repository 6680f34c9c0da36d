//! How many blocks and threads a kernel gets.

use ferry_abi::openmp::KernelEnvironment;

use crate::backend::Shape;
use crate::{DeviceError, settings};

/// Values of [`KernelEnvironment::mode`].
mod mode {
    pub const BARE: u8 = 0;
    pub const GENERIC: u8 = 1;
    pub const SPMD: u8 = 2;
    #[cfg(test)]
    pub const GENERIC_SPMD: u8 = 3;
    pub const SPMD_NO_LOOP: u8 = 6;
}

const MAX_BLOCKS: u64 = i32::MAX as u64;

/// The grid and the block.
pub type Geometry = ([u32; 3], [u32; 3]);

/// A vendor's choices and limits.
#[derive(Clone, Copy, Debug)]
pub struct Defaults {
    pub threads: u32,
    pub blocks: u64,
    pub max_grid_threads: u64,
}

/// What the geometry depends on in a kernel.
#[derive(Clone, Copy, Debug)]
pub struct Traits {
    pub environment: KernelEnvironment,
    /// The largest block that its registers allow.
    pub max_threads: u32,
    /// The width of the warps or wavefronts that it was compiled for.
    pub lanes: u32,
}

/// The settings that steer a launch whose clauses leave the choice open.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    defaults: Defaults,
    teams: Option<u32>,
    thread_limit: Option<u32>,
    /// A short loop is spread over blocks no smaller than this, by default one warp.
    min_threads: Option<u32>,
    /// Whether a long loop runs in the default number of blocks.
    reuse_blocks: bool,
}

impl Policy {
    pub fn from_environment(defaults: Defaults) -> Result<Self, DeviceError> {
        let positive = |name| settings::count(name).map(|count| count.filter(|&count| count > 0));
        Ok(Self {
            defaults,
            teams: positive("OMP_NUM_TEAMS")?,
            thread_limit: positive("OMP_TEAMS_THREAD_LIMIT")?,
            min_threads: positive("LIBOMPTARGET_MIN_THREADS_FOR_LOW_TRIP_COUNT")?,
            reuse_blocks: settings::switch("LIBOMPTARGET_REUSE_BLOCKS_FOR_HIGH_TRIP_COUNT")?
                .unwrap_or(true),
        })
    }

    pub fn geometry(&self, kernel: &Traits, shape: &Shape) -> Geometry {
        let (mode, teams) = (kernel.environment.mode, shape.teams.unwrap_or([1; 3]));
        if mode == mode::BARE {
            return exact(shape);
        }
        let threads = self.threads(kernel, shape.threads[0]).min(kernel.max_threads);
        let (mut blocks, threads) = match teams[0] {
            0 => self.spread(kernel, shape, threads),
            clause => (u64::from(clause), threads),
        };
        // A kernel without a loop would miss iterations, so the driver must refuse it instead.
        if mode != mode::SPMD_NO_LOOP {
            blocks =
                blocks.min(MAX_BLOCKS).min(self.defaults.max_grid_threads / u64::from(threads));
        }
        ([blocks.try_into().unwrap_or(u32::MAX), 1, 1], [threads, 1, 1])
    }

    fn threads(&self, &Traits { environment: kernel, lanes, .. }: &Traits, clause: u32) -> u32 {
        // In generic mode the team's main thread has a warp to itself.
        let main_warp = if kernel.mode == mode::GENERIC { lanes } else { 0 };
        let preferred = self.defaults.threads.max(kernel.min_threads.max(0) as u32);
        let wanted = match (clause, self.thread_limit) {
            (0, None) => preferred,
            (0, Some(limit)) => preferred.min(limit.saturating_add(main_warp)),
            _ => clause.saturating_add(main_warp),
        };
        if kernel.max_threads > 0 { wanted.min(kernel.max_threads as u32) } else { wanted }
    }

    /// Chooses the number of blocks, and makes them smaller where that fills more of the GPU.
    fn spread(&self, kernel: &Traits, shape: &Shape, mut threads: u32) -> (u64, u32) {
        let (mode, trips, usual) =
            (kernel.environment.mode, shape.trip_count, self.defaults.blocks);
        let trip_per_thread = matches!(mode, mode::SPMD | mode::SPMD_NO_LOOP);
        if trip_per_thread && trips > 0 && shape.threads[0] == 0 {
            let enough = trips.div_ceil(usual).next_power_of_two();
            let least = self.min_threads.unwrap_or(kernel.lanes);
            threads = enough.max(least.into()).min(threads.into()) as u32;
        }
        let needed = match trips {
            0 => usual,
            _ if trip_per_thread => trips.div_ceil(threads.into()),
            _ => trips,
        };
        if mode == mode::SPMD_NO_LOOP {
            return (needed, threads);
        }
        let reused = if self.reuse_blocks { needed.min(usual) } else { needed };
        (self.teams.map_or(reused, |limit| reused.min(limit.into())), threads)
    }
}

/// The grid that the program asked for.
pub fn exact(shape: &Shape) -> Geometry {
    (shape.teams.unwrap_or([1; 3]).map(|n| n.max(1)), shape.threads.map(|n| n.max(1)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    impl Policy {
        const DEFAULT: Self = Self {
            defaults: Defaults { threads: 128, blocks: 3200, max_grid_threads: u64::MAX },
            teams: None,
            thread_limit: None,
            min_threads: None,
            reuse_blocks: true,
        };
    }

    fn kernel(mode: u8) -> Traits {
        let environment =
            KernelEnvironment { mode, min_threads: 1, max_threads: -1, ..Default::default() };
        Traits { environment, max_threads: 1024, lanes: 32 }
    }

    fn shape(teams: u32, threads: u32, trip_count: u64) -> Shape {
        Shape { teams: Some([teams, 0, 0]), threads: [threads, 0, 0], trip_count, shared_bytes: 0 }
    }

    fn chosen(policy: Policy, mode: u8, shape: Shape) -> (u32, u32) {
        let (grid, block) = policy.geometry(&kernel(mode), &shape);
        (grid[0], block[0])
    }

    #[test]
    fn a_loop_is_spread_by_its_length() {
        let spmd = |trips| chosen(Policy::DEFAULT, mode::SPMD, shape(0, 0, trips));
        assert_eq!(spmd(0), (3200, 128));
        assert_eq!(spmd(1), (1, 32));
        assert_eq!(spmd(4096), (128, 32));
        assert_eq!(spmd(150_000), (2344, 64));
        assert_eq!(spmd(u64::MAX), (3200, 128));
        assert_eq!(chosen(Policy::DEFAULT, mode::GENERIC_SPMD, shape(0, 0, 77)), (77, 128));
    }

    #[test]
    fn clauses_decide() {
        let with = |mode, shape| chosen(Policy::DEFAULT, mode, shape);
        assert_eq!(with(mode::SPMD, shape(5000, 0, 10)), (5000, 128));
        assert_eq!(with(mode::SPMD, shape(0, 256, 1000)), (4, 256));
        assert_eq!(with(mode::GENERIC, shape(2, 64, 0)), (2, 96));
        assert_eq!(with(mode::GENERIC, shape(u32::MAX, u32::MAX, 0)), (i32::MAX as u32, 1024));
        assert_eq!(with(mode::GENERIC, Shape::default()), (1, 128));
    }

    #[test]
    fn the_kernel_limits_its_block() {
        let mut bounded = kernel(mode::SPMD);
        bounded.environment.max_threads = 256;
        assert_eq!(Policy::DEFAULT.geometry(&bounded, &shape(1, 512, 0)).1, [256, 1, 1]);
        bounded.max_threads = 192;
        assert_eq!(Policy::DEFAULT.geometry(&bounded, &shape(1, 512, 0)).1, [192, 1, 1]);
    }

    #[test]
    fn wide_wavefronts_and_a_limit_on_the_grid_count() {
        let defaults = Defaults { threads: 256, blocks: 440, max_grid_threads: u32::MAX.into() };
        let with = |mode, shape| {
            let kernel = Traits { lanes: 64, ..kernel(mode) };
            let (grid, block) = Policy { defaults, ..Policy::DEFAULT }.geometry(&kernel, &shape);
            (grid[0], block[0])
        };
        assert_eq!(with(mode::GENERIC, shape(2, 64, 0)), (2, 128));
        assert_eq!(with(mode::SPMD, shape(0, 0, 4096)), (64, 64));
        assert_eq!(with(mode::SPMD, shape(u32::MAX, 0, 0)), ((1 << 24) - 1, 256));
        assert_eq!(with(mode::SPMD_NO_LOOP, shape(0, 0, 1 << 33)), (1 << 25, 256));
    }

    #[test]
    fn settings_apply_where_no_clause_does() {
        let policy = Policy { teams: Some(4), thread_limit: Some(16), ..Policy::DEFAULT };
        assert_eq!(chosen(policy, mode::SPMD, shape(0, 0, 1 << 20)), (4, 16));
        assert_eq!(chosen(policy, mode::GENERIC, shape(0, 0, 0)), (4, 48));
        assert_eq!(chosen(policy, mode::SPMD, shape(8, 64, 0)), (8, 64));
        let policy = Policy { reuse_blocks: false, min_threads: Some(8), ..Policy::DEFAULT };
        assert_eq!(chosen(policy, mode::SPMD, shape(0, 0, 1 << 20)), (8192, 128));
        assert_eq!(chosen(policy, mode::SPMD, shape(0, 0, 64)), (8, 8));
    }

    #[test]
    fn a_bare_kernel_gets_what_it_asks() {
        let shape = Shape { teams: Some([2, 3, 0]), threads: [4, 5, 6], ..Shape::default() };
        let geometry = Policy::DEFAULT.geometry(&kernel(mode::BARE), &shape);
        assert_eq!(geometry, ([2, 3, 1], [4, 5, 6]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_kernel_without_a_loop_gets_a_thread_for_each_trip(
            trips in 1..1u64 << 30,
            threads in 0..2000u32,
        ) {
            let policy = Policy { teams: Some(2), ..Policy::DEFAULT };
            let (blocks, threads) = chosen(policy, mode::SPMD_NO_LOOP, shape(0, threads, trips));
            prop_assert!((1..=1024).contains(&threads));
            prop_assert_eq!(u64::from(blocks), trips.div_ceil(threads.into()));
        }
    }
}
