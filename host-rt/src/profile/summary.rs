//! What a process reports to `ferry profile`. Times are in nanoseconds.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::observe::{Code, Interface, Source};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    /// False if the process was killed, or left without its exit handlers.
    pub is_complete: bool,
    /// From the first call to the end of the last.
    pub elapsed: u64,
    pub lines: Vec<Line>,
    /// When profiling began: since 1970, and on the timeline's clock.
    pub epoch: u64,
    pub opened: u64,
    /// The names of the timeline's queues.
    pub queues: Vec<String>,
    /// The calls that came after the trace was full.
    pub untraced_calls: u64,
}

/// All the calls of one kind from one place.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Line {
    pub source: Option<Source>,
    /// The call instruction, if the compiler gave no source.
    pub code: Option<Code>,
    pub kind: String,
    pub kernel: Option<String>,
    pub interface: Interface,
    pub device: String,
    pub totals: Totals,
    pub variables: Vec<Variable>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    pub calls: u64,
    pub kernel_ns: u64,
    pub transfer_ns: u64,
    pub runtime_ns: u64,
    pub bytes_to_device: u64,
    pub bytes_from_device: u64,
    /// Filled, or copied from a device to a device.
    pub bytes_on_device: u64,
    /// Those that moved in `transfer_ns`. The others rode with a kernel.
    pub bytes_timed: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Variable {
    pub name: Option<String>,
    /// Its size when it was first seen, or zero if this stands for all that found no room.
    pub len: u64,
    pub up: Flow,
    pub down: Flow,
    /// How often it got device memory that it had given up before.
    pub reallocations: u64,
}

/// A variable's copies in one direction.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Flow {
    pub copies: u64,
    pub bytes: u64,
    /// Those of large copies that no clause asked for.
    pub implicit_bytes: u64,
    /// The copies that followed another of the same range.
    pub successors: u64,
    /// Those of them whose bytes were compared with that one's.
    pub compared: u64,
    /// Those of them that brought what had been brought before.
    pub repeated: u64,
    /// Those of them that took back what had just been brought.
    pub returned: u64,
}

impl Totals {
    pub fn time(&self) -> u64 {
        self.kernel_ns + self.transfer_ns + self.runtime_ns
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.calls += other.calls;
        self.kernel_ns += other.kernel_ns;
        self.transfer_ns += other.transfer_ns;
        self.runtime_ns += other.runtime_ns;
        self.bytes_to_device += other.bytes_to_device;
        self.bytes_from_device += other.bytes_from_device;
        self.bytes_on_device += other.bytes_on_device;
        self.bytes_timed += other.bytes_timed;
    }
}
