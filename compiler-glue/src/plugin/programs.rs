//! Images, their symbols, and launches.

use std::ffi::{CStr, CString, c_char};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};

use ferry_abi::openmp::{DeviceImage, KERNEL_ARGS_VERSION, KERNEL_NOWAIT, KernelArgs};
use ferry_abi::plugin::AsyncInfo;
use ferry_host_rt::backend::{Convention, Kernel, Launch, Module, Operation, Shape};
use ferry_host_rt::observe::{Kind, Origin};
use ferry_host_rt::{Construct, Device, DeviceAddr, HostAddr, Image, Program};
use ferry_host_rt::{DeviceError, Location, Rows, copy};
use rustc_hash::FxHashMap;

use super::streams::Route;
use super::{Error, Plugin, Result, given};
use crate::handles::{Handle, Handles};
use crate::openmp::libomp;
use crate::openmp::registration::decode_image;

/// The interface has no call that unloads, so these last as long as the process.
static BINARIES: Handles<Binary> = Handles::new();
static FUNCTIONS: Handles<Function> = Handles::new();

struct Binary {
    device: &'static Device,
    module: Box<dyn Module>,
    image: Image,
    /// Under shared memory, where the host keeps each pointer that leads to one of its variables.
    references: FxHashMap<CString, HostAddr>,
}

struct Function {
    device: &'static Device,
    kernel: Arc<dyn Kernel>,
    name: CString,
}

/// A launch, without its arguments.
pub struct Call {
    function: Arc<Function>,
    shape: Shape,
    convention: Convention,
}

impl Call {
    pub fn launch(&self) -> Launch<'_> {
        Launch { kernel: &*self.function.kernel, shape: self.shape, convention: self.convention }
    }

    pub fn is_brief(&self) -> bool {
        self.function.kernel.is_brief(&self.shape)
    }
}

unsafe fn decode(image: Option<&DeviceImage>) -> Result<(Image, Program)> {
    // SAFETY: the caller's promise.
    let mut program = unsafe { decode_image(given(image, "the image")?) }.map_err(Error::from)?;
    Ok((program.images.remove(0).map_err(Error::from)?, program))
}

unsafe fn binary_and_name<'a>(
    handle: Handle,
    name: *const c_char,
) -> Result<(Arc<Binary>, &'a CStr)> {
    let refuse = || Error::from(format!("{handle:p} is not a loaded binary"));
    // SAFETY: the caller's promise.
    let name = unsafe { CStr::from_ptr(given(name.as_ref(), "the name")?) };
    Ok((BINARIES.get(handle).ok_or_else(refuse)?, name))
}

/// A CPU device runs its images' destructors when it ends, and a GPU only if they are unloaded.
/// Asked for now, that comes after the program's exit handlers and before the driver's.
fn unload_at_exit() {
    extern "C" fn unload() {
        BINARIES.drain();
    }
    static ASKED: Once = Once::new();
    // SAFETY: this library is never unloaded.
    ASKED.call_once(|| _ = unsafe { libc::atexit(unload) });
}

impl Binary {
    fn found<T>(
        &self,
        name: &CStr,
        found: std::result::Result<Option<T>, DeviceError>,
    ) -> Result<T> {
        let found = found.map_err(|error| self.device.failure(error));
        let (device, name) = (|| self.device.to_string(), || name.to_string_lossy().into());
        Ok(found?
            .ok_or_else(|| ferry_host_rt::Error::NoSymbol { device: device(), name: name() })?)
    }

    /// What the loader is to map the host's side of a symbol to.
    fn twin(&self, name: &CStr, size: u64) -> Result<DeviceAddr> {
        let address = self.found(name, self.module.global(name))?;
        let variable = self.image.variable(name.to_bytes());
        if let Some(held) = variable.map(|one| one.size).filter(|held| *held < size) {
            return Err(Error::from(format!(
                "{name:?} has {size} bytes on the host and {held} on {}; give both the same type",
                self.device
            )));
        }
        // The loader does this itself only for a need that it has been told of.
        if let Some(host) = self.references.get(name) {
            let cell = Location::Device(self.device, address);
            // SAFETY: the symbol is a pointer on both sides.
            unsafe { copy(cell, Location::Host(*host), Rows::one(size_of::<u64>())) }?;
        }
        Ok(address)
    }
}

impl Plugin {
    /// # Safety
    /// The image and its entry table are a compiler's.
    pub unsafe fn accepts(&self, image: Option<&DeviceImage>) -> Result<bool> {
        // SAFETY: the caller's promise.
        let Ok((image, program)) = (unsafe { decode(image) }) else { return Ok(false) };
        let fits = self.candidates()?.iter().any(|device| device.accepts(&image));
        // clang 19 states its needs in the table, where the loader does not look.
        self.needs_shared_memory.fetch_or(fits && program.needs_shared_memory, Relaxed);
        if fits && image.target().gpu_kind().is_some() {
            unload_at_exit();
        }
        Ok(fits)
    }

    /// An image without entries can still have constructors, and symbols to look up.
    pub fn supports_empty_images(&self) -> Result<bool> {
        Ok(true)
    }

