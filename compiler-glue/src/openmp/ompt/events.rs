//! Turns what the engine does into OMPT's events, in the order that libomptarget gives them.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CString, c_int};

use ferry_host_rt::backend::Module;
use ferry_host_rt::observe::{Call, Kind, Mapping, Needs, Observer, Outcome, Step};
use ferry_host_rt::{Device, DeviceAddr, Error, HostAddr, Image, Location, MapFlags};
use parking_lot::ReentrantMutex;

use super::super::devices;
use super::tool::Endpoint::{Begin, End};
use super::tool::{Construct, DataOp, Endpoint, Operation, Scope, Tool};

pub struct Events {
    pub tool: Tool,
    /// The devices that the tool has been told of, each with the name of its kind. Other threads
    /// wait while it is told.
    devices: ReentrantMutex<Cell<BTreeMap<c_int, CString>>>,
}

/// A call that has not ended.
struct Frame {
    scope: Box<Scope>,
    /// The memory that it has taken, in the order of its clauses, and how much of that is announced.
    allocations: Vec<(HostAddr, DeviceAddr, usize)>,
    announced: usize,
    by_address: BTreeMap<DeviceAddr, usize>,
}

/// A kernel's host call can begin a second call on the same thread.
#[derive(Default)]
struct Frames(Vec<Frame>);

fn with_frames(work: impl FnOnce(&mut Vec<Frame>)) {
    thread_local!(static FRAMES: Cell<Option<Box<Frames>>> = const { Cell::new(None) });
    ferry_host_rt::with_spare(&FRAMES, |Frames(frames)| work(frames));
}

fn with_frame(work: impl FnOnce(&mut Frame)) {
    with_frames(|frames| _ = frames.last_mut().map(work));
}

fn construct_of(call: &Call<'_>) -> Option<Construct> {
    match call.origin.kind {
        Kind::Region => Some(Construct::Target),
        Kind::Enter => Some(Construct::EnterData),
        Kind::Exit => Some(Construct::ExitData),
        Kind::Update => Some(Construct::Update),
        _ => None,
    }
}

fn on_host(addr: HostAddr) -> (usize, c_int) {
    (addr.0, devices::count())
}

fn on(device: &Device, addr: DeviceAddr) -> (usize, c_int) {
    (addr.0 as usize, device.number() as c_int)
}

fn at(place: Location) -> (usize, c_int) {
    match place {
        Location::Host(addr) => on_host(addr),
        Location::Device(device, addr) => on(device, addr),
    }
}

fn deletion(device: &Device, addr: DeviceAddr) -> DataOp {
    DataOp { operation: Operation::Delete, src: on(device, addr), dst: (0, -1), len: 0 }
}

/// The copies of private variables, which have no mapping.
fn private<'a>(
    call: &Call<'a>,
) -> impl DoubleEndedIterator<Item = (HostAddr, DeviceAddr, usize)> + 'a {
    let items = call.items.iter().filter(|item| item.flags.contains(MapFlags::PRIVATE));
    items.map(|item| (item.begin, item.device_begin(), item.extent()))
}

/// Each step has one copy at most, which is among the observer's needs.
fn data_op(device: &Device, step: &Step<'_>) -> Option<DataOp> {
    use Operation::*;
    let (operation, src, dst, len) = match *step {
        Step::Upload { transfers: [one, ..], .. } => {
            (ToDevice, on_host(one.host), on(device, one.device), one.bytes())
        }
        Step::Upload { patches: [one, ..], .. } => (
            ToDevice,
            on_host(HostAddr::of(&raw const one.value)),
            on(device, one.at),
            size_of::<usize>(),
        ),
        Step::Download { transfers: [one, ..] } => {
            (FromDevice, on(device, one.device), on_host(one.host), one.bytes())
        }
        Step::Copy { dst, src, shape } => (FromDevice, at(src), at(dst), shape.len * shape.rows),
        Step::Alloc { len, addr, .. } => (Alloc, on_host(HostAddr(0)), on(device, addr), len),
        Step::Free { addr, .. } => return Some(deletion(device, addr)),
        Step::Associate { host, len, addr } => (Associate, on_host(host), on(device, addr), len),
        Step::Disassociate { host } => (Disassociate, on_host(host), on(device, DeviceAddr(0)), 0),
        _ => return None,
    };
    Some(DataOp { operation, src, dst, len })
}

impl Events {
    pub fn new(tool: Tool) -> Self {
        Self { tool, devices: ReentrantMutex::default() }
    }

