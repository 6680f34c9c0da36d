//! What an instruction does with memory, and whether it needs all the bytes that it loads.
//!
//! Compilers load more than the source asks for: a struct with its padding, or a vector of which
//! they keep every other lane. The instructions that follow a load tell such cases.

use std::io::Write;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};

/// How many instructions after a load are searched for its use.
const LOOKAHEAD: usize = 24;
/// Enough code for [`Purpose::of`].
pub const CODE_BYTES: usize = 15 * (LOOKAHEAD + 1);
pub const WIDEST: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub operand: u32,
    pub len: usize,
    pub reads: bool,
    pub writes: bool,
}

impl Access {
    /// The access through an explicit operand, unless it is masked or to thread-local storage.
    pub fn of(instruction: &Instruction, factory: &mut InstructionInfoFactory) -> Option<Self> {
        let is_memory = |operand: &u32| instruction.op_kind(*operand) == OpKind::Memory;
        let operand = (0..instruction.op_count()).find(is_memory)?;
        let (reads, writes) = match factory.info(instruction).op_access(operand) {
            OpAccess::Read | OpAccess::CondRead => (true, false),
            OpAccess::Write => (false, true),
            OpAccess::ReadWrite | OpAccess::ReadCondWrite => (true, true),
            _ => return None,
        };
        let len = instruction.memory_size().size();
        let is_plain = !matches!(instruction.segment_prefix(), Register::FS | Register::GS)
            && !instruction.memory_base().is_gpr32()
            && !instruction.memory_index().is_gpr32()
            && !is_masked(instruction);
        (is_plain && (1..=WIDEST).contains(&len)).then_some(Self { operand, len, reads, writes })
    }
}

/// Whether it gathers, scatters, or touches only the lanes that a mask chooses.
pub fn is_masked(instruction: &Instruction) -> bool {
    use Mnemonic::{Vmaskmovpd, Vmaskmovps, Vpmaskmovd, Vpmaskmovq};
    instruction.op_kinds().any(|kind| kind == OpKind::Memory)
        && (instruction.is_vsib()
            || instruction.op_mask() != Register::None
            || matches!(instruction.mnemonic(), Vmaskmovpd | Vmaskmovps | Vpmaskmovd | Vpmaskmovq))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Computes with it.
    Use,
    /// Stores it elsewhere.
    Copy,
    /// Keeps only some lanes of this size, or searches them for the end of a string.
    Pick(usize),
    /// Replaces some bits, as in a bit field, and stores it back.
    Insert,
}

impl Purpose {
    /// That of the load with which the code starts.
    pub fn of(code: &[u8], factory: &mut InstructionInfoFactory) -> Self {
        let mut decoder = Decoder::new(64, code, DecoderOptions::NONE);
        let load = decoder.decode();
        let is_wide = load.memory_size().size() > 8;
        let picking = |user: &Instruction| picked_lane(user).filter(|_| is_wide).map(Self::Pick);
        if load.op0_kind() == OpKind::Memory && changes_bits(&load) {
            return Self::Insert;
        }
        if !is_move(&load) {
            return picking(&load).unwrap_or(Self::Use);
        }
        let is_next = |next: &Instruction| next.flow_control() == FlowControl::Next;
        let mut following = decoder.iter().take(LOOKAHEAD).take_while(is_next);
        let mut holders = [load.op0_register().full_register(); 2];
        while let Some(user) = following.next() {
            let reads_it = factory.info(&user).used_registers().iter().any(|used| {
                holders.contains(&used.register().full_register())
                    && used.access() != OpAccess::Write
            });
            match user.op0_kind() {
                _ if !reads_it => {}
                OpKind::Register if is_move(&user) && user.op1_kind() == OpKind::Register => {
                    holders[1] = user.op0_register().full_register();
                }
                OpKind::Memory if is_move(&user) => return Self::Copy,
                _ if changes_bits(&user) && following.any(|next| stores_to(&next, &load)) => {
                    return Self::Insert;
                }
                _ => return picking(&user).unwrap_or(Self::Use),
            }
        }
        Self::Use
    }

