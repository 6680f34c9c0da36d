//! Locates an address in this thread's stack, so that debug information can tell its variable.

use std::ops::ControlFlow;

use ferry_target_rt::unwind;

use super::finding::Frame;
use crate::observe::Code;

/// No stack is taken to be deeper.
const DEEPEST: usize = 1 << 30;

pub fn may_hold(address: usize) -> bool {
    address.wrapping_sub((&raw const address).addr()) < DEEPEST
}

pub fn holding(address: usize) -> Option<Frame> {
    let (mut last_below, mut end) = (None, None);
    unwind::walk(|frame| {
        if frame.stack_pointer > address {
            end = Some(frame.stack_pointer);
            return ControlFlow::Break(());
        }
        last_below = Some((frame.code, frame.stack_pointer, frame.frame_pointer()));
        ControlFlow::Continue(())
    });
    let (code, stack_pointer, frame_pointer) = last_below?;
    let from = |base: usize| address.wrapping_sub(base) as i64;
    Some(Frame {
        from_end: from(end?),
        code: Code::at(code.checked_sub(1)?)?,
        from_stack_pointer: from(stack_pointer),
        from_frame_pointer: from(frame_pointer),
    })
}
