//! What `ferry record` asks of a process, and what the process answers.

use std::ffi::{CStr, CString};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::file::Recording;
use super::recorder::Purpose;
use crate::observe::{Call, Source, outlined_from, report};
use crate::{Device, Error};

pub const TOOL: &str = "record";
/// It holds a [`Request`] as JSON.
pub const SETTING: &str = "FERRY_RECORD";

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub path: PathBuf,
    /// `FILE:LINE`, `FUNCTION:LINE`, `LINE`, or a part of the kernel's name.
    pub region: String,
    /// Counts the launches that match, from 1.
    pub launch: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Answer {
    /// In the order of their first launches.
    pub regions: Vec<Region>,
    /// The region's index, and what became of it.
    pub chosen: Option<(usize, Result<Saved, String>)>,
}

#[derive(Serialize, Deserialize)]
pub struct Region {
    pub kernel: String,
    pub source: Option<Source>,
    pub launches: u64,
    pub matches: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Saved {
    pub path: PathBuf,
    pub bytes: u64,
    pub has_outputs: bool,
}

pub struct Choice {
    request: Request,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    answer: Answer,
    indexes: FxHashMap<(CString, [usize; 2]), usize>,
    matched: u64,
    chosen: usize,
}

fn matches(wanted: &str, kernel: &str, source: Option<&Source>) -> bool {
    let (place, line) = wanted.rsplit_once(':').unwrap_or(("", wanted));
    let Ok(line) = line.trim().parse::<u32>() else { return kernel.contains(wanted) };
    let place = place.trim();
    let is_in_function = |(function, at): (&str, u32)| {
        // Without `-g`, a file's name cannot be checked.
        at == line && (function.contains(place) || source.is_none() && place.contains('.'))
    };
    let file = place.trim_start_matches("./");
    source.is_some_and(|at| at.line == line && Path::new(&at.file).ends_with(file))
        || outlined_from(kernel).is_some_and(is_in_function)
}

impl Choice {
    pub fn new(request: Request) -> Self {
        Self { request, state: Mutex::default() }
    }
}

impl Purpose for Choice {
    fn choose(&self, call: &Call<'_>, kernel: &CStr) -> Option<PathBuf> {
        let State { answer, indexes, matched, chosen } = &mut *self.state.lock();
        let index = *indexes.entry((kernel.into(), call.origin.site.key())).or_insert_with(|| {
            let (kernel, source) =
                (kernel.to_string_lossy().into_owned(), call.origin.site.source());
            let matches = matches(self.request.region.trim(), &kernel, source.as_ref());
            answer.regions.push(Region { kernel, source, launches: 0, matches });
            answer.regions.len() - 1
        });
        let region = &mut answer.regions[index];
        region.launches += 1;
        *matched += u64::from(region.matches);
        (region.matches && *matched == self.request.launch).then(|| {
            *chosen = index;
            report::own_copy(&self.request.path)
        })
    }

    fn saved(&self, _: &Device, path: &Path, recording: Result<&Recording, Error>) {
        let describe = |recording: &Recording| Saved {
            path: path.into(),
            bytes: path.metadata().map_or(0, |file| file.len()),
            has_outputs: recording.result.is_some(),
        };
        let State { answer, chosen, .. } = &mut *self.state.lock();
        answer.chosen = Some((*chosen, recording.map(describe).map_err(|why| why.to_string())));
        report::save(TOOL, answer);
    }

    fn finish(&self) {
        report::save(TOOL, &self.state.lock().answer);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_goes_by_its_place_or_its_name() {
        let (kernel, source) =
            ("__omp_offloading_2d_9f_relax_l42", Source { file: "src/heat.c".into(), line: 42 });
        for wanted in ["", "42", "heat.c:42", "./src/heat.c: 42", "relax:42", "relax"] {
            assert!(matches(wanted, kernel, Some(&source)), "{wanted}");
            assert!(matches(wanted, kernel, None), "{wanted}");
        }
        for wanted in ["4", "eat.c:42", "heat.c:43", "main:42", "main"] {
            assert!(!matches(wanted, kernel, Some(&source)), "{wanted}");
        }
    }
}