    /// The first of the loaded bytes that are wrong, if the program needs any of those.
    pub fn first_needed(self, len: usize, is_wrong: impl Fn(usize) -> bool) -> Option<usize> {
        let lane = if let Self::Pick(lane) = self { lane } else { len };
        let mut lanes = (0..len).step_by(lane).map(|start| start..len.min(start + lane));
        lanes.all(|mut lane| lane.any(&is_wrong)).then(|| (0..len).find(|at| is_wrong(*at)))?
    }

    /// The same for bytes that hold nothing, as a struct's padding may.
    pub fn first_missing(self, len: usize, is_unset: impl Fn(usize) -> bool) -> Option<usize> {
        let element = match self {
            Self::Insert => return None,
            Self::Use if len > 8 => 4,
            _ => len,
        };
        (0..len).step_by(element).find(|start| (*start..len.min(start + element)).all(&is_unset))
    }
}

fn changes_bits(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::And | Mnemonic::Or)
        && instruction.try_immediate(1).is_ok()
}

fn stores_to(store: &Instruction, load: &Instruction) -> bool {
    let place =
        |one: &Instruction| (one.memory_base(), one.memory_index(), one.memory_displacement64());
    store.op0_kind() == OpKind::Memory && place(store) == place(load)
}

fn is_move(instruction: &Instruction) -> bool {
    is_named(instruction, &["mov"]) && picked_lane(instruction).is_none()
}

fn picked_lane(instruction: &Instruction) -> Option<usize> {
    const SHUFFLES: &[&str] = &[
        "shuf", "pshuf", "unpck", "punpck", "perm", "blend", "pblend", "palignr", "pack", "insert",
        "extract", "pextr", "psrldq", "pslldq", "movlhps", "movhlps", "movddup", "pmovqd",
        "pmovdw",
    ];
    const SEARCHES: &[&str] = &["pcmpeqb", "pminub", "pcmpistr", "ptestnmb", "pcmpb"];
    if is_named(instruction, SEARCHES) {
        return Some(1);
    }
    let element = instruction.memory_size().element_size();
    is_named(instruction, SHUFFLES).then_some(if element == 0 { 8 } else { element.min(8) })
}

/// Whether the name starts with one of these, with or without AVX's `v`. It allocates nothing.
fn is_named(instruction: &Instruction, starts: &[&str]) -> bool {
    let mut name = [0; 32];
    let _ = write!(&mut name[..], "{:?}", instruction.mnemonic());
    name.make_ascii_lowercase();
    let name = name.strip_prefix(b"v").unwrap_or(&name);
    starts.iter().any(|start| name.starts_with(start.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOAD_VECTOR: &[u8] = b"\x0f\x10\x07";

    fn purpose(instructions: &[&[u8]]) -> Purpose {
        Purpose::of(&instructions.concat(), &mut InstructionInfoFactory::new())
    }

    #[test]
    fn the_first_user_tells_the_purpose() {
        let (addps, store, unpcklpd) = (b"\x0f\x58\xc8", b"\x0f\x11\x06", b"\x66\x0f\x14\xc1");
        assert_eq!(purpose(&[LOAD_VECTOR, addps, unpcklpd]), Purpose::Use);
        assert_eq!(purpose(&[LOAD_VECTOR, store]), Purpose::Copy);
        assert_eq!(purpose(&[LOAD_VECTOR, unpcklpd]), Purpose::Pick(8));
        let (load, and, store_back) = (b"\x8b\x07", b"\x83\xe0\xf8", b"\x89\x07");
        assert_eq!(purpose(&[load, and, store_back]), Purpose::Insert);
        assert_eq!(purpose(&[load, and, b"\x89\x06"]), Purpose::Use);
    }

    #[test]
    fn lanes_that_may_be_dropped_are_not_needed() {
        let second_half = |at| at >= 8;
        assert_eq!(Purpose::Use.first_needed(16, second_half), Some(8));
        assert_eq!(Purpose::Pick(8).first_needed(16, second_half), None);
        assert_eq!(Purpose::Pick(8).first_needed(16, |at| at % 8 == 7), Some(7));
        assert_eq!(Purpose::Use.first_missing(16, second_half), Some(8));
        assert_eq!(Purpose::Copy.first_missing(16, second_half), None);
    }
}
