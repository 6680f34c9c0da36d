//! The source positions and variable names that compilers pass when given `-g`.

use std::ffi::{CStr, c_char};
use std::fmt::{self, Display};

use ferry_abi::openmp::Ident;
use ferry_host_rt::Label;
use ferry_host_rt::observe::{self, Interface, Kind, Origin, Source};

/// Where a construct stands in the program.
#[derive(Clone, Copy)]
pub struct Site(*const c_char);

impl Site {
    /// # Safety
    /// `ident` is null or a compiler's, and outlives the site.
    pub unsafe fn new(ident: *const Ident) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { ident.as_ref() }.map_or(std::ptr::null(), |ident| ident.source))
    }

    pub fn as_ptr(self) -> *const c_char {
        self.0
    }

    /// # Safety
    /// `text` came from [`Self::as_ptr`], and its program is still loaded.
    pub unsafe fn from_ptr(text: *const c_char) -> Self {
        Self(text)
    }

    /// The file and line. It allocates nothing, so that a signal handler can use it.
    pub fn position(&self) -> Option<(&str, &str)> {
        // SAFETY: promised to `new`.
        let text = (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) })?;
        // From the right, since a file's name can hold a semicolon.
        let mut fields = text.to_str().ok()?.strip_prefix(';')?.strip_suffix(";;")?.rsplitn(4, ';');
        let (line, file) = (fields.nth(1)?, fields.nth(1)?);
        (line != "0").then_some((file, line))
    }

    pub fn origin(self, kind: Kind) -> Origin<'static> {
        let decode = |[text, _]: [usize; 2]| {
            let site = Self(text as _);
            let (file, line) = site.position()?;
            Some(Source { file: file.into(), line: line.parse().ok()? })
        };
        // SAFETY: positions are constants of a registered program.
        let site = unsafe { observe::Site::new([self.0 as usize, 0], decode) };
        Origin { interface: Interface::OpenMp, site, ..Origin::of(kind) }
    }

    pub fn fatal(self, error: impl Display) -> ! {
        match self.position() {
            Some(_) => crate::boundary::fatal(format_args!("{self}: {error}")),
            None => crate::boundary::fatal(format_args!(
                "{error} (compile with -g for the line and names)"
            )),
        }
    }
}

impl Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.position() {
            Some((file, line)) => write!(f, "{file}:{line}"),
            None => f.write_str("an unknown line"),
        }
    }
}

/// # Safety
/// `text` is null or a compiler's map name.
pub unsafe fn label(text: *const c_char) -> Label {
    // SAFETY: map names are constants of a registered program.
    unsafe { Label::new(text as usize, variable_name) }
}

/// clang writes `;name;file;line;column;;`, and flang `;file;name;line;column;;`.
unsafe fn variable_name(text: usize) -> Option<String> {
    // SAFETY: promised to `label`.
    let text = (text != 0).then(|| unsafe { CStr::from_ptr(text as _) })?.to_string_lossy();
    let mut fields = text.strip_prefix(';').unwrap_or(&text).split(';');
    let first = fields.next()?;
    let is_fortran_file = first.rsplit_once('.').is_some_and(|(_, extension)| {
        ["f", "f90", "f95", "f03", "f08"].iter().any(|known| extension.eq_ignore_ascii_case(known))
    });
    let name =
        fields.next().filter(|second| is_fortran_file && !second.contains('.')).unwrap_or(first);
    // For a variable of an included file, flang prints its own record of the place.
    (!["", "unknown"].contains(&name) && !name.starts_with("loc(fused<")).then(|| name.to_owned())
}
