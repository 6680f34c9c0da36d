//! The devices `emu` and `host`: one target runtime, in a process of its own or in this one.

mod arena;
mod coprocessor;
mod huge_pages;
mod libraries;
mod module;
mod pace;
mod process;
mod queue;

use std::ffi::CStr;
use std::sync::Arc;

use arena::{Arena, Sharing};
use coprocessor::Coprocessor;
use ferry_abi::grid;
use ferry_abi::protocol::Table;
use ferry_target_rt::Executor;
pub(super) use huge_pages::{HUGE_PAGE, HugePages};
pub(crate) use libraries::{is_openmp_runtime, loaded_files};
pub use process::{set_coprocessor_environment, set_coprocessor_program};
pub use queue::on_coprocessor_thread;

use super::{
    Adapter, Backend, DeviceInfo, Kernel, MAX_QUEUES, Module, Place, Properties, Queue, Space,
    Window,
};
use crate::{DeviceAddr, DeviceError, DeviceKind, Image, Target, settings};

const MAX_DEVICES: u32 = 128;

pub fn adapters(kind: DeviceKind) -> Result<Vec<Box<dyn Adapter>>, DeviceError> {
    let in_range = |text: &str| settings::whole_number(text).filter(|count| *count <= MAX_DEVICES);
    let expected = format!("a number from 0 to {MAX_DEVICES}");
    let count = |name| settings::read(name, &expected, in_range);
    let count = count("FERRY_EMU_DEVICES")?.or(count("OFFLOAD_EMUL_NUM")?).unwrap_or(1);
    let memory = Arena::fit(settings::size("FERRY_EMU_MEMORY")?.unwrap_or_else(physical_memory));
    let is_host = kind == DeviceKind::Host;
    let name = if is_host { "Ferry in-process device" } else { "Ferry emulated coprocessor" };
    let adapter = |index| {
        let (name, arch, uid) =
            (name.into(), Target::X86_64.to_string(), format!("{kind}-{index}"));
        Box::new(CpuAdapter(DeviceInfo {
            kind,
            name,
            arch,
            memory,
            uid,
            shares_host_memory: is_host,
        })) as _
    };
    Ok((0..count).map(adapter).collect())
}

fn physical_memory() -> u64 {
    let system = rustix::system::sysinfo();
    system.totalram * u64::from(system.mem_unit)
}

struct CpuAdapter(DeviceInfo);

impl Adapter for CpuAdapter {
    fn info(&self) -> &DeviceInfo {
        &self.0
    }

    fn properties(&self) -> Result<Properties, DeviceError> {
        Ok(Properties {
            vendor: "Ferry".into(),
            driver_version: env!("CARGO_PKG_VERSION").into(),
            compute_units: ferry_target_rt::crew::cores() as u32,
            lanes: 1,
            max_group_items: grid::MAX_GROUP_ITEMS,
            max_group_size: grid::MAX_GROUP_SIZE,
            max_groups: grid::MAX_GROUPS,
            max_shared_bytes: grid::MAX_SHARED_BYTES,
            ..Properties::default()
        })
    }

    fn accepts(&self, image: &Image) -> bool {
        image.target() == Target::X86_64
    }

    fn start(&self, place: Place) -> Result<Box<dyn Backend>, DeviceError> {
        let in_process = self.0.kind == DeviceKind::Host;
        let sharing = |across: Sharing| if in_process { Sharing::None } else { across };
        let heap = Arena::new(self.0.memory, sharing(Sharing::ThroughWindow))?;
        let shared = Arena::common(self.0.memory.max(1 << 30), sharing(Sharing::SameAddress))?;
        let staged = settings::switch("FERRY_EMU_STAGED")?.unwrap_or(false);
        let (link, window) = if in_process {
            ferry_target_rt::crew::borrow_hosts_threads();
            let executor = Executor { device_number: place.number, device_count: place.count };
            (
                Link::InProcess(executor),
                Some(Window { start: 0, len: u64::MAX, host: 0, annex: None }),
            )
        } else {
            (
                Link::Coprocessor(Coprocessor::start(place, &heap, shared)?),
                (!staged).then_some(heap.window),
            )
        };
        let lanes = std::array::from_fn(|_| queue::Lane::default());
        Ok(Box::new(Arc::new(Cpu { link, heap, shared, window, lanes })))
    }
}

struct Cpu {
    link: Link,
    heap: Arena,
    shared: &'static Arena,
    window: Option<Window>,
    lanes: [queue::Lane; MAX_QUEUES],
}

#[allow(clippy::large_enum_variant, reason = "there is one for each device")]
enum Link {
    InProcess(Executor),
    Coprocessor(Coprocessor),
}

impl Cpu {
    fn arena(&self, space: Space) -> &Arena {
        if space == Space::Device { &self.heap } else { self.shared }
    }
}

impl Backend for Arc<Cpu> {
    fn alloc(&self, space: Space, len: usize) -> Result<DeviceAddr, DeviceError> {
        self.arena(space).alloc(len)
    }

    unsafe fn free(&self, space: Space, addr: DeviceAddr, len: usize) -> Result<(), DeviceError> {
        // SAFETY: the caller's promise.
        unsafe { self.arena(space).free(addr, len) };
        Ok(())
    }

    fn free_memory(&self) -> u64 {
        self.heap.free_bytes()
    }

    fn window(&self) -> Option<Window> {
        self.window
    }

    fn load(&self, image: &Image, _: &[(u64, &CStr)]) -> Result<Box<dyn Module>, DeviceError> {
        Ok(Box::new(self.load_image(image)?))
    }

    fn listed(&self, table: Table, name: &CStr) -> Result<Option<DeviceAddr>, DeviceError> {
        Ok(self.find(table as u64, name)?.map(DeviceAddr))
    }

    fn listed_region(&self, name: &CStr) -> Result<Option<Arc<dyn Kernel>>, DeviceError> {
        self.find_kernel(Table::Regions as u64, name)
    }

    fn with_queue(
        &self,
        brief: bool,
        work: &mut dyn FnMut(&mut dyn Queue) -> Result<(), DeviceError>,
    ) -> Result<(), DeviceError> {
        work(&mut self.queue(brief)?)
    }

    fn check_alive(&self) -> Result<(), DeviceError> {
        match &self.link {
            Link::Coprocessor(coprocessor) => coprocessor.check_alive(),
            Link::InProcess(_) => Ok(()),
        }
    }

    fn shut_down(&self) {
        if let Link::Coprocessor(coprocessor) = &self.link {
            coprocessor.shut_down();
        }
    }
}
