//! Puts each copy down to its variable, and has the audit look at it.

use super::audit::{self, Range, SHORTEST, Way};
use super::book::Book;
use super::summary::{Flow, Variable};
use super::{Frame, Profiler, bytes, now};
use crate::observe::Call;
use crate::{DeviceAddr, HostAddr, MapFlags, Transfer};

/// From this size on, a copy that no clause asked for is worth a word.
const LARGE: usize = 64 << 10;

pub struct Chosen {
    transfer: Transfer,
    range: Range,
    variable: usize,
    hash: u64,
    is_needed: bool,
}

impl Variable {
    fn flow(&mut self, way: Way) -> &mut Flow {
        if way == Way::Up { &mut self.up } else { &mut self.down }
    }
}

impl Profiler {
    /// The host's side of the transfers holds the bytes that they move.
    pub(super) fn count_copies(
        &self,
        call: &Call<'_>,
        frame: &mut Frame,
        transfers: &[Transfer],
        way: Way,
        chosen: &mut Vec<Chosen>,
    ) {
        match way {
            Way::Up => frame.totals.bytes_to_device += bytes(transfers),
            Way::Down => frame.totals.bytes_from_device += bytes(transfers),
        }
        if transfers.iter().all(|one| one.bytes() < SHORTEST) {
            return;
        }
        choose(&mut self.book(), call, frame, transfers, way, chosen);
        if chosen.is_empty() {
            return;
        }
        let start = now();
        chosen.iter_mut().for_each(|one| one.examine(call, way));
        let Book { ledger, audit, .. } = &mut *self.book();
        for Chosen { range, variable, hash, is_needed, .. } in chosen.drain(..) {
            audit.judge(
                range,
                way,
                hash,
                is_needed,
                ledger.variable(frame.line, variable).flow(way),
            );
        }
        frame.own_time += now() - start;
    }
}

fn choose(
    Book { ledger, audit, .. }: &mut Book,
    call: &Call<'_>,
    &Frame { line, step_start, .. }: &Frame,
    transfers: &[Transfer],
    way: Way,
    chosen: &mut Vec<Chosen>,
) {
    let (mut cursor, elapsed) = (0, step_start.saturating_sub(ledger.summary.opened));
    for &transfer in transfers.iter().filter(|one| one.bytes() >= SHORTEST) {
        let (len, found) = (transfer.bytes(), call.item_at(transfer.host, cursor));
        cursor = found.unwrap_or(cursor);
        let item = found.map(|index| call.items[index]).unwrap_or_default();
        let variable = ledger.variable_of(line, item.label, len);
        let flow = ledger.variable(line, variable).flow(way);
        flow.copies += 1;
        flow.bytes += len as u64;
        if len >= LARGE && item.has(MapFlags::IMPLICIT) {
            flow.implicit_bytes += len as u64;
        }
        let place = if found.is_some() { DeviceAddr(0) } else { transfer.device };
        let range = Range { device: call.device.number(), host: transfer.host, len, place };
        if audit.admit(range, way, flow, elapsed) {
            chosen.push(Chosen { transfer, range, variable, hash: 0, is_needed: false });
        }
    }
}

impl Chosen {
    fn examine(&mut self, call: &Call<'_>, way: Way) {
        let one = &self.transfer;
        // SAFETY: the engine copies these very bytes.
        self.hash = unsafe { audit::hash(one, one.host, one.host_pitch) };
        // The same bytes are no waste if they undo what a kernel has done. Where the host sees the
        // device's memory, that is cheap to tell.
        let window = call.device.backend().ok().and_then(|backend| backend.window());
        let window = window.filter(|_| way == Way::Up && !one.fresh && !call.items.is_empty());
        let extent = (one.rows - 1) * one.device_pitch + one.len;
        self.is_needed =
            window.and_then(|window| window.reach(one.device.0, extent)).is_some_and(|seen| {
                // SAFETY: the window shows the transfer's device side.
                self.hash != unsafe { audit::hash(one, HostAddr(seen as usize), one.device_pitch) }
            });
    }
}
