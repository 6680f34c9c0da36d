//! Gathers a region's copies and its launch, which the loader hands over one by one, so that they
//! travel as one batch with one wait.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use ferry_host_rt::observe::Patch;
use ferry_host_rt::{Construct, Device, DeviceAddr, HostAddr, Transfer};
use parking_lot::Mutex;

use super::Result;
use super::programs::Call;

/// Bounds the search for overlaps.
const MOST_COPIES: usize = 512;
/// An upload this small is read during the call: the loader moves its buffer of private values
/// before it waits, which is harmless with a driver that stages at once.
const READ_AT_ONCE: usize = 256;
const POINTER: usize = size_of::<u64>();

/// What is gathered is always some uploads, then perhaps a launch, then some downloads.
pub struct Gathered {
    device: &'static Device,
    /// Other threads wait for uploads, and must not have to wait for the kernel too.
    uploads: Mutex<Uploads>,
    /// Locked before `uploads`.
    rest: Mutex<Rest>,
    /// How often each [`Part`] has been sent.
    rounds: [AtomicU64; 2],
}

#[derive(Default)]
struct Uploads {
    copies: Vec<Transfer>,
    /// Pointers that the loader has written over parts of the copies.
    patches: Vec<Patch>,
    /// The bytes of the small copies. It never outgrows its first capacity, so they stay in place.
    saved: Vec<u8>,
}

#[derive(Default)]
struct Rest {
    call: Option<Call>,
    args: Vec<u64>,
    downloads: Vec<Transfer>,
}

#[derive(Clone, Copy)]
enum Part {
    Uploads,
    Rest,
}

/// What had been gathered at some moment: its last part, and how often that had been sent before.
#[derive(Clone)]
pub struct Round(Arc<Gathered>, Part, u64);

fn span(start: u64, len: usize) -> Range<u64> {
    start..start + len as u64
}

fn meet(one: &Range<u64>, other: Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}

impl Rest {
    fn is_empty(&self) -> bool {
        self.call.is_none() && self.downloads.is_empty()
    }
}

impl Gathered {
    pub fn new(device: &'static Device) -> Self {
        let (uploads, rest, rounds) = Default::default();
        Self { device, uploads, rest, rounds }
    }

    /// # Safety
    /// Here and below, all that is named lives until [`Self::send`] has returned.
    pub unsafe fn upload(&self, mut new: Transfer) -> Result {
        self.send_unless(Rest::is_empty)?;
        let (mut uploads, range) = (self.uploads.lock(), span(new.device.0, new.len));
        let Uploads { copies, patches, .. } = &mut *uploads;
        let is_full = copies.len() + patches.len() >= MOST_COPIES;
        let meets_patch = patches.iter().any(|patch| meet(&range, span(patch.at.0, POINTER)));
        let meets_copy = copies.iter().any(|copy| meet(&range, span(copy.device.0, copy.len)));
        if is_full || meets_patch || (meets_copy && new.len != POINTER) {
            self.run(&mut uploads, &mut Rest::default())?;
        } else if meets_copy {
            // SAFETY: the caller's promise.
            let value = DeviceAddr(unsafe { new.host.as_ptr::<u64>().read_unaligned() });
            patches.push(Patch { at: new.device, value });
            return Ok(());
        }
        if new.len <= READ_AT_ONCE {
            let saved = &mut uploads.saved;
            saved.reserve(MOST_COPIES * READ_AT_ONCE - saved.len());
            // SAFETY: the caller's promise.
            saved.extend(unsafe { std::slice::from_raw_parts(new.host.as_ptr::<u8>(), new.len) });
            new.host = HostAddr::of(saved[saved.len() - new.len..].as_ptr());
        }
        uploads.copies.push(new);
        Ok(())
    }

    /// Where other threads may want the uploaded data, that goes ahead of the kernel.
    pub unsafe fn launch(
        &self,
        call: Call,
        args: impl Iterator<Item = u64>,
        shares: bool,
    ) -> Result {
        self.send_unless(Rest::is_empty)?;
        if shares && !call.is_brief() {
            self.send()?;
        }
        let mut rest = self.rest.lock();
        rest.call = Some(call);
        rest.args.extend(args);
        Ok(())
    }

    pub unsafe fn download(&self, new: Transfer) -> Result {
        let range = span(new.host.0 as u64, new.len);
        self.send_unless(|Rest { downloads, .. }| {
            let is_apart = |one: &Transfer| !meet(&range, span(one.host.0 as u64, one.len));
            downloads.len() < MOST_COPIES && downloads.iter().all(is_apart)
        })?;
        self.rest.lock().downloads.push(new);
        Ok(())
    }

    pub fn round(self: &Arc<Self>) -> Option<Round> {
        let round = |part| Round(self.clone(), part, self.rounds[part as usize].load(Acquire));
        let rest = self.rest.lock();
        if !rest.is_empty() {
            return Some(round(Part::Rest));
        }
        let uploads = self.uploads.lock();
        (!uploads.copies.is_empty()).then(|| round(Part::Uploads))
    }

    /// Returns when all has finished.
    pub fn send(&self) -> Result {
        self.send_unless(|_| false)
    }

    fn send_unless(&self, can_wait: impl FnOnce(&Rest) -> bool) -> Result {
        let mut rest = self.rest.lock();
        if can_wait(&rest) {
            return Ok(());
        }
        let uploads = Some(self.uploads.lock()).filter(|uploads| !uploads.copies.is_empty());
        match uploads {
            Some(mut uploads) => self.run(&mut uploads, &mut rest),
            None if rest.is_empty() => Ok(()),
            None => self.run(&mut Uploads::default(), &mut rest),
        }
    }

    fn run(&self, uploads: &mut Uploads, rest: &mut Rest) -> Result {
        let construct = &mut Construct {
            amend: Some(&|_, args, transfers| {
                args.extend(&rest.args);
                transfers.uploads.extend(&uploads.copies);
                transfers.patches.extend(&uploads.patches);
                transfers.downloads.extend(&rest.downloads);
            }),
            ..Construct::new(&mut [], rest.call.as_ref().map(Call::launch))
        };
        // SAFETY: promised when each part was gathered.
        let outcome = unsafe { self.device.run(construct) };
        for (rounds, was_empty) in
            self.rounds.iter().zip([uploads.copies.is_empty(), rest.is_empty()])
        {
            rounds.fetch_add(u64::from(!was_empty), Release);
        }
        uploads.copies.clear();
        uploads.patches.clear();
        uploads.saved.clear();
        rest.call = None;
        rest.args.clear();
        rest.downloads.clear();
        Ok(outcome?)
    }
}

impl Round {
    pub fn is_of(&self, gathered: &Arc<Gathered>) -> bool {
        Arc::ptr_eq(&self.0, gathered)
    }

    /// Any thread may send them.
    pub fn wait(&self) -> Result {
        let Self(gathered, part, round) = self;
        let is_over = || gathered.rounds[*part as usize].load(Acquire) > *round;
        match part {
            _ if is_over() => Ok(()),
            Part::Rest => gathered.send_unless(|_| is_over()),
            Part::Uploads => {
                let mut uploads = gathered.uploads.lock();
                if is_over() { Ok(()) } else { gathered.run(&mut uploads, &mut Rest::default()) }
            }
        }
    }
}
