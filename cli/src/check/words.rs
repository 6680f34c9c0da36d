//! What has happened, in a sentence.

use ferry_host_rt::check::finding::{Action, Facts, Gap, Kind, Route, Storage};

use super::merge::Case;
use crate::reports::table::{counted, size};

pub fn message(case: &Case<'_>) -> String {
    let (clause, facts) = (&case.finding.clause, &case.finding.facts);
    let &Facts { action, offset, len, ranges, references, .. } = facts;
    let name = match (case.section.as_ref().or(case.variable.as_ref()), clause.storage) {
        (Some(name), _) => format!("`{name}`"),
        (None, Storage::Allocated) => "an allocation".into(),
        (None, _) => "a variable".into(),
    };
    let array = case.array.as_ref().map(|array| format!(" of `{array}`")).unwrap_or_default();
    let whole = format!("{name} ({}{array})", counted(facts.size, "byte"));
    let part = format!("byte {offset} of {whole}");
    let did = match action {
        Action::Read => "read",
        Action::Write => "wrote",
        Action::Copy => "copied",
        Action::Free => "freed",
        Action::Map => "mapped",
    };
    let who =
        if matches!(action, Action::Read | Action::Write) { "the device" } else { "the host" };
    match case.finding.kind {
        Kind::Unmapped => unmapped(case, &name, did),
        Kind::OutOfBounds if action == Action::Map => format!(
            "{name} names {}, but the host's allocation has only {} from there on",
            counted(len, "byte"),
            counted(facts.size - offset as u64, "byte")
        ),
        Kind::OutOfBounds if offset < 0 => {
            format!(
                "{who} {did} {} before the start of {whole}",
                counted(offset.unsigned_abs(), "byte")
            )
        }
        Kind::OutOfBounds => {
            let past = (offset as u64 + len).saturating_sub(facts.size);
            format!(
                "{who} {did} {} past the end of {whole}",
                if offset as u64 <= facts.size {
                    counted(past, "byte")
                } else {
                    format!("at byte {offset},")
                }
            )
        }
        Kind::Uninitialized => format!("the device read {part}, which nothing had sent or written"),
        Kind::StaleOnDevice => format!("the device read {part}, while the host had a newer value"),
        Kind::StaleOnHost => format!("the host read {part}, while the device had a newer value"),
        Kind::DevicePointerOnHost if matches!(action, Action::Map | Action::Copy) => {
            format!("the device address of {whole} was given as a host address")
        }
        Kind::DevicePointerOnHost => format!("the host {did} {part} through its device address"),
        Kind::UseAfterFree if action == Action::Free => format!("{whole} was freed twice"),
        Kind::UseAfterFree if clause.storage == Storage::Allocated => {
            format!("{who} {did} {part} after it had been freed")
        }
        Kind::UseAfterFree => format!("{who} {did} {part} after its mapping had ended"),
        Kind::DroppedWrites => {
            format!("the device changed {part}, and the mapping ended without a copy back")
        }
        Kind::UnwrittenCopy => {
            format!("{part} was copied back, though nothing had sent or written it")
        }
        Kind::PilingUp if ranges == 1 => {
            format!(
                "{whole} was still mapped at the end, with {}",
                counted(references, "reference")
            )
        }
        Kind::PilingUp => format!(
            "{ranges} ranges of {name}, {} in all, were still on the device at the end",
            size(facts.size)
        ),
        Kind::LeftAtExit => format!("{whole} was still on the device at the end"),
    }
}

fn unmapped(case: &Case<'_>, holder: &str, did: &str) -> String {
    let Route { member, mapped_as } = case.finding.facts.route.clone().unwrap_or_default();
    let through = case.variable.as_ref().map(|name| format!(" through `{name}`"));
    let cause = match (mapped_as.as_deref(), member) {
        (Some(""), _) => {
            "; the data is mapped, but this pointer still leads to the host's copy".into()
        }
        (Some(other), _) => format!(
            "; the data is mapped as `{other}`, but this pointer still leads to the host's copy"
        ),
        (None, Some(at)) => {
            format!("; {holder} is on the device, but not what its pointer at byte {at} leads to")
        }
        (None, None) => String::new(),
    };
    format!("the device {did} a host address{}{cause}", through.unwrap_or_default())
}

pub fn gap(gap: Gap) -> &'static str {
    match gap {
        Gap::HostReads => {
            "host reads of mapped data on a stack or outside whole pages, except soon after a construct's first two runs or a branch's first new turn"
        }
        Gap::Paced => "which side is newer, at some later launches, to keep the run fast",
        Gap::Sampled => {
            "the device's reads in most later launches of kernels that ran as before, to keep the run fast"
        }
        Gap::MemoryAreas => {
            "host reads of some mappings, since Linux limits a process's memory areas"
        }
        Gap::Packed => {
            "accesses that jump far over the end of a small mapping, since there were many"
        }
        Gap::HugeOutput => "reads of unwritten memory past the first GiB of a range",
        Gap::SharedMemory => {
            "work on a device other than emu, as with `requires unified_shared_memory`"
        }
        Gap::NotPreloaded => {
            "host reads and clause lengths on the heap, since the program's malloc could not be followed"
        }
        Gap::Processor => {
            "the device's reads, since the processor or Linux (before 5.9) lacks FSGSBASE"
        }
        Gap::Addresses => {
            "the device's reads, since the coprocessor's program is not position-independent or an image is too large"
        }
        Gap::Exceptions => "the reads of device code that catches C++ exceptions",
        Gap::Stripped => "the reads of device code that has no symbol table",
        Gap::MaskedAccesses => {
            "masked, gathering and scattering vector accesses; build without -march to cover them"
        }
        Gap::TooManyFindings => "further findings, since there were too many to keep",
    }
}
