//! Barriers within a group, which cost nothing until a kernel meets one.
//!
//! The first item to meet one leads. It keeps the thread's stack, and each other item gets its own.
//! They take turns in order until the row's last group has ended. An item that has ended counts as
//! arrived, as on a GPU.
//!
//! An item goes straight to the next, and never by a return, which the processor would predict
//! wrongly each time. Coroutine libraries switch through a parent, at five times the cost.

use std::arch::naked_asm;
use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;

use ferry_abi::grid::{Entry, Span, Turn};

use super::stacks::Stacks;

/// The registers that [`switch`] keeps on an item's stack.
const SAVED_REGISTERS: usize = 6;

#[repr(C)]
struct Item {
    /// Valid while another item runs.
    stack_pointer: Cell<*mut usize>,
    /// The first group that it has not ended.
    group: Cell<u32>,
    place: [u16; 3],
    next: *const Item,
    row: *const Row,
}

/// The items that take turns in a row of groups.
pub struct Row {
    entry: Entry,
    arguments: *const c_void,
    span: *const Span,
    items: Vec<Item>,
    stacks: Option<Stacks>,
    leader: usize,
    /// How many items have not ended the current group.
    running: Cell<usize>,
}

impl Row {
    pub fn new(entry: Entry, arguments: *const c_void) -> Self {
        let (span, items, stacks, leader, running) = Default::default();
        Self { entry, arguments, span, items, stacks, leader, running }
    }
}

/// # Safety
/// The span's `runtime` is a [`Row`] that has no items running, and that stays where it is.
pub unsafe extern "C" fn lead(span: &Span, group: u32, x: u32, y: u32, z: u32) -> Turn {
    let address = span.runtime.cast::<Row>();
    // SAFETY: the caller's promise.
    let row = unsafe { &mut *address };
    let [width, height, depth] = span.group_size;
    let (leader, count) =
        ((x + width * (y + height * z)) as usize, (width * height * depth) as usize);
    (row.span, row.leader) = (span, leader);
    row.running.set(count - leader);
    let stacks = row.stacks.get_or_insert_with(|| Stacks::borrow(count));
    row.items.clear();
    row.items.reserve(count);
    let first = row.items.as_ptr();
    for z in 0..depth as u16 {
        for y in 0..height as u16 {
            for x in 0..width as u16 {
                let index = row.items.len();
                let top = stacks.top(index);
                // SAFETY: the stack is unused. `serve` finds a return address that ends backtraces.
                unsafe { top.sub(2).cast::<[usize; 2]>().write([serve as *const () as usize, 0]) };
                row.items.push(Item {
                    stack_pointer: top.wrapping_sub(2 + SAVED_REGISTERS).into(),
                    group: (group + u32::from(index < leader)).into(),
                    place: [x, y, z],
                    next: first.wrapping_add(if index + 1 < count { index + 1 } else { 0 }),
                    row: address,
                });
            }
        }
    }
    first.wrapping_add(leader).cast_mut().cast()
}

/// Runs an item that does not lead, with a call for each group until it meets a barrier. After the
/// row's last group it is left where it stands, with nothing to drop.
unsafe extern "C" fn serve(item: &Item) -> ! {
    extern "C" fn own_turn(span: &Span, _: u32, _: u32, _: u32, _: u32) -> Turn {
        span.runtime
    }
    let (turn, first_item) =
        (std::ptr::from_ref(item).cast_mut().cast(), item.place.map(u32::from));
    // SAFETY: the leader's call, which has the row and its span, outlasts the other items.
    unsafe {
        let Row { entry, arguments, span, .. } = *item.row;
        let end_item = first_item.map(|index| index + 1);
        let mut span = Span { first_item, end_item, join: own_turn, runtime: turn, ..*span };
        loop {
            (span.first_group[0], span.end_group) = (item.group.get(), item.group.get() + 1);
            entry(arguments, &span);
            part(turn);
        }
    }
}

/// # Safety
/// The turn is the running item's.
pub unsafe extern "C" fn meet(turn: Turn) -> Turn {
    // SAFETY: the caller's promise.
    unsafe {
        let item = &*turn.cast::<Item>();
        pass_on(item, item.group.get())
    }
}

/// # Safety
/// As for [`meet`].
pub unsafe extern "C" fn part(turn: Turn) -> Turn {
    // SAFETY: the caller's promise, and every other item waits in `switch` or at its start.
    unsafe {
        let item = &*turn.cast::<Item>();
        let (row, group) = (&*item.row, item.group.get());
        item.group.set(group + 1);
        row.running.set(row.running.get() - 1);
        if row.running.get() > 0 {
            return pass_on(item, group);
        }
        row.running.set(row.items.len());
        let first = row.items.as_ptr();
        match group + 1 < (*row.span).end_group {
            true => switch(item, first, first.cast_mut().cast()),
            false => switch(item, first.add(row.leader), null_mut()),
        }
    }
}

/// Runs the next item that is still in the group, of which there is one.
#[inline(always)]
unsafe fn pass_on(item: &Item, group: u32) -> Turn {
    // SAFETY: the items form a ring, and every other one waits in `switch` or at its start.
    unsafe {
        let mut next = item.next;
        while (*next).group.get() != group {
            next = (*next).next;
        }
        // Each stack is in a page of its own, and a group has more than the nearest TLB holds.
        let soon = (*(*(*next).next).next).stack_pointer.get();
        _mm_prefetch::<_MM_HINT_T0>(soon.cast());
        _mm_prefetch::<_MM_HINT_T0>(soon.wrapping_add(8).cast());
        switch(item, next, next.cast_mut().cast())
    }
}

/// Suspends `from`, and has the call in which `to` waits return `result`. An item that has not
/// started gets that as its argument.
#[unsafe(naked)]
unsafe extern "C" fn switch(from: *const Item, to: *const Item, result: Turn) -> Turn {
    naked_asm!(
        ".irp register, rbp, rbx, r12, r13, r14, r15",
        "push \\register",
        ".endr",
        "mov [rdi], rsp",
        "mov rsp, [rsi]",
        ".irp register, r15, r14, r13, r12, rbx, rbp",
        "pop \\register",
        ".endr",
        "mov rax, rdx",
        "mov rdi, rdx",
        "pop rcx",
        "jmp rcx",
    )
}
