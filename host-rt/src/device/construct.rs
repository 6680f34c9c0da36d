//! The one path that every construct takes: table, plan, batch, queue.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::MutexGuard;

use super::{Device, Started};
use crate::backend::Launch;
use crate::batch::{Batch, Scratch};
use crate::observe::{self, Execute, Kind, Launching, Origin, Unwatched, Watch, Watched};
use crate::plan::{Plan, Transfers};
use crate::table::{Epoch, Table};
use crate::{Error, Item, output};

pub(super) const MANY_THREADS: usize = usize::MAX;

/// A region, or with no launch a data construct.
pub struct Construct<'a> {
    pub items: &'a mut [Item],
    pub launch: Option<Launch<'a>>,
    /// Tells whether other constructs are meant to run beside this one.
    pub is_concurrent: &'a dyn Fn() -> bool,
    pub amend: Option<Amend<'a>>,
    /// Only observers read it.
    pub origin: Option<&'a Origin<'a>>,
}

/// Adds arguments and copies that no item expresses, once the items have their device addresses.
pub type Amend<'a> = &'a dyn Fn(&[Item], &mut Vec<u64>, &mut Transfers);

impl<'a> Construct<'a> {
    pub fn new(items: &'a mut [Item], launch: Option<Launch<'a>>) -> Self {
        Self { items, launch, is_concurrent: &|| false, amend: None, origin: None }
    }
}

#[derive(Default)]
pub(super) struct Workspace {
    pub plan: Plan,
    pub scratch: Scratch,
}

pub(super) fn with_workspace<T>(work: impl FnOnce(&mut Workspace) -> T) -> T {
    thread_local!(static SPARE: Cell<Option<Box<Workspace>>> = const { Cell::new(None) });
    crate::with_spare(&SPARE, work)
}

impl Device {
    /// Carries out a construct, and returns when all of it has finished. After an error before
    /// or in the launch, every mapping has the counts that it had before.
    ///
    /// # Safety
    /// The items' host ranges are live wherever they are copied, the kernel is one of this
    /// device's, and the `PARAM` items are its arguments. What `amend` adds is as sound.
    pub unsafe fn run(&'static self, construct: &mut Construct<'_>) -> Result<(), Error> {
        let exclusive = self.may_run_alone(construct);
        // SAFETY: the caller's promise.
        unsafe { self.run_with(construct, exclusive, None) }.map(drop)
    }

    /// Marks the `RESIDENT` items of a region. For as long as the epoch lasts, [`Self::rerun`]
    /// needs only their device addresses.
    pub fn survey(&self, items: &mut [Item]) -> Option<Epoch> {
        self.table.lock().survey(items)
    }

    /// Like [`Self::run`], for a region that leaves out its resident items. Does nothing and
    /// returns false if their epoch has passed, or if others might have to wait long for it.
    ///
    /// # Safety
    /// As for [`Self::run`], and the items left out are those that were surveyed.
    pub unsafe fn rerun(
        &'static self,
        construct: &mut Construct<'_>,
        epoch: Epoch,
    ) -> Result<bool, Error> {
        // SAFETY: the caller's promise.
        Ok(self.may_run_alone(construct) && unsafe { self.run_with(construct, true, Some(epoch)) }?)
    }

    #[inline]
    unsafe fn run_with(
        &'static self,
        construct: &mut Construct<'_>,
        exclusive: bool,
        leased: Option<Epoch>,
    ) -> Result<bool, Error> {
        // SAFETY: the caller's promise.
        unsafe {
            match observe::is_on() {
                false => self.run_under(&mut Unwatched, construct, exclusive, leased),
                true => self.run_observed(construct, exclusive, leased),
            }
        }
    }

    #[cold]
    unsafe fn run_observed(
        &'static self,
        construct: &mut Construct<'_>,
        exclusive: bool,
        leased: Option<Epoch>,
    ) -> Result<bool, Error> {
        let kind = if construct.launch.is_some() { Kind::Region } else { Kind::Transfer };
        let origin = construct.origin.copied().unwrap_or(Origin::of(kind));
        // SAFETY: the caller's promise.
        let run = |construct: &mut Construct<'_>, watch: Option<&mut Watched<'_>>| unsafe {
            match watch {
                Some(watch) => self.run_under(watch, construct, exclusive, leased),
                None => self.run_under(&mut Unwatched, construct, exclusive, leased),
            }
        };
        Watched::construct(self, &origin, construct, |construct| construct.items, run)
    }

