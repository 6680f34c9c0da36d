//! Why an offload did not happen, and what the ABI makes of that.

use std::ffi::{CStr, c_char};
use std::fmt;

use ferry_abi::intel::{Outcome, VarDesc2};
use ferry_host_rt::observe::{self, Source};
use ferry_host_rt::{DeviceError, Error, Label, Named};

use super::decode::{Clause, Mistake};
use crate::boundary;

#[derive(Debug)]
pub struct Failure {
    /// The status to report. Without one, the program ends whatever it asked for.
    pub outcome: Option<Outcome>,
    pub message: String,
    /// It only passes on a failure that has been reported, and loses no work of its own.
    pub is_old_news: bool,
}

pub type Result<T = ()> = std::result::Result<T, Failure>;

impl Failure {
    pub fn fatal(message: impl fmt::Display) -> Self {
        Self { outcome: None, message: message.to_string(), is_old_news: false }
    }

    pub fn with_status(outcome: Outcome, message: impl fmt::Display) -> Self {
        Self { outcome: Some(outcome), ..Self::fatal(message) }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::NotPresent(what) => Self::fatal(format_args!(
                "{what} has no buffer on the device; allocate all of it first, with alloc_if"
            )),
            Error::Extends { asked, mapped } => Self::fatal(format_args!(
                "{asked} does not fit in the buffer of {mapped}; free that one first, or make it \
                 large enough"
            )),
            Error::OutOfMemory { .. } => Self::with_status(Outcome::OutOfMemory, error),
            Error::Lost { .. } => Self::with_status(Outcome::ProcessDied, error),
            _ => Self::with_status(Outcome::Error, error),
        }
    }
}

impl From<DeviceError> for Failure {
    fn from(error: DeviceError) -> Self {
        Self::fatal(error)
    }
}

/// How Intel's runtime starts its messages, and so what scripts look for.
const HEADING: &str = "offload error";

pub fn complain(message: impl fmt::Display) {
    boundary::report_as(HEADING, message);
}

pub fn stop(message: impl fmt::Display) -> ! {
    boundary::fatal_as(HEADING, message)
}

/// Runs an exported function's body. Its failure ends the program.
pub fn or_exit<T>(function: &str, body: impl FnOnce() -> Result<T>) -> T {
    body().unwrap_or_else(|failure| stop(format_args!("{function}: {}", failure.message)))
}

/// Where an offload is in the source.
#[derive(Clone, Copy, Debug, Default)]
pub struct Site {
    file: usize,
    line: u64,
}

impl Site {
    /// # Safety
    /// `file` is null, or a C string that outlives the offload.
    pub unsafe fn new(file: *const c_char, line: u64) -> Self {
        Self { file: file as usize, line }
    }

    pub fn observed(self) -> observe::Site {
        // SAFETY: promised to `new`; a compiler passes a literal.
        unsafe {
            let decode =
                |[file, line]: [usize; 2]| Some(Source { file: text(file)?, line: line as u32 });
            observe::Site::new([self.file, self.line as usize], decode)
        }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: promised to `new`.
        match unsafe { text(self.file) } {
            Some(file) => write!(f, "{file}:{}: ", self.line),
            None => Ok(()),
        }
    }
}

/// # Safety
/// `address` is zero or starts a C string.
unsafe fn text(address: usize) -> Option<String> {
    // SAFETY: passed on from the caller.
    (address != 0).then(|| unsafe { CStr::from_ptr(address as _) }.to_string_lossy().into_owned())
}

/// The names of an offload's items, where the compiler gave them.
#[derive(Default)]
pub struct Names(Vec<usize>);

impl Names {
    /// # Safety
    /// Each name is null, or a C string that lives as long as its module, as a literal does.
    pub unsafe fn set(&mut self, names: &[VarDesc2]) {
        self.0.clear();
        self.0.extend(names.iter().map(|name| name.sname as usize));
    }

    fn address(&self, item: u32) -> usize {
        self.0.get(item as usize).copied().unwrap_or(0)
    }

    fn name(&self, item: u32) -> Option<String> {
        // SAFETY: promised to `set`.
        unsafe { text(self.address(item)) }
    }

    pub fn label(&self, item: u32) -> Label {
        // SAFETY: promised to `set`; the other decoder reads no memory.
        unsafe {
            match self.address(item) {
                0 => Label::new(item as usize, |item| Some(format!("item {item}"))),
                address => Label::new(address, text),
            }
        }
    }

    /// "item 2 (`values`)"
    pub fn item(&self, item: u32) -> String {
        self.name(item)
            .map_or_else(|| format!("item {item}"), |name| format!("item {item} (`{name}`)"))
    }

    pub fn clause(&self, clause: &Clause) -> String {
        let item = self.item(clause.item);
        clause.element.map_or_else(|| item.clone(), |index| format!("pointer {index} of {item}"))
    }

    pub fn range(&self, clause: &Clause) -> Named {
        let (begin, len) = (clause.device.begin(), clause.device.selection.span as usize);
        Named { name: self.label(clause.item).text(), begin: ferry_host_rt::HostAddr(begin), len }
    }

    pub fn mistake(&self, item: u32, mistake: &Mistake) -> Failure {
        let outcome = (!mistake.is_fatal()).then_some(Outcome::Error);
        Failure { outcome, ..Failure::fatal(format_args!("{} {mistake}", self.item(item))) }
    }

    /// The target knows an item only by its position, so this adds the name to what it says.
    pub fn complete(&self, message: &str) -> String {
        let mut parts = message.split("item ");
        let mut completed = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let rest = part.trim_start_matches(|c: char| c.is_ascii_digit());
            match part[..part.len() - rest.len()].parse() {
                Ok(item) if !rest.starts_with(" (") => completed += &(self.item(item) + rest),
                _ => completed += &format!("item {part}"),
            }
        }
        completed
    }
}
