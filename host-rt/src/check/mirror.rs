//! A mapping's two copies, and which of them is newer.
//!
//! A third copy holds what the host had when it was last looked at. Where the host's differs from
//! that, the host has written. Where only the device's differs, the device has.

use std::collections::BTreeMap;
use std::ops::Range;

use ferry_abi::check::mark;

use super::allocations;
use super::names::{Owner, Site};
use super::pages::{PAGE, Pages};
use super::signals::readable;
use super::view::View;
use crate::plan::POINTER;

/// A mapping's pages are all closed, so that they need no comparing, if it is this large or the
/// host has left it alone for so many launches.
const LARGE: usize = 256 << 10;
const QUIET: u32 = 4;
/// A page that the host keeps opening is left open for longer and longer after this many times.
const BUSY: u32 = 16;
/// Bytes this close are taken for one value when the host has written some of them.
const VALUE: usize = 4;

/// A pointer whose two copies differ by design.
#[derive(Clone, Copy)]
pub struct Pointer {
    on_host: [u8; POINTER],
    pub on_device: u64,
}

pub struct Mirror {
    pub owner: Owner,
    pub view: View,
    /// The addresses of the device's heap.
    heap: Range<u64>,
    /// Empty until the mapping has outlived the construct that made it.
    seen: Box<[u8]>,
    /// By offset.
    pub pointers: BTreeMap<usize, Pointer>,
    /// What the device's constructors have written where the host's wrote something else, by offset.
    own_bytes: Box<[(usize, u8)]>,
    pub pages: Pages,
    pub references: u64,
    /// Nothing has been sent, and the marks do not say so yet.
    pub is_fresh: bool,
    pub was_sent: bool,
    is_freed: bool,
    /// The host has been seen to write to its copy.
    pub is_hosts_too: bool,
    /// Offsets that the host has fetched from another device since the last launch here.
    pub superseded: Range<usize>,
    quiet: u32,
    openings: u32,
    /// How often bytes have been marked as stale.
    pub stale_markings: u64,
    /// The last launch that could reach it, and the last before which it was compared.
    pub launch: (u64, Option<Site>),
    pub compared: u64,
    /// Its `stale_markings` at that launch.
    pub announced: u64,
}

impl Mirror {
    pub fn new(owner: Owner, view: View, heap: Range<u64>, launch: u64) -> Self {
        let (seen, pointers, own_bytes, pages, references, quiet, openings) = Default::default();
        let (is_fresh, was_sent, is_freed, compared, launch) =
            (false, false, false, launch, (0, None));
        Self {
            owner,
            view,
            heap,
            seen,
            pointers,
            own_bytes,
            pages,
            references,
            is_fresh,
            was_sent,
            is_freed,
            is_hosts_too: false,
            superseded: 0..0,
            quiet,
            openings,
            stale_markings: 0,
            launch,
            compared,
            announced: 0,
        }
    }

    pub fn host(&self) -> Range<usize> {
        self.owner.host..self.owner.host + self.owner.len
    }

    /// The offsets that a host range covers.
    pub fn offsets(&self, host: &Range<usize>) -> Range<usize> {
        let offset = |address: usize| address.saturating_sub(self.owner.host).min(self.owner.len);
        offset(host.start)..offset(host.end)
    }

    pub fn is_watched(&self) -> bool {
        !self.seen.is_empty()
    }

    fn host_bytes<'a>(&self, offsets: &Range<usize>) -> Option<&'a [u8]> {
        readable(self.owner.host + offsets.start, offsets.len())
    }

    /// The next piece from an offset onwards that lies in one page, and not in a closed one.
    fn open_piece(&self, from: usize) -> Option<Range<usize>> {
        let start = self.pages.next_open(self.owner.host + from);
        Some(self.offsets(&(start..(start + 1).next_multiple_of(PAGE))))
            .filter(|piece| !piece.is_empty())
    }

    fn open_pieces(&self) -> impl Iterator<Item = Range<usize>> {
        std::iter::successors(self.open_piece(0), |piece| self.open_piece(piece.end))
    }

    /// Starts to follow the host's copy.
    pub fn watch(&mut self) {
        let Owner { host, len, .. } = self.owner;
        let all = self.host_bytes(&(0..len));
        self.seen = all.map_or_else(|| self.view.bytes().into(), Box::from);
        let extent = allocations::holding(host, true).filter(|extent| extent.is_writable);
        if extent.is_some_and(|extent| host + len <= extent.range.end) {
            self.pages = Pages::within(host, len);
        }
    }

