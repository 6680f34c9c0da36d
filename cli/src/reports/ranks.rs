//! Brings the reports of `mpirun ferry TOOL -- app` together at rank 0.
//!
//! Each other rank offers its folder under a name that rank 0 can work out, and takes it back if
//! rank 0 does not come for it. A rename decides who has it, so no report is lost or shown twice.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use ferry_host_rt::rank::Rank;

use super::Share;

/// Ranks leave `MPI_Finalize` together, so this is for what they do after it.
const PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(10);

/// What tells one launch from another, on all of its machines.
const JOB_NAMES: [&str; 6] = [
    "PMIX_NAMESPACE",
    "OMPI_MCA_ess_base_jobid",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
    "PALS_APID",
    "FLUX_JOB_ID",
];

pub struct Job {
    rank: u32,
    size: u32,
    key: u64,
}

impl Job {
    /// The job that a launcher has made this command a part of, if that has other ranks.
    pub fn find(tool: &str) -> Option<Self> {
        let Rank { global: rank, size, .. } = Rank::own().filter(|rank| rank.size > 1)?;
        let names = JOB_NAMES.map(env::var_os);
        // MPICH's launcher names no job. One of its processes starts all ranks of a machine.
        let parent = names.iter().all(Option::is_none).then(std::os::unix::process::parent_id);
        let key = BuildHasherDefault::<DefaultHasher>::new().hash_one((tool, names, parent));
        Some(Self { rank, size, key })
    }

    /// A rank that has failed does not wait, since the others may be waiting for it.
    pub fn gather(&self, folder: &Path, has_succeeded: bool) -> Share {
        match self.rank {
            rank if !has_succeeded => Share::Own(rank),
            0 => self.take_offers(folder),
            _ => self.offer(folder),
        }
    }

    fn place_of(&self, rank: u32, folder: &Path) -> PathBuf {
        folder.with_file_name(format!(".ferry-reports-{:016x}-{rank}", self.key))
    }

    fn take_offers(&self, folder: &Path) -> Share {
        let mut missing: Vec<u32> = (1..self.size).collect();
        let take =
            |rank: u32| fs::rename(self.place_of(rank, folder), folder.join(rank.to_string()));
        wait_until(|| {
            missing.retain(|rank| take(*rank).is_err());
            missing.is_empty()
        });
        Share::All
    }

    fn offer(&self, folder: &Path) -> Share {
        let place = self.place_of(self.rank, folder);
        if fs::rename(folder, &place).is_err() {
            return Share::Own(self.rank);
        }
        wait_until(|| !place.exists());
        fs::rename(&place, folder).map_or(Share::HandedOver, |()| Share::Own(self.rank))
    }
}

fn wait_until(mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() && start.elapsed() < PATIENCE {
        thread::sleep(POLL);
    }
}
