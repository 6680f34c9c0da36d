//! The memory through which device code calls the host: LLVM's RPC protocol, and Ferry's client.
//!
//! A port is two flags, a header and one packet for each lane. Equal flags mean that the client
//! owns the packets, and each side hands them over by flipping its own flag.

use core::ffi::CStr;

/// What a callback answers.
pub const RPC_SUCCESS: u32 = 0;
pub const RPC_ERROR: u32 = 0x1000;
pub const RPC_UNHANDLED_OPCODE: u32 = 0x1001;

pub const MAX_LANES: usize = 64;
/// How many ports each client gets.
pub const PORTS: usize = 256;

/// The symbols by which an image shows that it calls the host.
pub const LLVM_19_CLIENT: &CStr = c"__llvm_libc_rpc_client";
pub const LLVM_CLIENT: &CStr = c"__llvm_rpc_client";
pub const FERRY_CLIENT: &CStr = c"ferry_rpc_client";
/// What clang makes of [`FERRY_CLIENT`] under `requires unified_shared_memory`.
pub const FERRY_CLIENT_POINTER: &CStr = c"ferry_rpc_client_decl_tgt_ref_ptr";

pub const CLIENTS: [&CStr; 4] = [LLVM_19_CLIENT, LLVM_CLIENT, FERRY_CLIENT, FERRY_CLIENT_POINTER];

pub fn is_client(symbol: &[u8]) -> bool {
    CLIENTS.iter().any(|name| name.to_bytes() == symbol)
}

pub type Packet = [u64; 8];

#[repr(C)]
pub struct Header {
    /// The lanes that take part.
    pub mask: u64,
    /// LLVM 19 writes only the low half.
    pub opcode: u32,
}

/// Where the parts of the shared buffer start. The client's inbox is at 0.
pub const CLIENT_OUTBOX_AT: usize = 4 * PORTS;
pub const HEADERS_AT: usize = 8 * PORTS;
pub const PACKETS_AT: usize = 24 * PORTS;

/// The sizes of `rpc::Process` in LLVM 19 to 22, and in later versions, which have a doorbell after
/// the port count. The rest is a bitmap of locks.
pub const PROCESS_SIZE: usize = 552;
pub const PROCESS_WITH_DOORBELL_SIZE: usize = 2096;
/// That doorbell is off while it is all zeros.
pub const DOORBELL_SIZE: usize = 64;

/// `rpc::Server::Port`. A callback built on LLVM's header has its methods inlined.
#[repr(C)]
pub struct ServerPort {
    pub process: u64,
    /// The server's own lanes, so 1.
    pub lane_mask: u64,
    pub lane_size: u32,
    pub index: u32,
    /// The server's flag.
    pub out: u32,
    /// The last step was a receive, which the next one must acknowledge.
    pub receive: bool,
    pub owns_buffer: bool,
}

/// Changes with every change to [`Client`] or to the messages in [`crate::emissary`].
pub const CLIENT_VERSION: u32 = 1;

/// `FerryRpcClient` of `<ferry/rpc.h>`.
#[repr(C)]
pub struct Client {
    /// Zero until the host has filled this in.
    pub version: u32,
    /// How many packets and trays each port has.
    pub lanes: u32,
    pub buffer: u64,
    /// `tray_len` bytes for each lane of each port, for what a packet cannot hold.
    pub trays: u64,
    pub tray_len: u64,
    /// On a CPU: the word on which the server sleeps.
    pub doorbell: u64,
    /// In the host's own process: a [`Direct`](crate::emissary::Direct) and its first argument.
    pub direct: u64,
    pub context: u64,
    /// A word for each port, which only the device uses.
    pub states: [u32; PORTS],
}

layouts! {
    Header = 16 { mask: 0, opcode: 8 }
    ServerPort = 32 { lane_mask: 8, lane_size: 16, index: 20, out: 24, receive: 28, owns_buffer: 29 }
    Client = 1080 { lanes: 4, buffer: 8, trays: 16, doorbell: 32, direct: 40, states: 56 }
}

pub const LIBC_BASE: u32 = (b'c' as u32) << 24;
pub const OFFLOAD_HOST_CALL: u32 = (b'o' as u32) << 24;
/// An argument buffer as a stream, from AMD's compilers.
pub const EMISSARY_BUFFER: u32 = (b'e' as u32) << 24 | 1;
/// A message in the tray, from `<ferry/emissary.h>`.
pub const EMISSARY_TRAY: u32 = (b'F' as u32) << 24 | 1;

/// The opcodes of LLVM's C library, less [`LIBC_BASE`].
pub mod libc {
    pub const NOOP: u32 = 0;
    pub const EXIT: u32 = 1;
    pub const WRITE_TO_STDOUT: u32 = 2;
    pub const WRITE_TO_STDERR: u32 = 3;
    pub const WRITE_TO_STREAM: u32 = 4;
    pub const WRITE_TO_STDOUT_NEWLINE: u32 = 5;
    pub const READ_FROM_STREAM: u32 = 6;
    pub const READ_FGETS: u32 = 7;
    pub const OPEN_FILE: u32 = 8;
    pub const CLOSE_FILE: u32 = 9;
    pub const MALLOC: u32 = 10;
    pub const FREE: u32 = 11;
    pub const HOST_CALL: u32 = 12;
    pub const ABORT: u32 = 13;
    pub const FEOF: u32 = 14;
    pub const FERROR: u32 = 15;
    pub const CLEARERR: u32 = 16;
    pub const FSEEK: u32 = 17;
    pub const FTELL: u32 = 18;
    pub const FFLUSH: u32 = 19;
    pub const UNGETC: u32 = 20;
    /// To standard output, to standard error, to a stream; then the same with packed arguments.
    pub const PRINTF: u32 = 21;
    pub const LAST_PRINTF: u32 = 26;
    pub const REMOVE: u32 = 27;
    pub const RENAME: u32 = 28;
    pub const SYSTEM: u32 = 29;
    pub const TEST_INCREMENT: u32 = 0x8000;
    pub const TEST_INTERFACE: u32 = 0x8001;
    pub const TEST_STREAM: u32 = 0x8002;
}
