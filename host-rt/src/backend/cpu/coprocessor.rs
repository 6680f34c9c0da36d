//! The host's end of the mailbox: sends commands to a coprocessor, and notices its death.

mod death;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use death::Death;
use ferry_abi::protocol::{Reply, VERSION};
use ferry_target_rt::crew;
use ferry_target_rt::mailbox::{self, LANES, Lane, Mailbox};
use ferry_target_rt::signal::Patience;
use parking_lot::Mutex;
use rustix::mm::{self, MapFlags, ProtFlags};

use super::arena::Arena;
use super::process::{Ended, Process, lengthen, memory_file};
use crate::DeviceError;
use crate::backend::Place;

/// How often a sleeping host looks whether the coprocessor still lives.
const WATCH: Duration = Duration::from_millis(20);
/// How long a coprocessor gets for its exit handlers.
const GRACE: Duration = Duration::from_secs(2);
/// How long a host keeps its core for an answer that is due at once.
const SPIN: Duration = Duration::from_micros(10);
/// Past this, a sleep and a wake-up add only a few percent.
pub const SOON: Duration = Duration::from_micros(500);

/// When an answer is expected.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Due {
    AtOnce,
    Soon,
    Later,
}

/// Commands whose answer has not been collected.
pub struct Request {
    number: usize,
    /// The lane's previous ticket, and this one's.
    tickets: [u32; 2],
    patience: Patience,
    watched: Option<Instant>,
}

pub struct Coprocessor {
    mailbox: &'static Mailbox,
    file: OwnedFd,
    lanes: [OnceLock<&'static Lane>; LANES],
    /// How many lanes it has been told to serve.
    served: Mutex<u32>,
    process: Process,
    /// The process that may use it.
    owner: crate::device::Generation,
    death: OnceLock<Death>,
}

/// # Safety
/// Every field of `T` is atomic, and the file has room for one at `offset`.
unsafe fn map<T>(file: &OwnedFd, offset: u64) -> rustix::io::Result<&'static T> {
    let (len, access) = (size_of::<T>(), ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the mapping is new, of this size and never unmapped.
    unsafe {
        let start = mm::mmap(std::ptr::null_mut(), len, access, MapFlags::SHARED, file, offset)?;
        let _ = mm::madvise(start, len, mm::Advice::LinuxDontDump);
        Ok(&*start.cast())
    }
}

fn no_mailbox(error: rustix::io::Errno) -> DeviceError {
    DeviceError::Failed(format!("cannot make its mailbox: {error}; check `ulimit -a`"))
}

impl Coprocessor {
    pub fn start(place: Place, heap: &Arena, shared: &Arena) -> Result<Self, DeviceError> {
        let file = memory_file("ferry-mailbox", mailbox::lane_offset(0)).map_err(no_mailbox)?;
        // SAFETY: the file starts with a mailbox.
        let mailbox: &Mailbox = unsafe { map(&file, 0) }.map_err(no_mailbox)?;
        mailbox.version.store(VERSION, Relaxed);
        mailbox.device_number.store(place.number, Relaxed);
        mailbox.device_count.store(place.count, Relaxed);
        mailbox.is_checked.store(crate::check::is_on().into(), Relaxed);
        let mut files: Vec<(BorrowedFd<'_>, i32)> = vec![(file.as_fd(), mailbox::MAILBOX_FD)];
        let arenas = [
            (heap, &mailbox.heap, mailbox::HEAP_FD),
            (shared, &mailbox.shared, mailbox::SHARED_FD),
        ];
        for (arena, [address, len], number) in arenas {
            address.store(arena.window.start, Relaxed);
            len.store(arena.window.len, Relaxed);
            files.extend(arena.file.as_ref().map(|file| (file.as_fd(), number)));
        }
        let process = Process::start(place.number, &files).map_err(DeviceError::Failed)?;
        let (lanes, served, death) =
            ([const { OnceLock::new() }; LANES], Mutex::new(0), OnceLock::new());
        let owner = crate::device::Generation::own();
        Ok(Self { mailbox, file, lanes, served, process, owner, death })
    }

    /// Has the coprocessor serve a lane, and all below it. A failure shows in the first exchange.
    pub fn open(&self, lane: usize) {
        let _ = self.check_alive().and_then(|()| self.lane(lane));
    }

    fn lane(&self, number: usize) -> Result<&'static Lane, DeviceError> {
        if let Some(lane) = self.lanes[number].get() {
            return Ok(lane);
        }
        let mut served = self.served.lock();
        if *served <= number as u32 {
            lengthen(&self.file, mailbox::lane_offset(number + 1)).map_err(no_mailbox)?;
            *served = number as u32 + 1;
            self.order(*served);
        }
        // SAFETY: the file is long enough by now.
        let lane = unsafe { map(&self.file, mailbox::lane_offset(number)) }.map_err(no_mailbox)?;
        Ok(self.lanes[number].get_or_init(|| lane))
    }

