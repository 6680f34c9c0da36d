//! Gives findings their lines and names, and folds those of all processes into one list.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use ferry_host_rt::check::finding::{
    Action, Clause, Facts, Finding, Findings, Gap, Kind, Place, Storage,
};
use ferry_host_rt::observe::report::{Process, Report};
use ferry_host_rt::observe::{Code, Source};
use serde::Serialize;

use super::{fix, source, words};
use crate::symbols::{Local, Symbols, local_at, pointer_in};

const JSON_VERSION: u32 = 1;

#[derive(Serialize)]
pub struct Verdict {
    version: u32,
    pub errors: usize,
    pub notes: usize,
    /// Errors first, each in the order in which they happened.
    pub findings: Vec<Entry>,
    pub unchecked: Vec<Unchecked>,
    pub regions: u64,
    pub processes: Vec<Process>,
    /// As a shell gives it.
    pub program_status: i32,
    pub stopped_early: bool,
}

#[derive(Serialize)]
pub struct Entry {
    pub kind: Kind,
    pub severity: &'static str,
    pub variable: Option<String>,
    pub message: String,
    #[serde(flatten)]
    pub lines: Lines,
    pub fix: String,
    pub count: u64,
    pub ranks: BTreeSet<u32>,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct Lines {
    pub access: Option<Line>,
    pub region: Option<Line>,
    pub mapped: Option<Line>,
    pub ended: Option<Line>,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct Line {
    #[serde(flatten)]
    pub source: Option<Source>,
    pub function: Option<String>,
}

#[derive(Serialize)]
pub struct Unchecked {
    reason: Gap,
    pub message: &'static str,
}

/// A finding with all that is known of it.
pub struct Case<'a> {
    pub finding: &'a Finding,
    pub lines: Lines,
    /// As in `a` or `s.p`, without the section.
    pub variable: Option<String>,
    /// What its clause names.
    pub section: Option<String>,
    /// The array that the variable points into, if that is on the stack.
    pub array: Option<String>,
}

impl Verdict {
    pub fn of(reports: &[(PathBuf, Report<Findings>)], status: ExitStatus) -> Self {
        let (mut symbols, mut findings) = (Symbols::default(), Vec::<Entry>::new());
        for (path, Report { process, body, .. }) in reports {
            let mut own = Vec::new();
            let too_long = body
                .on_stack
                .iter()
                .filter_map(|(clause, len)| too_long(clause, *len, &mut symbols));
            for finding in too_long.collect::<Vec<_>>().iter().chain(&body.findings) {
                let entry = Case::of(finding, process, &path.with_file_name(""), &mut symbols)
                    .entry(process);
                // The instructions of one line are met in the same launches.
                fold(&mut own, entry, u64::max);
            }
            own.into_iter().for_each(|entry| fold(&mut findings, entry, u64::saturating_add));
        }
        findings.sort_by_key(|entry| !entry.kind.is_error());
        let errors = findings.iter().filter(|entry| entry.kind.is_error()).count();
        let bodies = || reports.iter().map(|(_, report)| &report.body);
        let gaps: BTreeSet<Gap> = bodies().flat_map(|body| &body.gaps).copied().collect();
        Self {
            version: JSON_VERSION,
            errors,
            notes: findings.len() - errors,
            findings,
            unchecked: gaps
                .into_iter()
                .map(|reason| Unchecked { reason, message: words::gap(reason) })
                .collect(),
            regions: bodies().map(|body| body.regions).sum(),
            processes: reports.iter().map(|(_, report)| report.process.clone()).collect(),
            program_status: status
                .code()
                .or(status.signal().map(|signal| 128 + signal))
                .unwrap_or(1),
            stopped_early: bodies().any(|body| body.has_stopped),
        }
    }
}

fn array_of(clause: &Clause, symbols: &mut Symbols) -> Option<Local> {
    let frame = clause.frame.as_ref()?;
    local_at(symbols.contents(frame.code.file.as_ref()), frame)
}

/// The finding for a section that is longer than its array on the stack.
fn too_long(clause: &Clause, len: u64, symbols: &mut Symbols) -> Option<Finding> {
    let Local { size, offset, .. } =
        array_of(clause, symbols).filter(|array| len > array.size - array.offset)?;
    let facts = Facts { action: Action::Map, offset: offset as i64, len, size, ..Facts::default() };
    Some(Finding { access: clause.place.clone(), ..Finding::new(Kind::OutOfBounds, clause, facts) })
}

fn fold(entries: &mut Vec<Entry>, entry: Entry, add: fn(u64, u64) -> u64) {
    let source = |line: &Option<Line>| line.clone().map(|line| line.source.ok_or(line.function));
    let key = |one: &Entry| {
        (one.kind, one.variable.clone(), source(&one.lines.access), source(&one.lines.mapped))
    };
    match entries.iter_mut().find(|other| other.kind == entry.kind && key(other) == key(&entry)) {
        Some(other) => {
            other.count = add(other.count, entry.count);
            other.ranks.extend(entry.ranks);
        }
        None => entries.push(entry),
    }
}

impl<'a> Case<'a> {
    fn of(finding: &'a Finding, process: &Process, folder: &Path, symbols: &mut Symbols) -> Self {
        let Finding { clause, facts, .. } = finding;
        let mut line = |place: &Place| line_of(place, folder, symbols);
        let (access, region) = (line(&finding.access), line(&finding.region));
        let lines =
            Lines { access, region, mapped: line(&clause.place), ended: line(&finding.ended) };
        let text = |line: &Option<Line>| source::statement(line.as_ref()?.source.as_ref()?);
        let section = clause.name.as_deref().map(source::readable);
        let named = section.as_deref().map(|name| source::without_section(name).to_owned());
        let used = |holder: Option<&str>| source::dereferenced(&text(&lines.access)?, holder);
        let variable = match facts.route.as_ref().map(|route| route.member) {
            _ if clause.storage == Storage::Allocated && facts.route.is_none() => {
                text(&lines.mapped)
                    .and_then(|statement| source::assigned(&statement))
                    .or_else(|| used(None))
            }
            Some(Some(offset)) => {
                let images = finding.access.stack.iter().map(|code| folder.join(&code.file));
                let mut files = images.chain([process.program.clone().into()]);
                let declared = files.find_map(|file| {
                    pointer_in(symbols.contents(&file), clause.name.as_deref()?, offset)
                });
                declared.or_else(|| used(named.as_deref())).or(named)
            }
            Some(None) => named.or_else(|| used(None)),
            None => named,
        };
        let array = array_of(clause, symbols)
            .map(|array| array.name)
            .filter(|name| Some(name) != variable.as_ref());
        Self { finding, lines, variable, section, array }
    }

