//! An offload in the engine's terms. It no longer depends on the caller's descriptors or values.

use std::cell::Cell;
use std::sync::Arc;

use ferry_abi::intel::Outcome;
use ferry_abi::intel_table::{GpuComplaint, GpuTable, Header, Step};
use ferry_host_rt::backend::{Convention, Launch, Shape};
use ferry_host_rt::observe::{Interface, Kind, Origin};
use ferry_host_rt::{Construct, DeviceAddr, HostAddr, Item, MapFlags, Transfer, Transfers};
use ferry_target_rt::crew::Gang;
use ferry_target_rt::intel::check_lists;
use ferry_target_rt::intel::pipe::Pipe;
use parking_lot::Mutex;

use super::decode::{Clause, Decoded, Pair};
use super::failure::{Failure, Names, Result, Site};
use super::pinned::Loan;
use super::resident::Memory;
use super::seat::Seat;
use super::target::{Region, Target};

/// How much of the table is a GPU kernel's parameter.
pub const GPU_WORDS: usize = size_of::<GpuTable>() / 8;

/// Reused from one offload to the next, so that a steady state allocates nothing.
#[derive(Default)]
pub struct Job {
    pub decoded: Decoded,
    pub names: Names,
    pub site: Site,
    /// Its items count references as OpenMP does.
    pub is_openmp: bool,
    pub items: Vec<Item>,
    /// The flat table, but for the addresses that `patches` fill in.
    pub table: Vec<u64>,
    pub patches: Vec<Patch>,
    pub copies: Vec<SideCopy>,
    pub checks: Vec<Check>,
    /// Words that the region hands back, each with its clause. They must not move.
    pub returns: Vec<(u64, usize)>,
    /// The values of an asynchronous offload, as they were at the call.
    pub snapshots: Vec<Box<[u8]>>,
    /// The host address and length of each value that goes through the pipe.
    pub piped: Vec<(usize, usize)>,
    pub pipe: Option<Loan<Pipe>>,
    pub complaint: Option<Loan<GpuComplaint>>,
    pub seat: Option<Arc<Seat>>,
    pub in_use: Vec<Arc<Memory>>,
    /// The targetptr buffers that this offload has made.
    pub made: Vec<Arc<Memory>>,
    /// Whether the entry runs even if the offload is only a transfer.
    pub needs_region: bool,
    pub region: Option<Arc<Region>>,
    pub sent: usize,
    pub received: usize,
}

/// A step whose value counts from an item's device address.
pub struct Patch {
    /// Where the step starts in the table.
    pub step: usize,
    pub item: usize,
}

/// A copy that no item expresses, since its host side is not the range that is mapped.
pub struct SideCopy {
    /// The item from whose device address `transfer.device` counts. Without one, it counts from 0.
    pub item: Option<usize>,
    pub is_upload: bool,
    pub transfer: Transfer,
}

/// What depends on the associations, and so has to wait until earlier offloads have finished.
pub enum Check {
    /// The item allocates from its base, unless the section at `begin` is associated already.
    Section { item: usize, begin: HostAddr },
    /// In OpenMP mode, these copies happen only if the item holds the only reference.
    Sole { item: usize, copies: std::ops::Range<usize> },
}

impl SideCopy {
    /// `pair` has the host's side first.
    pub fn new(item: Option<usize>, is_upload: bool, bases: [usize; 2], pair: Pair) -> Self {
        let [host, device] =
            [0, 1].map(|side| bases[side].wrapping_add_signed(pair.offsets[side] as isize));
        let first =
            Transfer::contiguous(HostAddr(host), DeviceAddr(device as u64), pair.len as usize);
        let [host_pitch, device_pitch] = pair.pitches.map(|pitch| pitch as usize);
        Self {
            item,
            is_upload,
            transfer: Transfer { rows: pair.rows as usize, host_pitch, device_pitch, ..first },
        }
    }
}

fn is_mapped(item: &Item) -> bool {
    item.device.0 != item.base.0 as u64
}

