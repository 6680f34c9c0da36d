//! The clause or construct that would mend a finding, in the program's own interface.

use ferry_host_rt::check::finding::{Action, Clause, Facts, Kind, Storage};
use ferry_host_rt::observe::Interface;

use super::merge::Case;

/// The ways of writing what a finding is about.
struct Terms<'a> {
    clause: &'a Clause,
    facts: &'a Facts,
    /// The variable, and the same as its clause has it.
    name: &'a str,
    section: &'a str,
    is_fortran: bool,
}

pub fn of(case: &Case<'_>) -> String {
    let (clause, facts, lines) = (&case.finding.clause, &case.finding.facts, &case.lines);
    let name = case.variable.as_deref().unwrap_or("VARIABLE");
    let sources = [&lines.access, &lines.region, &lines.mapped]
        .into_iter()
        .flatten()
        .flat_map(|line| &line.source);
    let mut extensions = sources.filter_map(|source| source.file.rsplit_once('.'));
    let is_fortran = extensions.any(|(_, extension)| extension.starts_with(['f', 'F']));
    let terms =
        Terms { clause, facts, name, section: case.section.as_deref().unwrap_or(name), is_fortran };
    let kind = case.finding.kind;
    let own = match clause.interface {
        _ if clause.storage == Storage::Allocated => terms.for_allocation(kind),
        Interface::Intel => terms.for_intel(kind),
        _ => None,
    };
    own.unwrap_or_else(|| terms.for_openmp(kind))
}

impl Terms<'_> {
    fn directive(&self, text: String) -> String {
        format!("`{} target {text}`", if self.is_fortran { "!$omp" } else { "#pragma omp" })
    }

    fn map_type(&self) -> &'static str {
        ["alloc", "to", "from", "tofrom"]
            [usize::from(self.clause.sends) + 2 * usize::from(self.clause.returns)]
    }

    /// How many bytes from the variable's start the access needs.
    fn needed(&self) -> i64 {
        self.facts.lead as i64 + self.facts.offset + self.facts.len as i64
    }

    fn for_openmp(&self, kind: Kind) -> String {
        let Self { name, section, facts, clause, .. } = *self;
        let data = if self.is_fortran { name.into() } else { format!("{name}[0:N]") };
        let (update, map_type) =
            (|way| self.directive(format!("update {way}({section})")), self.map_type());
        match kind {
            Kind::Unmapped => {
                let way = if facts.action == Action::Write { "tofrom" } else { "to" };
                match (&facts.route.as_ref().and_then(|route| route.mapped_as.as_ref()), facts.size)
                {
                    (Some(_), _) => format!(
                        "map the data through this pointer, with `map({way}: {data})`, so that it is attached"
                    ),
                    (None, 0) => format!("add `map({way}: {data})`"),
                    (None, size) => {
                        format!("add `map({way}: {data})`; the host's allocation has {size} bytes")
                    }
                }
            }
            Kind::OutOfBounds if clause.storage == Storage::Global => {
                format!(
                    "declare `{name}` with at least {} bytes, or keep the index inside it",
                    self.needed()
                )
            }
            Kind::OutOfBounds if facts.action == Action::Map => {
                format!(
                    "shorten the section in `map({map_type}: {section})`, whose length counts elements, or allocate more"
                )
            }
            Kind::OutOfBounds if facts.action == Action::Copy => {
                "copy fewer bytes, or map more".into()
            }
            Kind::OutOfBounds if facts.offset < 0 => {
                format!(
                    "start the section in `map({map_type}: {section})` earlier, or keep the index inside it"
                )
            }
            Kind::OutOfBounds => format!(
                "lengthen `map({map_type}: {section})` to reach at least byte {} of `{name}`, or keep the index inside it",
                self.needed()
            ),
            Kind::Uninitialized if clause.returns && !clause.sends => {
                format!("use `map(tofrom: {section})`")
            }
            Kind::Uninitialized => {
                format!("use `map(to: {section})` there, or send it with {}", update("to"))
            }
            Kind::StaleOnDevice => format!(
                "add {} before the region, or give it `map(always, to: {section})`",
                update("to")
            ),
            Kind::StaleOnHost => format!("add {} before the read", update("from")),
            Kind::DevicePointerOnHost => {
                format!(
                    "use the host's own `{name}`, after {}; inside `use_device_ptr` it is the device's",
                    update("from")
                )
            }
            Kind::UseAfterFree => format!(
                "keep `map({map_type}: {section})` in force until the last use of its device address"
            ),
            Kind::DroppedWrites => format!(
                "if the host needs those values, use `map(tofrom: {section})`, or `from` at the exit"
            ),
            Kind::UnwrittenCopy => {
                format!("to keep the host's values there, use `map(tofrom: {section})`")
            }
            Kind::PilingUp | Kind::LeftAtExit => {
                format!(
                    "match each entry with {}",
                    self.directive(format!("exit data map(release: {section})"))
                )
            }
        }
    }

    fn for_intel(&self, kind: Kind) -> Option<String> {
        let name = self.name;
        let transfer = |way| format!("`{way}({name} : length(N) alloc_if(0) free_if(0))`");
        Some(match kind {
            Kind::Unmapped => {
                format!("give the data a clause of its own, as in `inout({name} : length(N))`")
            }
            Kind::OutOfBounds if self.facts.action == Action::Map => {
                format!("shorten the `length` of `{name}`, which counts elements, or allocate more")
            }
            Kind::OutOfBounds if self.facts.offset < 0 => {
                format!("keep the index inside the part of `{name}` that its clause names")
            }
            Kind::OutOfBounds => format!(
                "raise the `length` of `{name}` to reach at least byte {}, or keep the index inside it",
                self.needed()
            ),
            Kind::Uninitialized if self.clause.returns => format!("use `inout({name})`"),
            Kind::Uninitialized => format!("use `in({name})` there"),
            Kind::StaleOnDevice => format!("send it again with {}", transfer("in")),
            Kind::StaleOnHost => format!("fetch it first with {}", transfer("out")),
            Kind::UseAfterFree => {
                format!("give `{name}` `free_if(0)` until the last use of its device address")
            }
            Kind::DroppedWrites => format!("if the host needs those values, use `inout({name})`"),
            Kind::UnwrittenCopy => format!("to keep the host's values there, use `inout({name})`"),
            Kind::PilingUp | Kind::LeftAtExit => {
                format!("end it with `nocopy({name} : alloc_if(0) free_if(1))`")
            }
            Kind::DevicePointerOnHost => {
                format!("use the host's own `{name}`, after {}", transfer("out"))
            }
        })
    }

    fn for_allocation(&self, kind: Kind) -> Option<String> {
        let name = self.name;
        Some(match kind {
            Kind::OutOfBounds if self.facts.offset < 0 => {
                "keep the index inside the allocation".into()
            }
            Kind::OutOfBounds => {
                format!("allocate at least {} bytes, or keep the access inside", self.needed())
            }
            Kind::Uninitialized => {
                format!("fill `{name}` first, in a region or with `omp_target_memcpy`")
            }
            Kind::DevicePointerOnHost => format!(
                "copy with `omp_target_memcpy`, or do this in a region with `is_device_ptr({name})`"
            ),
            Kind::UseAfterFree => {
                format!("call `omp_target_free` on `{name}` once, after its last use")
            }
            Kind::PilingUp | Kind::LeftAtExit => "free it with `omp_target_free`".into(),
            _ => return None,
        })
    }
}
