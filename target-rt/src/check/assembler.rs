//! Writes the few x86-64 instructions that the tests of marks are made of.

use iced_x86::{Instruction, Register};

const GS: u8 = 0x65;
const RCX: u8 = 1;
const RSP: u8 = 4;
const RSI: u8 = 6;
const RDI: u8 = 7;
/// The code may keep values in this many bytes below its stack pointer.
pub const RED_ZONE: i64 = 128;

pub const ALWAYS: &[u8] = &[0xe9];
pub const CALL: &[u8] = &[0xe8];
pub const IF_ZERO: &[u8] = &[0x0f, 0x84];
pub const IF_NOT_ZERO: &[u8] = &[0x0f, 0x85];

/// A memory operand.
#[derive(Clone, Copy)]
pub enum Place {
    At(u64),
    Sum { base: Option<u8>, index: Option<u8>, scale: u32, offset: i64 },
}

impl Place {
    pub fn of(instruction: &Instruction) -> Option<Self> {
        if instruction.is_ip_rel_memory_operand() {
            return Some(Self::At(instruction.ip_rel_memory_address()));
        }
        let number = |one: Register| (one != Register::None).then(|| one.number() as u8);
        let offset = instruction.memory_displacement64() as i64;
        (offset.unsigned_abs() < 1 << 30).then(|| Self::Sum {
            base: number(instruction.memory_base()),
            index: number(instruction.memory_index()),
            scale: instruction.memory_index_scale(),
            offset,
        })
    }

    pub fn plus(mut self, bytes: usize) -> Self {
        match &mut self {
            Self::At(address) => *address += bytes as u64,
            Self::Sum { offset, .. } => *offset += bytes as i64,
        }
        self
    }
}

pub struct Assembler {
    pub origin: u64,
    pub bytes: Vec<u8>,
}

impl Assembler {
    pub fn at(origin: u64) -> Self {
        Self { origin, bytes: Vec::new() }
    }

    pub fn here(&self) -> u64 {
        self.origin + self.bytes.len() as u64
    }

    pub fn put(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
    }

    pub fn align(&mut self, to: usize) {
        self.bytes.resize(self.bytes.len().next_multiple_of(to), 0x90);
    }

    /// Returns where the instruction ends, for [`Self::aim`].
    pub fn jump(&mut self, opcode: &[u8], target: u64) -> u64 {
        self.put(opcode);
        self.put(&[0; 4]);
        self.aim(self.here(), target);
        self.here()
    }

    pub fn aim(&mut self, end: u64, target: u64) {
        let at = (end - self.origin) as usize;
        self.bytes[at - 4..at].copy_from_slice(&(target.wrapping_sub(end) as u32).to_le_bytes());
    }

    /// Moves the stack pointer, and leaves the flags alone.
    pub fn move_stack(&mut self, offset: i64) {
        let place = Place::Sum { base: Some(RSP), index: None, scale: 1, offset };
        self.with_memory(8, &[0x8d], RSP, place, &[]);
    }

    /// Compares 1, 2, 4 or 8 marks with zero.
    pub fn test_marks(&mut self, place: Place, len: usize) {
        self.put(&[GS]);
        self.with_memory(len, &[if len == 1 { 0x80 } else { 0x83 }], 7, place, &[0]);
    }

    /// Jumps unless the marks are zero, and leaves the flags alone.
    pub fn test_marks_gently(&mut self, place: Place, len: usize, otherwise: u64) {
        self.move_stack(-RED_ZONE);
        self.put(&[0x50 + RCX, GS]);
        let opcode: &[u8] = match len {
            1 => &[0x0f, 0xb6],
            2 => &[0x0f, 0xb7],
            _ => &[0x8b],
        };
        self.with_memory(len.max(4), opcode, RCX, place, &[]);
        self.put(&[0xe3, 0]);
        let skipped = self.bytes.len();
        self.put(&[0x58 + RCX]);
        self.move_stack(RED_ZONE);
        self.jump(ALWAYS, otherwise);
        self.bytes[skipped - 1] = (self.bytes.len() - skipped) as u8;
        self.put(&[0x58 + RCX]);
        self.move_stack(RED_ZONE);
    }

    pub fn test_byte(&mut self, address: u64) {
        self.with_memory(1, &[0x80], 7, Place::At(address), &[0]);
    }

    /// Leaves this place's address in `r11`, which no call takes or keeps.
    pub fn sign(&mut self) {
        self.put(b"\x4c\x8d\x1d\0\0\0\0");
    }

