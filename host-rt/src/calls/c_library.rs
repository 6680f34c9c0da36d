//! The host's half of LLVM's C library for GPUs.

use std::ffi::{CStr, CString, c_int, c_void};

use ferry_abi::rpc::libc::*;
use libc::FILE;
use parking_lot::RwLock;

use super::format::{self, Wanted};
use super::print::{Sink, Value, print};
use super::server::Server;
use super::{Fault, LONGEST, Port, files};
use crate::settings;

pub type HostFunction = unsafe extern "C" fn(*mut c_void) -> u64;

static ALLOWED: RwLock<Vec<u64>> = RwLock::new(Vec::new());

/// Lets device code call a function by its address, as `rpc_host_call` does.
pub fn allow_function(function: HostFunction) {
    ALLOWED.write().push(function as usize as u64);
}

pub fn unknown() -> Fault {
    Fault::Refused(
        "nothing handles that opcode; register a callback for it before the launch".into(),
    )
}

/// Serves one of the library's opcodes. A lane that is refused gets the C library's own failure.
pub fn serve(server: &Server, port: &mut Port<'_>, number: u32) -> Result<(), Fault> {
    let mut exchange = Exchange { server, port };
    let Exchange { port, .. } = &mut exchange;
    match number {
        NOOP => port.receive(|_, _| ()),
        EXIT | ABORT => exchange.end(number),
        WRITE_TO_STDOUT..=WRITE_TO_STDOUT_NEWLINE => exchange.write(number),
        READ_FROM_STREAM | READ_FGETS => exchange.read(number),
        OPEN_FILE => exchange.open(),
        CLOSE_FILE | FEOF..=UNGETC => exchange.control(number),
        MALLOC | FREE => exchange.allocate(number),
        HOST_CALL => exchange.call(),
        PRINTF..=LAST_PRINTF => exchange.printf(number - PRINTF),
        REMOVE..=SYSTEM => exchange.with_text(number),
        TEST_INCREMENT => {
            let packets = port.receive_all()?;
            port.answer(|lane| packets[lane][0].wrapping_add(1))
        }
        TEST_INTERFACE => test_interface(port),
        TEST_STREAM => port.receive_bytes().and_then(|bytes| port.send_bytes(&bytes)),
        _ => Err(unknown()),
    }
}

struct Exchange<'a, 'b> {
    server: &'a Server,
    port: &'a mut Port<'b>,
}

/// What a lane gets: the outcome, or `failure` if it was refused.
fn or_refuse<T>(server: &Server, failure: T, outcome: Result<T, String>) -> T {
    let refuse =
        |why: &String| server.refuse(&format!("a call of the C library was refused: {why}"));
    outcome.inspect_err(refuse).unwrap_or(failure)
}

/// Up to the first NUL, or all of it.
fn c_string(bytes: &[u8]) -> CString {
    CString::new(bytes.split(|byte| *byte == 0).next().unwrap_or_default()).unwrap_or_default()
}

fn permission(what: &str, deed: &str) -> Result<(), String> {
    let words = |text: &str| {
        let mut words = text.split([',', ' ']).filter(|word| !word.is_empty());
        let is_known = words.clone().all(|word| ["system", "functions", "none"].contains(&word));
        is_known.then(|| words.any(|word| word == what))
    };
    match settings::read("FERRY_CALLS_ALLOW", "system, functions, or both", words) {
        Ok(Some(true)) => Ok(()),
        Ok(_) => Err(format!("device code may not {deed}; set FERRY_CALLS_ALLOW={what} to let it")),
        Err(error) => Err(error.to_string()),
    }
}

impl Exchange<'_, '_> {
    fn answer(
        &mut self,
        failure: i64,
        mut work: impl FnMut(usize) -> Result<i64, String>,
    ) -> Result<(), Fault> {
        self.port.answer(|lane| or_refuse(self.server, failure, work(lane)) as u64)
    }

    /// The stream of each lane: a standard one, or the one that it sends.
    fn streams(&mut self, standard: Option<u64>) -> Result<Vec<u64>, Fault> {
        match standard {
            Some(stream) => Ok(vec![stream; self.port.width()]),
            None => Ok(self.port.receive_all()?.iter().map(|packet| packet[0]).collect()),
        }
    }

    fn end(&mut self, number: u32) -> Result<(), Fault> {
        let mut status = 0;
        self.port.receive(|_, _| ())?;
        self.port.answer(|_| 0)?;
        self.port.receive(|_, packet| status = packet[0] as c_int)?;
        // SAFETY: these can be called at any time. Exit handlers would unload the running kernel.
        unsafe {
            libc::fflush(std::ptr::null_mut());
            if number == ABORT { libc::abort() } else { libc::_exit(status) }
        }
    }