    unsafe fn run_under(
        &'static self,
        watch: &mut impl Watch,
        construct: &mut Construct<'_>,
        exclusive: bool,
        leased: Option<Epoch>,
    ) -> Result<bool, Error> {
        let started = self.ready()?;
        with_workspace(|workspace| {
            let mut table = self.table.lock();
            while table.must_wait(construct.items) {
                self.table_changed.wait(&mut table);
            }
            if leased.is_some_and(|epoch| !table.lease(epoch)) {
                return Ok(false);
            }
            // SAFETY: the caller's promise.
            let outcome = unsafe {
                self.carry_out(watch, &mut table, construct, exclusive, started, workspace)
            };
            watch.unmapping(&mut table, construct.items);
            workspace.plan.transfers.clear();
            table.settle(&mut workspace.plan);
            if leased.is_some() {
                table.end_lease();
            }
            drop(table);
            self.table_changed.notify_all();
            self.release(started, &mut workspace.plan.releases);
            outcome.map(|()| true)
        })
    }

    /// A region that keeps its new mappings to itself needs one batch and one wait, but a thread
    /// that wants the same data stands still meanwhile. That is a loss only for long kernels.
    fn may_run_alone(&self, construct: &Construct<'_>) -> bool {
        let Some(launch) = &construct.launch else { return false };
        // SAFETY: pthread_self has no preconditions.
        let thread = unsafe { libc::pthread_self() } as usize;
        let launcher = match self.launcher.load(Relaxed) {
            known if known == thread || known == MANY_THREADS => known,
            other => {
                let launcher = if other == 0 { thread } else { MANY_THREADS };
                self.launcher.store(launcher, Relaxed);
                launcher
            }
        };
        launch.kernel.is_brief(&launch.shape)
            || !(launcher == MANY_THREADS || (construct.is_concurrent)())
    }

    unsafe fn carry_out(
        &'static self,
        watch: &mut impl Watch,
        table: &mut MutexGuard<'_, Table>,
        construct: &mut Construct<'_>,
        exclusive: bool,
        started: &Started,
        workspace: &mut Workspace,
    ) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        let entered = unsafe {
            self.enter_and_launch(watch, table, construct, exclusive, started, workspace)
        };
        let (Workspace { plan, scratch }, items) = (workspace, &*construct.items);
        match entered {
            Ok(()) => table.plan_exit(items, plan),
            Err(_) => table.undo(items, plan),
        }
        watch.released(table, items, plan);
        if entered.is_err() || plan.transfers.is_empty() {
            return entered;
        }
        // SAFETY: the caller's promise; the plan has pinned the device's side.
        let execute = unsafe { self.executor(started, scratch, items) };
        MutexGuard::unlocked(table, || watch.execute(items, &mut plan.transfers, None, execute))
    }

    unsafe fn enter_and_launch(
        &'static self,
        watch: &mut impl Watch,
        table: &mut MutexGuard<'_, Table>,
        Construct { items, launch, amend, .. }: &mut Construct<'_>,
        exclusive: bool,
        started: &Started,
        Workspace { plan, scratch }: &mut Workspace,
    ) -> Result<(), Error> {
        table.claim(items, exclusive, plan)?;
        if !plan.allocations.is_empty() {
            MutexGuard::unlocked(table, || self.place(started, items, plan))?;
        }
        table.plan_entry(items, plan);
        if let Some(amend) = amend {
            amend(items, &mut plan.args, &mut plan.transfers);
        }
        watch.mapped(table, items, plan);
        let Some(launch) = launch else { return Ok(()) };
        // SAFETY: the caller's promise; the plan has pinned the device's side.
        let mut execute = unsafe { self.executor(started, scratch, items) };
        if !exclusive && plan.claims.blocks_others() {
            let downloads = std::mem::take(&mut plan.transfers.downloads);
            let uploaded = MutexGuard::unlocked(table, || {
                watch.execute(items, &mut plan.transfers, None, &mut execute)
            });
            plan.transfers.downloads = downloads;
            uploaded?;
            table.uploaded(plan);
            self.table_changed.notify_all();
        }
        MutexGuard::unlocked(table, || {
            output::flush_host();
            watch.execute(items, &mut plan.transfers, Some((launch, &plan.args)), execute)
        })
    }

    /// # Safety
    /// As for [`Self::execute`], whenever the result is called.
    #[inline]
    unsafe fn executor(
        &self,
        started: &Started,
        scratch: &mut Scratch,
        items: &[Item],
    ) -> impl Execute {
        // SAFETY: the caller's promise.
        move |transfers: &mut Transfers, launch: Launching<'_>| unsafe {
            self.execute(started, transfers, launch, scratch, items)
        }
    }

    /// # Safety
    /// As for [`Batch::run`].
    pub(super) unsafe fn execute(
        &self,
        started: &Started,
        transfers: &mut Transfers,
        launch: Option<(&Launch<'_>, &[u64])>,
        scratch: &mut Scratch,
        items: &[Item],
    ) -> Result<(), Error> {
        let batch = Batch {
            backend: &*started.backend,
            window: started.window,
            bulk: &self.bulk,
            is_pinned: &|host, len| self.allocations.is_pinned(host, len),
        };
        // SAFETY: the caller's promise.
        unsafe { batch.run(transfers, launch, scratch) }.map_err(|error| self.explain(error, items))
    }
}
