//! Runs the same programs on Ferry and on its peers, and prints the figures side by side.

mod cases;
mod figures;
mod plot;
mod programs;
mod runtime;
mod table;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs};

use clap::Parser;
use ferry_tests::{Compiler, Ferry, Result, about};

use cases::{Case, GROUPS, Group};
use figures::{Figures, Row};
use runtime::{Peer, Runner, Runtime};

/// Prints Ferry beside the stock runtime, case by case. A gain is the best peer's figure over Ferry's.
#[derive(Parser)]
#[command(name = "compare")]
struct Options {
    /// Measure only the cases or groups whose name contains one of these
    filters: Vec<String>,
    /// clang19, clang22, icx, icx-intel (-fiopenmp), flang22 or clang19-sm90
    #[arg(long, default_value = "clang22", value_parser = Compiler::named)]
    compiler: Compiler,
    /// Ferry's devices
    #[arg(long, value_delimiter = ',', default_value = "emu,host")]
    device: Vec<String>,
    /// A peer, with its folder of libraries and its own build of the programs if it needs them
    #[arg(long, default_value = "stock", value_name = "NAME[:LIBRARIES[:PROGRAMS]]")]
    peer: Vec<Peer>,
    /// Compare plugins: run all on LLVM 18's libomptarget. Give --compiler clang19 with it.
    #[arg(long, requires = "compiler")]
    loader18: bool,
    /// How often each runtime runs each case; the median counts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The seconds after which a run is given up
    #[arg(long, default_value_t = 15)]
    limit: u64,
    /// Build the programs into this folder, and measure nothing
    #[arg(long, value_name = "FOLDER", conflicts_with = "programs")]
    save: Option<PathBuf>,
    /// Use the programs that --save built; needs no compiler and no Cargo
    #[arg(long, value_name = "FOLDER")]
    programs: Option<PathBuf>,
    /// Also write the tables to this file
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Plot the gains in this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

type Selection = Vec<(&'static Group, Vec<Case>)>;

fn main() -> ExitCode {
    match compare(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("compare: {error}");
            ExitCode::FAILURE
        }
    }
}

fn compare(options: &Options) -> Result {
    let mut folder = env::current_exe().map_err(about("this program"))?;
    folder.pop();
    let own_programs = folder.join("programs").join(options.compiler.name);
    let programs = options.programs.as_ref().or(options.save.as_ref()).unwrap_or(&own_programs);
    let selection = options.selection()?;
    if options.programs.is_none() {
        selection
            .iter()
            .try_for_each(|(_, cases)| programs::build(cases, options.compiler, programs))?;
    }
    if options.save.is_some() {
        return Ok(());
    }
    let programs = programs.canonicalize().map_err(about(programs))?;
    let limit = Duration::from_secs(options.limit);
    let (ferry, loader18) = (&Ferry { folder }, options.loader18);
    measure(options, &selection, &Runner { ferry, programs: &programs, limit, loader18 })
}

fn measure(options: &Options, selection: &Selection, runner: &Runner) -> Result {
    let peers = options.peer.iter().cloned().map(Runtime::Peer);
    let devices = options.device.iter().cloned().map(|device| Runtime::Ferry { device });
    let runtimes: Vec<_> = peers.chain(devices).collect();
    let names: Vec<_> = runtimes.iter().map(Runtime::name).collect();
    let (peers, devices) = names.split_at(options.peer.len());

    let mut markdown = conditions(options);
    print!("{markdown}");
    let mut groups = Vec::new();
    for (group, cases) in selection {
        let row = |case| Row::measure(runner, &runtimes, case, options.rounds.into());
        let figures = Figures { group, rows: cases.iter().map(row).collect() };
        let table = format!("\n{}", table::markdown(&figures, peers, devices));
        print!("{table}");
        markdown += &table;
        groups.push(figures);
    }
    for (file, text) in
        [(&options.markdown, markdown), (&options.svg, plot::svg(&groups, peers, devices))]
    {
        file.iter().try_for_each(|file| fs::write(file, &text).map_err(about(file)))?;
    }
    let mut rows = groups.iter().flat_map(|figures| &figures.rows);
    match rows.find(|row| row.devices.iter().any(|sample| sample.is_err())) {
        Some(row) => Err(format!("Ferry has no figure for {}", row.case)),
        None => Ok(()),
    }
}

impl Options {
    fn selection(&self) -> Result<Selection> {
        let of_group = |group: &'static Group| {
            let mut cases = group.cases(&self.filters);
            cases.retain(|case| case.suits(self.compiler));
            (!cases.is_empty()).then_some((group, cases))
        };
        let selection: Selection = GROUPS.iter().filter_map(of_group).collect();
        if selection.is_empty() {
            return Err(format!("no case for {} matches {:?}", self.compiler.name, self.filters));
        }
        Ok(selection)
    }
}

fn conditions(options: &Options) -> String {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or("an unknown CPU", |(_, model)| model);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let Options { compiler, rounds, .. } = options;
    format!(
        "Built by {} at -O2; {cores} cores of {model}; median of {rounds} runs.\n",
        compiler.name
    )
}