impl Job {
    pub fn clear(&mut self) {
        self.items.clear();
        self.table.clear();
        self.patches.clear();
        self.copies.clear();
        self.checks.clear();
        self.returns.clear();
        self.snapshots.clear();
        self.piped.clear();
        (self.pipe, self.complaint, self.seat) = (None, None, None);
        self.in_use.clear();
        self.made.clear();
        (self.needs_region, self.region, self.sent, self.received) = (false, None, 0, 0);
    }

    /// After a failure, nothing that this offload allocated stays.
    pub fn abandon(&mut self, target: &Target) {
        self.made.drain(..).for_each(|memory| target.residents.remove(&memory));
    }

    /// # Safety
    /// The host memory that the clauses name is live.
    pub unsafe fn run(&mut self, target: &Target, shape: Shape, is_concurrent: bool) -> Result {
        self.settle_checks(target)?;
        // SAFETY: passed on from the caller.
        unsafe {
            match self.piped.is_empty() {
                true => self.run_construct(target, shape, is_concurrent),
                false => self.run_piped(target, shape),
            }
            .map_err(|failure| self.explain(failure))?;
            if !self.returns.is_empty() {
                self.take_returns(target)?;
            }
        }
        Ok(())
    }

    /// A worker does the host's half of the piped copies, while this thread waits for the region.
    ///
    /// # Safety
    /// As for [`Self::run`].
    unsafe fn run_piped(&mut self, target: &Target, shape: Shape) -> Result {
        let gang = Gang::gather(2);
        if gang.size() < 2 {
            return Err(Failure::with_status(Outcome::Error, "cannot start a thread to copy with"));
        }
        // SAFETY: the loan is room for a pipe, and lasts until the job is cleared.
        let pipe = unsafe { &*self.pipe.as_ref().expect("a piped value has a pipe").as_ptr() };
        pipe.open();
        let values = std::mem::take(&mut self.piped);
        let state = Mutex::new((&mut *self, Ok(())));
        // SAFETY: passed on from the caller.
        gang.run(&|member| unsafe {
            if member != 0 {
                return pipe.serve(&values);
            }
            let (job, outcome) = &mut *state.lock();
            *outcome = job.run_construct(target, shape, false);
            pipe.close();
        });
        let (_, outcome) = state.into_inner();
        self.piped = values;
        outcome
    }

    /// Says why a GPU's kernel trapped, if that was over its list of items.
    #[cold]
    fn explain(&self, failure: Failure) -> Failure {
        // SAFETY: the loan holds a complaint, and the kernel has ended.
        let left = self.complaint.as_ref().map(|loan| unsafe { loan.as_ptr().read_volatile() });
        let (Some(GpuComplaint { is_set: 1, declared, types }), Some((header, steps))) =
            (left, self.table.split_first_chunk())
        else {
            return failure;
        };
        let header = Header::from_words(*header);
        let steps = steps.as_chunks().0.iter().map(|words| Step::from_words(*words));
        let (steps, describe) = (steps.take(header.items as usize), |at| format!("item {at}"));
        match check_lists(header, steps, declared as usize, |at| types[at], describe) {
            Ok(()) => failure,
            Err(message) => Failure::with_status(Outcome::ProcessDied, message),
        }
    }

