//! `ferry run`.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use ferry_host_rt::DeviceKind;

use crate::{Error, Install};

#[derive(clap::Args)]
pub struct Run {
    /// The kind of device: emu, host, cuda or hip [default: the GPUs that fit, else emu]
    #[arg(long, value_name = "NAME")]
    device: Option<DeviceKind>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    program: Vec<OsString>,
}

impl Run {
    pub fn command(&self, install: &Install) -> Result<Command, Error> {
        // The loader would only warn of a missing hook, and go on to the stock runtime.
        let redirect = install.lib.join("libferry-redirect.so");
        if !redirect.exists() {
            return Err(Error::NotBuilt(redirect));
        }
        let mut command = Command::new(&self.program[0]);
        command.args(&self.program[1..]).env("FERRY_LIBDIR", &install.lib);
        prepend(&mut command, "LD_LIBRARY_PATH", &install.lib);
        prepend(&mut command, "LD_AUDIT", &redirect);
        if let Some(device) = &self.device {
            command.env("FERRY_DEVICE", device.to_string());
        }
        Ok(command)
    }
}

pub fn prepend(command: &mut Command, variable: &str, first: &Path) {
    let mut list = OsString::from(first);
    let old = env::var_os(variable).filter(|old| !old.is_empty());
    for path in old.iter().flat_map(env::split_paths).filter(|path| path != first) {
        list.extend([":".as_ref(), path.as_os_str()]);
    }
    command.env(variable, list);
}
