//! Judges the host's own accesses: to closed pages, to device addresses, and step by step.

use std::ops::Range;

use ferry_target_rt::backtrace::Stack;
use ferry_target_rt::check::access::{Purpose, WIDEST};
use ferry_target_rt::unwind::File;

use super::State;
use super::finding::{Action, Facts, Finding, Kind, Log, Place};
use super::launch::FEW;
use super::ledger::Ledger;
use super::lock::this_thread;
use super::mirror::Mirror;
use super::pages::{self, PAGE};
use crate::observe::Code;

/// Faults on page after page open more and more at once, up to this much.
const MOST_OPENED: usize = 256 * PAGE;

#[derive(Clone)]
pub struct HostAccess {
    pub range: Range<usize>,
    pub reads: bool,
    pub writes: bool,
    /// Only a report's key.
    pub code: usize,
    /// Some of the thread's way here was not followed. A write there may have left the same bytes.
    pub follows_a_gap: bool,
}

/// The program's part of this thread's stack.
pub fn this_place() -> Place {
    let own = File::own().map(|own| own.base);
    let stack = Stack::of_caller();
    let is_programs = |frame: &&usize| File::holding(**frame).map(|file| file.base) != own;
    let frames = stack.frames().iter().filter(is_programs);
    Place { source: None, stack: frames.filter_map(|frame| Code::at(*frame)).collect() }
}

fn judge(
    mirror: &mut Mirror,
    access: &HostAccess,
    purpose: &mut dyn FnMut() -> Purpose,
    log: &mut Log,
) {
    let offsets = mirror.offsets(&access.range);
    mirror.is_hosts_too |= access.writes;
    if !mirror.device_leads_in(offsets.clone()) {
        return;
    }
    let first = access.range.start.wrapping_sub(mirror.owner.host);
    let lags = |at: usize| {
        let offset = first.wrapping_add(at);
        offsets.contains(&offset) && mirror.host_lags_at(offset, &offsets)
    };
    let may_be_stale = access.reads && !(access.follows_a_gap && mirror.is_hosts_too);
    if let Some(at) =
        may_be_stale.then(|| purpose().first_needed(access.range.len(), lags)).flatten()
    {
        let (owner, (launch, region)) = (mirror.owner, mirror.launch);
        log.add((Kind::StaleOnHost, owner.clause.key(), access.code as u64), launch, || {
            let is_one = access.range.len() <= WIDEST;
            let offset = if is_one { offsets.start } else { first.wrapping_add(at) };
            let facts = owner.facts(owner.device + offset as u64, (offsets.end - offset) as u64);
            Finding {
                access: this_place(),
                region: region.map(|site| site.value.clone()).unwrap_or_default(),
                ..Finding::new(Kind::StaleOnHost, &owner.clause.value, facts)
            }
        });
    }
    if access.writes && offsets.len() <= WIDEST {
        mirror.host_writes(offsets);
    }
}

impl State {
    fn meeting(&mut self, host: &Range<usize>) -> (impl Iterator<Item = &mut Mirror>, &mut Log) {
        let host = host.clone();
        (
            self.ledgers.values_mut().flat_map(move |ledger| ledger.meeting(host.clone())),
            &mut self.log,
        )
    }

    pub fn open(&mut self, host: Range<usize>) {
        if pages::any_closed() {
            self.meeting(&host).0.for_each(|mirror| mirror.open(host.clone()));
        }
    }

    /// Opens a range, and keeps it open until this thread [lets go](Self::let_go).
    pub fn hold(&mut self, host: Range<usize>) {
        self.held.push((this_thread(), host.clone()));
        self.open(host);
    }

    pub fn let_go(&mut self) {
        self.held.retain(|(thread, _)| *thread != this_thread());
    }

    pub fn host_freed(&mut self, host: Range<usize>) {
        self.meeting(&host).0.for_each(Mirror::host_freed);
    }

