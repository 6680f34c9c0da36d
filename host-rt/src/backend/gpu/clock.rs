//! A GPU's clock. Drivers tell only the time between two events, in milliseconds of 24 bits, so
//! each time is measured from a recent anchor.

use std::sync::Arc;

use parking_lot::Mutex;

use super::calls::EVENT_TIMED;
use super::failure::Failure;
use super::objects::{Context, Event, RawStream};
use crate::backend::Timestamps;

/// Up to this age, an anchor gives times to within 0.1 µs.
const FRESH_NANOS: u64 = 1_000_000_000;

pub struct Anchor {
    event: Event,
    pub time: Timestamps,
}

impl Anchor {
    /// `event` was recorded after this anchor, and has been reached.
    pub fn time_of(&self, event: &Event) -> Result<u64, Failure> {
        Ok(self.time.device + event.nanos_since(&self.event)?)
    }
}

/// It has a stream of its own, so that an anchor waits for no work.
#[derive(Default)]
pub struct Clock(Mutex<Option<(RawStream, Arc<Anchor>)>>);

impl Clock {
    /// A recent anchor, or with `now` a new one.
    pub fn anchor(&self, context: Context, now: bool) -> Result<Arc<Anchor>, Failure> {
        let mut state = self.0.lock();
        let Some((stream, last)) = &mut *state else {
            let stream = RawStream::new(context)?;
            let first = Arc::new(measure(&stream)?);
            return Ok(state.insert((stream, first)).1.clone());
        };
        if now || Timestamps::of_host().host - last.time.host > FRESH_NANOS {
            let mut next = measure(stream)?;
            next.time.device = last.time_of(&next.event)?;
            *last = Arc::new(next);
        }
        Ok(last.clone())
    }
}

fn measure(stream: &RawStream) -> Result<Anchor, Failure> {
    let event = Event::new(stream.context, EVENT_TIMED)?;
    let before = Timestamps::of_host().host;
    event.record(stream)?;
    event.synchronize()?;
    let host = before.midpoint(Timestamps::of_host().host);
    Ok(Anchor { event, time: Timestamps { device: host, host } })
}
