//! What the instruction that a signal has interrupted is about to do.

use std::ffi::c_int;
use std::ops::Range;

use ferry_target_rt::check::access::{Access, CODE_BYTES, Purpose};
use iced_x86::{Decoder, DecoderOptions, Instruction, InstructionInfoFactory, OpKind};
use libc::{REG_RIP, greg_t};

use super::State;
use super::host::HostAccess;
use super::pages::PAGE;
use super::signals::readable;
use super::tripwires;

pub struct Registers<'a>(pub &'a mut [greg_t; 23]);

impl Registers<'_> {
    pub fn get(&self, register: c_int) -> usize {
        self.0[register as usize] as usize
    }

    /// Zeros stand for what cannot be read.
    fn code(&self) -> [u8; CODE_BYTES] {
        let (start, mut copy) = (self.get(REG_RIP), [0; CODE_BYTES]);
        let to_page_end = || readable(start, PAGE - start % PAGE);
        let code = readable(start, CODE_BYTES).or_else(to_page_end).unwrap_or_default();
        copy.iter_mut().zip(code).for_each(|(copy, byte)| *copy = *byte);
        tripwires::hide(start, &mut copy);
        copy
    }

    pub fn instruction(&self) -> Instruction {
        Decoder::with_ip(64, &self.code(), self.get(REG_RIP) as u64, DecoderOptions::NONE).decode()
    }

    /// Judges an instruction that is about to run, if it touches these addresses.
    pub fn judge(
        &self,
        state: &mut State,
        instruction: &Instruction,
        within: &Range<usize>,
        follows_a_gap: bool,
    ) {
        let mut factory = state.factory.take().unwrap_or_else(InstructionInfoFactory::new);
        for access in self.accesses(instruction, &mut factory).into_iter().flatten() {
            if access.range.start < within.end && within.start < access.range.end {
                state.open(access.range.clone());
                let is_string = instruction.is_string_instruction();
                let mut purpose = || {
                    if is_string { Purpose::Copy } else { Purpose::of(&self.code(), &mut factory) }
                };
                state.judge_host(&HostAccess { follows_a_gap, ..access }, &mut purpose);
            }
        }
        state.factory = Some(factory);
    }

    fn accesses(
        &self,
        instruction: &Instruction,
        factory: &mut InstructionInfoFactory,
    ) -> [Option<HostAccess>; 2] {
        let access = |start: usize, len: usize, reads, writes| {
            Some(HostAccess {
                range: start..start.checked_add(len)?,
                reads,
                writes,
                code: self.get(REG_RIP),
                follows_a_gap: false,
            })
        };
        if instruction.is_string_instruction() {
            let count =
                if instruction.has_rep_prefix() { self.get(libc::REG_RCX).min(PAGE) } else { 1 };
            let len = count * instruction.memory_size().size();
            let stores = instruction.op0_kind() == OpKind::MemoryESRDI;
            let loads = stores && instruction.op1_kind() == OpKind::MemorySegRSI;
            return [(libc::REG_RSI, loads, true), (libc::REG_RDI, stores, false)].map(
                |(register, is_used, reads)| {
                    access(self.get(register), len, reads, !reads).filter(|_| is_used)
                },
            );
        }
        let explicit =
            Access::of(instruction, factory).and_then(|Access { operand, len, reads, writes }| {
                let value = |register: iced_x86::Register, _, _| {
                    use libc::*;
                    const ORDER: [c_int; 16] = [
                        REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                        REG_R8, REG_R9, REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
                    ];
                    Some(if register.is_gpr64() {
                        self.get(ORDER[register.number()]) as u64
                    } else {
                        0
                    })
                };
                access(instruction.virtual_address(operand, 0, value)? as usize, len, reads, writes)
            });
        [explicit, None]
    }
}