    fn settle_checks(&mut self, target: &Target) -> Result {
        for check in &self.checks {
            match *check {
                Check::Section { item, begin } if target.device.mapping(begin)?.is_some() => {
                    let item = &mut self.items[item];
                    (item.begin, item.len) = (begin, item.len - (begin.0 - item.begin.0));
                }
                Check::Section { .. } => {}
                Check::Sole { item, ref copies } => {
                    let item = &self.items[item];
                    let before =
                        target.device.mapping(item.begin)?.map_or(Some(0), |row| row.count);
                    if before != Some(u64::from(!item.flags.contains(MapFlags::ACQUIRE))) {
                        self.copies[copies.clone()]
                            .iter_mut()
                            .for_each(|copy| copy.transfer.len = 0);
                    }
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Self::run`].
    unsafe fn run_construct(
        &mut self,
        target: &Target,
        shape: Shape,
        is_concurrent: bool,
    ) -> Result {
        let Self { items, table, patches, copies, region, seat, site, is_openmp, .. } = self;
        let arguments = if target.is_gpu() { GPU_WORDS } else { table.len() };
        let table = Cell::from_mut(&mut table[..]).as_slice_of_cells();
        let launch = region.as_ref().map(|region| Launch {
            kernel: &*region.kernel,
            shape,
            convention: Convention::Table,
        });
        let amend = |items: &[Item], args: &mut Vec<u64>, transfers: &mut Transfers| {
            for &Patch { step, item } in patches.iter() {
                let mut words = std::array::from_fn(|at| table[step + at].get());
                Step::complete(&mut words, is_mapped(&items[item]).then_some(items[item].device.0));
                table[step..].iter().zip(words).for_each(|(cell, word)| cell.set(word));
            }
            args.extend(table[..arguments].iter().map(Cell::get));
            for copy in copies.iter().filter(|copy| copy.transfer.len > 0) {
                let item = copy.item.map(|item| &items[item]);
                if item.is_none_or(is_mapped) {
                    let device =
                        copy.transfer.device.plus(item.map_or(0, |item| item.device.0 as usize));
                    let list = if copy.is_upload {
                        &mut transfers.uploads
                    } else {
                        &mut transfers.downloads
                    };
                    list.push(Transfer { device, span: device, ..copy.transfer });
                }
            }
        };
        let origin = Origin {
            interface: if *is_openmp { Interface::OpenMp } else { Interface::Intel },
            site: site.observed(),
            kernel: region.as_ref().map(|region| &*region.name),
            ..Origin::of(if region.is_some() { Kind::Region } else { Kind::Transfer })
        };
        let mut construct = Construct::new(items, launch);
        construct.origin = Some(&origin);
        let is_concurrent = || is_concurrent;
        construct.amend = Some(&amend);
        construct.is_concurrent = &is_concurrent;
        // SAFETY: the caller vouches for the host's side, and lowering checked the device's.
        let run = || unsafe { target.device.run(&mut construct) };
        Ok(ferry_host_rt::on_coprocessor_thread(seat.as_deref().map(Seat::number), run)?)
    }

    /// Stores the function pointers and preallocated addresses that the region handed back, then
    /// fetches the contents of the latter.
    ///
    /// # Safety
    /// As for [`Self::run`].
    unsafe fn take_returns(&mut self, target: &Target) -> Result {
        self.items.clear();
        self.patches.clear();
        self.copies.clear();
        self.region = None;
        for index in 0..self.returns.len() {
            let (word, clause) = self.returns[index];
            let clause = self.decoded.clauses[clause];
            let (slot, value) = if clause.is_preallocation() {
                (clause.device.variable, self.adopt(target, &clause, word)?)
            } else {
                let unlisted = || super::lower::unlisted_function(&self.names, &clause, word);
                (clause.host.base, target.function_on_host(word)?.ok_or_else(unlisted)?)
            };
            // SAFETY: the slot is the item's pointer variable.
            unsafe { (slot as *mut u64).write_unaligned(value) };
        }
        // SAFETY: passed on from the caller.
        unsafe { self.run_construct(target, Shape::default(), false) }
    }

    fn adopt(&mut self, target: &Target, clause: &Clause, address: u64) -> Result<u64> {
        if address == 0 {
            let item = self.names.clause(clause);
            let message = format!("{item} is preallocated, but the region left its pointer null");
            return Err(Failure::with_status(Outcome::Error, message));
        }
        if !clause.free_if {
            let (start, len) = clause.allocation();
            target.residents.insert(Memory::supplied(address.wrapping_add_signed(start), len));
        }
        if clause.from {
            let bases = [clause.host.base, address as usize];
            let selections = [&clause.host.selection, &clause.device.selection];
            self.decoded
                .blocks
                .pair(selections, |pair| self.copies.push(SideCopy::new(None, false, bases, pair)));
        }
        Ok(address)
    }
}
