//! Items that live in the region's own variables.

use ferry_abi::intel::VarFlags;
use ferry_abi::intel_table::action;
use ferry_host_rt::{DeviceAddr, DeviceKind, HostAddr, Item, MapFlags, Transfer};
use ferry_target_rt::intel::pipe::LEAST_PIPED;

use super::super::decode::{Clause, Storage, WITH_GAPS};
use super::super::failure::Result;
use super::super::job::{Patch, SideCopy};
use super::{Lowering, unlisted_function};

const SMALL_VALUE: usize = 256;

fn adjusted(mut clause: Clause, with_gaps: bool, drops_values: bool) -> Clause {
    clause.from &= !drops_values;
    if with_gaps {
        clause.host.selection = clause.host.selection.with_gaps();
        clause.device.selection = clause.host.selection;
    }
    clause
}

impl Lowering<'_> {
    /// # Safety
    /// The clause's host operand is live.
    pub(super) unsafe fn value(&mut self, clause: &Clause) -> Result {
        let is_static =
            clause.storage == Storage::Value && clause.flags.contains(VarFlags::IS_STATIC);
        if is_static && self.target.static_at(clause.device.begin()).is_some() {
            self.copy_static(clause);
            return Ok(());
        }
        let changed;
        let clause = match (clause.flags.contains(WITH_GAPS), self.mode.drops_values) {
            (false, false) => clause,
            (with_gaps, drops_values) => {
                changed = adjusted(*clause, with_gaps, drops_values);
                &changed
            }
        };
        if !(clause.to || clause.from) {
            return Ok(());
        }
        self.job.needs_region = true;
        self.count_bytes(clause);
        // Observers would not see what goes through a pipe.
        let may_pipe = self.target.device.info().kind == DeviceKind::Emu
            && !self.mode.is_async
            && !ferry_host_rt::observe::is_on();
        if may_pipe && clause.host.selection.bytes >= LEAST_PIPED && self.job.pipe.is_none() {
            self.job.pipe = Some(self.target.pipes.lend(self.target.device)?);
        }
        let blocks = std::mem::take(&mut self.job.decoded.blocks);
        blocks.pair([&clause.host.selection, &clause.device.selection], |pair| {
            for row in 0..pair.rows {
                let [host, device] =
                    [0, 1].map(|side| pair.offsets[side] + (row * pair.pitches[side]) as i64);
                // SAFETY: the run lies in the host operand.
                unsafe { self.run_of_value(clause, clause.host.at(host), device, pair.len) };
            }
        });
        self.job.decoded.blocks = blocks;
        Ok(())
    }

    /// # Safety
    /// `len` bytes at `host` are live.
    unsafe fn run_of_value(&mut self, clause: &Clause, host: usize, offset: i64, len: u64) {
        // SAFETY: passed on from the caller.
        let bytes = || unsafe { std::slice::from_raw_parts(host as *const u8, len as usize) };
        let mut to = clause.to;
        // A GPU's table has room for only one step for each item.
        if to && len <= 8 && !(clause.from && self.target.is_gpu()) {
            let word = bytes().iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte));
            self.step(clause, action::STORE, offset, len, word);
            to = false;
        }
        let action = (action::COPY_IN * u8::from(to)) | (action::COPY_OUT * u8::from(clause.from));
        if action == action::NONE {
            return;
        }
        let needs_snapshot = to && self.mode.is_async;
        if self.target.device.info().kind == DeviceKind::Host && !needs_snapshot {
            return self.step(clause, action, offset, len, host as u64);
        }
        if let Some(pipe) = self.job.pipe.as_ref().filter(|_| len >= LEAST_PIPED) {
            self.job.piped.push((host, len as usize));
            return self.step(clause, action | action::PIPED, offset, len, pipe.address);
        }
        let (item, at) = self.room_for_value(clause, host, len as usize);
        self.job.patches.push(Patch { step: self.job.table.len(), item });
        self.step(clause, action, offset, len, at.0);
        let job = &mut *self.job;
        let source = match needs_snapshot {
            true => job.snapshots.push_mut(bytes().into()).as_ptr() as usize,
            false => host,
        };
        for (is_upload, host, is_wanted) in [(true, source, to), (false, host, clause.from)] {
            let transfer = Transfer::contiguous(HostAddr(host), at, len as usize);
            job.copies.extend(is_wanted.then_some(SideCopy {
                item: Some(item),
                is_upload,
                transfer,
            }));
        }
    }

    /// An item of device memory, and an offset in it. Small values share one, and so cache lines.
    fn room_for_value(&mut self, clause: &Clause, host: usize, len: usize) -> (usize, DeviceAddr) {
        let room = |start, len| Item::new(HostAddr(start), len, MapFlags::PRIVATE);
        if len > SMALL_VALUE {
            return (self.item(clause, room(host, len)), DeviceAddr(0));
        }
        // Nothing is copied from this address; it only gives the alignment.
        let item = self.small_values.unwrap_or_else(|| self.item(clause, room(SMALL_VALUE, 0)));
        self.small_values = Some(item);
        let at = self.job.items[item].len;
        self.job.items[item].len += len.next_multiple_of(8);
        (item, DeviceAddr(at as u64))
    }

    /// # Safety
    /// The clause's host operand is a function pointer.
    pub(super) unsafe fn function(&mut self, clause: &Clause, index: usize) -> Result {
        self.job.needs_region = true;
        self.count_bytes(clause);
        if clause.to {
            // SAFETY: passed on from the caller.
            let host = unsafe { (clause.host.base as *const u64).read_unaligned() };
            let unlisted = || unlisted_function(&self.job.names, clause, host);
            let twin = self.target.function_on_device(host)?.ok_or_else(unlisted)?;
            self.step(clause, action::STORE, 0, 8, twin);
        }
        if clause.from && !self.mode.drops_values {
            self.hand_back(clause, index);
        }
        Ok(())
    }

    /// Has leave return the word in the clause's variable.
    pub(super) fn hand_back(&mut self, clause: &Clause, index: usize) {
        self.job.needs_region = true;
        let (word, _) = self.job.returns.push_mut((0, index));
        let word = HostAddr::of(&raw mut *word);
        let item = self.item(clause, Item::new(word, 8, MapFlags::PRIVATE | MapFlags::FROM));
        self.step_to_item(clause, action::COPY_OUT, 0, 8, item);
    }
}
