//! What the families share: the hook of `<ferry/emissary.h>`, which is all that they use of Ferry.

use std::ffi::{CString, c_char, c_int, c_void};

use ferry_abi::emissary::{ArgBuf, Continuation, Handler, READS, key};

unsafe extern "C" {
    pub safe fn ferry_emissary_register(family: u32, handler: Handler) -> c_int;
    fn ferry_emissary_borrow(call: *mut ArgBuf, address: u64, len: usize, access: u32) -> *mut u8;
    fn ferry_emissary_refuse(call: *mut ArgBuf, why: *const c_char) -> u64;
    fn ferry_emissary_defer(call: *mut ArgBuf, next: Continuation, state: *mut c_void) -> u64;
}

/// An error is the reason for refusing the call.
pub type Result<T> = std::result::Result<T, String>;

/// Asked until it has the result.
pub type Poll = Box<dyn FnMut(&Call) -> Result<Option<u64>> + Send>;

pub enum Answer {
    Now(u64),
    Later(Poll),
}

/// Registers `serve: fn(&Call) -> Result<Answer>` when the library is loaded.
#[macro_export]
macro_rules! family {
    ($family:expr, $serve:expr) => {
        #[used]
        #[unsafe(link_section = ".init_array")]
        static REGISTER: extern "C" fn() = {
            use ferry_abi::emissary::ArgBuf;
            extern "C" fn handler(
                _: *mut std::ffi::c_char,
                view: *mut ArgBuf,
                words: *mut u64,
            ) -> u64 {
                // SAFETY: these are a handler's arguments.
                unsafe { $crate::handle(view, words, $serve) }
            }
            extern "C" fn register() {
                $crate::ferry_emissary_register($family, handler);
            }
            register
        };
    };
}

/// # Safety
/// `view` and `words` are the arguments of a handler.
pub unsafe fn handle(
    view: *mut ArgBuf,
    words: *mut u64,
    serve: fn(&Call) -> Result<Answer>,
) -> u64 {
    // SAFETY: the caller's promise: there is a word and a key for each argument.
    let call = unsafe {
        let ArgBuf { count, function, keys, .. } = view.read();
        let keys = std::slice::from_raw_parts(keys.cast::<u32>(), count as usize);
        let words = std::slice::from_raw_parts(words, count as usize);
        let mut values = (*view).values.cast::<u8>();
        let arguments = keys.iter().zip(words).map(|(&key, &word)| {
            let size = if key == key::INT32 || key == key::STRING { 4 } else { 8 };
            let at = values.add(values.align_offset(size));
            values = at.add(size);
            Argument {
                key,
                word,
                len: if key == key::STRING { at.cast::<u32>().read() } else { 0 },
            }
        });
        Call { view, function, arguments: arguments.collect() }
    };
    match serve(&call) {
        Ok(Answer::Now(result)) => result,
        Ok(Answer::Later(poll)) => go_on(view, Box::into_raw(Box::new((call, poll))).cast()),
        Err(why) => call.refuse(why),
    }
}

extern "C" fn go_on(view: *mut ArgBuf, state: *mut c_void) -> u64 {
    // SAFETY: `handle` boxed the state, and each deferral hands it over once.
    let mut state: Box<(Call, Poll)> = unsafe { Box::from_raw(state.cast()) };
    let (call, poll) = &mut *state;
    call.view = view;
    match poll(call) {
        Ok(Some(result)) => result,
        // SAFETY: the call is being served.
        Ok(None) => unsafe { ferry_emissary_defer(view, go_on, Box::into_raw(state).cast()) },
        Err(why) => call.refuse(why),
    }
}

#[derive(Clone, Copy)]
pub struct Argument {
    key: u32,
    word: u64,
    /// A string's length with its NUL.
    len: u32,
}

impl Argument {
    /// An integer, a handle or a device address.
    pub fn word(self) -> u64 {
        self.word
    }

    pub fn int(self) -> c_int {
        self.word as c_int
    }

    pub fn double(self) -> f64 {
        f64::from_bits(self.word)
    }
}

/// Only a handler or a poll sees one, while the call is being served.
pub struct Call {
    view: *mut ArgBuf,
    pub function: u32,
    pub arguments: Vec<Argument>,
}

impl Call {
    /// The arguments after the first `skip`, if there are `N`. Each parameter in `signature`
    /// takes an integer or a pointer, unless it starts with `real` or `text`.
    pub fn take<const N: usize>(&self, skip: usize, signature: &str) -> Result<[Argument; N]> {
        let given = self.arguments.get(skip..).unwrap_or_default();
        let arguments: [Argument; N] = given
            .try_into()
            .map_err(|_| format!("it has {} arguments, but takes ({signature})", given.len()))?;
        for (argument, parameter) in arguments.iter().zip(signature.split(", ")) {
            match (argument.key, parameter.starts_with("real"), parameter.starts_with("text")) {
                (key::DOUBLE, true, _) | (key::STRING, _, true) => {}
                (key::INT32 | key::INT64 | key::POINTER, false, _) => {}
                (key::STRING, ..) => Err(format!("`{parameter}` is a string; cast it to void *"))?,
                _ => Err(format!("`{parameter}` has the wrong type in ({signature})"))?,
            }
        }
        Ok(arguments)
    }

    /// The host's view of a device buffer, until the call ends.
    pub fn borrow(&self, address: u64, len: usize, access: u32) -> Result<*mut u8> {
        // SAFETY: the call is being served.
        let start = unsafe { ferry_emissary_borrow(self.view, address, len, access) };
        // Ferry has recorded its own reason, which comes first.
        (!start.is_null()).then_some(start).ok_or_else(String::new)
    }

    /// The first bytes of a string or of a device buffer.
    pub fn bytes(&self, argument: Argument, len: usize) -> Result<&[u8]> {
        let start = match argument.key {
            _ if len == 0 => return Ok(&[]),
            key::STRING if len < argument.len as usize => argument.word as *mut u8,
            key::STRING => {
                return Err(format!("a string is shorter than the {len} bytes that it needs"));
            }
            _ => self.borrow(argument.word, len, READS)?,
        };
        // SAFETY: both last until the call ends, and have this length.
        Ok(unsafe { std::slice::from_raw_parts(start, len) })
    }

    /// A whole string, or nothing for any other argument.
    pub fn text(&self, argument: Argument) -> &[u8] {
        self.bytes(argument, (argument.len as usize).saturating_sub(1)).unwrap_or_default()
    }

    fn refuse(&self, why: String) -> u64 {
        let why = CString::new(why.replace('\0', "")).unwrap_or_default();
        // SAFETY: the call is being served.
        unsafe { ferry_emissary_refuse(self.view, why.as_ptr()) }
    }
}