    /// The same for a variable that both sides have initialised, which the host may have changed.
    pub fn watch_global(&mut self, initial_on_host: Option<&[u8]>) {
        self.watch();
        let (words, _) = self.view.bytes().as_chunks::<POINTER>();
        let (on_host, _) = self.seen.as_chunks::<POINTER>();
        for (index, (word, on_host)) in words.iter().zip(on_host).enumerate() {
            if (1 << 40..1 << 47).contains(&u64::from_le_bytes(*word)) {
                self.pointers.insert(index * POINTER, Pointer { on_host: *on_host, on_device: 0 });
            }
        }
        let on_device = &*self.view.bytes();
        self.seen.copy_from_slice(initial_on_host.unwrap_or(on_device));
        let both = on_device.iter().zip(&self.seen).enumerate();
        let differing = both.filter(|(_, (on_device, on_host))| on_device != on_host);
        self.own_bytes = differing.map(|(offset, (on_device, _))| (offset, *on_device)).collect();
    }

    pub fn attach(&mut self, offset: usize, on_device: u64) {
        let on_host = self.host_bytes(&(offset..offset + POINTER)).and_then(<[u8]>::first_chunk);
        self.pointers
            .insert(offset, Pointer { on_host: *on_host.unwrap_or(&[0; POINTER]), on_device });
    }

    /// A copy has made the host's writes so far irrelevant.
    pub fn level(&mut self, offsets: Range<usize>) {
        if let Some(host) = self.is_watched().then(|| self.host_bytes(&offsets)).flatten() {
            self.seen[offsets].copy_from_slice(host);
        }
    }

    pub fn downloaded(&mut self, offsets: Range<usize>) {
        if self.stale_markings > 0 {
            for mark in self.view.part(offsets.clone()).marks() {
                *mark *= u8::from(!mark::is_stale(*mark));
            }
        }
        self.level(offsets);
    }

    /// The host has taken another device's values. Those that this one has written stay its own.
    pub fn fetched_elsewhere(&mut self, offsets: Range<usize>) {
        if !self.device_leads_in(offsets.clone()) {
            return;
        }
        let before = Some(&self.superseded).filter(|before| !before.is_empty()).unwrap_or(&offsets);
        self.superseded = before.start.min(offsets.start)..before.end.max(offsets.end);
        for start in offsets.clone().step_by(POINTER) {
            let word = start..offsets.end.min(start + POINTER);
            if word.clone().any(|at| self.has_replaced(at, self.seen[at])) {
                self.level(word);
            }
        }
    }

    pub fn open(&mut self, host: Range<usize>) {
        if self.pages.open(host) {
            self.openings += u32::from(self.quiet > 0);
            self.quiet = 0;
        }
    }

    pub fn host_freed(&mut self) {
        (self.pages, self.is_freed) = (Pages::default(), true);
    }

    /// Marks what the host has changed as stale, or with `marks` false only takes note of it.
    /// Returns the number of bytes compared.
    pub fn find_host_writes(&mut self, marks: bool) -> usize {
        // A new array in the place of a freed one finds the old one's mapping.
        let base = self.owner.host - self.owner.lead;
        if self.is_freed
            && allocations::holding(base, false).is_none_or(|new| new.range.start != base)
        {
            return 0;
        }
        let (mut from, mut compared) = (0, 0);
        while let Some(piece) = self.open_piece(from) {
            (from, compared) = (piece.end, compared + piece.len());
            if let Some(host) =
                self.host_bytes(&piece).filter(|host| **host != self.seen[piece.clone()])
            {
                if marks {
                    self.mark_stale(piece.clone(), host);
                    self.stale_markings += 1;
                }
                self.seen[piece].copy_from_slice(host);
                (self.quiet, self.is_hosts_too) = (self.quiet.min(1), true);
            }
        }
        compared
    }

    fn mark_stale(&self, piece: Range<usize>, host: &[u8]) {
        let (view, seen) = (self.view.part(piece.clone()), &self.seen[piece.clone()]);
        let (device, marks) = (view.bytes(), view.marks());
        let (mut start, len) = (0, host.len());
        while start < len {
            let value = start
                ..len.min(
                    (host.as_ptr().addr() + start + 1).next_multiple_of(VALUE)
                        - host.as_ptr().addr(),
                );
            start = value.end;
            let differs = value.clone().any(|at| host[at] != device[at]);
            for at in value.filter(|at| host[*at] != seen[*at]) {
                if marks[at] == mark::FINE || mark::is_stale(marks[at]) {
                    marks[at] = if differs { mark::stale(device[at]) } else { mark::FINE };
                }
            }
        }
        for (at, pointer) in self.pointers.range(piece.start.saturating_sub(POINTER - 1)..piece.end)
        {
            if self.host_bytes(&(*at..at + POINTER)) == Some(&pointer.on_host) {
                self.view.part(*at..at + POINTER).marks().fill(mark::FINE);
            }
        }
    }

