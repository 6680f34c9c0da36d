//! Copies an image's functions, with a test of the marks before each access.
//!
//! The copy keeps registers and stack as the original does. Each original starts with a jump to
//! its copy, so function pointers stay valid; jumps through tables are redirected as they run.

use std::ops::Range;

use ferry_abi::check::mark;
use iced_x86::{
    ConstantOffsets, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory,
    OpKind, Register, RflagsBits,
};

use super::access::{Access, is_masked};
use super::assembler::{ALWAYS, Assembler, CALL, IF_NOT_ZERO, IF_ZERO, Place, RED_ZONE};
use super::contents::Contents;
use super::judge::{self, Site};

/// The most that a byte of code grows to, on the usual path and again off it.
pub const GROWTH: u64 = 64;
pub const JUMP_LEN: u64 = 5;
const STATUS_FLAGS: u32 = RflagsBits::OF
    | RflagsBits::SF
    | RflagsBits::ZF
    | RflagsBits::AF
    | RflagsBits::CF
    | RflagsBits::PF;
/// `push rbp` and `mov rbp, rsp`.
const FRAME_SETUP: &[u8] = b"\x55\x48\x89\xe5";

/// Where each instruction of the original has gone. [`redirect`] reads it.
#[repr(C)]
pub struct Moves {
    text: u64,
    len: u64,
    /// For each byte, an offset from `origin`, or zero.
    table: *const u32,
    origin: u64,
}

pub struct Rewriter {
    pub usual: Assembler,
    /// What runs when a mark is not zero. It starts with the cells below.
    pub unusual: Assembler,
    /// The copy's and the original's address of each instruction, in order.
    pub sources: Vec<(u64, u64)>,
    pub has_masks: bool,
    /// The functions that keep a frame pointer, in order.
    pub framed: Vec<Range<u64>>,
    /// A byte that sends calls to the originals while it is not zero.
    switch: u64,
    /// From the first to the last. Libraries are called through code outside that.
    functions: Range<u64>,
    text: Range<u64>,
    variables: Range<u64>,
    table: &'static mut [u32],
    /// The end of each jump and call, with the original's target.
    branches: Vec<(u64, u64)>,
    factory: InstructionInfoFactory,
}

/// Words that the copy jumps through, since the library may be more than 2 GiB away.
enum Cell {
    Judge,
    Redirect,
    Moves,
}

impl Rewriter {
    /// `room` is within 2 GiB of the image. The copy is never freed, since exit handlers can
    /// outlive an image's unloading.
    pub fn new(contents: &Contents, variables: Range<u64>, room: Range<u64>, switch: u64) -> Self {
        let (text, all) = (contents.text.clone(), &contents.functions);
        let functions = all.first().map_or(0, |one| one.start)..all.last().map_or(0, |one| one.end);
        let table = vec![0; (text.end - text.start) as usize].leak();
        let (len, origin) = (table.len() as u64, room.start);
        let moves =
            Box::leak(Box::new(Moves { text: text.start, len, table: table.as_ptr(), origin }));
        let mut unusual = Assembler::at(room.start.midpoint(room.end));
        for word in [judge::enter as *const (), redirect as *const (), (&raw const *moves).cast()] {
            unusual.put(&word.addr().to_le_bytes());
        }
        let mut usual = Assembler::at(origin);
        // No copy has the offset zero.
        usual.put(&[0xcc]);
        let (sources, branches, factory) = (Vec::new(), Vec::new(), InstructionInfoFactory::new());
        Self {
            usual,
            unusual,
            sources,
            has_masks: false,
            framed: Vec::new(),
            switch,
            functions,
            text,
            variables,
            table,
            branches,
            factory,
        }
    }

    fn cell(&self, cell: Cell) -> u64 {
        self.unusual.origin + 8 * cell as u64
    }

    fn copy_of(&self, address: u64) -> Option<u64> {
        let offset = *self.table.get(address.wrapping_sub(self.text.start) as usize)?;
        (offset != 0).then_some(self.usual.origin + u64::from(offset))
    }

