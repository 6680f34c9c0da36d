//! Keeps memory and programs alive for the work that was queued on them.
//!
//! Each remembers the streams that it was given to, which costs an operation far less than a record
//! of its own. When it is dropped, it waits in a list until they have caught up.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::error::Result;
use super::queue::explain;
use crate::Device;
use crate::backend::{Mark, Stream};

#[derive(Default)]
pub struct Users(Mutex<SmallVec<[Arc<dyn Stream>; 2]>>);

impl Users {
    /// Call it after submitting, or the stream could be forgotten as idle in between.
    pub fn add(&self, stream: &Arc<dyn Stream>) {
        let mut streams = self.0.lock();
        if streams.iter().rev().any(|known| Arc::ptr_eq(known, stream)) {
            return;
        }
        if streams.len() >= 8 && streams.len() == streams.capacity() {
            streams.retain(|known| is_busy(known));
        }
        streams.push(stream.clone());
    }

    /// Returns when all that they were given has finished.
    pub fn wait(&self, device: &Device) -> Result {
        let streams = self.0.lock().clone();
        streams.iter().try_for_each(|stream| explain(device, stream.wait()))
    }
}

/// A stream that has failed does no more work.
fn is_busy(stream: &Arc<dyn Stream>) -> bool {
    stream.is_idle().is_ok_and(|idle| !idle)
}

pub struct InUse<T: Send + 'static> {
    value: Option<T>,
    pub users: Users,
}

impl<T: Send> InUse<T> {
    pub fn new(value: T) -> Self {
        Self { value: Some(value), users: Users::default() }
    }

    pub fn get(&self) -> &T {
        self.value.as_ref().expect("it is taken only when dropped")
    }
}

struct Leftover {
    marks: Vec<Arc<dyn Mark>>,
    _value: Box<dyn Send>,
}

static LEFTOVERS: Mutex<VecDeque<Leftover>> = Mutex::new(VecDeque::new());

impl<T: Send> Drop for InUse<T> {
    fn drop(&mut self) {
        let mut marks = Vec::new();
        for stream in self.users.0.get_mut().iter().filter(|stream| is_busy(stream)) {
            match stream.mark(false) {
                Ok(mark) => marks.push(mark),
                Err(_) => _ = stream.wait(),
            }
        }
        if !marks.is_empty() {
            LEFTOVERS.lock().push_back(Leftover { marks, _value: Box::new(self.value.take()) });
        }
    }
}

/// Frees leftovers whose work has finished. It passes over a few that have not, and no more.
pub fn sweep() {
    let mut patience = 2;
    while patience > 0 {
        let Some(oldest) = LEFTOVERS.lock().pop_front() else { return };
        if !oldest.marks.iter().all(|mark| mark.is_reached().unwrap_or(true)) {
            LEFTOVERS.lock().push_back(oldest);
            patience -= 1;
        }
    }
}

/// Waits for all leftovers and frees them. Tells whether there were any.
pub fn reclaim() -> bool {
    let all = std::mem::take(&mut *LEFTOVERS.lock());
    all.iter().flat_map(|one| &one.marks).for_each(|mark| _ = mark.wait());
    !all.is_empty()
}
