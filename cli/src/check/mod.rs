//! `ferry check`.

mod fix;
mod merge;
mod source;
mod text;
mod words;

use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::{env, fs};

use ferry_host_rt::check::finding::Findings;
use ferry_host_rt::check::{SETTING, TOOL};
use merge::Verdict;

use crate::reports::{self, Share, cannot_write, table};
use crate::run::{Run, prepend};
use crate::{Error, Install};

/// In the order of loading.
const PRELOADED: [&str; 2] = ["libferry-check.so", "libferry.so"];

/// These would have one rank's system call, or the network card, meet another's closed pages.
const MPI_SETTINGS: [(&str, &str); 6] = [
    ("OMPI_MCA_btl_vader_single_copy_mechanism", "none"),
    ("OMPI_MCA_smsc", "^cma,knem,xpmem"),
    ("MPIR_CVAR_CH4_CMA_ENABLE", "0"),
    ("I_MPI_SHM_OPT", "off"),
    ("FI_SHM_DISABLE_CMA", "1"),
    ("UCX_RNDV_THRESH", "inf"),
];

#[derive(clap::Args)]
pub struct Check {
    /// Write the findings as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    #[command(flatten)]
    run: Run,
}

impl Check {
    pub fn execute(self, install: &Install) -> Result<ExitCode, Error> {
        self.json.as_deref().map(reports::check_output).transpose()?;
        let collected = reports::collect(TOOL, self.command(install)?)?;
        if collected.share == Share::HandedOver {
            return Ok(collected.exit());
        }
        let verdict = Verdict::of(&collected.reports::<Findings>()?, collected.status);
        table::print(&text::report(&verdict));
        if let Some(path) = self.json.as_deref().map(|path| collected.output(path)) {
            let json = serde_json::to_vec_pretty(&verdict).map_err(Into::into);
            json.and_then(|json| fs::write(&path, json)).map_err(cannot_write(&path))?;
        }
        Ok(if verdict.errors > 0 { ExitCode::FAILURE } else { collected.exit() })
    }

    fn command(&self, install: &Install) -> Result<Command, Error> {
        let mut command = self.run.command(install)?;
        // Only `--device` has set it.
        let chosen = command.get_envs().find(|(name, _)| *name == "FERRY_DEVICE");
        if chosen.is_some_and(|(_, device)| device != Some("emu".as_ref())) {
            return Err(Error::Other(
                "only the device emu can be checked; leave out --device".into(),
            ));
        }
        command.env(SETTING, "on").env_remove("FERRY_DEVICE").env_remove("FERRY_EMU_STAGED");
        // The loader splits this list at spaces too, and finds a bare name on the library path.
        let has_spaces = install.lib.to_string_lossy().contains(' ');
        let paths =
            PRELOADED.map(|name| if has_spaces { name.into() } else { install.lib.join(name) });
        let list =
            env::join_paths(paths).map_err(|_| Error::UnsearchableFolder(install.lib.clone()))?;
        prepend(&mut command, "LD_PRELOAD", list.as_ref());
        command.envs(MPI_SETTINGS.into_iter().filter(|(name, _)| env::var_os(name).is_none()));
        Ok(command)
    }
}
