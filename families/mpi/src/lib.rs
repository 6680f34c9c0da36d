//! The MPI family. Sends and receives are polled, so one that blocks holds up no other call.

mod library;

use std::ffi::c_int;
use std::time::{Duration, Instant};

use ferry_abi::emissary::{MPI, READS, SPARSE, WRITES};
use ferry_handler::{Answer, Argument, Call, Result, family};
use library::*;

const SEND: u32 = 1;
const RECV: u32 = 2;
const ALLREDUCE: u32 = 3;
const REDUCE: u32 = 4;
const BCAST: u32 = 5;
const BARRIER: u32 = 6;

/// How long a call waits for the main thread to serve it, where no other may.
const PATIENCE: Duration = Duration::from_secs(1);

family!(MPI, serve);

fn serve(call: &Call) -> Result<Answer> {
    if ask(|flag| MPI_Initialized(flag)) == 0 || ask(|flag| MPI_Finalized(flag)) != 0 {
        return Err("MPI is not running; call MPI_Init on the host first".into());
    }
    if is_allowed_here() {
        return start(call);
    }
    let (since, mut started) = (Instant::now(), None);
    Ok(Answer::Later(Box::new(move |call| {
        if started.is_none() && is_allowed_here() {
            started = Some(start(call)?);
        }
        match &mut started {
            Some(Answer::Now(result)) => Ok(Some(*result)),
            Some(Answer::Later(poll)) => poll(call),
            None if since.elapsed() < PATIENCE => Ok(None),
            None => Err("it is served on a thread other than the one that started MPI; call \
                         MPI_Init_thread with MPI_THREAD_SERIALIZED or more"
                .into()),
        }
    })))
}

fn level() -> c_int {
    ask(|level| MPI_Query_thread(level))
}

fn is_allowed_here() -> bool {
    level() >= THREAD_SERIALIZED || ask(|flag| MPI_Is_thread_main(flag)) != 0
}

fn start(call: &Call) -> Result<Answer> {
    match call.function {
        SEND | RECV => transfer(call),
        ALLREDUCE | REDUCE => reduce(call),
        BCAST => {
            let [data, count, datatype, root, comm] =
                call.take(0, "buffer, count, datatype, root, comm")?;
            let (items, comm) = (Items::new(count, datatype)?, handle(comm, "communicator")?);
            let access = if is_root(root, comm)? { READS } else { items.filled() };
            let data = items.borrow(call, data, access)?;
            // SAFETY: the buffer holds the items until the call ends.
            collective(move || unsafe {
                MPI_Bcast(data, items.count, items.datatype, root.int(), comm)
            })
        }
        BARRIER => {
            let comm = handle(call.take::<1>(0, "comm")?[0], "communicator")?;
            // SAFETY: it takes only the handle.
            collective(move || unsafe { MPI_Barrier(comm) })
        }
        _ => Err("the family has no such function".into()),
    }
}

fn transfer(call: &Call) -> Result<Answer> {
    let is_send = call.function == SEND;
    let (arguments, status) = if is_send || call.arguments.len() == 6 {
        (call.take(0, "buffer, count, datatype, rank, tag, comm")?, ABI.status_ignore)
    } else {
        let [rest @ .., status] =
            call.take::<7>(0, "buffer, count, datatype, rank, tag, comm, status")?;
        (rest, status.word())
    };
    let [data, count, datatype, peer, tag, comm] = arguments;
    let (mut items, comm) = (Items::new(count, datatype)?, handle(comm, "communicator")?);
    if peer.int() == ABI.proc_null {
        (items.count, items.len) = (0, 0);
    }
    // A message can be shorter than its buffer.
    let data = items.borrow(call, data, if is_send { READS } else { READS | items.filled() })?;
    let status = match status == ABI.status_ignore {
        true => status as Buffer,
        false => call.borrow(status, ABI.status_len, WRITES)? as Buffer,
    };
    let (begin, mut request) = (if is_send { MPI_Isend as Begin } else { MPI_Irecv }, 0);
    // SAFETY: the buffers last until the call ends, which is after the request has.
    let code = unsafe {
        begin(data, items.count, items.datatype, peer.int(), tag.int(), comm, &mut request)
    };
    if code != 0 {
        return Ok(Answer::Now(code as u64));
    }
    Ok(Answer::Later(Box::new(move |_| {
        let mut is_done = 0;
        // SAFETY: as above.
        let code =
            is_allowed_here().then(|| unsafe { MPI_Test(&mut request, &mut is_done, status) });
        Ok(code.filter(|code| *code != 0 || is_done != 0).map(|code| code as u64))
    })))
}

