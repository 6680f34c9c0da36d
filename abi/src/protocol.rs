//! What a host asks of a CPU target, as a stream of words that any transport can carry.
//!
//! Addresses are the target's. Names are C strings in memory that both sides reach.

/// Changes with every change to the commands or to a transport's layout.
pub const VERSION: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command<'a> {
    /// Carries out `count` [`Move`](crate::transfer::Move)s.
    Copy { table: u64, count: u64 },
    /// Runs a kernel, and answers with its work in nanoseconds.
    Call(Call<'a>),
    /// The same for a grid kernel.
    Grid(GridCall<'a>),
    /// Opens a library that a later image needs.
    Preload { path: u64 },
    /// Loads an ELF image, and answers with its handle. `unused` has a bit for each of its
    /// libraries that can be left out.
    Load { bytes: u64, len: u64, unused: u64 },
    /// Runs the constructors of an image that calls the host.
    Construct { image: u64 },
    /// Moves the variables of an image that has just been loaded to `home`, in memory that both
    /// sides reach. Answers with their own address, or with zero if they stay where they are.
    Share { image: u64, home: u64 },
    /// Answers with 1 if the image's memory has gone, and with 0 if the loader keeps it.
    Unload { image: u64 },
    /// Answers with an address, or with zero. `scope` is an image's handle or a [`Table`].
    Find { scope: u64, name: u64 },
}

/// The name tables that modules of the Intel interface register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    Regions = 1,
    Functions,
    Variables,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call<'a> {
    /// The entry's image, or zero for a region that takes `args` as its flat table.
    pub image: u64,
    pub entry: u64,
    pub flags: CallFlags,
    pub trip_count: u64,
    pub teams: u32,
    pub threads: u32,
    pub args: &'a [u64],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GridCall<'a> {
    pub entry: u64,
    /// The kernel is too short to be worth waking other threads for.
    pub solo: bool,
    pub groups: [u32; 3],
    pub size: [u32; 3],
    pub shared_bytes: u32,
    pub args: &'a [u64],
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct CallFlags: u8 {
        const TEAMS = 1;
        /// The kernel is too short to be worth waking other threads for.
        const SOLO = 2;
    }
}

/// The answer of the last command in a stream that has one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reply {
    pub value: u64,
    /// A kernel ran on several threads because its code asked for them.
    pub needs_team: bool,
}

const COPY: u8 = 1;
const CALL: u8 = 2;
const PRELOAD: u8 = 3;
const LOAD: u8 = 4;
const UNLOAD: u8 = 5;
const FIND: u8 = 6;
const GRID: u8 = 7;
const CONSTRUCT: u8 = 8;
const SHARE: u8 = 9;

impl<'a> Command<'a> {
    /// Appends a header (opcode, flags and operand count) and the operands.
    pub fn encode(&self, words: &mut impl Extend<u64>) {
        let mut put = |opcode: u8, flags: u8, fixed: &[u64], rest: &[u64]| {
            let count = (fixed.len() + rest.len()) as u64;
            words.extend([u64::from(opcode) | u64::from(flags) << 8 | count << 32]);
            words.extend(fixed.iter().copied());
            words.extend(rest.iter().copied());
        };
        match *self {
            Self::Copy { table, count } => put(COPY, 0, &[table, count], &[]),
            Self::Call(call) => {
                let size = u64::from(call.teams) | u64::from(call.threads) << 32;
                let fixed = [call.image, call.entry, call.trip_count, size];
                put(CALL, call.flags.bits(), &fixed, call.args);
            }
            Self::Grid(GridCall { entry, solo, groups, size, shared_bytes, args }) => {
                let [x, y, z] = [0, 1, 2].map(|d| u64::from(groups[d]) | u64::from(size[d]) << 32);
                put(GRID, solo.into(), &[entry, x, y, z, shared_bytes.into()], args);
            }
            Self::Preload { path } => put(PRELOAD, 0, &[path], &[]),
            Self::Load { bytes, len, unused } => put(LOAD, 0, &[bytes, len, unused], &[]),
            Self::Construct { image } => put(CONSTRUCT, 0, &[image], &[]),
            Self::Share { image, home } => put(SHARE, 0, &[image, home], &[]),
            Self::Unload { image } => put(UNLOAD, 0, &[image], &[]),
            Self::Find { scope, name } => put(FIND, 0, &[scope, name], &[]),
        }
    }

    /// Splits the first command off a stream, unless it is malformed.
    pub fn decode(words: &'a [u64]) -> Option<(Self, &'a [u64])> {
        let (&header, rest) = words.split_first()?;
        let (operands, rest) = rest.split_at_checked((header >> 32) as usize)?;
        let command = match (header as u8, operands) {
            (COPY, &[table, count]) => Self::Copy { table, count },
            (CALL, &[image, entry, trip_count, size, ref args @ ..]) => Self::Call(Call {
                image,
                entry,
                flags: CallFlags::from_bits((header >> 8) as u8)?,
                trip_count,
                teams: size as u32,
                threads: (size >> 32) as u32,
                args,
            }),
            (GRID, &[entry, x, y, z, shared_bytes, ref args @ ..]) => Self::Grid(GridCall {
                entry,
                solo: (header >> 8) as u8 != 0,
                groups: [x, y, z].map(|both| both as u32),
                size: [x, y, z].map(|both| (both >> 32) as u32),
                shared_bytes: shared_bytes as u32,
                args,
            }),
            (PRELOAD, &[path]) => Self::Preload { path },
            (LOAD, &[bytes, len, unused]) => Self::Load { bytes, len, unused },
            (CONSTRUCT, &[image]) => Self::Construct { image },
            (SHARE, &[image, home]) => Self::Share { image, home },
            (UNLOAD, &[image]) => Self::Unload { image },
            (FIND, &[scope, name]) => Self::Find { scope, name },
            _ => return None,
        };
        Some((command, rest))
    }
}
