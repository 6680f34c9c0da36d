//! Barriers within a group, which cost nothing until a kernel meets one.
//!
//! The first item to meet one leads: at each of its barriers it runs the later items, each on a
//! stack of its own, up to their next. An item that has ended counts as arrived, as on a GPU.

use std::cell::Cell;
use std::ffi::c_void;
use std::rc::Rc;

use corosensei::{Coroutine, Yielder};
use ferry_abi::grid::{Entry, Span};

use super::stacks::{ItemStack, Stacks};

enum Stop {
    AtBarrier,
    Ended,
}

/// The group that the followers run next, or `None` when there is no more.
type Next = Rc<Cell<Option<[u32; 3]>>>;

/// An item, which serves at the same place in one group after the other.
type Follower = Coroutine<(), Stop, (), ItemStack>;

pub struct Followers {
    entry: Entry,
    arguments: *const c_void,
    /// Whether the current group's leader has started them.
    are_started: bool,
    /// All items but the first. Empty until a barrier is met.
    items: Vec<Follower>,
    /// Those that have not ended in this group.
    running: Vec<u16>,
    crew: Option<(Next, Stacks)>,
}

impl Followers {
    pub fn new(entry: Entry, arguments: *const c_void) -> Self {
        let (are_started, items, running, crew) = Default::default();
        Self { entry, arguments, are_started, items, running, crew }
    }

    fn start(&mut self, span: &Span, group: u32, [x, y, z]: [u32; 3]) {
        let [width, height, depth] = span.group_size;
        let (leader, count) = (x + width * (y + height * z), width * height * depth);
        let (next, _) = self.crew.get_or_insert_with(|| {
            let (next, stacks) = (Next::default(), Stacks::borrow(count as usize));
            self.items.extend((1..count).map(|item| {
                let first_item = [item % width, item / width % height, item / width / height];
                let end_item = first_item.map(|index| index + 1);
                let span = Span { first_item, end_item, meet: follow, part: leave, ..*span };
                follower(self.entry, self.arguments, span, next.clone(), stacks.get(item as usize))
            }));
            (next, stacks)
        });
        next.set(Some([group, span.first_group[1], span.first_group[2]]));
        self.running.extend(leader as u16..count as u16 - 1);
    }

    fn advance(&mut self) {
        let stop_of = |item: &mut Follower| item.resume(()).as_yield();
        self.running
            .retain(|at| matches!(stop_of(&mut self.items[*at as usize]), Some(Stop::AtBarrier)));
    }
}

fn follower(
    entry: Entry,
    arguments: *const c_void,
    mut span: Span,
    next: Next,
    stack: ItemStack,
) -> Follower {
    Coroutine::with_stack(stack, move |yielder: &Yielder<(), Stop>, ()| {
        span.runtime = std::ptr::from_ref(yielder).cast_mut().cast();
        while let Some(group) = next.get() {
            (span.first_group, span.end_group) = (group, group[0] + 1);
            // SAFETY: this is one item of the leader's call, which outlasts it.
            unsafe { entry(arguments, &span) };
            yielder.suspend(Stop::Ended);
        }
    })
}

impl Drop for Followers {
    /// Letting them return is far cheaper than unwinding them.
    fn drop(&mut self) {
        self.crew.iter().for_each(|(next, _)| next.set(None));
        self.items.drain(..).for_each(|mut item| _ = item.resume(()));
    }
}

/// # Safety
/// The span's state is the thread's [`Followers`].
pub unsafe extern "C" fn lead(span: &Span, group: u32, x: u32, y: u32, z: u32) {
    // SAFETY: the caller's promise; followers never reach it.
    let followers = unsafe { &mut *span.runtime.cast::<Followers>() };
    if !std::mem::replace(&mut followers.are_started, true) {
        followers.start(span, group, [x, y, z]);
    }
    followers.advance();
}

/// # Safety
/// As for [`lead`].
pub unsafe extern "C" fn finish(span: &Span) {
    // SAFETY: the caller's promise.
    let followers = unsafe { &mut *span.runtime.cast::<Followers>() };
    while !followers.running.is_empty() {
        followers.advance();
    }
    followers.are_started = false;
}

unsafe extern "C" fn follow(span: &Span, _: u32, _: u32, _: u32, _: u32) {
    // SAFETY: a follower's span holds its own yielder.
    unsafe { &*span.runtime.cast::<Yielder<(), Stop>>() }.suspend(Stop::AtBarrier);
}

extern "C" fn leave(_: &Span) {}