    fn order(&self, orders: u32) {
        self.mailbox.orders.set(orders);
        self.mailbox.orders.wake();
    }

    /// Sends commands on a lane that the caller holds until it has collected the answer.
    pub fn post(
        &self,
        lane: usize,
        ticket: &mut u32,
        words: &[u64],
        due: Due,
    ) -> Result<Request, DeviceError> {
        self.check_alive()?;
        let (number, lane) = (lane, self.lane(lane)?);
        let own = crew::core();
        lane.seats.host.set(if due == Due::AtOnce { own } else { mailbox::NO_SEAT });
        let patience = match due {
            Due::AtOnce if lane.seats.target.get() != own => {
                Patience { spin: SPIN, yielding: SOON }
            }
            // The work may want every core, this one included.
            Due::AtOnce | Due::Soon => Patience { spin: Duration::ZERO, yielding: SOON },
            Due::Later => Patience::NONE,
        };
        let previous = std::mem::replace(ticket, lane.post(*ticket, words));
        Ok(Request { number, tickets: [previous, *ticket], patience, watched: None })
    }

    /// Does not wait.
    pub fn has_answered(&self, request: &mut Request) -> Result<bool, DeviceError> {
        let lane = self.lane(request.number)?;
        let has_answered = lane.answered().get() == request.tickets[1];
        if !has_answered && request.watched.get_or_insert_with(Instant::now).elapsed() > WATCH {
            request.watched = None;
            let death = self.watch(lane, request.tickets);
            death.map_or(Ok(()), |death| Err(death.seen_from(Some(request.number))))?;
        }
        Ok(has_answered)
    }

    /// Waits for the answer.
    pub fn collect(&self, request: Request) -> Result<Reply, DeviceError> {
        let Request { number, tickets, patience, .. } = request;
        let lane = self.lane(number)?;
        if !patience.poll(|| lane.answered().get() == tickets[1]) {
            let watch = || self.watch(lane, tickets).map(|death| death.seen_from(Some(number)));
            lane.answered().sleep_until(tickets[1], WATCH, || watch().map_or(Ok(()), Err))?;
        }
        lane.read_answer().map_err(|text| match self.is_intact() {
            true => DeviceError::Failed(text),
            false => self.put_down().seen_from(Some(number)),
        })
    }

    /// Looks, now and then, why an answer is taking long.
    #[cold]
    fn watch(&self, lane: &Lane, tickets: [u32; 2]) -> Option<&Death> {
        if let Some(ended) = self.process.ended() {
            return Some(self.death.get_or_init(|| self.cause_of_death(ended)));
        }
        let is_sound = self.is_intact()
            && lane.posted().get() == tickets[1]
            && tickets.contains(&lane.answered().get());
        // A kernel may have overwritten no more than the count of sleepers.
        lane.posted().wake();
        (!is_sound).then(|| self.put_down())
    }

    fn is_intact(&self) -> bool {
        let served = self.served.lock();
        self.mailbox.version.load(Relaxed) == VERSION && self.mailbox.orders.get() == *served
    }

    fn put_down(&self) -> &Death {
        self.death.get_or_init(|| {
            self.process.finish(Duration::ZERO);
            Death::of(mailbox::OVERWRITTEN)
        })
    }

    /// Costs a few loads while all is well.
    pub fn check_alive(&self) -> Result<(), DeviceError> {
        let is_ours = self.owner == crate::device::Generation::own();
        if is_ours && self.death.get().is_none() && !self.process.is_known_to_have_ended() {
            return Ok(());
        }
        if !is_ours {
            return Err(DeviceError::Failed("it belongs to this process's parent".into()));
        }
        let death = self.death.get_or_init(|| self.cause_of_death(self.process.finish(GRACE)));
        Err(death.seen_from(None))
    }

    #[cold]
    fn cause_of_death(&self, ended: Ended) -> Death {
        match self.is_intact() {
            true => Death::read(&self.mailbox.last_words, ended),
            false => Death::of(mailbox::OVERWRITTEN),
        }
    }

    pub fn shut_down(&self) {
        self.death.get_or_init(|| {
            let mut served = self.served.lock();
            *served = mailbox::EXIT;
            self.order(*served);
            drop(served);
            self.process.finish(GRACE);
            Death::expected("it has been shut down, since the program is ending")
        });
    }
}
