//! Finds the line and the variable that a call's figures belong to, in bounded memory.

use std::ffi::CStr;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::summary::{Line, Summary, Variable};
use crate::Label;
use crate::observe::{Call, Code, Kind};

/// Further places share one line, and further variables one in each line.
const MOST_LINES: usize = 10_000;
const MOST_VARIABLES: usize = 50_000;
const MOST_IN_A_LINE: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    site: [usize; 2],
    /// A hash of the name.
    kernel: u64,
    caller: usize,
    kind: Kind,
    device: usize,
}

#[derive(Default)]
pub struct Ledger {
    pub summary: Summary,
    /// `None` for a site with no source, whose calls are told apart by their callers.
    sites: FxHashMap<Key, Option<usize>>,
    callers: FxHashMap<Key, usize>,
    /// By line, and by label or else by size.
    variables: FxHashMap<(usize, Result<usize, usize>), usize>,
    variable_count: usize,
}

impl Ledger {
    pub fn line_of(&mut self, call: &Call<'_>) -> usize {
        let origin = call.origin;
        let key = Key {
            site: origin.site.key(),
            kernel: origin.kernel.map_or(0, |name| FxBuildHasher.hash_one(name)),
            caller: 0,
            kind: origin.kind,
            device: std::ptr::from_ref(call.device) as usize,
        };
        let by_site = self.sites.get(&key).copied().unwrap_or_else(|| self.add_site(key, call));
        by_site.unwrap_or_else(|| {
            let key = Key { caller: origin.return_address(), ..key };
            self.callers.get(&key).copied().unwrap_or_else(|| self.add_caller(key, call))
        })
    }

    #[cold]
    fn add_site(&mut self, key: Key, call: &Call<'_>) -> Option<usize> {
        let source = call.origin.site.source();
        let line = source.map(|source| self.add(Line { source: Some(source), ..describe(call) }));
        if self.sites.len() < 2 * MOST_LINES {
            self.sites.insert(key, line);
        }
        line
    }

    #[cold]
    fn add_caller(&mut self, key: Key, call: &Call<'_>) -> usize {
        if self.summary.lines.len() > MOST_LINES {
            return MOST_LINES;
        }
        let line =
            self.add(Line { code: key.caller.checked_sub(1).and_then(Code::at), ..describe(call) });
        self.callers.insert(key, line);
        line
    }

    fn add(&mut self, line: Line) -> usize {
        let lines = &mut self.summary.lines;
        match lines.len() {
            ..MOST_LINES => lines.push(line),
            MOST_LINES => lines.push(Line {
                kind: "all others".into(),
                device: line.device,
                ..Line::default()
            }),
            _ => {}
        }
        lines.len() - 1
    }

    /// The index of a variable in its line.
    pub fn variable_of(&mut self, line: usize, label: Label, len: usize) -> usize {
        let key = (line, Some(label.key()).filter(|key| *key != 0).ok_or(len));
        if let Some(index) = self.variables.get(&key) {
            return *index;
        }
        let variables = &mut self.summary.lines[line].variables;
        if self.variable_count < MOST_VARIABLES && variables.len() < MOST_IN_A_LINE {
            self.variable_count += 1;
            self.variables.insert(key, variables.len());
            variables.push(Variable { name: label.text(), len: len as u64, ..Variable::default() });
        } else if variables.last().is_none_or(|last| last.len != 0) {
            variables.push(Variable::default());
        }
        variables.len() - 1
    }

    pub fn variable(&mut self, line: usize, index: usize) -> &mut Variable {
        &mut self.summary.lines[line].variables[index]
    }

    /// Another program may take the addresses of one that has gone.
    pub fn forget_addresses(&mut self) {
        self.sites.clear();
        self.callers.clear();
        self.variables.clear();
    }
}

fn describe(Call { device, origin, .. }: &Call<'_>) -> Line {
    Line {
        kind: origin.kind.name().into(),
        kernel: origin.kernel.map(CStr::to_string_lossy).map(Into::into),
        interface: origin.interface,
        device: device.to_string(),
        ..Line::default()
    }
}
