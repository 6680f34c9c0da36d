//! Loaded images.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ferry_abi::openmp::{DeviceEnvironment, KernelEnvironment};
use ferry_abi::transfer::Move;

use super::calls::NOT_FOUND;
use super::device::Gpu;
use super::failure::unless;
use super::kernel::{Description, GpuKernel};
use super::objects::{Buffer, RawModule};
use super::phases::{self, CONSTRUCTORS, DESTRUCTORS, Phase};
use crate::backend::{Convention, Kernel, Launch, Module, QUEUE_STAGING, Shape, Space};
use crate::build::Parameter;
use crate::image::amdgpu;
use crate::{DeviceAddr, DeviceError, Image, Target};

pub struct GpuModule {
    raw: RawModule,
    /// The driver may read the bytes of one or the other until the module is unloaded.
    image: Image,
    _edited: Option<Vec<u8>>,
    gpu: Arc<Gpu>,
    kernels: HashMap<Vec<u8>, Description>,
    may_print: bool,
    indirect_table: Option<Buffer>,
    heap: Option<Buffer>,
    constructed: AtomicBool,
}

impl GpuModule {
    pub fn load(
        gpu: Arc<Gpu>,
        image: &Image,
        indirect: &[(u64, &CStr)],
    ) -> Result<Self, DeviceError> {
        gpu.context.enter()?;
        let (kernels, code) = (describe(image)?, phases::unmarked(image));
        let mut module = Self {
            // SAFETY: an image's headers point only inside its bytes, which are kept below.
            raw: unsafe { RawModule::load(gpu.context, &code) }?,
            image: image.clone(),
            _edited: if let Cow::Owned(edited) = code { Some(edited) } else { None },
            gpu,
            kernels,
            may_print: image.imports().any(|name| name == b"vprintf"),
            indirect_table: None,
            heap: None,
            constructed: false.into(),
        };
        module.load_code()?;
        module.fill_environment(indirect)?;
        module.give_heap()?;
        if !crate::calls::has_client(image) {
            module.construct()?;
        }
        Ok(module)
    }

    /// Loading code may wait for every running kernel, so none is left to load in mid-run.
    fn load_code(&self) -> Result<(), DeviceError> {
        self.gpu.mover();
        let mut names = self.kernels.keys().flat_map(|name| CString::new(name.clone()));
        names.try_for_each(|name| self.kernel(&name).map(drop))
    }

    fn fill_environment(&mut self, indirect: &[(u64, &CStr)]) -> Result<(), DeviceError> {
        let Some(global) = self.global(c"__omp_rtl_device_environment")? else { return Ok(()) };
        let mut environment = self.gpu.environment;
        let mut pairs = Vec::new();
        for &(host, cell) in indirect {
            pairs.push([host, self.read(cell)?]);
        }
        pairs.sort_unstable();
        if !pairs.is_empty() {
            let table = self.upload(pairs.as_flattened())?;
            environment.indirect_table = self.indirect_table.insert(table).addr;
            environment.indirect_length = pairs.len() as u64;
        }
        // SAFETY: the struct is six words of integers with no padding.
        let words = unsafe { std::mem::transmute::<DeviceEnvironment, [u64; 6]>(environment) };
        self.write(global.0, &words)
    }

    /// Up to LLVM 21, `malloc` on an AMD GPU takes from a pool that the host provides.
    fn give_heap(&mut self) -> Result<(), DeviceError> {
        let Target::Amdgpu(_) = self.image.target() else { return Ok(()) };
        let Some(pool) = self.global(c"__omp_rtl_device_memory_pool")? else { return Ok(()) };
        let heap = Buffer::new(self.gpu.context, Space::Device, self.gpu.heap_bytes as usize)?;
        let addr = self.heap.insert(heap).addr;
        self.write(pool.0, &[addr, self.gpu.heap_bytes])
    }

    fn run(&self, phase: &Phase) -> Result<(), DeviceError> {
        let Some((name, cells)) = phase.in_image(&self.image) else { return Ok(()) };
        let kernel = self.kernel(name)?.ok_or_else(|| missing(name))?;
        let functions: Vec<_> = cells.iter().map(|c| self.read(c)).collect::<Result<_, _>>()?;
        let array = (!cells.is_empty()).then(|| self.upload(&functions)).transpose()?;
        let bounds = array.iter().flat_map(|array| [array.addr, array.addr + array.len as u64]);
        for (name, bound) in phase.bounds.iter().zip(bounds) {
            self.write(self.required(name)?, &[bound])?;
        }
        let launch =
            Launch { kernel: &*kernel, shape: Shape::default(), convention: Convention::Plain };
        self.gpu.lend(|queue| {
            // SAFETY: the kernel is this module's and takes no arguments.
            unsafe { queue.launch(&launch, &[]) }?;
            queue.wait()
        })
    }

