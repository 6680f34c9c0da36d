//! A kernel of a loaded image, and its launch.

use std::any::Any;
use std::ffi::c_uint;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use ferry_abi::openmp::KernelEnvironment;
use parking_lot::Mutex;

use super::calls::{self, Handle};
use super::device::Gpu;
use super::failure::{Failure, fetch};
use super::geometry::{self, Geometry, Traits};
use super::objects::{Context, RawStream};
use crate::DeviceError;
use crate::backend::{Convention, Kernel, KernelLimits, Launch, Shape};

const SAME_VARIABLES: &str =
    "check that no #if makes the region use other variables on the GPU than on the host";

/// What an image says of one of its kernels.
#[derive(Clone, Copy, Default)]
pub struct Description {
    /// A kernel with none is bare, which is the default.
    pub environment: KernelEnvironment,
    /// Both are known for AMD's kernels. NVIDIA's have 32 lanes, and a driver that checks lengths.
    pub lanes: Option<u32>,
    pub parameter_bytes: Option<u32>,
}

pub struct GpuKernel {
    context: Context,
    function: Handle,
    traits: Traits,
    parameter_bytes: Option<u32>,
    /// How much dynamic shared memory the driver allows it so far.
    max_shared: AtomicU32,
    raising_max_shared: Mutex<()>,
    pub may_print: bool,
    /// One more than the trip count of the last launch if that was brief, else zero.
    brief_below: Arc<AtomicU64>,
}

impl Kernel for GpuKernel {
    fn limits(&self, shared_bytes: u32) -> Result<KernelLimits, DeviceError> {
        let driver = self.context.enter()?;
        self.allow_shared(shared_bytes)?;
        Ok(KernelLimits {
            max_group_items: self.traits.max_threads,
            // SAFETY: the function's module is loaded.
            best_group_items: unsafe { driver.vendor.best_threads(self.function, shared_bytes) }?,
            static_shared_bytes: ask(self.context, self.function, calls::STATIC_SHARED)?,
            private_bytes: ask(self.context, self.function, calls::PRIVATE)?,
        })
    }

    fn is_brief(&self, shape: &Shape) -> bool {
        shape.trip_count < self.brief_below.load(Ordering::Relaxed)
    }
}

/// Times a launch up to the end of the wait for it.
pub struct Stopwatch {
    started: Instant,
    trip_count: u64,
    brief_below: Arc<AtomicU64>,
}

impl Stopwatch {
    pub fn stop(self) {
        const BRIEF: Duration = Duration::from_micros(100);
        let was_brief = self.started.elapsed() < BRIEF;
        let bound = if was_brief { self.trip_count.saturating_add(1) } else { 0 };
        self.brief_below.store(bound, Ordering::Relaxed);
    }
}

fn ask(context: Context, function: Handle, which: c_uint) -> Result<u32, Failure> {
    // SAFETY: the function's module is loaded, and the call only writes its result.
    unsafe { fetch!((context.driver).function_attribute(which, function)) }
}

impl GpuKernel {
    pub fn new(
        context: Context,
        function: Handle,
        Description { environment, lanes, parameter_bytes }: Description,
        may_print: bool,
    ) -> Result<Self, Failure> {
        let max_threads = ask(context, function, calls::MAX_THREADS)?.max(1);
        Ok(Self {
            context,
            function,
            traits: Traits { environment, max_threads, lanes: lanes.unwrap_or(32) },
            parameter_bytes,
            max_shared: ask(context, function, calls::MAX_DYNAMIC_SHARED)?.into(),
            raising_max_shared: Mutex::new(()),
            may_print,
            brief_below: Arc::default(),
        })
    }

    pub fn of<'a>(launch: &Launch<'a>) -> &'a Self {
        (launch.kernel as &dyn Any).downcast_ref().expect("the kernel is this device's")
    }

    pub fn stopwatch(&self, shape: &Shape) -> Stopwatch {
        let brief_below = self.brief_below.clone();
        Stopwatch { started: Instant::now(), trip_count: shape.trip_count, brief_below }
    }

    /// The size of the buffer that its reduction across teams needs, if it has one.
    pub fn reduction_bytes(&self) -> Option<usize> {
        let KernelEnvironment { reduction_size: size, reduction_length: length, .. } =
            self.traits.environment;
        (size > 0 && length > 0).then(|| size as usize * length as usize)
    }

    /// # Safety
    /// The kernel's module is loaded, and `words` are its parameters.
    pub unsafe fn launch(
        &self,
        gpu: &Gpu,
        stream: &RawStream,
        Launch { shape, convention, .. }: &Launch<'_>,
        words: &[u64],
    ) -> Result<(), DeviceError> {
        let bytes: &[u8] = bytemuck::cast_slice(words);
        let (geometry, shared_bytes, bytes) = match *convention {
            Convention::Grid { len } => {
                (geometry::exact(shape), shape.shared_bytes, &bytes[..len as usize])
            }
            _ => {
                let shared_bytes = shape.shared_bytes.max(gpu.environment.shared_bytes);
                (gpu.policy.geometry(&self.traits, shape), shared_bytes, bytes)
            }
        };
        // HIP would take the one for a crash, and read past the other.
        let threads = geometry.1.iter().fold(1u32, |product, &side| product.saturating_mul(side));
        if threads > self.traits.max_threads {
            let why = format!("this kernel allows {} threads in a block", self.traits.max_threads);
            return Err(refusal(&why, geometry, words));
        }
        if let Some(len) =
            self.parameter_bytes.filter(|len| len.div_ceil(8) as usize != words.len())
        {
            let why = format!("the kernel takes {len} bytes of arguments; {SAME_VARIABLES}");
            return Err(refusal(&why, geometry, words));
        }
        self.allow_shared(shared_bytes)?;
        // SAFETY: the caller vouches for the kernel and its parameters.
        let launched = unsafe { stream.launch(self.function, geometry, shared_bytes, bytes) };
        launched.map_err(|failure| match failure.into() {
            DeviceError::Failed(why) if failure.code == calls::OUT_OF_RESOURCES => {
                refusal(&format!("{why}; {SAME_VARIABLES}"), geometry, words)
            }
            DeviceError::Failed(why) => refusal(&why, geometry, words),
            other => other,
        })
    }

    /// On NVIDIA's GPUs, a kernel gets more than 48 KiB only on request.
    fn allow_shared(&self, bytes: u32) -> Result<(), DeviceError> {
        let is_allowed = || bytes <= self.max_shared.load(Ordering::Acquire);
        let _turn = (!is_allowed()).then(|| self.raising_max_shared.lock());
        if is_allowed() {
            return Ok(());
        }
        // SAFETY: the function's module is loaded.
        unsafe { self.context.driver.vendor.allow_shared(self.function, bytes) }.map_err(|why| {
            DeviceError::Failed(format!(
                "the GPU cannot give a block {bytes} bytes of dynamic shared memory: {}; ask for \
                 less, as with ompx_dyn_cgroup_mem or LIBOMPTARGET_SHARED_MEMORY_SIZE",
                why.text()
            ))
        })?;
        self.max_shared.store(bytes, Ordering::Release);
        Ok(())
    }
}

#[cold]
fn refusal(why: &str, (grid, block): Geometry, words: &[u64]) -> DeviceError {
    DeviceError::Failed(format!(
        "cannot launch {grid:?} blocks of {block:?} threads with {} arguments: {why}",
        words.len()
    ))
}
