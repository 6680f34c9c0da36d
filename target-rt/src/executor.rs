//! Carries out a host's commands, wherever they came from.

use std::ffi::{CStr, c_char, c_int, c_void};

use ferry_abi::protocol::{Call, CallFlags, Command, Reply, Table};
use ferry_abi::transfer::Move;

use crate::image::{Hints, LoadedImage, Setup};
use crate::{copy, grid, intel};

/// One CPU device.
#[derive(Clone, Copy, Debug)]
pub struct Executor {
    pub device_number: u32,
    pub device_count: u32,
}

impl Executor {
    /// Runs a stream of commands in order, and stops at the first that fails.
    ///
    /// # Safety
    /// Each address in the stream is valid for its command, and each handle is of a loaded image.
    pub unsafe fn execute(&self, mut words: &[u64]) -> Result<Reply, String> {
        intel::set_place(self.device_number, self.device_count);
        let mut reply = Reply::default();
        while !words.is_empty() {
            let (command, rest) = Command::decode(words).ok_or("a command was damaged")?;
            // SAFETY: the caller's promise.
            reply = unsafe { self.obey(command) }?.unwrap_or(reply);
            words = rest;
        }
        Ok(reply)
    }

    unsafe fn obey(&self, command: Command<'_>) -> Result<Option<Reply>, String> {
        let answer = |value: usize| Some(Reply { value: value as u64, needs_team: false });
        // SAFETY: each arm uses the command's addresses as the protocol defines them.
        unsafe {
            Ok(match command {
                Command::Copy { table, count } => {
                    copy::carry_out(std::slice::from_raw_parts(
                        table as *const Move,
                        count as usize,
                    ));
                    None
                }
                Command::Call(call) => Some(run(&call)?),
                Command::Grid(call) => Some(grid::run(&call)),
                Command::Preload { path } => {
                    // If this fails, loading the image does too, and says why.
                    libc::dlopen(path as *const c_char, libc::RTLD_LAZY | libc::RTLD_GLOBAL);
                    None
                }
                Command::Load { bytes, len, unused } => {
                    let bytes = std::slice::from_raw_parts(bytes as *const u8, len as usize);
                    answer(Box::into_raw(Box::new(self.load(bytes, unused)?)) as usize)
                }
                Command::Construct { image } => {
                    (*(image as *const LoadedImage)).construct();
                    None
                }
                Command::Share { image, home } => {
                    let start = (*(image as *const LoadedImage)).share_variables(home);
                    answer(start.unwrap_or(0) as usize)
                }
                Command::Unload { image } => {
                    answer(Box::from_raw(image as *mut LoadedImage).unload().into())
                }
                Command::Find { scope, name } => {
                    answer(find(scope, CStr::from_ptr(name as *const c_char)).unwrap_or(0))
                }
            })
        }
    }

    fn load(&self, bytes: &[u8], unused_libraries: u64) -> Result<LoadedImage, String> {
        let Self { device_number, device_count } = *self;
        LoadedImage::load(
            bytes,
            &Setup { device_number, device_count, unused_libraries, bind: &bind },
        )
    }
}

unsafe fn find(scope: u64, name: &CStr) -> Option<usize> {
    let mut tables = [Table::Regions, Table::Functions, Table::Variables].into_iter();
    match tables.find(|table| *table as u64 == scope) {
        Some(table) => intel::find(table, name),
        // SAFETY: any other scope is the handle of a loaded image.
        None => unsafe { &*(scope as *const LoadedImage) }.symbol(name),
    }
}

unsafe fn run(call: &Call<'_>) -> Result<Reply, String> {
    let _checked = crate::check::before_kernel(call);
    if call.image == 0 {
        let start = std::time::Instant::now();
        // SAFETY: the entry is a registered region, and the arguments are its table.
        let outcome = unsafe { intel::run_region(call.entry as usize, call.args) };
        let value = start.elapsed().as_nanos() as u64;
        return outcome.map(|()| Reply { value, needs_team: false });
    }
    let hints = Hints {
        trip_count: call.trip_count,
        teams: call.teams,
        threads: call.threads,
        has_teams: call.flags.contains(CallFlags::TEAMS),
        solo: call.flags.contains(CallFlags::SOLO),
    };
    // SAFETY: the handle is of a loaded image.
    let image = unsafe { &*(call.image as *const LoadedImage) };
    // SAFETY: the entry is one of its kernels, and these are that kernel's arguments.
    let report = unsafe { image.run(call.entry as usize, call.args, hints) };
    Ok(Reply { value: report.work_nanos, needs_team: report.needs_team })
}

/// Imports that must mean this device, and not whatever the host's libraries make of them.
fn bind(import: &CStr) -> Option<usize> {
    extern "C" fn allocate(size: usize, _device: c_int) -> *mut c_void {
        // SAFETY: malloc takes any size.
        unsafe { libc::malloc(size) }
    }
    match import.to_bytes() {
        b"omp_target_alloc" => Some(allocate as *const () as usize),
        b"omp_target_free" => Some(libc::free as *const () as usize),
        _ => intel::binding(import).or_else(|| crate::check::binding(import)),
    }
}