    /// # Safety
    /// As for [`Self::accepts`].
    pub unsafe fn load(
        &self,
        device: i32,
        image: Option<&DeviceImage>,
        binary: Option<&mut Handle>,
    ) -> Result {
        let (device, binary) =
            (self.seat(device)?.device, given(binary, "the place for the binary")?);
        // SAFETY: the caller's promise.
        let (image, Program { globals, .. }) = unsafe { decode(image) }?;
        self.check_sharing(device)?;
        let module = device.load_image(&image, &globals)?;
        let references = globals
            .into_iter()
            .filter(|global| global.is_reference() && self.needs_shared_memory.load(Relaxed));
        let references = references.map(|global| (global.name, global.host)).collect();
        *binary = BINARIES.add(Binary { device, module, image, references });
        Ok(())
    }

    /// # Safety
    /// `name` is null or a C string.
    pub unsafe fn global(
        &self,
        binary: Handle,
        size: u64,
        name: *const c_char,
        address: Option<&mut u64>,
    ) -> Result {
        // SAFETY: the caller's promise.
        let (binary, name) = unsafe { binary_and_name(binary, name) }?;
        let address = given(address, "the place for the address")?;
        *address = binary.twin(name, size)?.0;
        Ok(())
    }

    /// # Safety
    /// `name` is null or a C string.
    pub unsafe fn function(
        &self,
        binary: Handle,
        name: *const c_char,
        function: Option<&mut Handle>,
    ) -> Result {
        // SAFETY: the caller's promise.
        let (binary, name) = unsafe { binary_and_name(binary, name) }?;
        let function = given(function, "the place for the kernel")?;
        // The loader takes clang 19's nameless entry for `requires` to be a kernel's.
        if name.is_empty() {
            *function = std::ptr::null_mut();
            return Ok(());
        }
        let kernel = binary.found(name, binary.module.kernel(name))?;
        *function = FUNCTIONS.add(Function { device: binary.device, kernel, name: name.into() });
        Ok(())
    }

    /// # Safety
    /// Both arrays have `launch.count` words, whose sums are the kernel's arguments.
    pub unsafe fn launch(
        &self,
        device: i32,
        function: Handle,
        bases: *const u64,
        offsets: *const u64,
        launch: Option<&KernelArgs>,
        info: Option<&mut AsyncInfo>,
    ) -> Result {
        let (seat, asked) = (self.seat(device)?, given(launch, "the launch's description")?);
        let device = seat.device;
        let refuse = || Error::from(format!("{function:p} is not a kernel of {device}"));
        let function = FUNCTIONS.get(function).filter(|one| std::ptr::eq(one.device, device));
        let function = function.ok_or_else(refuse)?;
        let count = asked.count as usize;
        if count > 0 && (bases.is_null() || offsets.is_null()) {
            return Err(Error::from("the arguments or their offsets are null"));
        }
        // SAFETY: the caller's promise.
        let args = (0..count).map(|i| unsafe { (*bases.add(i)).wrapping_add(*offsets.add(i)) });
        let call = Call { function, shape: shape(asked), convention: convention(asked)? };
        match seat.route(info)? {
            Route::Now => {
                let origin =
                    Origin { kernel: Some(&call.function.name), ..Origin::of(Kind::Region) };
                let construct = &mut Construct {
                    amend: Some(&|_, all, _| all.extend(args.clone())),
                    origin: Some(&origin),
                    ..Construct::new(&mut [], Some(call.launch()))
                };
                // SAFETY: the caller's promise.
                Ok(unsafe { device.run(construct) }?)
            }
            Route::Gathered(gathered) => {
                let is_nowait = asked.version > 1 && asked.flags & KERNEL_NOWAIT != 0;
                let shares = is_nowait || seat.infos.have_overlapped() || libomp::in_parallel();
                // SAFETY: as above.
                unsafe { gathered.launch(call, args, shares) }
            }
            Route::Queue(queue) => {
                let args = Vec::from_iter(args);
                let launch = Operation::Launch(call.launch(), &args);
                // SAFETY: as above; kernels are never unloaded.
                Ok(unsafe { queue.submit_named(&launch, Some(&call.function.name)) }?)
            }
        }
    }
}

fn shape(asked: &KernelArgs) -> Shape {
    let open_if_negative = |sizes: [u32; 3]| sizes.map(|size| (size as i32).max(0) as u32);
    // Version 1 ends before these fields. The loader uses it only for constructors.
    if asked.version < 2 {
        return Shape::default();
    }
    Shape {
        teams: (asked.teams[0] as i32 != -1).then(|| open_if_negative(asked.teams)),
        threads: open_if_negative(asked.thread_limit),
        trip_count: asked.trip_count,
        shared_bytes: asked.shared_bytes,
    }
}

/// clang 18 passes `dyn_ptr` already, though it still writes version 2.
fn convention(asked: &KernelArgs) -> Result<Convention> {
    match asked.version {
        1 => Ok(Convention::Plain),
        2..=KERNEL_ARGS_VERSION => Ok(Convention::LaunchEnvironment),
        unknown => Err(Error::from(format!(
            "the region has ABI version {unknown}, and Ferry knows 1 to {KERNEL_ARGS_VERSION}; \
             build it with clang 18 or 19"
        ))),
    }
}