    fn write(&mut self, number: u32) -> Result<(), Fault> {
        let standard = if number == WRITE_TO_STDERR { files::STDERR } else { files::STDOUT };
        let streams = self.streams((number != WRITE_TO_STREAM).then_some(standard))?;
        let mut texts = self.port.receive_bytes()?;
        self.answer(0, |lane| {
            texts[lane].extend((number == WRITE_TO_STDOUT_NEWLINE).then_some(b'\n'));
            Ok(files::write(streams[lane], &texts[lane])? as i64)
        })
    }

    fn read(&mut self, number: u32) -> Result<(), Fault> {
        let read = |len: usize, stream: *mut FILE| {
            let mut bytes = vec![0_u8; len.min(LONGEST)];
            let (start, room) = (bytes.as_mut_ptr().cast::<c_void>(), bytes.len());
            // SAFETY: the stream is open, and the room is there.
            bytes.truncate(unsafe {
                match number {
                    READ_FROM_STREAM => libc::fread(start, 1, room, stream),
                    _ if libc::fgets(start.cast(), room as c_int, stream).is_null() => 0,
                    _ => libc::strlen(start.cast()) + 1,
                }
            });
            bytes
        };
        let mut all = vec![Vec::new(); self.port.width()];
        self.port.receive(|lane, [len, stream, ..]| {
            let bytes = files::stream(stream).map(|stream| read(len as usize, stream));
            all[lane] = or_refuse(self.server, Vec::new(), bytes);
        })?;
        self.port.send_bytes(&all)?;
        if number == READ_FGETS { Ok(()) } else { self.port.answer(|lane| all[lane].len() as u64) }
    }

    fn open(&mut self) -> Result<(), Fault> {
        let (paths, modes) = (self.port.receive_bytes()?, self.port.receive_all()?);
        self.port.answer(|lane| {
            let (path, mode) = (c_string(&paths[lane]), c_string(bytemuck::bytes_of(&modes[lane])));
            // SAFETY: both are strings.
            unsafe { libc::fopen(path.as_ptr(), mode.as_ptr()) as u64 }
        })
    }

    fn control(&mut self, number: u32) -> Result<(), Fault> {
        let packets = self.port.receive_all()?;
        self.answer(-1, |lane| {
            let [first, second, third, ..] = packets[lane];
            let stream = match number {
                FFLUSH if first == 0 => std::ptr::null_mut(),
                UNGETC => files::stream(second)?,
                _ => files::stream(first)?,
            };
            // SAFETY: the stream is open.
            Ok(unsafe {
                match number {
                    // The host goes on using its standard streams.
                    CLOSE_FILE if first & 3 == 0 => libc::fclose(stream).into(),
                    FEOF => libc::feof(stream).into(),
                    FERROR => libc::ferror(stream).into(),
                    FSEEK => libc::fseek(stream, second as i64, third as c_int).into(),
                    FTELL => libc::ftell(stream),
                    UNGETC => libc::ungetc(first as c_int, stream).into(),
                    CLEARERR => {
                        libc::clearerr(stream);
                        0
                    }
                    _ => libc::fflush(stream).into(),
                }
            })
        })
    }

    fn allocate(&mut self, number: u32) -> Result<(), Fault> {
        let (packets, server) = (self.port.receive_all()?, self.server);
        if number == MALLOC {
            let failed =
                |error| format!("malloc has no heap: {error}; lower LIBOMPTARGET_HEAP_SIZE");
            return self.answer(0, |lane| {
                Ok(server.memory.malloc(packets[lane][0]).map_err(failed)? as i64)
            });
        }
        for [address, ..] in packets.into_iter().filter(|packet| packet[0] != 0) {
            let wrong =
                || format!("free got {address:#x}, which is not from malloc or is already free");
            or_refuse(server, (), server.memory.free(address).then_some(()).ok_or_else(wrong));
        }
        Ok(())
    }

    fn call(&mut self) -> Result<(), Fault> {
        let (mut arguments, functions) = (self.port.receive_bytes()?, self.port.receive_all()?);
        self.answer(-1, |lane| {
            let address = functions[lane][0];
            if !ALLOWED.read().contains(&address) {
                let deed = format!(
                    "call the host address {address:#x}, which was not given to ferry_rpc_allow"
                );
                permission("functions", &deed)?;
            }
            // SAFETY: the user has vouched for the address.
            unsafe {
                let function = std::mem::transmute::<u64, Option<HostFunction>>(address);
                Ok(
                    function.ok_or("the host function is null")?(
                        arguments[lane].as_mut_ptr().cast(),
                    ) as i64,
                )
            }
        })
    }

