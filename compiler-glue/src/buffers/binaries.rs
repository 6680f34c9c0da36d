//! Code that is built and not loaded.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::sync::{Arc, OnceLock};

use ferry_host_rt::build::{self, BuildError, Built, Fault, Object};
use ferry_host_rt::{Image, Target};

use super::devices::device;
use super::status::{
    Kind, Out, Refusal, Result, Status, give, given, invalid, list, set_text, text, text_of,
};
use crate::handles::Handle;

static BINARIES: Kind<Binary> = Kind::new("binary", Status::InvalidBinary);

thread_local!(static LOG: RefCell<CString> = RefCell::default());

struct Binary {
    code: Code,
    exported: OnceLock<Vec<u8>>,
}

enum Code {
    Executable(Built),
    Object(Object),
}

#[repr(C)]
struct Header {
    name: *const c_char,
    text: *const c_char,
}

#[repr(C)]
struct Source {
    text: *const c_char,
    name: *const c_char,
    options: *const c_char,
    headers: *const Header,
    header_count: usize,
}

type Outcome = std::result::Result<Code, BuildError>;

impl From<BuildError> for Refusal {
    fn from(error: BuildError) -> Self {
        let status = match error.fault {
            Fault::Input => Status::InvalidValue,
            Fault::NoCompiler => Status::NoCompiler,
            Fault::Compile => Status::BuildFailed,
            Fault::Link => Status::LinkFailed,
            Fault::Binary => Status::InvalidBinary,
        };
        status.because(error)
    }
}

/// Gives out what `work` builds for a device, and keeps its log.
fn make(owner: Handle, out: Out<Handle>, work: impl FnOnce(Target) -> Result<Outcome>) -> Result {
    set_text(&LOG, "");
    give(out, || {
        let outcome = work(device(owner)?.info().target())?;
        let (Ok(Code::Executable(Built { log, .. }) | Code::Object(Object { log, .. }))
        | Err(BuildError { log, .. })) = &outcome;
        set_text(&LOG, log);
        Ok(BINARIES.add(Binary { code: outcome?, exported: OnceLock::new() }))
    })
}

/// # Safety
/// As for [`text`].
unsafe fn utf8<'a>(start: *const c_char, what: &str) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    unsafe { text(start, what) }?.to_str().map_err(|why| invalid(format!("{what} has {why}")))
}

/// # Safety
/// Its pointers are as the header says.
unsafe fn with_source<T>(
    source: Option<&Source>,
    work: impl FnOnce(&build::Source) -> T,
) -> Result<T> {
    let Source { text, name, options, headers, header_count } = *given(source, "the source")?;
    // SAFETY: the caller's promise.
    unsafe {
        let plain = build::Source::new(utf8(text, "the source's text")?);
        let name = if name.is_null() { plain.name } else { utf8(name, "the source's name")? };
        let options = if options.is_null() { "" } else { utf8(options, "the list of options")? };
        let decode = |one: &Header| {
            Ok((utf8(one.name, "a header's name")?, utf8(one.text, "a header's text")?))
        };
        let headers = list(headers, header_count, "the list of headers")?.iter().map(decode);
        let headers = &headers.collect::<Result<Vec<_>>>()?;
        Ok(work(&build::Source { name, options, headers, ..plain }))
    }
}

fn link_objects(target: Target, inputs: &[Handle], make_library: bool) -> Result<Outcome> {
    let inputs: Vec<Arc<Binary>> =
        inputs.iter().map(|input| BINARIES.get(*input)).collect::<Result<_>>()?;
    let objects = inputs.iter().map(|input| match &input.code {
        Code::Object(object) if target.runs(object.target()) => Ok(object),
        _ => Err(Status::InvalidBinary
            .because("an input is linked already, or for another device; use ferry_compile")),
    });
    let objects: Vec<&Object> = objects.collect::<Result<_>>()?;
    Ok(match make_library {
        true => build::library(&objects).map(Code::Object),
        false => build::link(&objects, "").map(Code::Executable),
    })
}

/// An object is linked on its own.
pub fn executable(binary: Handle) -> Result<Image> {
    match &BINARIES.get(binary)?.code {
        Code::Executable(built) => Ok(built.image.clone()),
        Code::Object(object) => Ok(build::link(&[object], "")?.image),
    }
}

#[unsafe(export_name = "ferry_api_ferry_build_log")]
extern "C" fn build_log() -> *const c_char {
    text_of(&LOG)
}

entry_points! {
    "ferry_api_ferry_build" fn build(owner: Handle, source: Option<&Source>, out: Out<Handle>) {
        // SAFETY: the header's rules.
        make(owner, out, |target| unsafe {
            with_source(source, |source| build::from_source(target, source).map(Code::Executable))
        })
    }

    "ferry_api_ferry_compile" fn compile(owner: Handle, source: Option<&Source>, out: Out<Handle>) {
        // SAFETY: the header's rules.
        make(owner, out, |target| unsafe {
            with_source(source, |source| build::compile(target, source).map(Code::Object))
        })
    }

    "ferry_api_ferry_link"
    fn link(owner: Handle, inputs: *const Handle, count: usize, library: c_int, out: Out<Handle>) {
        // SAFETY: the header's rules.
        let inputs = unsafe { list(inputs, count, "the list of inputs") }?;
        make(owner, out, |target| link_objects(target, inputs, library != 0))
    }

    "ferry_api_ferry_build_builtins" fn build_builtins(owner: Handle, out: Out<Handle>) {
        make(owner, out, |target| {
            Ok(build::builtins(target, build::BUILTIN_KERNELS).map(Code::Executable))
        })
    }

    "ferry_api_ferry_binary_import"
    fn import(owner: Handle, bytes: *const u8, size: usize, out: Out<Handle>) {
        // SAFETY: the header's rules.
        let bytes = unsafe { list(bytes, size, "the binary") }?;
        make(owner, out, |target| {
            let object = Object::from_binary(target, bytes).map(Code::Object);
            Ok(object.or_else(|_| build::from_binary(target, bytes).map(Code::Executable)))
        })
    }

    "ferry_api_ferry_binary_export"
    fn export(binary: Handle, bytes: Out<*const u8>, size: Out<usize>) {
        let binary = BINARIES.get(binary)?;
        let (bytes, size) = given(bytes.zip(size), "a place for a result")?;
        let exported = binary.exported.get_or_init(|| match &binary.code {
            Code::Executable(built) => build::export(&built.image),
            Code::Object(object) => object.export(),
        });
        bytes.write(exported.as_ptr());
        size.write(exported.len());
        Ok(())
    }

    "ferry_api_ferry_binary_release" fn release(binary: Handle) {
        BINARIES.release(binary)
    }
}