    /// Returns where the original should jump to. Leaves out one that has data among its code.
    pub fn add_function(&mut self, address: u64, code: &[u8]) -> Option<u64> {
        let mut decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
        let (mut instructions, mut offsets) = (Vec::new(), Vec::new());
        while decoder.can_decode() {
            let instruction = decoder.decode();
            if instruction.is_invalid() {
                return None;
            }
            offsets.push(decoder.get_constant_offsets(&instruction));
            instructions.push(instruction);
        }
        let has_frame = code.windows(4).take(5).any(|start| start == FRAME_SETUP);
        self.framed.extend(has_frame.then(|| address..address + code.len() as u64));
        let bytes = |one: &Instruction| &code[(one.ip() - address) as usize..][..one.len()];
        let entry = self.usual.here();
        // Without tests, the original goes on after the instructions that the jump has replaced.
        let replaced = instructions.iter().take_while(|one| one.ip() < address + JUMP_LEN);
        let rest = replaced.clone().last()?.next_ip();
        if !instructions.iter().any(|one| (address + 1..rest).contains(&one.near_branch_target())) {
            self.usual.test_byte(self.switch);
            self.add_branch(IF_ZERO, address);
            for (one, offsets) in replaced.zip(&offsets) {
                self.sources.push((self.usual.here(), one.ip()));
                self.add_instruction(one, bytes(one), *offsets);
            }
            self.usual.jump(ALWAYS, rest);
        }
        self.usual.align(16);
        for ((one, offsets), flags) in
            instructions.iter().zip(offsets).zip(live_flags(&instructions))
        {
            let offset = self.usual.here() - self.usual.origin;
            self.table[(one.ip() - self.text.start) as usize] = offset as u32;
            self.sources.push((self.usual.here(), one.ip()));
            self.has_masks |= is_masked(one);
            if let Some(place) = Place::of(one).filter(|_| self.may_reach_marks(one, has_frame))
                && let Some(access) = Access::of(one, &mut self.factory)
            {
                self.add_test(one.ip(), place, access, flags != 0);
            }
            self.add_instruction(one, bytes(one), offsets);
        }
        self.add_branch(ALWAYS, address + code.len() as u64);
        Some(entry)
    }

    /// Aims the jumps and calls, once all functions are there.
    pub fn link(&mut self) {
        for (end, target) in std::mem::take(&mut self.branches) {
            self.usual.aim(end, self.copy_of(target).unwrap_or(target));
        }
    }

    fn may_reach_marks(&self, instruction: &Instruction, has_frame: bool) -> bool {
        match instruction.memory_base() {
            Register::RSP => false,
            Register::RBP => !has_frame,
            Register::RIP => self.variables.contains(&instruction.ip_rel_memory_address()),
            _ => true,
        }
    }

    fn add_test(&mut self, code: u64, place: Place, access: Access, keeps_flags: bool) {
        let clears = !access.reads && !keeps_flags;
        let detour = {
            self.unusual.align(8);
            self.unusual.here()
        };
        for (offset, len) in pieces(access.len, 8) {
            if keeps_flags {
                self.usual.test_marks_gently(place.plus(offset), len, detour);
            } else {
                self.usual.test_marks(place.plus(offset), len);
                self.usual.jump(IF_NOT_ZERO, detour);
            }
        }
        let resume = self.usual.here();
        // The first write to each byte of an output comes here, so it must be quick.
        let mut refusals = Vec::new();
        if clears {
            for (offset, len) in pieces(access.len, 4) {
                self.unusual.test_mark_bits(place.plus(offset), len, mark::FORBIDDEN);
                refusals.push(self.unusual.jump(IF_NOT_ZERO, detour));
            }
            for (offset, len) in pieces(access.len, 8) {
                self.unusual.clear_marks(place.plus(offset), len);
            }
            self.unusual.jump(ALWAYS, resume);
            self.unusual.align(8);
        }
        let call = self.unusual.here();
        refusals.into_iter().for_each(|end| self.unusual.aim(end, call));
        let site = Box::leak(Box::new(Site::new(code, access, call, resume)));
        self.unusual.call_with(self.cell(Cell::Judge), place, std::ptr::from_mut(site) as u64);
        self.unusual.jump(ALWAYS, resume);
    }

