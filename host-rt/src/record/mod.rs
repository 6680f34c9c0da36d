//! Saves a launch with its image and its memory, and runs it again.

mod file;
mod layout;
mod llvm;
mod memory;
mod recorder;
mod replay;
pub mod request;

pub use file::{Block, Header, Recording};
pub use llvm::{activate, is_replay_memory, replay_kernel, replay_memory};
use recorder::Recorder;
pub use replay::Replay;
use request::{Choice, SETTING};

use crate::{Error, observe, settings};

pub(crate) fn attach_if_asked() -> Result<(), Error> {
    if settings::switch("LIBOMPTARGET_RECORD")? == Some(true) {
        llvm::record_every_kernel(settings::switch("LIBOMPTARGET_RR_SAVE_OUTPUT")? == Some(true));
    }
    if let Some(request) = std::env::var(SETTING).ok().filter(|text| !text.is_empty()) {
        let refuse = |_| Error::Other(format!("{SETTING} is for `ferry record` to set; unset it"));
        let choice = Choice::new(serde_json::from_str(&request).map_err(refuse)?);
        observe::attach(Box::leak(Box::new(Recorder::new(choice))));
    }
    Ok(())
}
