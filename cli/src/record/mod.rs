//! `ferry record`.

use std::process::ExitCode;

use crate::{Error, Install};

#[derive(clap::Args)]
pub struct Record {}

impl Record {
    pub fn execute(self, _: &Install) -> Result<ExitCode, Error> {
        Err(Error::Other("this command is not built yet".into()))
    }
}
