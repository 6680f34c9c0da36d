//! Adds up the lines of devices and processes that stand for the same place in the source.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use ferry_host_rt::observe::{Code, Interface, Source};
use ferry_host_rt::profile::summary::{Line, Totals, Variable};
use serde::Serialize;

use super::waste::{self, Waste};

#[derive(Serialize)]
pub struct Table {
    pub devices: BTreeSet<String>,
    pub totals: Totals,
    /// The slowest first.
    pub lines: Vec<Row>,
    /// The most bytes first.
    pub waste: Vec<Waste>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    /// For people. Without `-g` it names a function.
    pub place: String,
    #[serde(flatten)]
    pub source: Option<Source>,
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
pub struct Places(BTreeMap<Code, Place>);

impl Table {
    pub fn of<'a>(lines: impl Iterator<Item = &'a Line>, places: &mut Places) -> Self {
        let (mut devices, mut totals) = (BTreeSet::new(), Totals::default());
        let mut groups = BTreeMap::<_, (Totals, Vec<&Variable>)>::new();
        for line in lines.filter(|line| line.totals.calls > 0) {
            devices.insert(line.device.clone());
            totals += line.totals;
            // A compiler makes up these names, one for each instance of a template.
            let kernel = line.kernel.as_ref().filter(|name| !name.starts_with(OUTLINED));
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

const OUTLINED: &str = "__omp_offloading_";

impl Places {
    fn of(&mut self, line: &Line) -> Place {
        if let Some(source) = &line.source {
            return Place::at(source.clone());
        }
        let found = line
            .code
            .as_ref()
            .map(|code| self.0.entry(code.clone()).or_insert_with(|| look_up(code)).clone());
        let named = line.kernel.as_deref().and_then(outlined_from).map(Place::called);
        found
            .clone()
            .filter(|found| found.source.is_some())
            .or(named)
            .or(found)
            .unwrap_or(Place::called("(unknown)".into()))
    }
}

impl Place {
    fn at(source: Source) -> Self {
        Self { place: source.to_string(), source: Some(source) }
    }

    fn called(place: String) -> Self {
        Self { place, source: None }
    }
}

fn look_up(code: &Code) -> Place {
    let file = code.file.rsplit('/').next().unwrap_or_default();
    Place::called(format!("{file}+{:#x}", code.address))
}

/// `__omp_offloading_DEVICE_FILE_FUNCTION_lLINE` tells the place even without `-g`.
pub fn outlined_from(kernel: &str) -> Option<String> {
    let (function, line) =
        kernel.strip_prefix(OUTLINED)?.splitn(3, '_').nth(2)?.rsplit_once("_l")?;
    let function = addr2line::demangle_auto(function.into(), None);
    Some(format!("{function}:{}", line.split('_').next()?))
}
