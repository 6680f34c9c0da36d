//! Names what a line does for nothing, and how to stop it.

use std::collections::BTreeMap;

use ferry_host_rt::observe::Interface;
use ferry_host_rt::profile::summary::{Flow, Variable};
use serde::Serialize;

use super::merge::Row;
use crate::reports::place::Place;
use crate::reports::table::size;

/// Fewer wasted bytes cost less than a launch.
const FEWEST_BYTES: u64 = 16 << 10;
/// Fewer are no loop.
const FEWEST_REALLOCATIONS: u64 = 4;

#[derive(Serialize)]
pub struct Waste {
    pub kind: &'static str,
    #[serde(flatten)]
    pub place: Place,
    pub variables: Vec<String>,
    /// How many copies or allocations, and the bytes that the copies moved.
    pub times: u64,
    pub bytes: u64,
    /// The figures are scaled up from the copies that were compared.
    pub is_estimate: bool,
    pub what: &'static str,
    pub fix: String,
}

struct Rule {
    kind: &'static str,
    what: &'static str,
    measure: fn(&Variable) -> Option<Amount>,
    /// For OpenMP, for Intel's pragmas, and for calls. `{}` stands for the variables.
    fixes: [&'static str; 3],
}

#[derive(Clone, Copy, Default)]
struct Amount {
    times: u64,
    bytes: u64,
    is_estimate: bool,
}

const RULES: [Rule; 6] = [
    Rule {
        kind: "sent-again",
        what: "the same bytes went to the device again",
        measure: |variable| share(&variable.up, variable.up.repeated),
        fixes: [
            "if the device does not change the data, send it once: put `target data map(to: {})` \
             around the loop, and update it only when the host has changed it",
            "if the device does not change the data, send it once with `in({} : free_if(0))`, then \
             use `nocopy({} : alloc_if(0) free_if(0))`",
            "if the device does not change the data, copy it once, before the loop",
        ],
    },
    Rule {
        kind: "fetched-again",
        what: "the same bytes came from the device again",
        measure: |variable| share(&variable.down, variable.down.repeated),
        fixes: [
            "fetch the data only after it has changed: put `target data map(from: {})` around the \
             loop, or move `target update from({})` out of it",
            "name the data in `out({})` only after it has changed",
            "copy the data only after it has changed",
        ],
    },
    Rule {
        kind: "round-trip",
        what: "came back as it was sent",
        measure: |variable| share(&variable.down, variable.down.returned),
        fixes: [
            "the device does not change the data, so `map(to: {})` is enough",
            "the device does not change the data, so `in({})` is enough",
            "the device does not change the data, so leave out the copy back",
        ],
    },
    Rule {
        kind: "round-trip",
        what: "went back to the device as it had come",
        measure: |variable| share(&variable.up, variable.up.returned),
        fixes: [
            "keep the data on the device: put `target data map({})` around the regions, and `target \
             update from` where the host reads it",
            "keep the data on the device with `free_if(0)`, then use `nocopy({} : alloc_if(0) \
             free_if(0))`",
            "the device still has the data, so leave out this copy",
        ],
    },
    Rule {
        kind: "allocation-in-loop",
        what: "device memory was given up and taken again",
        measure: |variable| {
            let times = variable.reallocations;
            (times >= FEWEST_REALLOCATIONS).then_some(Amount { times, ..Amount::default() })
        },
        fixes: [
            "map the data once: put `target data map({})` around the loop, with `alloc` for scratch",
            "allocate once with `alloc_if(1) free_if(0)`, and use `alloc_if(0) free_if(0)` in the loop",
            "allocate once, before the loop, and reuse the memory",
        ],
    },
    Rule {
        kind: "implicit-map",
        what: "copied because no clause names it",
        measure: |Variable { up, down, .. }| {
            let bytes = up.implicit_bytes + down.implicit_bytes;
            (bytes > 0).then_some(Amount {
                times: up.copies + down.copies,
                bytes,
                is_estimate: false,
            })
        },
        fixes: [
            "say which part is needed, and which way: `map(to: {})` or `map(from: {})`",
            "say which way it is needed: `in({})` or `out({})`",
            "copy only the part that is needed",
        ],
    },
];

/// Scales up `found` of the compared copies. A minority is left alone, since no simple change of
/// the program would save just those.
fn share(flow: &Flow, found: u64) -> Option<Amount> {
    if found == 0 || 2 * found < flow.compared {
        return None;
    }
    let times = (flow.successors as f64 * found as f64 / flow.compared as f64).round() as u64;
    let bytes = (flow.bytes as f64 * times as f64 / flow.copies as f64) as u64;
    (bytes >= FEWEST_BYTES).then_some(Amount {
        times,
        bytes,
        is_estimate: flow.compared < flow.successors,
    })
}

pub fn find(row: &Row, interface: Interface, variables: &[&Variable]) -> Vec<Waste> {
    let apply = |rule: &Rule| {
        let (mut total, mut names) = (Amount::default(), BTreeMap::new());
        for (variable, amount) in
            variables.iter().filter_map(|one| Some((one, (rule.measure)(one)?)))
        {
            total.times += amount.times;
            total.bytes += amount.bytes;
            total.is_estimate |= amount.is_estimate;
            names.insert(name_of(variable), variable.name.is_some());
        }
        let named = names.iter().filter(|(_, is_named)| **is_named).map(|(name, _)| name.as_str());
        let list = Some(listed(named)).filter(|list| !list.is_empty()).unwrap_or("...".into());
        let Amount { times, bytes, is_estimate } = total;
        (times > 0).then(|| Waste {
            kind: rule.kind,
            place: row.place.clone(),
            fix: rule.fixes[interface as usize].replace("{}", &list),
            variables: names.into_keys().collect(),
            times,
            bytes,
            is_estimate,
            what: rule.what,
        })
    };
    RULES.iter().filter_map(apply).collect()
}

fn name_of(variable: &Variable) -> String {
    match (&variable.name, variable.len) {
        (Some(name), _) => name.clone(),
        (None, 0) => "other ranges".into(),
        (None, len) => format!("a range of {}", size(len)),
    }
}

/// The first few, with commas.
pub fn listed<'a>(mut names: impl Iterator<Item = &'a str>) -> String {
    let mut shown: Vec<&str> = names.by_ref().take(6).collect();
    shown.extend(names.next().map(|_| "..."));
    shown.join(", ")
}