    fn with_text(&mut self, number: u32) -> Result<(), Fault> {
        let texts = self.port.receive_bytes()?;
        let new_names = if number == RENAME { self.port.receive_bytes()? } else { Vec::new() };
        self.answer(-1, |lane| {
            let text = c_string(&texts[lane]);
            // SAFETY: all arguments are strings.
            Ok(i64::from(unsafe {
                match number {
                    REMOVE => libc::remove(text.as_ptr()),
                    RENAME => libc::rename(text.as_ptr(), c_string(&new_names[lane]).as_ptr()),
                    _ => {
                        permission("system", &format!("run the host command {text:?}"))?;
                        crate::output::flush_host();
                        libc::system(text.as_ptr())
                    }
                }
            }))
        })
    }

    /// `variant` counts standard output, standard error and a stream; then the same, packed.
    fn printf(&mut self, variant: u32) -> Result<(), Fault> {
        let standard = [Some(files::STDOUT), Some(files::STDERR), None][variant as usize % 3];
        let streams = self.streams(standard)?;
        let formats: Vec<_> =
            self.port.receive_bytes()?.iter().map(|text| c_string(text)).collect();
        let layouts: Vec<_> = formats.iter().map(|format| layout(format, variant >= 3)).collect();
        self.port.answer(|lane| layouts[lane].last().map_or(0, |(_, range)| range.end as u64))?;
        let lists = self.port.receive_bytes()?;
        let word = |lane: usize, range: &std::ops::Range<usize>| {
            let bytes = lists[lane].get(range.clone()).unwrap_or_default();
            bytes.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte))
        };
        let string_at = |lane: usize, index: usize| {
            let strings = layouts[lane].iter().filter(|(wanted, _)| *wanted == Wanted::Text);
            strings.map(|(_, range)| word(lane, range)).filter(|at| *at != 0).nth(index)
        };
        // The client sends a string for each address that it is sent, until all are null.
        let mut strings: Vec<Vec<CString>> = Vec::new();
        while self.port.lanes().any(|lane| string_at(lane, strings.len()).is_some()) {
            self.port
                .send(|lane| [0, string_at(lane, strings.len()).unwrap_or(0), 0, 0, 0, 0, 0, 0])?;
            strings.push(self.port.receive_bytes()?.iter().map(|text| c_string(text)).collect());
        }
        self.answer(-1, |lane| {
            let mut texts = strings.iter().map(|round| round[lane].as_bytes_with_nul());
            let values =
                layouts[lane].iter().map(|(wanted, range)| match (wanted, word(lane, range)) {
                    (Wanted::Int, word) => Value::Int32(word),
                    (Wanted::Double | Wanted::LongDouble, word) => {
                        Value::Double(f64::from_bits(word))
                    }
                    (Wanted::Text, word @ 1..) => Value::Text(word, texts.next()),
                    (_, word) => Value::Pointer(word),
                });
            // SAFETY: the stream is open.
            Ok(unsafe {
                print(Sink::Stream(files::stream(streams[lane])?), &formats[lane], values)
            }?
            .into())
        })
    }
}

/// Where a GPU's `va_list` has each argument. A bad format has none, and printing it says why.
fn layout(format: &CStr, is_packed: bool) -> Vec<(Wanted, std::ops::Range<usize>)> {
    let (mut list, mut end) = (Vec::new(), 0_usize);
    if format::parse(format.to_bytes(), &mut list).is_err() {
        list.clear();
    }
    let place = |wanted| {
        let size = if wanted == Wanted::Int { 4 } else { 8 };
        end = size + if is_packed { end } else { end.next_multiple_of(size) };
        (wanted, end - size..end)
    };
    list.into_iter()
        .map(|entry| entry.map_or(Wanted::Int, |(wanted, _)| wanted))
        .map(place)
        .collect()
}

/// LLVM's self-test: a fixed order of steps, in which each send counts one up.
fn test_interface(port: &mut Port<'_>) -> Result<(), Fault> {
    let mut count = 0_u64;
    port.receive(|_, packet| count = packet[0] & 0xff)?;
    let last = if count != 0 { b'<' } else { b'>' };
    b"<><><<>>".iter().chain([&last]).try_for_each(|step| match step {
        b'<' => port.receive(|_, packet| count = packet[0]),
        _ => port.answer(|_| {
            count = count.wrapping_add(1);
            count
        }),
    })
}