    fn introduce(&self, device: &Device) {
        let (guard, number) = (self.devices.lock(), device.number() as c_int);
        let mut known = guard.take();
        let kind = (!known.contains_key(&number)).then(|| {
            let kind = CString::new(device.info().arch.as_str()).unwrap_or_default();
            known.entry(number).or_insert(kind).as_ptr()
        });
        guard.set(known);
        kind.inspect(|kind| self.tool.initialize(device, *kind));
    }

    pub fn finalize_devices(&self) {
        self.devices.lock().take().into_keys().for_each(|device| self.tool.finalize(device));
    }

    /// The engine allocates first, and all at once. Tools expect each allocation beside its copy.
    fn announce(&self, device: &Device, frame: &mut Frame, count: usize) {
        while let Some(&(host, addr, len)) = frame.allocations[..count].get(frame.announced) {
            frame.announced += 1;
            for (at, addr) in [(Begin, DeviceAddr(0)), (End, addr)] {
                let (src, dst) = (on_host(host), on(device, addr));
                let op = DataOp { operation: Operation::Alloc, src, dst, len };
                self.tool.data_op(at, &mut frame.scope, op);
            }
        }
    }

    fn step(&self, at: Endpoint, &Call { device, .. }: &Call<'_>, step: &Step<'_>) {
        with_frame(|frame| {
            let due = match step {
                Step::Upload { transfers: [one], .. } => {
                    let before = frame.by_address.range(..=one.device).next_back();
                    let holds = |(start, index): &(&DeviceAddr, &usize)| {
                        one.device < start.plus(frame.allocations[**index].2)
                    };
                    before.filter(holds).map_or(0, |(_, index)| index + 1)
                }
                _ => frame.allocations.len(),
            };
            self.announce(device, frame, due);
            if let Step::Launch { launch, .. } = step {
                let teams = launch.shape.teams.map_or(1, |teams| teams[0]);
                self.tool.submit(at, &mut frame.scope, teams);
            } else if let Some(op) = data_op(device, step) {
                self.tool.data_op(at, &mut frame.scope, op);
            }
        });
    }
}

impl Observer for Events {
    fn needs(&self) -> Needs {
        Needs::all()
    }

    fn loaded(&self, device: &Device, image: &Image, _: &dyn Module) {
        self.introduce(device);
        self.tool.load(device, image);
    }

    fn begin(&self, call: &Call<'_>) -> Result<(), Error> {
        self.introduce(call.device);
        let mut scope = Box::new(Scope::new(call.origin.return_address()));
        if let Some(kind) = construct_of(call) {
            self.tool.target(Begin, &mut scope, kind, call.device.number() as c_int);
        }
        let (allocations, announced, by_address) = Default::default();
        with_frames(|frames| frames.push(Frame { scope, allocations, announced, by_address }));
        Ok(())
    }

    fn mapped(&self, call: &Call<'_>, mappings: &[Mapping]) {
        with_frame(|frame| {
            let made = mappings.iter().filter(|one| one.is_new);
            let made = made.map(|one| (one.begin, one.device, one.len));
            frame.allocations = made.chain(private(call)).collect();
            frame.by_address = frame.allocations.iter().map(|one| one.1).zip(0..).collect();
        });
    }

    fn before(&self, call: &Call<'_>, step: &Step<'_>) -> Result<(), Error> {
        self.step(Begin, call, step);
        Ok(())
    }

    fn after(&self, call: &Call<'_>, step: &Step<'_>, _: Option<&Error>) {
        self.step(End, call, step);
    }

    fn unmapping(&self, call: &Call<'_>, mappings: &[Mapping]) {
        with_frame(|frame| {
            self.announce(call.device, frame, frame.allocations.len());
            let ending = mappings.iter().rev().filter(|one| one.ends).map(|one| one.device);
            for addr in ending.chain(private(call).map(|one| one.1)) {
                for at in [Begin, End] {
                    self.tool.data_op(at, &mut frame.scope, deletion(call.device, addr));
                }
            }
        });
    }

    fn end(&self, call: &Call<'_>, _: Outcome<'_>) {
        with_frames(|frames| {
            if let (Some(mut frame), Some(kind)) = (frames.pop(), construct_of(call)) {
                self.tool.target(End, &mut frame.scope, kind, call.device.number() as c_int);
            }
        });
    }

    fn finish(&self) {
        self.finalize_devices();
    }
}