    /// Tests 1, 2 or 4 marks for some bits.
    pub fn test_mark_bits(&mut self, place: Place, len: usize, bits: u8) {
        self.put(&[GS]);
        self.with_memory(len, &[if len == 1 { 0xf6 } else { 0xf7 }], 0, place, &[bits; 4][..len]);
    }

    pub fn clear_marks(&mut self, place: Place, len: usize) {
        self.put(&[GS]);
        let zeros = &[0; 4][..len.min(4)];
        self.with_memory(len, &[if len == 1 { 0xc6 } else { 0xc7 }], 0, place, zeros);
    }

    /// Calls a function that keeps all registers, with an address and a word as its arguments.
    pub fn call_with(&mut self, function_cell: u64, address: Place, word: u64) {
        self.move_stack(-RED_ZONE);
        self.put(&[0x50 + RDI, 0x50 + RSI]);
        self.with_memory(8, &[0x8d], RDI, address, &[]);
        self.put(&[0x48, 0xb8 + RSI]);
        self.put(&word.to_le_bytes());
        self.with_memory(4, &[0xff], 2, Place::At(function_cell), &[]);
        self.put(&[0x58 + RSI, 0x58 + RDI]);
        self.move_stack(RED_ZONE);
    }

    pub fn push_register(&mut self, register: Register) {
        let number = register.number() as u8;
        self.put(&[0x40 | number >> 3, 0x50 + (number & 7)]);
    }

    pub fn push(&mut self, place: Place) {
        self.with_memory(4, &[0xff], 6, place, &[]);
    }

    pub fn jump_through(&mut self, cell: u64) {
        self.with_memory(4, &[0xff], 4, Place::At(cell), &[]);
    }

    fn with_memory(&mut self, len: usize, opcode: &[u8], field: u8, place: Place, tail: &[u8]) {
        const NO_INDEX: u8 = 4;
        const NO_BASE: u8 = 5;
        let rex = 0x40 | u8::from(len == 8) << 3;
        self.bytes.extend((len == 2).then_some(0x66));
        match place {
            Place::At(address) => {
                self.put(&[rex]);
                self.put(opcode);
                self.jump(&[field << 3 | 5], address - tail.len() as u64);
            }
            Place::Sum { base, index, scale, offset } => {
                let (mode, offset_len) = match base {
                    None => (0, 4),
                    Some(_) if i8::try_from(offset).is_ok() => (0x40, 1),
                    Some(_) => (0x80, 4),
                };
                let (base, index) = (base.unwrap_or(NO_BASE), index.unwrap_or(NO_INDEX));
                self.put(&[rex | (index >> 3) << 1 | base >> 3]);
                self.put(opcode);
                let sum = (scale.ilog2() as u8) << 6 | (index & 7) << 3 | base & 7;
                self.put(&[mode | field << 3 | 4, sum]);
                self.put(&offset.to_le_bytes()[..offset_len]);
            }
        }
        self.put(tail);
    }
}

#[cfg(test)]
mod tests {
    use iced_x86::{Decoder, DecoderOptions, Mnemonic};

    use super::*;

    #[test]
    fn a_test_has_the_operand_of_the_access() {
        let decode =
            |bytes: &[u8], at| Decoder::with_ip(64, bytes, at, DecoderOptions::NONE).decode();
        let operand = |one: Instruction| {
            let scale = (one.memory_index() != Register::None).then(|| one.memory_index_scale());
            (one.memory_base(), one.memory_index(), scale, one.memory_displacement64())
        };
        // Every form of `mov rax, [...]`.
        let forms = (0x48..0x4c).flat_map(|rex| (0..0xc0).map(move |mode| (rex, mode)));
        for ((rex, mode), sum) in
            forms.flat_map(|form| (0..=255).step_by(7).map(move |s| (form, s)))
        {
            let access = decode(&[rex, 0x8b, mode, sum, 0x90, 1, 0, 0], 1 << 20);
            let len = 1 << (sum % 4);
            let mut code = Assembler::at(2 << 20);
            code.test_marks(Place::of(&access).unwrap(), len);
            let test = decode(&code.bytes, code.origin);
            assert_eq!((test.mnemonic(), test.len()), (Mnemonic::Cmp, code.bytes.len()));
            assert_eq!((test.segment_prefix(), test.memory_size().size()), (Register::GS, len));
            assert_eq!(operand(test), operand(access));
        }
    }
}