    fn required(&self, name: &CStr) -> Result<u64, DeviceError> {
        Ok(self.global(name)?.ok_or_else(|| missing(name))?.0)
    }

    fn upload(&self, words: &[u64]) -> Result<Buffer, DeviceError> {
        let buffer = Buffer::new(self.gpu.context, Space::Device, size_of_val(words))?;
        self.write(buffer.addr, words)?;
        Ok(buffer)
    }

    // These two go through a queue: the driver's synchronous upload may return before the bytes
    // arrive, and non-blocking streams would not wait for it.

    fn write(&self, mut dst: u64, words: &[u64]) -> Result<(), DeviceError> {
        self.gpu.lend(|queue| {
            let staging = queue.staging().cast::<u64>().as_ptr();
            for chunk in words.chunks(QUEUE_STAGING / 8) {
                let len = size_of_val(chunk) as u64;
                // SAFETY: the chunk fits the staging buffer, and `dst` has room for all words.
                // A single move needs no table.
                unsafe {
                    staging.copy_from_nonoverlapping(chunk.as_ptr(), chunk.len());
                    queue.copy(&[Move::contiguous(dst, staging as u64, len)], 0)?;
                }
                queue.wait()?;
                dst += len;
            }
            Ok(())
        })
    }

    fn read(&self, cell: &CStr) -> Result<u64, DeviceError> {
        let src = self.required(cell)?;
        self.gpu.lend(|queue| {
            let staging = queue.staging().cast::<u64>().as_ptr();
            // SAFETY: the cell holds an address, and the copy has ended before the read.
            unsafe {
                queue.copy(&[Move::contiguous(staging as u64, src, 8)], 0)?;
                queue.wait()?;
                Ok(staging.read())
            }
        })
    }
}

fn missing(name: &CStr) -> DeviceError {
    DeviceError::Failed(format!("the GPU image lacks the symbol {name:?}; rebuild the program"))
}

fn describe(image: &Image) -> Result<HashMap<Vec<u8>, Description>, DeviceError> {
    let mut kernels = HashMap::<_, Description>::new();
    for symbol in image.symbols() {
        let name = symbol.name.strip_suffix(b"_kernel_environment");
        if let Some((name, bytes)) = name.zip(symbol.contents.get(..size_of::<KernelEnvironment>()))
        {
            // SAFETY: the length is right, and any bytes are valid integers.
            kernels.entry(name.to_vec()).or_default().environment =
                unsafe { bytes.as_ptr().cast::<KernelEnvironment>().read_unaligned() };
        }
    }
    if let Target::Amdgpu(_) = image.target() {
        for kernel in amdgpu::Metadata::read(image.bytes()).map_err(DeviceError::Failed)?.kernels {
            let parameter_bytes = Some(Parameter::end_of(kernel.parameters()));
            let known = kernels.entry(kernel.name.into_bytes()).or_default();
            *known = Description { lanes: Some(kernel.lanes), parameter_bytes, ..*known };
        }
    }
    Ok(kernels)
}

impl Module for GpuModule {
    fn construct(&self) -> Result<(), DeviceError> {
        if !self.constructed.load(Ordering::Relaxed) {
            self.run(&CONSTRUCTORS)?;
            self.constructed.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    fn global(&self, name: &CStr) -> Result<Option<DeviceAddr>, DeviceError> {
        self.gpu.context.enter()?;
        Ok(self.raw.global(name)?.map(DeviceAddr))
    }

    fn kernel(&self, name: &CStr) -> Result<Option<Arc<dyn Kernel>>, DeviceError> {
        self.gpu.context.enter()?;
        let Some(function) = unless(NOT_FOUND, self.raw.function(name))? else { return Ok(None) };
        let known = self.kernels.get(name.to_bytes()).copied().unwrap_or_default();
        Ok(Some(Arc::new(GpuKernel::new(self.gpu.context, function, known, self.may_print)?)))
    }
}

impl Drop for GpuModule {
    fn drop(&mut self) {
        // This fails at process exit if the driver has ended first; nothing is left to undo then.
        if *self.constructed.get_mut() {
            let _ = self.run(&DESTRUCTORS);
        }
    }
}
