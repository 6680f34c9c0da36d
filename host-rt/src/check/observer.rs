//! Follows the engine's calls.

mod mappings;
mod steps;

use super::blame::Scene;
use super::finding::{Gap, Storage};
use super::ledger::Ledger;
use super::lock::this_thread;
use super::names::{Names, Owner, Site};
use super::{STATE, State, stepping};
use crate::backend::Module;
use crate::observe::{self, Call, Mapping, Observer, Outcome, Step};
use crate::{Device, DeviceKind, Error, Image, Item, Program};

/// After so many first runs of a construct, the host is followed step by step.
const STEPPED_RUNS: u64 = 2;

pub struct Checker;

/// A call that is under way.
pub struct Current {
    site: Site,
    earlier_runs: u64,
    /// The host addresses of its mappings, and of those that its kernel can reach.
    named: Vec<usize>,
    reach: Vec<usize>,
    /// Those that it has made, until their marks are set.
    fresh: Vec<usize>,
}

struct Work<'a> {
    state: &'a mut State,
    current: &'a mut Current,
    call: &'a Call<'a>,
}

fn work<T>(call: &Call<'_>, work: impl FnOnce(&mut Work<'_>) -> T) -> Option<T> {
    let with_state = |state: &mut State| {
        state.ledgers.get(&call.device.number())?;
        let mut current = state.calls.get_mut(&this_thread())?.pop()?;
        let result = work(&mut Work { state, current: &mut current, call });
        state.calls.entry(this_thread()).or_default().push(current);
        Some(result)
    };
    STATE.with(with_state)?
}

impl Observer for Checker {
    fn loaded(&self, _: &Device, image: &Image, _: &dyn Module) {
        STATE.with(|state| state.images.add(image));
    }

    fn constructed(&self, device: &Device, globals: &[Mapping]) {
        let by_address = globals.iter().map(|global| (global.begin.0, *global));
        STATE
            .with(|state| state.new_globals.entry(device.number()).or_default().extend(by_address));
    }

    fn unloading(&self, device: &Device, program: &Program) {
        STATE.with(|state| {
            state.names = Names::default();
            for host in program.globals.iter().map(|global| global.host.0) {
                state.initial_values.remove(&host);
                state.new_globals.get_mut(&device.number()).and_then(|new| new.remove(&host));
                state.ledgers.get_mut(&device.number()).and_then(|ledger| ledger.remove(host));
            }
        });
    }

    fn begin(&self, call: &Call<'_>) -> Result<(), Error> {
        stepping::stop();
        if call.device.info().kind != DeviceKind::Emu {
            STATE.with(|state| state.log.admit(Gap::SharedMemory));
            return Ok(());
        }
        let window = call.device.backend()?.window();
        let has_ledger = STATE.with(|state| {
            let site = state.names.site(call.origin);
            let [named, reach, fresh] = state.spare_lists.pop().unwrap_or_default();
            let current = Current { site, earlier_runs: site.count_use(), named, reach, fresh };
            state.calls.entry(this_thread()).or_default().push(current);
            state.ledger(call.device, window).map(drop)
        });
        has_ledger.transpose()?;
        let checked = work(call, |work| {
            work.add_new_globals();
            call.items.iter().try_for_each(|item| work.check_range(item))
        });
        checked.unwrap_or(Ok(()))
    }

    fn mapped(&self, call: &Call<'_>, mappings: &[Mapping]) {
        work(call, |work| work.mapped(mappings));
    }

    fn before(&self, call: &Call<'_>, step: &Step<'_>) -> Result<(), Error> {
        work(call, |work| work.before(step)).unwrap_or(Ok(()))
    }

    fn after(&self, call: &Call<'_>, step: &Step<'_>, error: Option<&Error>) {
        work(call, |work| {
            match error {
                None => work.after(step),
                Some(Error::Lost { .. }) => {
                    work.read_sightings();
                    work.state.log.stop();
                }
                Some(_) => {}
            }
            work.state.let_go();
        });
    }

    fn unmapping(&self, call: &Call<'_>, mappings: &[Mapping]) {
        work(call, |work| work.unmapping(mappings));
    }

    fn end(&self, call: &Call<'_>, outcome: Outcome<'_>) {
        let steps = work(call, |work| {
            let steps = (matches!(outcome, Outcome::Done) && work.is_exposed())
                .then(|| work.state.pace.steps());
            work.current.named.clear();
            steps
        });
        STATE.with(|state| {
            let current = state.calls.get_mut(&this_thread()).and_then(Vec::pop);
            state.spare_lists.extend(current.map(|one| [one.named, one.reach, one.fresh]));
        });
        if let Some(steps) = steps.flatten() {
            stepping::follow_from(call.origin.return_address(), steps);
        }
    }

    fn finish(&self) {
        stepping::stop();
        STATE.with(|State { ledgers, log, is_forked, .. }| {
            if *is_forked && ledgers.is_empty() {
                return;
            }
            for ledger in ledgers.values_mut() {
                ledger.admit_gaps(log);
                if !log.body.has_stopped {
                    ledger.note_leftovers(log);
                }
                ledger.mirrors.values_mut().for_each(|mirror| mirror.host_freed());
            }
            log.save();
        });
    }
}

impl Work<'_> {
    fn ledger(&mut self) -> &mut Ledger {
        self.parts().0
    }

    fn parts(&mut self) -> (&mut Ledger, Scene<'_>) {
        let State { ledgers, images, log, .. } = self.state;
        let ledger = ledgers.get_mut(&self.call.device.number()).expect("the call has begun");
        (ledger, Scene { call: self.call, site: self.current.site, images, log })
    }

    fn owner(&mut self, item: &Item, device: u64, storage: Storage) -> Owner {
        let State { names, log, .. } = self.state;
        let mut clause = names.clause(self.call, self.current.site, item, storage);
        if storage == Storage::Mapped {
            clause = names.locate(clause, item, log);
        }
        let is_mapping = matches!(storage, Storage::Mapped | Storage::Global);
        let lead = item.begin.0.saturating_sub(item.base.0);
        Owner {
            clause,
            device,
            len: item.extent(),
            host: if is_mapping { item.begin.0 } else { 0 },
            lead,
        }
    }

    /// Whether the host could now read old values without a fault, after one of the call's first runs.
    fn is_exposed(&mut self) -> bool {
        if self.current.earlier_runs >= STEPPED_RUNS
            || self.call.origin.kind == observe::Kind::Alloc
        {
            return false;
        }
        let is_exposed = self.state.is_exposed(Some(&self.current.named));
        if is_exposed {
            self.state.log.admit(Gap::HostReads);
        }
        is_exposed
    }
}
