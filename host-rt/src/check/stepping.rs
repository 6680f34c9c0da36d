//! Follows a host thread instruction by instruction, where its reads cannot be made to fault.
//!
//! For stacks and partial pages, that is after one of a construct's first runs, and from a
//! [tripwire](super::tripwires) on. It is also after a fault has opened a page that both sides own
//! parts of. A step costs microseconds, so they are rationed.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use iced_x86::{FlowControl, Mnemonic};
use libc::{REG_EFL, REG_RAX, REG_RIP, greg_t};

use super::pages::PAGE;
use super::registers::Registers;
use super::{STATE, tripwires};
use crate::observe::is_own_code;

const TRAP_FLAG: greg_t = 0x100;
const LONGEST: u64 = 20_000;
/// Other system calls could pass the trap flag on to a new thread, or block its signal.
const PLAIN_CALLS: [i64; 12] = {
    use libc::*;
    [
        SYS_read,
        SYS_write,
        SYS_fstat,
        SYS_newfstatat,
        SYS_ioctl,
        SYS_brk,
        SYS_mmap,
        SYS_munmap,
        SYS_getrandom,
        SYS_clock_gettime,
        SYS_getpid,
        SYS_gettimeofday,
    ]
};

/// Each has its own ration.
#[derive(Clone, Copy, Default, PartialEq)]
enum Cause {
    #[default]
    Construct,
    Tripwire,
    Fault,
}

static TAKEN: [AtomicU64; 3] = [const { AtomicU64::new(0) }; 3];
/// An address among the jumps of the preloaded library.
static PRELOADED: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, Default)]
struct Walk {
    cause: Cause,
    left: u64,
    /// The page whose accesses count, or zero for all.
    page: usize,
    /// Where the program's code goes on, until it has.
    start: usize,
    previous: usize,
    /// Where the last instruction could lead, if it was a conditional branch.
    ways: Option<[usize; 2]>,
}

thread_local!(static WALK: Cell<Option<Walk>> = const { Cell::new(None) });

pub fn prepare() {
    // SAFETY: only the address is used.
    let malloc = unsafe { ferry_target_rt::find_function(c"malloc") };
    PRELOADED.store(malloc.unwrap_or(0), Relaxed);
}

fn begin(walk: Walk, allowed: u64) -> bool {
    let taken = TAKEN[walk.cause as usize].load(Relaxed);
    let ration = allowed.saturating_sub(taken);
    // The way that matters may be the next one.
    let left = LONGEST.min(if walk.cause == Cause::Tripwire { ration / 2 } else { ration });
    let begins = left > 0 && WALK.get().is_none();
    if begins {
        WALK.set(Some(Walk { left, ..walk }));
    }
    begins
}

/// Follows this thread once it has returned to `start`.
pub fn follow_from(start: usize, allowed: u64) {
    tripwires::allow_around(start);
    if begin(Walk { start, ..Walk::default() }, allowed) {
        // SAFETY: the handler takes the traps, and clears the flag.
        unsafe { std::arch::asm!("pushfq", "or qword ptr [rsp], {}", "popfq", const TRAP_FLAG) };
    }
}

pub fn follow_in_page(registers: Registers<'_>, page: Range<usize>, allowed: u64) {
    if begin(Walk { cause: Cause::Fault, page: page.start, ..Walk::default() }, allowed) {
        registers.0[REG_EFL as usize] |= TRAP_FLAG;
    }
}

/// Tells whether the breakpoint was a tripwire.
pub fn on_breakpoint(registers: Registers<'_>) -> bool {
    let code = registers.get(REG_RIP) - 1;
    if !tripwires::remove(code) {
        return false;
    }
    registers.0[REG_RIP as usize] = code as greg_t;
    let allowed = STATE.with(|state| state.is_exposed(None).then(|| state.pace.steps()));
    if begin(Walk { cause: Cause::Tripwire, ..Walk::default() }, allowed.flatten().unwrap_or(0)) {
        registers.0[REG_EFL as usize] |= TRAP_FLAG;
        on_step(registers);
    }
    true
}

pub fn stop() {
    WALK.set(None);
}

pub fn on_step(registers: Registers<'_>) -> bool {
    WALK.set(WALK.get().and_then(|walk| step(walk, &registers)));
    if WALK.get().is_none() {
        registers.0[REG_EFL as usize] &= !TRAP_FLAG;
    }
    true
}

fn step(walk: Walk, registers: &Registers<'_>) -> Option<Walk> {
    let Walk { cause, left, page, start, previous, ways } = walk;
    TAKEN[cause as usize].fetch_add(1, Relaxed);
    let (code, instruction) = (registers.get(REG_RIP), registers.instruction());
    let start = if start == code { 0 } else { start };
    if start == 0 && !is_own_code(code) {
        let within = if page == 0 { 0..usize::MAX } else { page..page + PAGE };
        STATE.try_with(|state| {
            registers.judge(state, &instruction, &within, cause == Cause::Tripwire)
        });
    }
    if let Some([near, far]) = ways.filter(|ways| page == 0 && ways.contains(&code)) {
        tripwires::branched(code, if code == near { far } else { near });
    }
    tripwires::remove(code);
    let ways = (instruction.flow_control() == FlowControl::ConditionalBranch)
        .then(|| [instruction.next_ip(), instruction.near_branch_target()].map(|way| way as usize));
    let is_risky = match instruction.mnemonic() {
        Mnemonic::Syscall => !PLAIN_CALLS.contains(&(registers.get(REG_RAX) as i64)),
        other => other == Mnemonic::Pushfq,
    };
    // The thin libraries jump into this one. From any but the preloaded, that is the next construct.
    let offloads = start == 0
        && is_own_code(code)
        && previous != 0
        && previous.abs_diff(PRELOADED.load(Relaxed)) > PAGE;
    let previous = if instruction.is_jmp_near_indirect() && !is_own_code(code) { code } else { 0 };
    let goes_on = left > 1 && !is_risky && !offloads;
    goes_on.then_some(Walk { left: left - 1, start, previous, ways, ..walk })
}
