//! Turns addresses in ELF files into functions and source lines.

mod variables;

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use addr2line::Loader;
use ferry_host_rt::observe::Source;
pub use variables::{Local, local_at, pointer_in};

/// Reads each file once.
#[derive(Default)]
pub struct Symbols {
    files: HashMap<PathBuf, Option<Loader>>,
    contents: HashMap<PathBuf, Vec<u8>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Frame {
    pub function: Option<String>,
    /// `None` without `-g`.
    pub source: Option<Source>,
}

impl Symbols {
    /// Empty if the file cannot be read.
    pub fn contents(&mut self, file: &Path) -> &[u8] {
        self.contents.entry(file.into()).or_insert_with(|| std::fs::read(file).unwrap_or_default())
    }

    /// The function at an address and those that it is inlined into, innermost first. There is
    /// always at least one frame. For a return address, give the byte before it.
    pub fn frames(&mut self, file: &Path, address: u64) -> Vec<Frame> {
        let loader = self.files.entry(file.into()).or_insert_with(|| Loader::new(file).ok());
        let Some(loader) = loader else { return vec![Frame::default()] };
        let mut frames = Vec::new();
        if let Ok(mut found) = loader.find_frames(address) {
            while let Ok(Some(frame)) = found.next() {
                let function = frame.function.and_then(|name| Some(name.demangle().ok()?.into()));
                frames.push(Frame { function, source: frame.location.and_then(source_of) });
            }
        }
        if frames.is_empty() {
            frames.push(Frame::default());
        }
        // The optimiser gives no line to an instruction that it has merged or moved.
        let nearby = |distance: u64| {
            let places = [address.wrapping_sub(distance), address.wrapping_add(distance)];
            places.into_iter().find_map(|at| source_of(loader.find_location(at).ok()??))
        };
        let has_lines = loader.find_location(address).is_ok_and(|found| found.is_some());
        if frames[0].source.is_none() && has_lines {
            frames[0].source = (1..64).find_map(nearby);
        }
        if let Some(outermost) = frames.last_mut().filter(|frame| frame.function.is_none()) {
            let symbol = loader.find_symbol(address).map(Cow::from);
            outermost.function = symbol.map(|name| addr2line::demangle_auto(name, None).into());
        }
        frames
    }
}

fn source_of(location: addr2line::Location<'_>) -> Option<Source> {
    Some(Source { file: location.file?.into(), line: location.line.filter(|line| *line != 0)? })
}
