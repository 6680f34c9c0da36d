//! One call from its start to its result, and what its handler can do meanwhile.

use std::ffi::c_void;

use ferry_abi::emissary::{ArgBuf, Continuation, MAXVARGS, READS, REFUSED, SPARSE, WRITES};

use super::families::{self, Family};
use super::reach::Reach;
use crate::backend::Direction;
use crate::calls::message::Message;

#[derive(Default)]
pub struct Call {
    pub message: Message,
    pub result: u64,
    buffer: Vec<u8>,
    loans: Vec<Loan>,
    refusal: Option<String>,
    /// What goes on with a call that has been put off, and the address of its state.
    later: Option<(Continuation, usize)>,
}

/// The host's copy of a device buffer.
struct Loan {
    address: u64,
    len: usize,
    words: Vec<u128>,
    writes: bool,
    /// The bytes as they came, if only those that change may go back.
    before: Option<Vec<u8>>,
}

impl Loan {
    fn bytes(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.len]
    }

    fn give_back(mut self, reach: &mut Reach<'_, '_>) -> Result<(), String> {
        let (address, before) = (self.address, self.before.take());
        let bytes = self.bytes();
        let Some(before) = before else { return reach.copy(address, bytes, Direction::Upload) };
        let mut end = 0;
        while let Some(start) = (end..bytes.len()).find(|at| bytes[*at] != before[*at]) {
            end = (start..bytes.len()).find(|at| bytes[*at] == before[*at]).unwrap_or(bytes.len());
            reach.copy(address + start as u64, &mut bytes[start..end], Direction::Upload)?;
        }
        Ok(())
    }
}

impl Call {
    pub fn is_waiting(&self) -> bool {
        self.later.is_some()
    }

    pub fn start(&mut self, decoded: Result<(), String>, reach: Reach<'_, '_>) {
        match decoded.and_then(|()| families::find(self.message.family)) {
            Ok(Family::Registered(handler, lock)) => {
                let _alone = lock.lock();
                let mut words = [0; MAXVARGS];
                words
                    .iter_mut()
                    .zip(self.message.values())
                    .for_each(|(to, value)| *to = value.host_word());
                let view = self.message.write_buffer(&mut self.buffer);
                let data = self.buffer.as_mut_ptr().cast();
                // SAFETY: whoever registered the handler promised that it takes these.
                self.take_turn(view, reach, |view| unsafe {
                    handler(data, view, words.as_mut_ptr())
                });
            }
            Ok(Family::Print) => self.end(families::print(&self.message), reach),
            Err(why) => self.end(Err(why), reach),
        }
    }

    pub fn resume(&mut self, reach: Reach<'_, '_>) {
        if let Some((continuation, state)) = self.later.take()
            && let Ok(Family::Registered(_, lock)) = families::find(self.message.family)
        {
            let _alone = lock.lock();
            let view = self.message.write_buffer(&mut self.buffer);
            // SAFETY: the handler gave the two together.
            self.take_turn(view, reach, |view| unsafe { continuation(view, state as *mut c_void) });
        }
    }

    fn take_turn(
        &mut self,
        view: ArgBuf,
        reach: Reach<'_, '_>,
        work: impl FnOnce(*mut ArgBuf) -> u64,
    ) {
        let mut turn = Turn { view, call: self, reach };
        let result = work((&raw mut turn).cast());
        let reach = turn.reach;
        match self.refusal.take() {
            Some(why) => self.end(Err(why), reach),
            None if self.is_waiting() => {}
            None => self.end(Ok(result), reach),
        }
    }

    fn end(&mut self, outcome: Result<u64, String>, mut reach: Reach<'_, '_>) {
        let mut written = self.loans.drain(..).filter(|loan| loan.writes);
        let outcome = outcome.and_then(|result| {
            written.try_for_each(|loan| loan.give_back(&mut reach)).map(|()| result)
        });
        self.later = None;
        self.result = outcome.unwrap_or_else(|why| {
            reach.refuse(&format!("{} was refused: {why}", families::name(&self.message)));
            REFUSED
        });
    }
}

/// A call while its handler or continuation runs.
#[repr(C)]
pub struct Turn<'a, 'b, 'c> {
    /// First, since its address is all that the handler has.
    view: ArgBuf,
    call: &'c mut Call,
    reach: Reach<'a, 'b>,
}

impl<'a> Turn<'a, '_, '_> {
    /// # Safety
    /// `view` is the argument of a handler or continuation that has not returned.
    pub unsafe fn from_raw(view: *mut ArgBuf) -> &'a mut Self {
        // SAFETY: the caller's promise.
        unsafe { &mut *view.cast() }
    }

    /// Gives the host a device buffer until the call ends. If there is none, it refuses the call.
    pub fn borrow(&mut self, address: u64, len: usize, access: u32) -> Option<*mut u8> {
        if len == 0 {
            return Some(std::ptr::dangling_mut::<u128>().cast());
        }
        let writes = access & (WRITES | SPARSE) != 0;
        let lent = self.reach.in_place(address, len, writes).transpose().unwrap_or_else(|| {
            let mut loan =
                Loan { address, len, words: vec![0; len.div_ceil(16)], writes, before: None };
            if access & (READS | SPARSE) != 0 {
                self.reach.copy(address, loan.bytes(), Direction::Download)?;
            }
            loan.before = (access & SPARSE != 0).then(|| loan.bytes().to_vec());
            let start = loan.words.as_mut_ptr().cast();
            self.call.loans.push(loan);
            Ok(start)
        });
        lent.map_err(|why| self.refuse(why)).ok()
    }

    /// Reports a mistake of the caller's. The call returns [`REFUSED`], and its launch fails.
    pub fn refuse(&mut self, why: String) {
        self.call.refusal.get_or_insert(why);
    }

    /// Lets other calls be served first. The continuation then gives the result, or defers again.
    pub fn defer(&mut self, continuation: Continuation, state: *mut c_void) {
        self.call.later = Some((continuation, state as usize));
    }
}
