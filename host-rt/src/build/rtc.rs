//! Compiles for GPUs with NVRTC and hiprtc, which have one interface under two names.

use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::LazyLock;

use parking_lot::Mutex;

use super::source::words;
use super::{BuildError, Fault, Goal, Product, Source};
use crate::Target;
use crate::foreign::{self, CUDA_TOOLKIT, Code, Function, Library, ROCM, functions};

functions! {
    struct Compiler {
        create(*mut usize, *const c_char, *const c_char, c_int, Strings, Strings)
            = nvrtcCreateProgram | hiprtcCreateProgram;
        compile(usize, c_int, Strings) = nvrtcCompileProgram | hiprtcCompileProgram;
        log_size(usize, *mut usize) = nvrtcGetProgramLogSize | hiprtcGetProgramLogSize;
        log(usize, *mut u8) = nvrtcGetProgramLog | hiprtcGetProgramLog;
        code_size(usize, *mut usize) = nvrtcGetCUBINSize | hiprtcGetCodeSize;
        code(usize, *mut u8) = nvrtcGetCUBIN | hiprtcGetCode;
        destroy(*mut usize) = nvrtcDestroyProgram | hiprtcDestroyProgram;
        error_text(Code) -> *const c_char = nvrtcGetErrorString | hiprtcGetErrorString;
    }
}

functions! {
    /// What hiprtc gives for linking, from ROCm 5.3 on.
    struct Bitcode {
        size(usize, *mut usize) = hiprtcGetBitcodeSize;
        bytes(usize, *mut u8) = hiprtcGetBitcode;
    }
}

pub type Strings = *const *const c_char;
type Measure = Function<unsafe extern "C" fn(usize, *mut usize) -> Code>;
type Read = Function<unsafe extern "C" fn(usize, *mut u8) -> Code>;

/// In both libraries.
const INVALID_OPTION: Code = 5;

/// Neither compiler has the C library's headers. Both know the functions in them.
const STANDARD_HEADERS: &[(&str, &str)] = &[
    ("math.h", ""),
    ("stdbool.h", ""),
    ("stddef.h", ""),
    ("stdio.h", ""),
    ("stdint.h", include_str!("stdint.h")),
];

static NVRTC: LazyLock<Result<Library, String>> = LazyLock::new(|| {
    let names = ["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2", "libnvrtc.so"];
    foreign::open(&names, Some(&CUDA_TOOLKIT)).map_err(|why| {
        format!("NVRTC is not installed ({why}); install the CUDA toolkit, or set CUDA_HOME to it")
    })
});

pub static HIPRTC: LazyLock<Result<Library, String>> = LazyLock::new(|| {
    // Up to ROCm 5.2 it is a part of the runtime.
    let names = ["libhiprtc.so.7", "libhiprtc.so.6", "libhiprtc.so.5", "libamdhip64.so.5"];
    foreign::open(&names, Some(&ROCM))
        .map_err(|why| format!("hiprtc is not installed ({why}); install ROCm, or set ROCM_PATH"))
});

/// hiprtc 5.2 crashes when two threads compile at once.
static HIPRTC_TURN: Mutex<()> = Mutex::new(());

/// Finds a table of functions in a library that may be absent or too old.
pub fn find<T>(
    library: &Result<Library, String>,
    load: impl FnOnce(&Library) -> Result<T, &'static str>,
) -> Result<T, BuildError> {
    load(library.as_ref().map_err(|why| Fault::NoCompiler.because(why))?).map_err(|name| {
        let needed = if name.starts_with("hip") { "ROCm 5.3" } else { "CUDA 12.3" };
        Fault::NoCompiler.because(format!("the toolkit lacks {name}; install {needed} or later"))
    })
}

/// An array of C strings.
pub struct List {
    _strings: Vec<CString>,
    pub pointers: Vec<*const c_char>,
}

impl List {
    /// The texts have been checked for NUL.
    pub fn of(texts: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let convert = |text: &str| CString::new(text).unwrap_or_default();
        let strings: Vec<_> = texts.into_iter().map(|text| convert(text.as_ref())).collect();
        Self { pointers: strings.iter().map(|text| text.as_ptr()).collect(), _strings: strings }
    }
}

