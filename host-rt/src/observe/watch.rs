//! Shows a construct or a routine to the observers as it runs.

use std::cell::Cell;

use parking_lot::MutexGuard;

use super::{Audience, Call, Kind, Mapping, Needs, Origin, Outcome, Step};
use crate::backend::Launch;
use crate::plan::Plan;
use crate::table::Table;
use crate::{Device, Error, Item, MapFlags, Transfer, Transfers};

/// Up to this many bytes cost less to copy than a further wait for the device would.
const MOST_RIDING: usize = 64 << 10;

pub type Launching<'a> = Option<(&'a Launch<'a>, &'a [u64])>;

/// Carries out transfers and a launch as one batch, and leaves the transfers empty.
pub trait Execute: FnMut(&mut Transfers, Launching<'_>) -> Result<(), Error> {}
impl<F: FnMut(&mut Transfers, Launching<'_>) -> Result<(), Error>> Execute for F {}

/// The points at which a construct's path differs when it is observed.
pub trait Watch {
    fn mapped(&mut self, _table: &mut MutexGuard<'_, Table>, _items: &[Item], _plan: &Plan) {}

    #[inline]
    fn execute(
        &mut self,
        _items: &[Item],
        transfers: &mut Transfers,
        launch: Launching<'_>,
        mut execute: impl Execute,
    ) -> Result<(), Error> {
        execute(transfers, launch)
    }

    /// The construct has just dropped its references.
    fn released(&mut self, _table: &Table, _items: &[Item], _plan: &Plan) {}

    fn unmapping(&mut self, _table: &mut MutexGuard<'_, Table>, _items: &[Item]) {}
}

pub struct Unwatched;

impl Watch for Unwatched {}

pub struct Watched<'a> {
    audience: Audience,
    device: &'static Device,
    origin: &'a Origin<'a>,
    takes_riders: bool,
    is_mapped: bool,
    lists: &'a mut Lists,
}

#[derive(Default)]
struct Lists {
    mappings: Vec<Mapping>,
    /// A batch uses up its transfers, so observers are shown these copies of them.
    shown: Transfers,
}

thread_local!(static IS_HIDDEN: Cell<bool> = const { Cell::new(false) });

/// Hides from observers what this thread asks of the engine meanwhile.
pub fn unobserved<T>(work: impl FnOnce() -> T) -> T {
    let before = IS_HIDDEN.replace(true);
    let result = work();
    IS_HIDDEN.set(before);
    result
}

fn audience() -> Result<Option<Audience>, Error> {
    super::read_settings()?;
    Ok(Some(Audience::now()).filter(|audience| !audience.0.is_empty() && !IS_HIDDEN.get()))
}

/// Runs `work` as a call with no items and one step. `step` gets the result once there is one.
/// What `work` itself asks of the engine is not observed.
#[inline]
pub fn routine<'a, T>(
    device: &'static Device,
    origin: &Origin<'_>,
    step: impl Fn(Option<&T>) -> Step<'a>,
    work: impl FnOnce() -> Result<T, Error>,
) -> Result<T, Error> {
    if super::is_on() { watch_routine(device, origin, step, work) } else { work() }
}

#[cold]
fn watch_routine<'a, T>(
    device: &'static Device,
    origin: &Origin<'_>,
    step: impl Fn(Option<&T>) -> Step<'a>,
    work: impl FnOnce() -> Result<T, Error>,
) -> Result<T, Error> {
    let Some(audience) = audience()? else { return work() };
    // Starting the device is no part of the call.
    device.backend()?;
    let call = Call { device, origin, items: &[] };
    let result = audience.ask(|observer| observer.begin(&call)).and_then(|()| {
        let planned = step(None);
        let allowed = audience.ask(|observer| observer.before(&call, &planned));
        let result = allowed.and_then(|()| unobserved(work));
        let (done, error) =
            (result.as_ref().map_or(planned, |value| step(Some(value))), result.as_ref().err());
        audience.tell_in_reverse(|observer| observer.after(&call, &done, error));
        result
    });
    let outcome = result.as_ref().map_or_else(Outcome::Failed, |_| Outcome::Done);
    audience.tell_in_reverse(|observer| observer.end(&call, outcome));
    result
}

impl Watched<'_> {
    /// Has `run` carry out a construct, with a watch if anybody looks on. It returns false if the
    /// construct was withdrawn.
    pub fn construct<C>(
        device: &'static Device,
        origin: &Origin<'_>,
        construct: &mut C,
        items: impl Fn(&C) -> &[Item],
        run: impl FnOnce(&mut C, Option<&mut Watched<'_>>) -> Result<bool, Error>,
    ) -> Result<bool, Error> {
        thread_local!(static SPARE: Cell<Option<Box<Lists>>> = const { Cell::new(None) });
        let Some(audience) = audience()? else { return run(construct, None) };
        let takes_riders = device.backend()?.window().is_none() && !super::needs(Needs::EVERY_STEP);
        let call = Call { device, origin, items: items(construct) };
        let result = audience.ask(|observer| observer.begin(&call)).and_then(|()| {
            crate::with_spare(&SPARE, |lists| {
                let is_mapped = false;
                let mut watch =
                    Watched { audience, device, origin, takes_riders, is_mapped, lists };
                run(construct, Some(&mut watch))
            })
        });
        let outcome = match &result {
            Ok(true) => Outcome::Done,
            Ok(false) => Outcome::Withdrawn,
            Err(error) => Outcome::Failed(error),
        };
        let call = Call { device, origin, items: items(construct) };
        audience.tell_in_reverse(|observer| observer.end(&call, outcome));
        result
    }

    fn call<'a>(&'a self, items: &'a [Item]) -> Call<'a> {
        Call { device: self.device, origin: self.origin, items }
    }

    fn list(&mut self, table: &Table, plan: &Plan, may_end: bool) {
        let claimed = table.claimed(&plan.claims);
        self.lists.mappings.clear();
        self.lists.mappings.extend(claimed.map(|(entry, is_new)| {
            Mapping::of(entry, is_new, (may_end || is_new) && self.is_mapped && entry.is_ending())
        }));
    }

    fn step(
        &self,
        items: &[Item],
        step: Step<'_>,
        work: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let call = self.call(items);
        let result = self.audience.ask(|observer| observer.before(&call, &step));
        let result = result.and_then(|()| work());
        let error = result.as_ref().err();
        self.audience.tell_in_reverse(|observer| observer.after(&call, &step, error));
        result
    }
}

/// A row may follow its neighbours, so the bytes around it are no longer free to write.
fn rows(transfer: &Transfer) -> impl Iterator<Item = Transfer> {
    (0..transfer.rows).map(|row| Transfer { fresh: false, ..transfer.some_rows(row, row + 1) })
}

impl Watch for Watched<'_> {
    fn mapped(&mut self, table: &mut MutexGuard<'_, Table>, items: &[Item], plan: &Plan) {
        self.list(table, plan, false);
        self.is_mapped = true;
        let (call, mappings) = (self.call(items), &self.lists.mappings);
        MutexGuard::unlocked(table, || {
            self.audience.tell(|observer| observer.mapped(&call, mappings));
        });
    }

    fn execute(
        &mut self,
        items: &[Item],
        transfers: &mut Transfers,
        launch: Launching<'_>,
        mut execute: impl Execute,
    ) -> Result<(), Error> {
        self.lists.shown.uploads.clone_from(&transfers.uploads);
        self.lists.shown.patches.clone_from(&transfers.patches);
        self.lists.shown.downloads.clone_from(&transfers.downloads);
        let is_piecemeal = super::needs(Needs::EVERY_COPY);
        if is_piecemeal && self.origin.kind != Kind::Update {
            // Mappings end in the opposite order to that in which they began.
            self.lists.shown.downloads.reverse();
        }
        let shown @ Transfers { uploads, patches, downloads } = &self.lists.shown;
        let bytes = || uploads.iter().chain(downloads).map(Transfer::bytes).sum::<usize>();
        if let Some((one, args)) = launch.filter(|_| self.takes_riders && bytes() <= MOST_RIDING) {
            let step = Step::Launch { launch: one, args, riders: Some(shown) };
            return self.step(items, step, || execute(transfers, launch));
        }
        transfers.clear();
        let mut carry_out = |step: Step<'_>| {
            self.step(items, step, || {
                let mut launching = None;
                match step {
                    Step::Upload { transfers: uploads, patches } => {
                        transfers.uploads.extend(uploads);
                        transfers.patches.extend(patches);
                    }
                    Step::Download { transfers: downloads } => {
                        transfers.downloads.extend(downloads)
                    }
                    _ => launching = launch,
                }
                execute(transfers, launching)
            })
        };
        if is_piecemeal {
            for row in uploads.iter().flat_map(rows) {
                carry_out(Step::Upload { transfers: &[row], patches: &[] })?;
            }
            for patch in patches {
                carry_out(Step::Upload { transfers: &[], patches: &[*patch] })?;
            }
        } else if !uploads.is_empty() || !patches.is_empty() {
            carry_out(Step::Upload { transfers: uploads, patches })?;
        }
        if let Some((launch, args)) = launch {
            carry_out(Step::Launch { launch, args, riders: None })?;
        }
        if is_piecemeal {
            for row in downloads.iter().flat_map(rows) {
                carry_out(Step::Download { transfers: &[row] })?;
            }
        } else if !downloads.is_empty() {
            carry_out(Step::Download { transfers: downloads })?;
        }
        Ok(())
    }

    fn released(&mut self, table: &Table, items: &[Item], plan: &Plan) {
        self.list(table, plan, items.iter().any(|item| item.has(MapFlags::RELEASE)));
    }

    fn unmapping(&mut self, table: &mut MutexGuard<'_, Table>, items: &[Item]) {
        if self.is_mapped {
            let (call, mappings) = (self.call(items), &self.lists.mappings);
            MutexGuard::unlocked(table, || {
                self.audience.tell_in_reverse(|observer| observer.unmapping(&call, mappings));
            });
        }
    }
}
