//! The host's part of `ferry check`.
//!
//! It hands out the device's memory, and keeps a [mark](ferry_abi::check::mark) for each byte that
//! the coprocessor's rewritten kernels test. The host's own writes are found by comparing before a
//! launch, and its reads by closing pages.

mod allocations;
mod blame;
pub mod finding;
mod frames;
mod heap;
mod host;
mod launch;
mod ledger;
mod lock;
mod mirror;
mod names;
mod notes;
mod observer;
mod pages;
mod registers;
mod signals;
mod stepping;
mod tripwires;
mod view;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub use allocations::{allocated, freeing};
use ferry_abi::check::HEAP_LEN;
use finding::{Gap, Log};
use iced_x86::InstructionInfoFactory;
use ledger::Ledger;
use lock::Lock;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::process::{Resource, getrlimit};
pub use signals::{SIGNALS, replace_handler};

use crate::backend::Window;
use crate::plan::Allocation;
use crate::pool::Block;
use crate::{Device, DeviceAddr, DeviceKind, Error, observe, settings};

/// The name under which reports are saved.
pub const TOOL: &str = "check";
/// Turns checking on. The `ferry` command sets it.
pub const SETTING: &str = "FERRY_CHECK";

static IS_ON: AtomicBool = AtomicBool::new(false);
static STATE: Lock<State> = Lock::new();

#[derive(Default)]
struct State {
    is_forked: bool,
    /// By device number.
    ledgers: BTreeMap<u32, Ledger>,
    /// Those that no call has met yet, by device number and host address.
    new_globals: BTreeMap<u32, BTreeMap<usize, observe::Mapping>>,
    /// What the host's globals held when `main` began.
    initial_values: FxHashMap<usize, Box<[u8]>>,
    names: names::Names,
    images: blame::Images,
    log: Log,
    pace: launch::Pace,
    /// Each thread's calls that are under way.
    calls: FxHashMap<usize, Vec<observer::Current>>,
    spare_lists: Vec<[Vec<usize>; 3]>,
    /// The host ranges that threads are copying, whose pages must stay open.
    held: Vec<(usize, Range<usize>)>,
    /// What the last fault has opened.
    sweep: Range<usize>,
    /// The instructions from whose faults a thread has been followed.
    stepped: FxHashSet<usize>,
    factory: Option<InstructionInfoFactory>,
}

impl State {
    fn ledger(&mut self, device: &Device, window: Option<Window>) -> Result<&mut Ledger, Error> {
        let window = window.filter(|window| window.len == HEAP_LEN).ok_or_else(|| {
            Error::Other(format!("{device} cannot be checked while FERRY_EMU_STAGED is on"))
        })?;
        let new = || Ledger::new(heap::Heap::new(window, device.info().memory as usize));
        Ok(self.ledgers.entry(device.number()).or_insert_with(new))
    }
}

pub(crate) fn attach_if_asked() -> Result<(), Error> {
    if settings::switch(SETTING)? != Some(true) {
        return Ok(());
    }
    if [Resource::As, Resource::Fsize].into_iter().any(|limit| getrlimit(limit).current.is_some()) {
        return Err(Error::Other(
            "checking reserves terabytes of addresses; lift `ulimit -v` and `ulimit -f`".into(),
        ));
    }
    STATE.with(|state| {
        state.factory = Some(InstructionInfoFactory::new());
        if !allocations::is_informed() {
            state.log.admit(Gap::NotPreloaded);
        }
        state.log.save();
    });
    signals::install();
    observe::attach(&observer::Checker);
    IS_ON.store(true, Relaxed);
    Ok(())
}

/// Takes what the host's constructors have left in its globals for their initial values.
pub fn main_begins() {
    /// Larger ones are arrays, whose copy would cost memory though nothing may ever touch them.
    const LARGEST_OBJECT: usize = 64 << 10;
    let programs = crate::runtime::programs();
    let globals = programs.iter().flat_map(|program| &program.globals);
    let values = globals
        .filter(|global| global.host.0 != 0 && (1..=LARGEST_OBJECT).contains(&global.len))
        .map(|global| {
            // SAFETY: a registered program has a variable of this length there.
            let bytes =
                unsafe { std::slice::from_raw_parts(global.host.0 as *const u8, global.len) };
            (global.host.0, Box::from(bytes))
        });
    // A constructor that has used a device may have changed them since their start.
    STATE.with(|state| state.ledgers.is_empty().then(|| state.initial_values.extend(values)));
}

/// Keeps a fork from copying a lock that another thread has. Call it once.
pub fn guard_forks() {
    extern "C" fn take() {
        STATE.take();
        allocations::BLOCKS.take();
    }
    extern "C" fn give_back() {
        // SAFETY: this thread has taken both, and nothing forks while it uses either.
        unsafe {
            allocations::BLOCKS.give_back();
            STATE.give_back();
        }
    }
    /// The devices are the parent's, and dropping the ledgers opens their pages.
    extern "C" fn start_anew() {
        give_back();
        STATE.with(|state| {
            *state = State { is_forked: true, factory: state.factory.take(), ..State::default() }
        });
    }
    // SAFETY: the handlers last as long as the process.
    unsafe { libc::pthread_atfork(Some(take), Some(give_back), Some(start_anew)) };
}

#[inline]
pub(crate) fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// Whether a device's memory comes from here, and not from its pool.
#[inline]
pub(crate) fn covers(device: &Device) -> bool {
    is_on() && device.info().kind == DeviceKind::Emu
}

/// Tells whether there was room.
#[cold]
pub(crate) fn allocate(device: &Device, window: Option<Window>, room: &mut Allocation) -> bool {
    let address =
        STATE.with(|state| state.ledger(device, window).ok()?.heap.allocate(room)).flatten();
    if let Some(address) = address.map(DeviceAddr) {
        (room.addr, room.span, room.block) = (address, address, Some(Block::foreign(address)));
    }
    address.is_some()
}

#[cold]
pub(crate) fn release(device: &Device, blocks: &mut Vec<Block>) {
    STATE.with(|state| {
        let ledger = state.ledgers.get_mut(&device.number())?;
        blocks.drain(..).for_each(|block| ledger.heap.free(block.addr.0));
        Some(())
    });
}

/// Makes a system call that reads or writes the program's buffers, which would fail on a closed
/// page.
pub fn with_buffers<T>(
    buffers: impl Iterator<Item = Range<usize>>,
    are_written: bool,
    call: impl FnOnce() -> T,
) -> T {
    let lend = |state: &mut State| buffers.for_each(|range| state.lend(range, are_written));
    let is_lent = is_on() && STATE.with(lend).is_some();
    let result = call();
    if is_lent {
        // SAFETY: the place is this thread's.
        let errno = unsafe { *libc::__errno_location() };
        STATE.with(State::let_go);
        // SAFETY: as above.
        unsafe { *libc::__errno_location() = errno };
    }
    result
}
