//! The `ferry` command.

mod backtrace;
mod calls;
mod cc;
mod check;
mod compiler;
mod error;
mod info;
mod install;
mod profile;
mod record;
mod regions;
mod replay;
mod reports;
mod run;
mod symbols;

use std::process::ExitCode;

use clap::Parser;

use error::Error;
use install::Install;

/// Runs offloading programs on a GPU or on an emulated coprocessor.
#[derive(Parser)]
#[command(name = "ferry", version)]
enum Ferry {
    /// Run an existing program on Ferry instead of its stock runtime
    Run(run::Run),
    /// Compile and link, adding the offload flags, headers and libraries
    Cc(cc::Cc),
    /// Run a program on the emulated coprocessor, and report its mapping bugs
    Check(check::Check),
    /// Run a program, and show where its offload time and bytes go
    Profile(profile::Profile),
    /// Run a program, and save one of its regions
    Record(record::Record),
    /// Run a saved region alone, check its outputs and time it
    Replay(replay::Replay),
    /// List the devices, and for each missing kind the reason
    Info,
    /// Print the folder of the libraries
    Libdir,
    /// Turn the addresses of a backtrace into functions and source lines
    Backtrace(backtrace::Backtrace),
}

fn main() -> ExitCode {
    execute(Ferry::parse()).unwrap_or_else(|error| {
        eprintln!("ferry: {error}");
        error.exit_code()
    })
}

fn execute(command: Ferry) -> Result<ExitCode, Error> {
    match command {
        Ferry::Run(run) => return Err(error::exec(run.command(&Install::find()?)?)),
        Ferry::Check(check) => return check.execute(&Install::find()?),
        Ferry::Profile(profile) => return profile.execute(&Install::find()?),
        Ferry::Record(record) => return record.execute(&Install::find()?),
        Ferry::Replay(replay) => return replay.execute(&Install::find()?),
        Ferry::Cc(cc) => cc.execute(&Install::find()?)?,
        Ferry::Backtrace(backtrace) => backtrace.print(),
        Ferry::Info => info::print(),
        Ferry::Libdir => println!("{}", Install::find()?.lib.display()),
    }
    Ok(ExitCode::SUCCESS)
}
