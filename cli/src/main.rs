//! The `ferry` command.

mod cc;
mod compiler;
mod error;
mod info;
mod install;
mod regions;
mod run;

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
    /// List the devices, and for each missing kind the reason
    Info,
    /// Print the folder of the libraries
    Libdir,
}

fn main() -> ExitCode {
    match execute(Ferry::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ferry: {error}");
            error.exit_code()
        }
    }
}

fn execute(command: Ferry) -> Result<(), Error> {
    match command {
        Ferry::Run(run) => Err(error::exec(run.command(&Install::find()?)?)),
        Ferry::Cc(cc) => cc.execute(&Install::find()?),
        Ferry::Info => {
            info::print();
            Ok(())
        }
        Ferry::Libdir => {
            println!("{}", Install::find()?.lib.display());
            Ok(())
        }
    }
}
