//! Loaded programs, with their kernels and globals.

use std::ffi::{CStr, CString};
use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};

use bytemuck::Pod;

use super::error::{Error, Result};
use super::in_use::{InUse, Users};
use super::queue::explain;
use super::{Grid, Region, View};
use crate::backend::{self, KernelLimits, Module, Properties, Space};
use crate::build::{self, GlobalInfo, KernelInfo, Parameter};
use crate::{Device, DeviceAddr, Image};

/// A kernel of this name runs once, as one item, when its program is loaded.
const INITIALIZER: &str = "ferry_init_globals";

/// An image on a device. It is unloaded when it, its kernels and their queued launches are gone.
#[derive(Clone)]
pub struct Program(Arc<InUse<Loaded>>);

struct Loaded {
    device: &'static Device,
    properties: Properties,
    image: Image,
    /// Both are sorted by name.
    kernels: Vec<KernelInfo>,
    globals: Vec<GlobalInfo>,
    entries: Vec<OnceLock<Entry>>,
    module: Box<dyn Module>,
}

struct Entry {
    kernel: Arc<dyn backend::Kernel>,
    limits: KernelLimits,
    arguments_len: u32,
}

impl Program {
    /// Loads an image, and runs its constructors and then its kernel `ferry_init_globals`.
    ///
    /// # Safety
    /// It is code that Rust cannot check. With the grids and arguments that they will be given,
    /// its kernels touch only their arguments' elements, and keep no pointer to them.
    pub unsafe fn load(device: &'static Device, image: Image) -> Result<Self> {
        if !device.accepts(&image) {
            let (target, arch) = (image.target(), &device.info().arch);
            return Err(Error::Binary(format!(
                "the program is built for {target}, and {device} is {arch}; build it for that"
            )));
        }
        device.backend()?;
        let mut kernels = build::kernels(&image).map_err(Error::Binary)?;
        let mut globals = build::globals(&image);
        kernels.sort_by(|a, b| a.name.cmp(&b.name));
        globals.sort_by(|a, b| a.name.cmp(&b.name));
        let module = device.load_image(&image, &[]).map_err(|error| match error {
            crate::Error::Other(why) => Error::Binary(why),
            other => other.into(),
        })?;
        let entries = kernels.iter().map(|_| OnceLock::new()).collect();
        let properties = device.properties()?;
        let loaded = Loaded { device, properties, image, kernels, globals, entries, module };
        let program = Self(Arc::new(InUse::new(loaded)));
        match program.kernel(INITIALIZER) {
            Err(Error::NoSymbol { .. }) => {}
            initializer => Region::new(&initializer?, Grid::ONE).run()?,
        }
        Ok(program)
    }

    pub fn device(&self) -> &'static Device {
        self.0.get().device
    }

    pub fn image(&self) -> &Image {
        &self.0.get().image
    }

    /// In the order of their names.
    pub fn kernels(&self) -> &[KernelInfo] {
        &self.0.get().kernels
    }

    pub fn kernel(&self, name: impl AsRef<[u8]>) -> Result<Kernel> {
        let Loaded { device, kernels, entries, module, .. } = self.0.get();
        let index = find("kernel", kernels, |kernel| &kernel.name, name.as_ref())?;
        let (info, name) = (&kernels[index], &kernels[index].name);
        if entries[index].get().is_none() {
            let kernel = explain(device, module.kernel(name))?.ok_or_else(|| hidden(name))?;
            let limits = explain(device, kernel.limits(0))?;
            let _ =
                entries[index].set(Entry { kernel, limits, arguments_len: info.parameter_bytes() });
        }
        Ok(Kernel { program: self.clone(), index })
    }

    /// A variable of the program's, as elements of `T`.
    pub fn global<T: Pod>(&self, name: impl AsRef<[u8]>) -> Result<Global<T>> {
        let Loaded { device, globals, module, .. } = self.0.get();
        let GlobalInfo { name, size, .. } =
            &globals[find("global", globals, |global| &global.name, name.as_ref())?];
        let addr = explain(device, module.global(name))?.ok_or_else(|| hidden(name))?;
        if !(*size as usize).is_multiple_of(size_of::<T>()) {
            return Err(Error::Invalid(format!(
                "the global {name:?} has {size} bytes, which elements of {} do not divide",
                size_of::<T>()
            )));
        }
        let len = *size as usize / size_of::<T>();
        Ok(Global { program: self.clone(), addr, len, element: PhantomData })
    }
}

/// A variable of a program, which it keeps loaded.
pub struct Global<T> {
    program: Program,
    addr: DeviceAddr,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Global<T> {
    pub fn view(&self) -> View<'_, T> {
        // SAFETY: the symbol has this size, and operations on the view hold the program.
        let view =
            unsafe { View::of_device(self.program.device(), Space::Device, self.addr, self.len) };
        view.kept_by(&self.program.0.users)
    }
}

impl<'a, T: Pod> From<&'a Global<T>> for View<'a, T> {
    fn from(global: &'a Global<T>) -> Self {
        global.view()
    }
}

fn find<T>(
    what: &'static str,
    all: &[T],
    name_of: fn(&T) -> &CString,
    name: &[u8],
) -> Result<usize> {
    const SHOWN: usize = 8;
    all.binary_search_by(|one| name_of(one).as_bytes().cmp(name)).map_err(|_| {
        let names: Vec<_> =
            all.iter().take(SHOWN).map(|one| format!("{:?}", name_of(one))).collect();
        let hint = match all.len() {
            0 if what == "kernel" => "; it has none (FERRY_KERNEL defines one)".into(),
            0 => "; it has none".into(),
            1..=SHOWN => format!("; it has {}", names.join(", ")),
            count => format!("; it has {} and {} more", names.join(", "), count - SHOWN),
        };
        Error::NoSymbol { what, name: String::from_utf8_lossy(name).into(), hint }
    })
}

fn hidden(name: &CStr) -> Error {
    Error::Binary(format!("the image lists {name:?}, and the device cannot find it; rebuild it"))
}

/// A function of a program that a grid of items runs. It keeps the program loaded.
#[derive(Clone)]
pub struct Kernel {
    program: Program,
    index: usize,
}

impl Kernel {
    pub fn device(&self) -> &'static Device {
        self.program.device()
    }

    pub fn name(&self) -> &CStr {
        &self.program.kernels()[self.index].name
    }

    pub fn parameters(&self) -> &[Parameter] {
        &self.program.kernels()[self.index].parameters
    }

    /// The size of a C struct of the parameters, without padding at its end.
    pub fn arguments_len(&self) -> u32 {
        self.found().arguments_len
    }

    /// What a launch with this much dynamic shared memory allows.
    pub fn limits(&self, shared_bytes: u32) -> Result<KernelLimits> {
        explain(self.device(), self.entry().limits(shared_bytes))
    }

    fn found(&self) -> &Entry {
        self.program.0.get().entries[self.index]
            .get()
            .expect("it was found before it was given out")
    }

    pub(super) fn entry(&self) -> &dyn backend::Kernel {
        &*self.found().kernel
    }

    pub(super) fn fixed_limits(&self) -> &KernelLimits {
        &self.found().limits
    }

    pub(super) fn properties(&self) -> &Properties {
        &self.program.0.get().properties
    }

    pub(super) fn users(&self) -> &Users {
        &self.program.0.users
    }
}
