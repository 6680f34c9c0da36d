//! Adds up the lines of devices and processes that stand for the same place in the source.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use ferry_host_rt::observe::{Code, Interface, outlined_from};
use ferry_host_rt::profile::summary::{Line, Totals, Variable};
use serde::Serialize;

use super::waste::{self, Waste};
use crate::reports::place::Place;
use crate::symbols::Symbols;

#[derive(Serialize)]
pub struct Table {
    pub devices: BTreeSet<String>,
    pub totals: Totals,
    /// The slowest first.
    pub lines: Vec<Row>,
    /// The most bytes first.
    pub waste: Vec<Waste>,
}

#[derive(Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub place: Place,
    pub kind: String,
    pub kernel: Option<String>,
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Default)]
pub struct Places(Symbols);

impl Table {
    pub fn of<'a>(lines: impl Iterator<Item = &'a Line>, places: &mut Places) -> Self {
        let (mut devices, mut totals) = (BTreeSet::new(), Totals::default());
        let mut groups = BTreeMap::<_, (Totals, Vec<&Variable>)>::new();
        for line in lines.filter(|line| line.totals.calls > 0) {
            devices.insert(line.device.clone());
            totals += line.totals;
            // A compiler makes up these names, one for each instance of a template.
            let kernel = line.kernel.as_ref().filter(|name| outlined_from(name).is_none());
            let group =
                groups.entry((places.of(line), &line.kind, kernel, line.interface)).or_default();
            group.0 += line.totals;
            group.1.extend(&line.variables);
        }
        let mut table = Self { devices, totals, lines: Vec::new(), waste: Vec::new() };
        for ((place, kind, kernel, interface), (totals, variables)) in groups {
            let row = Row { place, kind: kind.clone(), kernel: kernel.cloned(), totals };
            table.add(row, interface, &variables);
        }
        table.lines.sort_by_key(|row| Reverse(row.totals.time()));
        table.waste.sort_by_key(|waste| Reverse(waste.bytes));
        table
    }

    fn add(&mut self, row: Row, interface: Interface, variables: &[&Variable]) {
        self.waste.extend(waste::find(&row, interface, variables));
        self.lines.push(row);
    }
}

impl Places {
    pub fn of(&mut self, line: &Line) -> Place {
        let called_from = |code: &Code| {
            let frame = self.0.frames(code.file.as_ref(), code.address).swap_remove(0);
            let file = code.file.rsplit('/').next().unwrap_or_default();
            let function = frame.function.map_or(String::new(), |name| format!("{name} at "));
            let unknown = || Place::called(format!("{function}{file}+{:#x}", code.address));
            frame.source.map_or_else(unknown, Place::at)
        };
        match (
            line.source.clone().map(Place::at).or(line.code.as_ref().map(called_from)),
            &line.kernel,
        ) {
            (Some(place), _) if place.source.is_some() => place,
            (_, Some(kernel)) => Place::of_kernel(kernel, None),
            (place, None) => place.unwrap_or(Place::called("(unknown)".into())),
        }
    }
}
