//! Lets the tests run from what `scripts/gpu-bundle` packs, with no Cargo and no compiler.
//!
//! A bundle has the layout of Cargo's profile folder, plus `sources` and `built`.

use std::ffi::OsStr;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::{env, io};

use crate::ferry::profile_folder;
use crate::{Result, about};

/// The bundle's copy of the repository, if this program is in a bundle.
pub fn sources() -> Option<PathBuf> {
    Some(profile_folder().ok()?.join("sources")).filter(|folder| folder.exists())
}

/// Whether tests are run only for what they build.
pub fn is_being_packed() -> bool {
    env::var_os("FERRY_PACK_BUNDLE").is_some()
}

/// The file that `make` gives; in a bundle, the one that it gave for this key when that was packed.
pub fn kept(key: &str, name: &OsStr, make: impl FnOnce() -> Result<PathBuf>) -> Result<PathBuf> {
    if sources().is_none() {
        return make();
    }
    let folder = profile_folder()?.join("built").join(key);
    if is_being_packed() {
        // The whole folder, since a program may have a library beside it.
        match symlink(make()?.with_file_name(""), &folder) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            linked => linked.map_err(about(&folder))?,
        }
    }
    Ok(folder.join(name))
}