    fn add_branch(&mut self, opcode: &[u8], target: u64) {
        self.branches.push((self.usual.jump(opcode, target), target));
    }

    fn add_instruction(&mut self, one: &Instruction, bytes: &[u8], offsets: ConstantOffsets) {
        let target = one.near_branch_target();
        let is_in_table = one.is_jmp_near_indirect()
            && !matches!(one.memory_base(), Register::RIP | Register::RSP);
        if one.is_call_near() {
            self.add_branch(CALL, target);
        } else if one.is_jmp_short_or_near() {
            // A tail call of `memcpy` has no return address to tell its line.
            if !self.functions.contains(&target) {
                self.usual.sign();
            }
            self.add_branch(ALWAYS, target);
        } else if one.is_jcc_short_or_near() {
            // The decoder numbers the conditions from one, in the processor's order.
            self.add_branch(&[0x0f, 0x7f + one.condition_code() as u8], target);
        } else if one.is_jcx_short() || one.is_loop() || one.is_loopcc() {
            // These have no long form, so they hop to a jump that is skipped otherwise.
            self.usual.put(&bytes[..bytes.len() - 1]);
            self.usual.put(&[2, 0xeb, 5]);
            self.add_branch(ALWAYS, target);
        } else if let Some(place) = Place::of(one).filter(|_| is_in_table) {
            self.usual.move_stack(-RED_ZONE);
            match one.op0_kind() {
                OpKind::Register => self.usual.push_register(one.op0_register()),
                _ => self.usual.push(place),
            }
            self.usual.push(Place::At(self.cell(Cell::Moves)));
            self.usual.jump_through(self.cell(Cell::Redirect));
        } else {
            let offset_end = self.usual.here() + offsets.displacement_offset() as u64 + 4;
            self.usual.put(bytes);
            if one.is_ip_rel_memory_operand() {
                let tail = self.usual.here() - offset_end;
                self.usual.aim(offset_end, one.ip_rel_memory_address() - tail);
            }
        }
    }
}

/// Cuts a length into powers of two, each with its offset.
fn pieces(len: usize, largest: usize) -> impl Iterator<Item = (usize, usize)> {
    let piece = move |at: usize| (at < len).then(|| (at, largest.min(1 << (len - at).ilog2())));
    std::iter::successors(piece(0), move |(at, len)| piece(at + len))
}

/// For each instruction of a function, the flags that it or a later one may read.
fn live_flags(instructions: &[Instruction]) -> Vec<u32> {
    let mut live = vec![0; instructions.len() + 1];
    loop {
        let mut has_changed = false;
        for (index, one) in instructions.iter().enumerate().rev() {
            let at_target = || {
                let found =
                    instructions.binary_search_by_key(&one.near_branch_target(), Instruction::ip);
                found.map_or(0, |target| live[target])
            };
            let after = match one.flow_control() {
                FlowControl::Next => live[index + 1],
                FlowControl::ConditionalBranch => live[index + 1] | at_target(),
                FlowControl::UnconditionalBranch => at_target(),
                FlowControl::IndirectBranch => STATUS_FLAGS,
                _ => 0,
            };
            let before = (one.rflags_read() | after & !one.rflags_modified()) & STATUS_FLAGS;
            has_changed |= std::mem::replace(&mut live[index], before) != before;
        }
        if !has_changed {
            return live;
        }
    }
}

/// Goes on at the copy of an address. The stack holds the [`Moves`], the address and the red zone.
#[unsafe(naked)]
unsafe extern "C" fn redirect() {
    std::arch::naked_asm!(
        "pushfq",
        "push rax",
        "push rcx",
        "mov rcx, [rsp + 24]",
        "mov rax, [rsp + 32]",
        "sub rax, [rcx]",
        "cmp rax, [rcx + 8]",
        "jae 2f",
        "shl rax, 2",
        "add rax, [rcx + 16]",
        "mov eax, [rax]",
        "test eax, eax",
        "jz 2f",
        "add rax, [rcx + 24]",
        "mov [rsp + 32], rax",
        "2:",
        "pop rcx",
        "pop rax",
        "popfq",
        "lea rsp, [rsp + 8]",
        "ret {red_zone}",
        red_zone = const RED_ZONE,
    )
}
