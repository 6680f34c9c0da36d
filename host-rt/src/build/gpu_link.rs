//! Links for GPUs, with nvJitLink and with hiprtc.

use std::ffi::{CString, c_char, c_int, c_uint};
use std::ptr::null;
use std::sync::{Arc, LazyLock};

use super::rtc::{HIPRTC, List, Strings, fetch, find, text};
use super::{BuildError, Fault, Product};
use crate::foreign::{self, CUDA_TOOLKIT, Library, functions};
use crate::{Image, Target};

functions! {
    struct Nvidia {
        create(*mut usize, u32, Strings) = nvJitLinkCreate;
        add(usize, c_int, *const u8, usize, *const c_char) = nvJitLinkAddData;
        complete(usize) = nvJitLinkComplete;
        code_size(usize, *mut usize) = nvJitLinkGetLinkedCubinSize;
        code(usize, *mut u8) = nvJitLinkGetLinkedCubin;
        log_size(usize, *mut usize) = nvJitLinkGetErrorLogSize;
        log(usize, *mut u8) = nvJitLinkGetErrorLog;
        destroy(*mut usize) = nvJitLinkDestroy;
    }
}

functions! {
    struct Amd {
        create(c_uint, *const c_int, Strings, *mut usize) = hiprtcLinkCreate;
        add(usize, c_int, *const u8, usize, *const c_char, c_uint, *const c_int, Strings)
            = hiprtcLinkAddData;
        complete(usize, *mut *const u8, *mut usize) = hiprtcLinkComplete;
        destroy(usize) = hiprtcLinkDestroy;
    }
}

const NVJITLINK_INPUT_ANY: c_int = 10;
const HIPRTC_JIT_INPUT_LLVM_BITCODE: c_int = 100;

static NVJITLINK: LazyLock<Result<Library, String>> = LazyLock::new(|| {
    let names = ["libnvJitLink.so.13", "libnvJitLink.so.12", "libnvJitLink.so"];
    foreign::open(&names, Some(&CUDA_TOOLKIT)).map_err(|why| {
        format!("nvJitLink is not installed ({why}); install the CUDA toolkit, or set CUDA_HOME")
    })
});

fn name_of(index: usize) -> CString {
    CString::new(format!("object{}", index + 1)).unwrap_or_default()
}

fn refusal(log: String) -> BuildError {
    Fault::Link.with_log("the objects do not link", log)
}

/// nvJitLink 12.9 prints this error, and then succeeds with one of the definitions.
fn refuse_duplicates(parts: &[Arc<[u8]>]) -> Result<(), BuildError> {
    let cubins: Vec<_> = parts.iter().flat_map(|part| Image::parse(part)).collect();
    let mut defined = cubins.iter().flat_map(Image::symbols).filter(|symbol| symbol.is_strong);
    let mut seen = rustc_hash::FxHashSet::default();
    match defined.find(|symbol| !seen.insert(symbol.name)) {
        Some(symbol) => Err(refusal(format!("`{}` is defined again", symbol.name.escape_ascii()))),
        None => Ok(()),
    }
}

/// Takes cubins, fat binaries and PTX that ends in NUL.
pub fn nvidia(target: Target, parts: &[Arc<[u8]>], options: &[String]) -> Product {
    refuse_duplicates(parts)?;
    let api = find(&NVJITLINK, |library| Nvidia::load(library, 0))?;
    let options = List::of([format!("-arch={target}")].iter().chain(options));
    let (options, mut linker) = (&options.pointers, 0);
    // SAFETY: each pointer goes with its length, and the linker is destroyed last.
    unsafe {
        let created = (api.create.call)(&mut linker, options.len() as u32, options.as_ptr()) == 0;
        let add = |(index, part): (usize, &Arc<[u8]>)| {
            let (kind, name) = (NVJITLINK_INPUT_ANY, name_of(index));
            (api.add.call)(linker, kind, part.as_ptr(), part.len(), name.as_ptr()) == 0
        };
        let done = created && parts.iter().enumerate().all(add) && (api.complete.call)(linker) == 0;
        let code = if done { fetch(linker, api.code_size, api.code) } else { None };
        let log = text((linker != 0).then(|| fetch(linker, api.log_size, api.log)).flatten());
        (api.destroy.call)(&mut linker);
        match code {
            Some(code) => Ok((code, log)),
            None if created => Err(refusal(log)),
            None => Err(Fault::Input.with_log("the linker refuses an option", log)),
        }
    }
}

/// Takes bitcode. It links for the runtime's current GPU, and writes its log to standard error.
pub fn amd(parts: &[Arc<[u8]>], options: &[String]) -> Product {
    let api = find(&HIPRTC, |library| Amd::load(library, 0))?;
    if !options.is_empty() {
        return Err(Fault::Input.because("hiprtc's linker takes no options; give none"));
    }
    let (mut linker, mut code, mut len) = (0, null(), 0);
    // SAFETY: each pointer goes with its length. The code is the linker's, and is copied first.
    unsafe {
        if (api.create.call)(0, null(), null(), &mut linker) != 0 {
            return Err(Fault::NoCompiler.because("hiprtc's linker does not start"));
        }
        let add = |(index, part): (usize, &Arc<[u8]>)| {
            let (kind, name) = (HIPRTC_JIT_INPUT_LLVM_BITCODE, name_of(index));
            let (start, len) = (part.as_ptr(), part.len());
            (api.add.call)(linker, kind, start, len, name.as_ptr(), 0, null(), null()) == 0
        };
        let done = parts.iter().enumerate().all(add)
            && (api.complete.call)(linker, &mut code, &mut len) == 0;
        let code = done.then(|| std::slice::from_raw_parts(code, len).to_vec());
        (api.destroy.call)(linker);
        let hint = "hiprtc's linker needs an AMD GPU; AMD_LOG_LEVEL=3 makes it name its errors";
        Ok((code.ok_or_else(|| refusal(hint.into()))?, String::new()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::foreign::claims::{check, equal};

    #[test]
    fn nvidias_table_agrees_with_its_header() {
        let constant = equal("NVJITLINK_INPUT_ANY", NVJITLINK_INPUT_ANY);
        check("nvJitLink.h", &(Nvidia::claims(0) + &constant));
    }

    #[test]
    #[ignore = "needs FERRY_TEST_INCLUDE to name the headers of ROCm 5.3 or later"]
    fn amds_table_agrees_with_its_header() {
        let constant = equal("HIPRTC_JIT_INPUT_LLVM_BITCODE", HIPRTC_JIT_INPUT_LLVM_BITCODE);
        check("hip/hiprtc.h", &(Amd::claims(0) + &constant));
    }
}
