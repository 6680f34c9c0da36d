//! Barriers within a group, which cost nothing until a kernel meets one.
//!
//! The first item to meet one leads: at each of its barriers it runs the later items, each on a
//! stack of its own, up to their next. An item that has ended counts as arrived, as on a GPU.

use std::ffi::c_void;

use corosensei::{Coroutine, Yielder};
use ferry_abi::grid::{Entry, Span};

use super::stacks::{ItemStack, Stacks};

pub struct Followers {
    entry: Entry,
    arguments: *const c_void,
    /// Whether the current group's leader has started them.
    are_started: bool,
    items: Vec<Coroutine<(), (), (), ItemStack>>,
    stacks: Option<Stacks>,
}

impl Followers {
    pub fn new(entry: Entry, arguments: *const c_void) -> Self {
        Self { entry, arguments, are_started: false, items: Vec::new(), stacks: None }
    }

    fn start(&mut self, span: &Span, group: u32, [x, y, z]: [u32; 3]) {
        let [width, height, depth] = span.group_size;
        let (leader, count) = (x + width * (y + height * z), width * height * depth);
        let stacks = self.stacks.get_or_insert_with(|| Stacks::borrow(count as usize));
        let (entry, arguments) = (self.entry, self.arguments);
        self.items.extend((leader + 1..count).map(|item| {
            let first_item = [item % width, item / width % height, item / width / height];
            let mut span = Span {
                first_group: [group, span.first_group[1], span.first_group[2]],
                end_group: group + 1,
                first_item,
                end_item: first_item.map(|index| index + 1),
                meet: follow,
                part: leave,
                ..*span
            };
            Coroutine::with_stack(
                stacks.get(item as usize),
                move |yielder: &Yielder<(), ()>, ()| {
                    span.runtime = std::ptr::from_ref(yielder).cast_mut().cast();
                    // SAFETY: this is one item of the leader's call, which outlasts it.
                    unsafe { entry(arguments, &span) }
                },
            )
        }));
    }

    fn advance(&mut self) {
        self.items.retain_mut(|item| item.resume(()).as_yield().is_some());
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
    while !followers.items.is_empty() {
        followers.advance();
    }
    followers.are_started = false;
}

unsafe extern "C" fn follow(span: &Span, _: u32, _: u32, _: u32, _: u32) {
    // SAFETY: a follower's span holds its own yielder.
    unsafe { &*span.runtime.cast::<Yielder<(), ()>>() }.suspend(());
}

extern "C" fn leave(_: &Span) {}