    fn entry(self, process: &Process) -> Entry {
        let Finding { kind, count, .. } = *self.finding;
        let (message, fix) = (words::message(&self), fix::of(&self));
        let (severity, ranks) =
            (if kind.is_error() { "error" } else { "note" }, process.rank.into_iter().collect());
        Entry {
            kind,
            severity,
            variable: self.variable,
            message,
            lines: self.lines,
            fix,
            count,
            ranks,
        }
    }
}

/// The innermost line of the program's own, else the innermost function.
fn line_of(place: &Place, folder: &Path, symbols: &mut Symbols) -> Option<Line> {
    // flang gives some constructs a line, but `FIRModule` for a file.
    if place.source.as_ref().is_some_and(|source| source.file.contains('.')) {
        return Some(Line { source: place.source.clone(), function: None });
    }
    let is_programs = |code: &&Code| !is_systems(&code.file);
    let codes = place.stack.iter().filter(is_programs).chain(&place.stack);
    let frames = codes.flat_map(|code| symbols.frames(&folder.join(&code.file), code.address));
    let mut lines = frames.map(|frame| Line {
        source: frame.source,
        function: frame
            .function
            .filter(|name| !name.contains("omp_"))
            .map(|name| source::readable(name.split(".extracted").next().unwrap_or(&name))),
    });
    let first = lines.next()?;
    let is_own = |line: &Line| line.source.as_ref().is_some_and(|source| !is_systems(&source.file));
    let line = if is_own(&first) { first } else { lines.find(is_own).unwrap_or(first) };
    (line.source.is_some() || line.function.is_some()).then_some(line)
}

/// Whether it is a library or header of the system's, or the source of one.
fn is_systems(file: &str) -> bool {
    ["/usr/lib", "/usr/include", "/usr/bin/../lib", "/lib", "./"]
        .iter()
        .any(|start| file.starts_with(start))
        || file.contains("/include/c++/")
}