    /// Whether it is in an attached pointer, or in one that the program has set on the device.
    fn is_pointer(&self, offset: usize) -> bool {
        let start = offset.checked_sub((self.owner.host + offset) % POINTER);
        let word = start.and_then(|start| self.view.bytes()[start..].first_chunk());
        word.is_some_and(|word| self.heap.contains(&u64::from_le_bytes(*word)))
            || self.pointers.range(offset.saturating_sub(POINTER - 1)..=offset).next().is_some()
    }

    /// Whether the device has changed a byte from this value.
    fn has_replaced(&self, offset: usize, value: u8) -> bool {
        let on_device = self.view.bytes()[offset];
        on_device != value
            && self.own_bytes.binary_search(&(offset, on_device)).is_err()
            && self.view.marks()[offset] == mark::FINE
            && !self.is_pointer(offset)
    }

    /// Whether the device may have a newer value for any of these bytes.
    pub fn device_leads_in(&self, offsets: Range<usize>) -> bool {
        let Some(seen) = self.seen.get(offsets.clone()).filter(|_| !self.is_freed) else {
            return false;
        };
        let view = self.view.part(offsets.clone());
        let leads =
            |(device, seen): (&u8, &u8), mark: &u8| (device != seen) & (*mark == mark::FINE);
        let bytes = view.bytes().iter().zip(seen).zip(&*view.marks());
        view.bytes() != seen
            && bytes.fold(false, |any, (pair, mark)| any | leads(pair, mark))
            && offsets.zip(seen).any(|(at, seen)| self.has_replaced(at, *seen))
    }

    /// Whether the host's byte is out of date, as a part of an access to `offsets`.
    pub fn host_lags_at(&self, offset: usize, offsets: &Range<usize>) -> bool {
        let word = (self.owner.host + offset) / 8 * 8;
        let word = self.offsets(&(word..word + 8));
        let value = word.start.max(offsets.start)..word.end.min(offsets.end);
        self.has_replaced(offset, self.seen[offset])
            && !self.superseded.contains(&offset)
            && self.host_bytes(&value) == Some(&self.seen[value.clone()])
            && !self.view.part(value).marks().iter().any(|mark| mark::is_stale(*mark))
    }

    /// The host is about to write, perhaps the very bytes that it has, which no comparison shows.
    pub fn host_writes(&mut self, offsets: Range<usize>) {
        self.stale_markings += 1;
        for at in offsets.filter(|at| self.has_replaced(*at, self.seen[*at])) {
            self.view.marks()[at] = mark::stale(self.view.bytes()[at]);
        }
    }

    /// Whether the device leads in a part where the host's reads do not fault.
    pub fn is_exposed(&self) -> bool {
        self.open_pieces().any(|piece| self.device_leads_in(piece))
    }

    /// Closes the pages in which the device leads. Returns the number of bytes compared, or `None`
    /// if it has left the pages alone.
    pub fn close_pages(&mut self) -> Option<usize> {
        self.quiet = self.quiet.saturating_add(1);
        if self.pages.are_all_closed() {
            return Some(0);
        }
        if self.quiet < 1 << self.openings.saturating_sub(BUSY).min(8) {
            return None;
        }
        let all = self.pages.range();
        if self.quiet >= QUIET || all.len() >= LARGE {
            self.pages.close(all);
            return Some(0);
        }
        let (mut run, mut compared) = (all.start..all.start, 0);
        for page in all.step_by(PAGE) {
            let is_open = !self.pages.is_closed(page);
            compared += usize::from(is_open) * PAGE;
            if is_open && !self.device_leads_in(self.offsets(&(page..page + PAGE))) {
                self.pages.close(run);
                run = page + PAGE..page + PAGE;
            }
            run.end = page + PAGE;
        }
        self.pages.close(run);
        Some(compared)
    }

    /// The first byte that the device has changed, and that the host does not have.
    pub fn first_dropped(&self) -> Option<usize> {
        self.open_pieces().find_map(|piece| {
            let host = self.host_bytes(&piece).filter(|_| !self.is_freed)?;
            let before = self.seen.get(piece.clone()).unwrap_or(host);
            let device = &*self.view.part(piece.clone()).bytes();
            let is_dropped = |at: &usize| {
                host[*at] == before[*at] && self.has_replaced(piece.start + at, host[*at])
            };
            Some(piece.start + (device != before).then(|| (0..piece.len()).find(is_dropped))??)
        })
    }
}