/// Asks for the size of something, and then for its bytes.
///
/// # Safety
/// `owner` is a live handle that both functions take.
pub unsafe fn fetch(owner: usize, measure: Measure, read: Read) -> Option<Vec<u8>> {
    let mut len = 0;
    // SAFETY: the buffer has the length that the library asked for, and one more for a NUL.
    unsafe {
        ((measure.call)(owner, &mut len) == 0 && len > 0).then_some(())?;
        let mut bytes = vec![0; len + 1];
        ((read.call)(owner, bytes.as_mut_ptr()) == 0).then_some(())?;
        bytes.truncate(len);
        Some(bytes)
    }
}

pub fn text(log: Option<Vec<u8>>) -> String {
    String::from_utf8_lossy(&log.unwrap_or_default()).replace('\0', "")
}

pub fn compile(target: Target, source: &Source<'_>, goal: Goal) -> Product {
    let is_amd = matches!(target, Target::Amdgpu(_));
    let library = if is_amd { &HIPRTC } else { &NVRTC };
    let api = find(library, |library| Compiler::load(library, is_amd.into()))?;
    let mut options = vec![format!("--gpu-architecture={target}")];
    let (mut measure, mut read) = (api.code_size, api.code);
    if goal == Goal::Object {
        options.push(if is_amd { "-fgpu-rdc" } else { "--relocatable-device-code=true" }.into());
        if is_amd {
            Bitcode { size: measure, bytes: read } = find(library, |it| Bitcode::load(it, 0))?;
        }
    }
    options.extend(words(source.options)?);
    let (names, texts): (Vec<_>, Vec<_>) = source.all_headers(STANDARD_HEADERS).into_iter().unzip();
    // hiprtc gives the source a name of its own in the log, and refuses an empty text.
    let placed =
        format!("#line 1 \"{}\"\n{}", source.name.replace(['"', '\\', '\n'], "_"), source.text);
    let [main, texts] = [vec![if is_amd { &placed } else { source.text }, source.name], texts]
        .map(|texts| List::of(texts.iter().map(|text| if text.is_empty() { "\n" } else { text })));
    let (names, options) = (List::of(names), List::of(options));
    let [main, names, texts, options] =
        [&main, &names, &texts, &options].map(|list| &list.pointers[..]);

    let _turn = is_amd.then(|| HIPRTC_TURN.lock());
    let mut program = 0;
    // SAFETY: the lists outlive the program, which is destroyed last.
    let (status, log, code) = unsafe {
        let (count, texts, names) = (names.len() as c_int, texts.as_ptr(), names.as_ptr());
        let status = (api.create.call)(&mut program, main[0], main[1], count, texts, names);
        if status != 0 {
            let why = CStr::from_ptr((api.error_text.call)(status)).to_string_lossy();
            return Err(Fault::Input.because(format!("{} failed: {why}", api.create.name)));
        }
        let status = (api.compile.call)(program, options.len() as c_int, options.as_ptr());
        let log = text(fetch(program, api.log_size, api.log));
        let code = if status == 0 { fetch(program, measure, read) } else { None };
        (api.destroy.call)(&mut program);
        (status, log, code)
    };
    match code {
        Some(code) => Ok((code, log)),
        None if status == INVALID_OPTION => {
            Err(Fault::Input.with_log("the compiler refuses an option", log))
        }
        None => Err(source.rejected(log)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::foreign::claims::{check, equal};

    #[test]
    fn the_table_agrees_with_both_headers() {
        let constant = |name| equal(name, INVALID_OPTION);
        check("nvrtc.h", &(Compiler::claims(0) + &constant("NVRTC_ERROR_INVALID_OPTION")));
        check("hip/hiprtc.h", &(Compiler::claims(1) + &constant("HIPRTC_ERROR_INVALID_OPTION")));
    }

    #[test]
    #[ignore = "needs FERRY_TEST_INCLUDE to name the headers of ROCm 5.3 or later"]
    fn the_newer_table_agrees_with_its_header() {
        check("hip/hiprtc.h", &Bitcode::claims(0));
    }
}
