//! Loads programs onto a device, maps their globals and finds their kernels.

use std::ffi::{CStr, CString};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;

use super::{Device, Started};
use crate::backend::{Convention, Kernel, Launch, Module, Shape};
use crate::batch::Scratch;
use crate::observe::Mapping;
use crate::plan::{POINTER, Transfer, Transfers};
use crate::table::Lifetime;
use crate::{DeviceAddr, DeviceKind, Error, Global, HostAddr, Image, Item, Label, MapFlags};
use crate::{Program, Target, output, runtime};

#[derive(Default)]
pub struct Programs {
    /// The count of registrations up to which all programs are loaded.
    seen: AtomicU64,
    /// Held through a load, which can wait for the system's loader. `dlclose` holds that while it
    /// unregisters a program, so unloading must not need this.
    loading: Mutex<()>,
    loaded: Mutex<Vec<Loaded>>,
    regions: RwLock<FxHashMap<HostAddr, Arc<Region>>>,
}

struct Loaded {
    program: Arc<Program>,
    /// `None` if the program has no image for the device. That matters only to its own regions.
    module: Option<Arc<dyn Module>>,
    mapped_globals: Vec<HostAddr>,
}

/// A kernel, which keeps its image loaded.
pub struct Region {
    pub kernel: Arc<dyn Kernel>,
    pub name: CString,
    _module: Arc<dyn Module>,
}

impl Device {
    /// The kernel that a registered program lists under this host address.
    pub fn region(&'static self, id: HostAddr) -> Result<Arc<Region>, Error> {
        if let Some(region) = self.programs.regions.read().get(&id) {
            return Ok(region.clone());
        }
        self.ready()?;
        let has_it = |one: &Loaded| {
            let name = one.program.kernels.get(&id)?.clone();
            Some((one.program.clone(), one.module.clone(), name))
        };
        let found = self.programs.loaded.lock().iter().rev().find_map(has_it);
        let (program, module, name) = found.ok_or_else(|| {
            Error::Other(format!(
                "the region {id} belongs to no registered image; give the offload flags when \
                 linking too"
            ))
        })?;
        let module = module.ok_or_else(|| self.no_image(&program))?;
        let region =
            Arc::new(Region { kernel: self.kernel(&*module, &name)?, name, _module: module });
        self.programs.regions.write().insert(id, region.clone());
        Ok(region)
    }

    /// The loaded images, earliest first. Each stays loaded while it is held.
    pub fn modules(&'static self) -> Result<Vec<Arc<dyn Module>>, Error> {
        self.ready()?;
        Ok(self.programs.loaded.lock().iter().filter_map(|one| one.module.clone()).collect())
    }

    /// The images of the registered programs that are on the device now. It loads none.
    pub(crate) fn images(&self) -> Vec<(Image, Arc<dyn Module>)> {
        let both =
            |one: &Loaded| Some((self.image_of(&one.program).ok()??.clone(), one.module.clone()?));
        self.programs.loaded.lock().iter().filter_map(both).collect()
    }

    pub(super) fn load_new_programs(&self, started: &Started) -> Result<(), Error> {
        let registrations = runtime::registrations();
        if self.programs.seen.load(Ordering::Acquire) == registrations {
            return Ok(());
        }
        let programs = runtime::programs();
        if self.info().kind == DeviceKind::Host {
            wait_for_the_loader();
        }
        let _turn = self.programs.loading.lock();
        for program in programs {
            if self.programs.loaded.lock().iter().any(|one| Arc::ptr_eq(&one.program, &program)) {
                continue;
            }
            let loaded = self
                .load(started, program.clone())
                .map(|one| self.programs.loaded.lock().push(one));
            // Another thread may have closed its library meanwhile.
            if runtime::programs().iter().any(|other| Arc::ptr_eq(other, &program)) {
                loaded?;
            } else {
                self.unload(&program);
            }
        }
        self.programs.seen.fetch_max(registrations, Ordering::Release);
        Ok(())
    }

    #[cold]
    fn load(&self, started: &Started, program: Arc<Program>) -> Result<Loaded, Error> {
        let Some(image) = self.image_of(&program)? else {
            return Ok(Loaded { program, module: None, mapped_globals: Vec::new() });
        };
        if program.needs_shared_memory {
            if !self.info().shares_host_memory {
                return Err(Error::Other(format!(
                    "the program requires unified_shared_memory, which {self} does not have; \
                     use the device `host`, or a GPU that can access pageable memory"
                )));
            }
            self.table.lock().shares_host_memory = true;
        }
        let module = self.load_module(started, image, &program.globals)?;
        let mut mapped_globals = Vec::new();
        for global in &program.globals {
            if self.map_global(started, &*module, global, program.needs_shared_memory)? {
                mapped_globals.push(global.host);
            }
        }
        self.run_each(started, &*module, program.constructors.iter())?;
        crate::observe::constructed(self, || {
            let mut table = self.table.lock();
            let describe = |host: &HostAddr| Some(Mapping::of(table.lookup(*host)?, false, false));
            mapped_globals.iter().filter_map(describe).collect()
        });
        Ok(Loaded { program, module: Some(module.into()), mapped_globals })
    }

    /// Loads an image that belongs to no registered program. Nothing is mapped; `globals` only
    /// tells it the host's indirect functions.
    pub fn load_image(
        &'static self,
        image: &Image,
        globals: &[Global],
    ) -> Result<Box<dyn Module>, Error> {
        if !self.accepts(image) {
            let images = vec![Ok(image.clone())];
            return Err(self.no_image(&Program { images, ..Program::default() }));
        }
        self.fork.lend_backend();
        self.load_module(self.ready()?, image, globals)
    }

