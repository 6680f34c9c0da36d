//! `ferry replay`.

use std::process::ExitCode;

use crate::{Error, Install};

#[derive(clap::Args)]
pub struct Replay {}

impl Replay {
    pub fn execute(self, _: &Install) -> Result<ExitCode, Error> {
        Err(Error::Other("this command is not built yet".into()))
    }
}
