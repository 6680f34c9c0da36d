//! This process's place in an MPI job, as its launcher announces it in the environment.

use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rank {
    /// Its number in the whole job.
    pub global: u32,
    /// Its number among the job's ranks on this machine.
    pub local: u32,
    /// How many ranks the job has.
    pub size: u32,
}

/// The names of the global rank, the local rank and the size. An MPI launcher comes before Slurm,
/// whose numbers then count only that launcher's daemons.
const LAUNCHERS: [[&str; 3]; 4] = [
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_SIZE"],
    // Hydra, which starts MPICH and Intel MPI.
    ["PMI_RANK", "MPI_LOCALRANKID", "PMI_SIZE"],
    // A batch script has SLURM_PROCID and SLURM_NTASKS too, but is no rank.
    ["SLURM_PROCID", "SLURM_LOCALID", "SLURM_STEP_NUM_TASKS"],
];

impl Rank {
    /// `None` unless `mpirun`, `mpiexec` or `srun` started this process or one of its ancestors.
    pub fn own() -> Option<Self> {
        static OWN: LazyLock<Option<Rank>> =
            LazyLock::new(|| Rank::read(|name| std::env::var(name).ok()));
        *OWN
    }

    /// The local rank, which a wrapper script may pass on without the rest.
    fn own_local() -> Option<u32> {
        let alone = |[_, local, _]: [&str; 3]| std::env::var(local).ok()?.trim().parse().ok();
        Self::own().map(|rank| rank.local).or_else(|| LAUNCHERS.into_iter().find_map(alone))
    }

    fn read(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let number = |name: &str| variable(name)?.trim().parse::<u32>().ok();
        let complete = |[global, local, size]: [&str; 3]| {
            let local = number(local)?;
            let global = number(global).unwrap_or(local);
            Some(Self { global, local, size: number(size)?.max(global.saturating_add(1)) })
        };
        // A launcher that tells no local rank is taken to use one machine.
        let partial = |[global, _, size]: [&str; 3]| complete([global, global, size]);
        LAUNCHERS.into_iter().find_map(complete).or_else(|| LAUNCHERS.into_iter().find_map(partial))
    }
}

/// The device of a process whose user has not chosen one: a machine's ranks take them in turn.
/// `count` tells how many there are, and is asked only in a rank.
pub fn default_device(count: impl FnOnce() -> usize) -> usize {
    let local = Rank::own_local().filter(|local| *local != 0);
    local.and_then(|local| (local as usize).checked_rem(count())).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn under(environment: &str) -> Option<[u32; 3]> {
        let pairs = || environment.split_whitespace().filter_map(|pair| pair.split_once('='));
        let rank = Rank::read(|name| Some(pairs().find(|pair| pair.0 == name)?.1.into()))?;
        Some([rank.global, rank.local, rank.size])
    }

    const SRUN: &str = "SLURM_PROCID=5 SLURM_LOCALID=1 SLURM_STEP_NUM_TASKS=8";

    #[test]
    fn the_innermost_launcher_counts() {
        assert_eq!(under(SRUN), Some([5, 1, 8]));
        assert_eq!(under(&format!("{SRUN} PMI_RANK=5 PMI_SIZE=8")), Some([5, 1, 8]));
        let hydra = format!("{SRUN} PMI_RANK=22 MPI_LOCALRANKID=2 PMI_SIZE=32");
        assert_eq!(under(&hydra), Some([22, 2, 32]));
        let open = "OMPI_COMM_WORLD_RANK=7 OMPI_COMM_WORLD_LOCAL_RANK=3 OMPI_COMM_WORLD_SIZE=16";
        assert_eq!(under(&format!("{SRUN} {open}")), Some([7, 3, 16]));
        assert_eq!(under("PMI_RANK=2 PMI_SIZE=4"), Some([2, 2, 4]));
    }

    #[test]
    fn a_batch_script_is_no_rank() {
        assert_eq!(under("SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NTASKS=8"), None);
        assert_eq!(under("PMI_RANK=first PMI_SIZE=4"), None);
    }
}
