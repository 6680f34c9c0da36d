//! Queues, events and host functions.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use ferry_abi::liboffload::{Code, EventInfo, QueueInfo};
use ferry_host_rt::direct::{Event, Queue, View};
use parking_lot::Mutex;

use super::answer::{Answer, unknown};
use super::arguments::{Callback, Handle, HostFunction, In, Out, Pointer};
use super::devices::{Listed, listed};
use super::failure::Result;
use crate::handles::Handles;

/// What a queue's handle stands for.
pub struct Line {
    pub owner: &'static Listed,
    pub queue: Queue,
    /// It is in [`WATCHED`].
    is_watched: AtomicBool,
}

struct Milestone {
    event: Event,
    /// Only an answer to a query: the queue may be gone.
    queue: Handle,
}

static LINES: Handles<Line> = Handles::new();
static EVENTS: Handles<Milestone> = Handles::new();
/// The queues that have been given kernels, and those that were destroyed while busy.
static WATCHED: Mutex<Vec<Arc<Line>>> = Mutex::new(Vec::new());

fn line(handle: Handle) -> Result<Arc<Line>> {
    handle.resolve("queue", Code::INVALID_QUEUE, |handle| LINES.get(handle))
}

/// Without a queue, a call returns when its work has finished.
#[inline]
pub fn if_given(handle: Handle) -> Result<Option<Arc<Line>>> {
    if handle == Handle::NULL { Ok(None) } else { line(handle).map(Some) }
}

fn milestone(handle: Handle) -> Result<Arc<Milestone>> {
    handle.resolve("event", Code::INVALID_EVENT, |handle| EVENTS.get(handle))
}

impl Line {
    /// A queue that has failed does no more work.
    fn is_busy(&self) -> bool {
        self.queue.is_idle().is_ok_and(|idle| !idle)
    }

    pub fn watch(self: &Arc<Self>) {
        if !self.is_watched.load(Acquire) {
            let mut watched = WATCHED.lock();
            if watched.len() == watched.capacity() {
                watched.retain(|line| !line.is_destroyed() || line.is_busy());
            }
            if !self.is_watched.swap(true, Release) {
                watched.push(self.clone());
            }
        }
    }

    fn is_destroyed(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) == 1
    }
}

/// Arguments are opaque bytes, so any kernel that has been queued may use any memory.
pub fn keep_for_kernels(memory: View<'_, u8>) {
    WATCHED.lock().retain(|line| {
        let (is_destroyed, is_busy) = (line.is_destroyed(), line.is_busy());
        if is_busy {
            line.queue.keep(memory);
        }
        is_busy || !is_destroyed
    });
}

pub fn create(device: Handle, out: Out<Handle>) -> Result {
    let owner = listed(device)?;
    out.fill("Queue", || {
        let (queue, is_watched) = (Queue::new(owner.real()?)?, AtomicBool::new(false));
        Ok(LINES.add(Line { owner, queue, is_watched }).into())
    })
}

/// Neither waits nor cancels.
pub fn destroy(handle: Handle) -> Result {
    let line = handle.resolve("queue", Code::INVALID_QUEUE, |handle| LINES.remove(handle))?;
    if line.is_busy() {
        line.watch();
    }
    Ok(())
}

pub fn wait(handle: Handle) -> Result {
    Ok(line(handle)?.queue.finish()?)
}

pub fn about(handle: Handle, property: QueueInfo) -> Result<Answer> {
    let line = line(handle)?;
    match property {
        QueueInfo::DEVICE => Ok(line.owner.handle().into()),
        QueueInfo::EMPTY => Ok(Answer::Flag(line.queue.is_idle()?)),
        _ => Err(unknown(property)),
    }
}

pub fn follow(handle: Handle, events: In<Handle>, count: usize) -> Result {
    let line = line(handle)?;
    let events = events.slice("Events", count)?.iter().map(|event| milestone(*event));
    let events: Vec<_> = events.collect::<Result<_>>()?;
    let mut foreign = events.iter().filter(|one| one.queue != handle);
    Ok(foreign.try_for_each(|one| line.queue.wait_for(&one.event))?)
}

pub fn call(handle: Handle, function: Callback<HostFunction>, data: Pointer) -> Result {
    let (line, function) = (line(handle)?, function.get()?);
    // SAFETY: the header's contract for the callback.
    Ok(line.queue.call(move || unsafe { function(data) })?)
}

pub fn create_event(queue: Handle, out: Out<Handle>) -> Result {
    let line = line(queue)?;
    out.fill("Event", || Ok(EVENTS.add(Milestone { event: line.queue.event()?, queue }).into()))
}

pub fn destroy_event(handle: Handle) -> Result {
    handle.resolve("event", Code::INVALID_EVENT, |handle| EVENTS.remove(handle)).map(drop)
}

pub fn wait_event(handle: Handle) -> Result {
    Ok(milestone(handle)?.event.wait()?)
}

pub fn about_event(handle: Handle, property: EventInfo) -> Result<Answer> {
    let milestone = milestone(handle)?;
    match property {
        EventInfo::QUEUE => Ok(milestone.queue.into()),
        EventInfo::IS_COMPLETE => Ok(Answer::Flag(milestone.event.has_happened()?)),
        _ => Err(unknown(property)),
    }
}

/// Waits for every queue, whatever another has reported.
pub fn close() -> Result {
    let mut lines = std::mem::take(&mut *WATCHED.lock());
    lines.extend(LINES.drain());
    EVENTS.drain();
    let outcomes: Vec<_> = lines.iter().map(|line| line.queue.finish()).collect();
    Ok(outcomes.into_iter().collect::<std::result::Result<(), _>>()?)
}