type Begin =
    unsafe extern "C" fn(Buffer, c_int, Handle, c_int, c_int, Handle, &mut Handle) -> c_int;

fn reduce(call: &Call) -> Result<Answer> {
    let ([from, to, count, datatype, op], root, comm) = if call.function == REDUCE {
        let [rest @ .., root, comm] =
            call.take::<7>(0, "sendbuf, recvbuf, count, datatype, op, root, comm")?;
        (rest, Some(root), comm)
    } else {
        let [rest @ .., comm] = call.take::<6>(0, "sendbuf, recvbuf, count, datatype, op, comm")?;
        (rest, None, comm)
    };
    let items = Items::new(count, datatype)?;
    let (op, comm) = (handle(op, "operation")?, handle(comm, "communicator")?);
    let (from, also) = match from.word() == ABI.in_place {
        true => (ABI.in_place as Buffer, READS),
        false => (items.borrow(call, from, READS)?, 0),
    };
    let receives = root.map_or(Ok(true), |root| is_root(root, comm))?;
    let to = if receives { items.borrow(call, to, items.filled() | also)? } else { 0 };
    // SAFETY: the buffers hold the items until the call ends.
    collective(move || unsafe {
        match root {
            Some(root) => MPI_Reduce(from, to, items.count, items.datatype, op, root.int(), comm),
            None => MPI_Allreduce(from, to, items.count, items.datatype, op, comm),
        }
    })
}

fn is_root(root: Argument, comm: Handle) -> Result<bool> {
    // SAFETY: both only write their answer.
    unsafe {
        match ask(|flag| MPI_Comm_test_inter(comm, flag)) {
            0 => Ok(ask(|rank| MPI_Comm_rank(comm, rank)) == root.int()),
            _ => Err("a rooted collective on an intercommunicator is not supported".into()),
        }
    }
}

/// The nonblocking form would not match the call of a rank that makes it on its host. So it blocks,
/// on a thread of its own if MPI allows other calls meanwhile.
fn collective(work: impl FnOnce() -> c_int + Send + 'static) -> Result<Answer> {
    if level() < THREAD_MULTIPLE {
        return Ok(Answer::Now(work() as u64));
    }
    let (sender, result) = std::sync::mpsc::channel();
    let spawned = std::thread::Builder::new()
        .name("ferry-mpi".into())
        .spawn(move || sender.send(work() as u64));
    spawned.map_err(|error| format!("cannot start a thread: {error}"))?;
    Ok(Answer::Later(Box::new(move |_| Ok(result.try_recv().ok()))))
}

/// Some items of a datatype, and the bytes that they span from their buffer's address.
#[derive(Clone, Copy)]
struct Items {
    count: c_int,
    datatype: Handle,
    start: i64,
    len: usize,
    has_gaps: bool,
}

impl Items {
    fn new(count: Argument, datatype: Argument) -> Result<Self> {
        let (count, datatype) = (count.int(), handle(datatype, "datatype")?);
        let (mut first, mut ignored) = (0, 0);
        // SAFETY: these only write their answers.
        let [size, step, width] = unsafe {
            [
                ask(|size| MPI_Type_size_x(datatype, size)),
                ask(|step| MPI_Type_get_extent(datatype, &mut ignored, step)),
                ask(|width| MPI_Type_get_true_extent(datatype, &mut first, width)),
            ]
        };
        let last = i128::from(step) * i128::from((count - count.signum()).max(0));
        let len = if count == 0 { 0 } else { last.abs() + i128::from(width) };
        let len = i64::try_from(len).ok().filter(|_| count >= 0);
        let len = len.ok_or_else(|| format!("its count is {count}"))?;
        let has_gaps = size.saturating_mul(count.into()) < len;
        Ok(Self {
            count,
            datatype,
            start: first.wrapping_add(last.min(0) as i64),
            len: len as usize,
            has_gaps,
        })
    }

    /// The access of a call that writes all the items.
    fn filled(&self) -> u32 {
        if self.has_gaps { SPARSE } else { WRITES }
    }

    fn borrow(&self, call: &Call, buffer: Argument, access: u32) -> Result<Buffer> {
        let here = call.borrow(buffer.word().wrapping_add_signed(self.start), self.len, access)?;
        Ok((here as Buffer).wrapping_sub(self.start as usize))
    }
}
