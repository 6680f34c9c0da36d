//! Ranks of Open MPI on this machine, and the variables of other launchers.

use std::path::{Path, PathBuf};
use std::process::Command;

use ferry_tests::{Compiler, Ferry, Outcome, Result, repository, run};
use libtest_mimic::Trial;

use crate::{ends_with, program, trials_of};

pub fn trials() -> Vec<Trial> {
    trials_of![
        the_solver_gives_each_of_four_ranks_a_device,
        a_bound_rank_starts_one_device_and_stays_on_its_cpus,
        the_ranks_profiles_are_kept_apart_and_summed,
        the_ranks_findings_are_merged,
        other_launchers_count_and_the_users_choice_stands,
    ]
}

/// `mpirun` for four ranks, as its words.
fn mpirun(binding: &str) -> Vec<&str> {
    let local = ["--mca", "btl", "self,vader", "--mca", "pml", "ob1", "--host", "localhost:4"];
    let idle = ["--mca", "mpi_yield_when_idle", "1", "--allow-run-as-root"];
    [&["mpirun", "-n", "4", "--bind-to", binding][..], &local, &idle].concat()
}

/// `mpirun ... ferry TOOL -- PROGRAM`.
fn in_each_rank(binding: &str, tool: &str, program: &Path) -> Result<Command> {
    let ferry = Ferry::built()?;
    let mut command = ferry.plain("env");
    command.args(mpirun(binding)).arg(ferry.folder.join("ferry")).args([tool, "--"]).arg(program);
    Ok(command)
}

fn solver() -> Result<PathBuf> {
    let flags =
        run(Command::new("pkg-config").args(["--cflags", "--libs", "mpi-c"]))?.succeeded()?;
    let build = Compiler::CLANG_22.build(&repository("examples/poisson_mpi.c"))?;
    build.flags(["-g", "-O1", "-lm"]).flags(flags.stdout.split_whitespace()).finish()
}

fn prints_each(outcome: Outcome, lines: impl IntoIterator<Item: AsRef<str>>) -> Result {
    let outcome = outcome.succeeded()?;
    let prints = |line: &str| outcome.expect(outcome.stdout.contains(line), format!("{line:?}"));
    lines.into_iter().try_for_each(|line| prints(line.as_ref()))
}

fn the_solver_gives_each_of_four_ranks_a_device() -> Result {
    let mut command = in_each_rank("none", "run", &solver()?)?;
    let outcome = run(command.arg("34").env("FERRY_EMU_DEVICES", "4"))?;
    let ranks = (0..4).map(|rank| format!("rank {rank} has 8 rows on device {rank}"));
    prints_each(outcome, ranks.chain(["34 x 34 points".into()]))
}

fn the_ranks_profiles_are_kept_apart_and_summed() -> Result {
    let outcome = run(in_each_rank("none", "profile", &solver()?)?.arg("10"))?;
    let ranks = ["the sum of 4", "poisson_mpi.c:", "rank 0", "rank 1", "rank 2", "rank 3"];
    outcome.expect(outcome.stderr.matches("ferry profile:").count() == 1, "one report")?;
    ends_with(&outcome, 0, &ranks)
}

fn the_ranks_findings_are_merged() -> Result {
    let outcome = run(&mut in_each_rank("none", "check", &program("stale.c")?)?)?;
    ends_with(&outcome, 1, &["stale-on-host", "stale.c:11", "on ranks 1, 3", "in 4 processes"])
}

/// Here `ferry run` starts the launcher.
fn a_bound_rank_starts_one_device_and_stays_on_its_cpus() -> Result {
    let mut command = Ferry::built()?.command("run");
    command.args(mpirun("hwthread:overload-allowed")).arg(program("rank.c")?);
    let outcome = run(command.env("FERRY_EMU_DEVICES", "3"))?;
    prints_each(outcome, (0..4).map(|rank| format!("rank {rank}: device {}", rank % 3)))
}

fn other_launchers_count_and_the_users_choice_stands() -> Result {
    const SRUN: &str = "SLURM_PROCID=14 SLURM_LOCALID=6 SLURM_STEP_NUM_TASKS=16";
    let cases = [
        (SRUN, "", 2),
        ("PMI_RANK=5 MPI_LOCALRANKID=1 PMI_SIZE=8", "FERRY_DEVICE=host", 1),
        (SRUN, "OMP_DEFAULT_DEVICE=0", 0),
        (SRUN, "CHOICE=3", 3),
        (SRUN, "FERRY_EMU_DEVICES=1", 0),
    ];
    cases.into_iter().try_for_each(|(launcher, settings, device)| {
        let mut command = Ferry::built()?.command("run");
        command.args(["env", "FERRY_EMU_DEVICES=4"]).args(launcher.split(' '));
        command.args(settings.split_whitespace()).arg(program("rank.c")?);
        prints_each(run(&mut command)?, [format!("device {device}")])
    })
}