    /// An access whose pages are open.
    pub fn judge_host(&mut self, access: &HostAccess, purpose: &mut dyn FnMut() -> Purpose) {
        let (mirrors, log) = self.meeting(&access.range);
        mirrors.for_each(|mirror| judge(mirror, access, purpose, log));
    }

    pub fn is_closed(&mut self, address: usize) -> bool {
        let byte = address..address.saturating_add(1);
        self.meeting(&byte).0.any(|mirror| mirror.pages.is_closed(address))
    }

    pub fn device_leads_in(&mut self, host: &Range<usize>) -> bool {
        self.meeting(host).0.any(|mirror| mirror.device_leads_in(mirror.offsets(host)))
    }

    /// Whether the host could read an old value without a fault. Of many mappings, only the `named`
    /// ones are looked at, and without such a list it is taken to be so.
    pub fn is_exposed(&self, named: Option<&[usize]>) -> bool {
        self.ledgers.values().any(|Ledger { mirrors, .. }| match mirrors.len() {
            0..=FEW => mirrors.values().any(|mirror| mirror.launch.0 > 0 && mirror.is_exposed()),
            _ => named.is_none_or(|named| {
                named.iter().filter_map(|host| mirrors.get(host)).any(|mirror| mirror.is_exposed())
            }),
        })
    }

    /// Opens a page that has faulted. In a sweep, those after it follow, unless a read of them
    /// could be a bug.
    pub fn open_ahead(&mut self, page: usize, is_write: bool) {
        let wanted =
            if self.sweep.end == page { MOST_OPENED.min(2 * self.sweep.len()) } else { PAGE };
        let is_harmless = |next: &usize| is_write || !self.device_leads_in(&(*next..next + PAGE));
        let further = (page + PAGE..page + wanted).step_by(PAGE).take_while(is_harmless).count();
        self.sweep = page..page + (1 + further) * PAGE;
        let sweep = self.sweep.clone();
        self.meeting(&(page..page + 1)).0.for_each(|mirror| mirror.open(sweep.clone()));
    }

    /// A system call is about to use a buffer.
    pub fn lend(&mut self, range: Range<usize>, is_written: bool) {
        self.report_device_pointer(
            range.start,
            if is_written { Action::Write } else { Action::Read },
            this_place,
        );
        let mut closed: Vec<Range<usize>> = Vec::new();
        for mirror in self.meeting(&range).0.filter(|_| !is_written) {
            let whole = mirror.pages.range();
            let first = whole.start.max(range.start / PAGE * PAGE);
            let touched = (first..whole.end.min(range.end)).step_by(PAGE);
            let parts = touched.filter(|page| mirror.pages.is_closed(*page));
            closed.extend(parts.map(|page| range.start.max(page)..range.end.min(page + PAGE)));
        }
        self.hold(range);
        for range in closed {
            self.judge_host(
                &HostAccess { range, reads: true, writes: false, code: 0, follows_a_gap: false },
                &mut || Purpose::Copy,
            );
        }
    }

    /// Tells whether the address is a device's.
    pub fn report_device_pointer(
        &mut self,
        address: usize,
        action: Action,
        place: impl FnOnce() -> Place,
    ) -> bool {
        let address = address as u64;
        let owner = self.ledgers.values_mut().find_map(|ledger| {
            let in_slot = ledger.heap.nearest(address).and_then(|slot| slot.owner);
            // The host may have memory of its own where an image's variables are.
            let is_foreign = || super::signals::readable(address as usize, 1).is_none();
            in_slot.or_else(|| {
                ledger.mirror_at(address).filter(|_| is_foreign()).map(|mirror| mirror.owner)
            })
        });
        let Some(owner) = owner else { return false };
        self.log.add((Kind::DevicePointerOnHost, owner.clause.key(), action as u64), 0, || {
            let facts = Facts { action, ..owner.facts(address, 1) };
            Finding {
                access: place(),
                ..Finding::new(Kind::DevicePointerOnHost, &owner.clause.value, facts)
            }
        });
        true
    }
}
