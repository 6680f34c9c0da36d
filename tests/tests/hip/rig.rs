//! A driver in the test's own process, beneath the back end's own interface.

use std::ffi::{CStr, CString, c_char, c_int};
use std::fs;
use std::mem::transmute_copy;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use ferry_host_rt::backend::{self, Backend, Place};
use ferry_host_rt::build::{self, Source};
use ferry_host_rt::{DeviceError, DeviceKind, Image};
use ferry_tests::{Ferry, about, bundle, gpu, toolchains};

use crate::{Case, Outcome};

const KERNELS: &str = "#include <ferry/kernel.h>
    FERRY_GLOBAL int base = 1000;
    FERRY_KERNEL(place, (int *, out), (char, step)) {
      out[ferry_global_id(1) * ferry_global_size(0) + ferry_global_id(0)] =
          base + step * (10 * ferry_global_id(1) + ferry_global_id(0));
    }";

pub struct Rig {
    pub kind: DeviceKind,
    pub library: PathBuf,
    pub image: Image,
    /// Only a stand-in has them.
    count: Option<extern "C" fn(*const c_char) -> u64>,
    fail: Option<extern "C" fn(u64, c_int) -> *const c_char>,
}

fn kernels_for(target: &str) -> Result<PathBuf, String> {
    bundle::kept(target, "image".as_ref(), || {
        let built = build::from_source(target.parse()?, &Source::new(KERNELS));
        let folder = Ferry::built()?.folder.join("programs").join(format!("grid-{target}"));
        let image = built.map_err(|error| error.to_string())?.image;
        fs::create_dir_all(&folder)
            .and_then(|()| fs::write(folder.join("image"), image.bytes()))
            .map_err(about(&folder))?;
        Ok(folder.join("image"))
    })
}

/// Sets the environment, so no other thread may exist yet.
pub fn prepare() -> Result<(), String> {
    // Cargo must not see what follows.
    Ferry::built()?;
    // SAFETY: the caller is the only thread.
    unsafe {
        std::env::set_var("CUDA_HOME", toolchains().join("nvrtc"));
        std::env::set_var("STAND_IN_TWIN", kernels_for("x86_64")?);
        std::env::set_var("STAND_IN_CUBIN", kernels_for("sm_90")?);
    }
    Ok(())
}

impl Rig {
    /// The cases take turns, since they count calls and make them fail.
    pub fn with(kind: DeviceKind, case: Case) -> Outcome {
        static TURN: Mutex<()> = Mutex::new(());
        static RIGS: [OnceLock<Result<Rig, String>>; 2] = [const { OnceLock::new() }; 2];
        let _turn = TURN.lock();
        case(RIGS[usize::from(kind == DeviceKind::Hip)].get_or_init(|| Self::new(kind)).as_ref()?)
    }

    fn new(kind: DeviceKind) -> Result<Self, String> {
        let (library, code) = match (kind, gpu::is_required()) {
            (DeviceKind::Hip, true) => (gpu::hip_over_cuda()?, kernels_for("gfx90a")?),
            (DeviceKind::Hip, false) => {
                (gpu::hip_stand_in()?.join(gpu::HIP_LIBRARY), kernels_for("gfx90a")?)
            }
            (_, true) => ("libcuda.so.1".into(), kernels_for("sm_90")?),
            (_, false) => (gpu::stand_in()?.join("libcuda.so.1"), kernels_for("sm_90")?),
        };
        let image = Image::parse(&fs::read(&code).map_err(about(&code))?)?;
        let path = CString::new(library.as_os_str().as_bytes()).unwrap();
        // SAFETY: both functions have these types. Ferry takes a driver that is already loaded.
        unsafe {
            let handle = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
            if handle.is_null() {
                return Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into());
            }
            let [count, fail] =
                [c"stand_in_count", c"stand_in_fail"].map(|it| libc::dlsym(handle, it.as_ptr()));
            let (count, fail) = (transmute_copy(&count), transmute_copy(&fail));
            Ok(Self { kind, library, image, count, fail })
        }
    }

    pub fn start(&self) -> Result<Box<dyn Backend>, DeviceError> {
        let adapters = backend::gpu::adapters(self.kind).map_err(DeviceError::Failed)?;
        assert_eq!(
            adapters[0].properties()?.lanes,
            if self.kind == DeviceKind::Hip { 64 } else { 32 }
        );
        adapters[0].start(Place { number: 0, count: 1 })
    }

    pub fn count(&self, name: &CStr) -> u64 {
        self.count.unwrap()(name.as_ptr())
    }

    /// Makes a later call fail, and names the one that has failed since the last time.
    pub fn fail(&self, later: u64, code: c_int) -> Option<String> {
        let name = self.fail.unwrap()(later, code);
        // SAFETY: it is a static string.
        (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_string_lossy().into())
    }
}
