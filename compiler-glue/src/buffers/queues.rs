//! Queues and events.

use std::ffi::{c_int, c_void};

use ferry_host_rt::direct::{Event, Queue};

use super::devices::device;
use super::status::{Kind, Out, Status, give, given};
use crate::handles::Handle;

pub static QUEUES: Kind<Queue> = Kind::new("queue", Status::InvalidQueue);
static EVENTS: Kind<Event> = Kind::new("event", Status::InvalidEvent);

type Function = unsafe extern "C" fn(*mut c_void);

entry_points! {
    "ferry_api_ferry_queue_create" fn queue_create(owner: Handle, out: Out<Handle>) {
        give(out, || Ok(QUEUES.add(Queue::new(device(owner)?)?)))
    }

    "ferry_api_ferry_queue_release" fn queue_release(queue: Handle) {
        QUEUES.release(queue)
    }

    "ferry_api_ferry_queue_finish" fn queue_finish(queue: Handle) {
        Ok(QUEUES.get(queue)?.finish()?)
    }

    "ferry_api_ferry_queue_follow" fn queue_follow(queue: Handle, event: Handle) {
        Ok(QUEUES.get(queue)?.wait_for(&*EVENTS.get(event)?)?)
    }

    "ferry_api_ferry_queue_call"
    fn queue_call(queue: Handle, function: Option<Function>, data: usize) {
        let (queue, function) = (QUEUES.get(queue)?, given(function, "the function")?);
        // SAFETY: the function takes this pointer, on any thread.
        Ok(queue.call(move || unsafe { function(data as *mut c_void) })?)
    }

    "ferry_api_ferry_event_record" fn event_record(queue: Handle, timed: c_int, out: Out<Handle>) {
        let (queue, record) = (QUEUES.get(queue)?, [Queue::event, Queue::timed_event]);
        give(out, || Ok(EVENTS.add(record[usize::from(timed != 0)](&queue)?)))
    }

    "ferry_api_ferry_event_release" fn event_release(event: Handle) {
        EVENTS.release(event)
    }

    "ferry_api_ferry_event_wait" fn event_wait(event: Handle) {
        Ok(EVENTS.get(event)?.wait()?)
    }

    "ferry_api_ferry_event_query" fn event_query(event: Handle, out: Out<c_int>) {
        give(out, || Ok(EVENTS.get(event)?.has_happened()?.into()))
    }

    "ferry_api_ferry_event_time" fn event_time(event: Handle, out: Out<u64>) {
        give(out, || Ok(EVENTS.get(event)?.nanos()?))
    }
}