    /// Every interface's images are loaded here.
    fn load_module(
        &self,
        started: &Started,
        image: &Image,
        globals: &[Global],
    ) -> Result<Box<dyn Module>, Error> {
        let functions = globals.iter().filter(|global| global.len == 0);
        let indirect: Vec<(u64, &CStr)> = functions
            .filter_map(|global| Some((global.host.0 as u64, global.cell.as_deref()?)))
            .collect();
        output::flush_host();
        let module = started.backend.load(image, &indirect).map_err(|error| self.failure(error))?;
        crate::observe::loaded(self, image, &*module);
        Ok(module)
    }

    /// Of several images that fit, the one that is closest to the device.
    fn image_of<'a>(&self, program: &'a Program) -> Result<Option<&'a Image>, Error> {
        let fitting = program.images.iter().flatten().filter(|image| self.adapter.accepts(image));
        let best = fitting.max_by_key(|image| image.target().precision());
        match program.images.iter().find_map(|image| image.as_ref().err()) {
            Some(damage) if best.is_none() => Err(Error::Other(damage.clone())),
            _ => Ok(best),
        }
    }

    /// Tells whether the mapping is new: programs can share a variable, and the first one has it.
    fn map_global(
        &self,
        started: &Started,
        module: &dyn Module,
        global: &Global,
        shares_host_memory: bool,
    ) -> Result<bool, Error> {
        let find = |name: &CStr| module.global(name).map_err(|error| self.failure(error));
        let mut twin = DeviceAddr(0);
        if let Some(cell) = global.cell.as_deref().map(find).transpose()?.flatten() {
            let read = Transfer::contiguous(HostAddr::of(&raw mut twin.0), cell, POINTER);
            // SAFETY: the cell is a pointer in the image, and `twin` has room for one.
            unsafe { self.transfer(started, None, Some(read)) }?;
        } else {
            twin = find(&global.name)?.ok_or_else(|| self.no_symbol(&global.name))?;
        }
        // Under shared memory a global is a pointer, which must lead to the host's variable.
        if shares_host_memory && global.is_reference() {
            // SAFETY: both the host's global and its twin have this size.
            unsafe {
                self.transfer(started, Some(Transfer::contiguous(global.host, twin, POINTER)), None)
            }?;
        }
        // SAFETY: the name lives as long as the program is registered.
        let label = unsafe { Label::c_string(global.name.as_ptr()) };
        let item = Item { label, ..Item::new(global.host, global.len.max(1), MapFlags::empty()) };
        Ok(self.table.lock().bind(&item, twin, Lifetime::Global).unwrap_or(false))
    }

    fn run_each<'a>(
        &self,
        started: &Started,
        module: &dyn Module,
        names: impl Iterator<Item = &'a CString>,
    ) -> Result<(), Error> {
        for name in names {
            let kernel = self.kernel(module, name)?;
            let launch =
                Launch { kernel: &*kernel, shape: Shape::default(), convention: Convention::Plain };
            let (transfers, scratch) = (&mut Transfers::default(), &mut Scratch::default());
            // SAFETY: constructors and destructors take no arguments.
            unsafe { self.execute(started, transfers, Some((&launch, &[])), scratch, &[]) }?;
        }
        Ok(())
    }

    pub(crate) fn unload(&self, program: &Arc<Program>) {
        let Some(started) = self.if_started() else { return };
        crate::observe::unloading(self, program);
        let mut loaded = self.programs.loaded.lock();
        let gone = loaded.extract_if(.., |one| Arc::ptr_eq(&one.program, program)).next();
        drop(loaded);
        let mut table = self.table.lock();
        table.forget_labels();
        let Some(Loaded { module: Some(module), mapped_globals, .. }) = gone else { return };
        for host in mapped_globals {
            let _ = table.unbind(host, Lifetime::Global);
        }
        drop(table);
        self.programs.regions.write().retain(|id, _| !program.kernels.contains_key(id));
        output::flush_host();
        // A device that fails now has been reported, or will be at its next use.
        let _ = self.run_each(started, &*module, program.destructors.iter().rev());
    }

    fn kernel(&self, module: &dyn Module, name: &CStr) -> Result<Arc<dyn Kernel>, Error> {
        module
            .kernel(name)
            .map_err(|error| self.failure(error))?
            .ok_or_else(|| self.no_symbol(name))
    }

    fn no_symbol(&self, name: &CStr) -> Error {
        Error::NoSymbol { device: self.to_string(), name: name.to_string_lossy().into() }
    }

    fn no_image(&self, program: &Program) -> Error {
        let targets: Vec<Target> = program.images.iter().flatten().map(Image::target).collect();
        let names: Vec<String> = targets.iter().map(Target::to_string).collect();
        let arch = self.info().arch.clone();
        let is_gpu = self.info().kind.is_gpu();
        let mut fix = if is_gpu {
            format!("rebuild with --offload-arch={arch}")
        } else {
            "rebuild with -fopenmp-targets=x86_64-pc-linux-gnu".into()
        };
        if !is_gpu && targets.iter().any(|target| target.gpu_kind().is_some()) {
            fix += &format!(", or run it on a GPU that fits ({})", runtime::describe_gpus());
        }
        let built_for = if names.is_empty() { "the host".into() } else { names.join(" and ") };
        Error::NoImage { device: self.to_string(), arch, built_for, fix }
    }
}

/// Returns once no other thread is inside `dlopen`. The library that it is opening may run a region
/// in a constructor, and would then wait for a load that waits for it.
fn wait_for_the_loader() {
    // SAFETY: all zeros is a valid result, and any address may be asked about.
    unsafe { libc::dladdr(std::ptr::null(), &mut std::mem::zeroed()) };
}
