//! What a checked process hands to `ferry check`, which puts it into words.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::observe::{Code, Interface, Source, report};

/// Further findings are dropped, and [`Gap::TooManyFindings`] says so.
const MOST_FINDINGS: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Unmapped,
    OutOfBounds,
    Uninitialized,
    StaleOnDevice,
    StaleOnHost,
    DevicePointerOnHost,
    UseAfterFree,
    DroppedWrites,
    UnwrittenCopy,
    PilingUp,
    LeftAtExit,
}

impl Kind {
    /// The others are legal, and only notes.
    pub fn is_error(self) -> bool {
        self < Self::DroppedWrites
    }
}

/// What was checked less than fully.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Gap {
    HostReads,
    Paced,
    Sampled,
    MemoryAreas,
    Packed,
    HugeOutput,
    SharedMemory,
    NotPreloaded,
    Processor,
    Addresses,
    Exceptions,
    Stripped,
    MaskedAccesses,
    TooManyFindings,
}

/// A place in the program.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Place {
    pub source: Option<Source>,
    /// The stack, innermost first. A device image's path is relative to the report.
    pub stack: Vec<Code>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Storage {
    #[default]
    Mapped,
    Global,
    Private,
    Allocated,
}

/// What has put a variable on the device.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Clause {
    pub name: Option<String>,
    pub place: Place,
    pub interface: Interface,
    pub storage: Storage,
    pub sends: bool,
    pub returns: bool,
    /// Where a section starts, if that is on the stack.
    pub frame: Option<Frame>,
}

/// An address in the frame of a function that stands at `code`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Frame {
    pub code: Code,
    pub from_stack_pointer: i64,
    pub from_frame_pointer: i64,
    pub from_end: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Action {
    #[default]
    Read,
    Write,
    /// A routine such as `omp_target_memcpy`.
    Copy,
    Free,
    /// A clause names the range.
    Map,
}

/// The pointer that has led a kernel to a host address.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Route {
    /// Where the pointer lies in the clause's variable, unless it is that variable.
    pub member: Option<u64>,
    /// The name of the mapping that the address belongs to, if there is one.
    pub mapped_as: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Facts {
    pub action: Action,
    /// From the start of the range to the access.
    pub offset: i64,
    pub len: u64,
    /// The bytes of the range, and how many of its variable come before it.
    pub size: u64,
    pub lead: u64,
    pub route: Option<Route>,
    /// For notes: how many ranges there are, and the highest reference count.
    pub ranges: u64,
    pub references: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Kind,
    pub clause: Clause,
    pub access: Place,
    /// The region that ran, or that last could have written the device's copy.
    pub region: Place,
    pub ended: Place,
    pub facts: Facts,
    pub count: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    pub findings: Vec<Finding>,
    /// Sections on the stack with their lengths, which only debug information can judge.
    pub on_stack: Vec<(Clause, u64)>,
    pub gaps: BTreeSet<Gap>,
    pub regions: u64,
    /// The process has stopped at its last finding.
    pub has_stopped: bool,
}

/// The kind, the clause's address, and a word that stands for the access.
pub type Key = (Kind, usize, u64);

/// Folds repeats, and saves each new finding at once.
#[derive(Default)]
pub struct Log {
    pub body: Findings,
    /// Each finding's index, and the occasion on which it was last counted.
    known: FxHashMap<Key, (usize, u64)>,
}

impl Log {
    /// Repeats on one occasion, such as a launch, count once.
    pub fn add(&mut self, key: Key, occasion: u64, make: impl FnOnce() -> Finding) {
        if let Some((index, last)) = self.known.get_mut(&key) {
            self.body.findings[*index].count +=
                u64::from(std::mem::replace(last, occasion) != occasion);
        } else if self.body.findings.len() < MOST_FINDINGS * (1 + usize::from(key.0.is_error())) {
            self.known.insert(key, (self.body.findings.len(), occasion));
            self.body.findings.push(make());
            if key.0.is_error() {
                self.save();
            }
        } else {
            self.admit(Gap::TooManyFindings);
        }
    }

    pub fn admit(&mut self, gap: Gap) {
        self.body.gaps.insert(gap);
    }

    pub fn stop(&mut self) {
        self.body.has_stopped = true;
        self.save();
    }

    pub fn save(&self) {
        report::save(super::TOOL, &self.body);
    }
}

impl Finding {
    pub fn new(kind: Kind, clause: &Clause, facts: Facts) -> Self {
        let (access, region, ended) = Default::default();
        Self { kind, clause: clause.clone(), access, region, ended, facts, count: 1 }
    }
}
