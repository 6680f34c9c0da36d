//! Record and replay as libomptarget's calls ask for them, with the files of LLVM's
//! `llvm-omp-kernel-replay`, which go in the working folder.

use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Once};

use parking_lot::Mutex;

use super::file::{Home, Recording};
use super::recorder::{Purpose, Recorder, key};
use super::{memory, replay};
use crate::backend::{Convention, Launch, Space};
use crate::observe::{self, Call, Observer, Origin, Step, report};
use crate::output::print_line;
use crate::{Device, DeviceAddr, Error};

/// Records the first launch of each kernel.
#[derive(Default)]
struct EveryKernel {
    seen: Mutex<HashSet<CString>>,
    saves_output: AtomicBool,
}

/// The memory that a replay has reserved.
struct Stage {
    device: &'static Device,
    addresses: Range<u64>,
    used: u64,
    saves_output: bool,
}

static RECORDER: LazyLock<Recorder<EveryKernel>> =
    LazyLock::new(|| Recorder::new(EveryKernel::default()));
static STAGES: Mutex<Vec<Stage>> = Mutex::new(Vec::new());
static IS_REPLAYING: AtomicBool = AtomicBool::new(false);

pub(super) fn record_every_kernel(saves_output: bool) {
    static ATTACHED: Once = Once::new();
    RECORDER.purpose.saves_output.store(saves_output, Relaxed);
    ATTACHED.call_once(|| observe::attach(&*RECORDER));
}

/// Starts to record, or reserves `size` bytes to replay in, at `address` if that can be had.
/// Gives what has to be taken from recorded pointers.
pub fn activate(
    device: &'static Device,
    size: u64,
    address: u64,
    records: bool,
    saves_output: bool,
) -> Result<u64, Error> {
    if records {
        record_every_kernel(saves_output);
        device
            .images()
            .iter()
            .for_each(|(image, module)| RECORDER.loaded(device, image, &**module));
        return Ok(0);
    }
    let refuse = || Error::Other(format!("{size} bytes at {address:#x} are not a range of memory"));
    let old = address..address.checked_add(size).ok_or_else(refuse)?;
    let stays = replay::claim(device, &old)?;
    let distance = if stays { 0 } else { replay::allocate(device, Space::Device, &old)? };
    let addresses = old.start.wrapping_add(distance)..old.end.wrapping_add(distance);
    STAGES.lock().push(Stage { device, addresses, used: 0, saves_output });
    if !IS_REPLAYING.swap(true, Relaxed) {
        observe::attach(&OutputSaver);
    }
    Ok(if address == 0 { 0 } else { distance.wrapping_neg() })
}

fn with_stage<T>(device: &Device, work: impl FnOnce(&mut Stage) -> Option<T>) -> Option<T> {
    let mut stages = IS_REPLAYING.load(Relaxed).then(|| STAGES.lock())?;
    work(stages.iter_mut().rfind(|stage| key(stage.device) == key(device))?)
}

/// During a replay, allocations follow each other in the reserved memory while that lasts.
pub fn replay_memory(device: &Device, len: usize) -> Option<DeviceAddr> {
    with_stage(device, |Stage { addresses, used, .. }| {
        let start = addresses.start + used.next_multiple_of(16);
        let end = start.checked_add(len as u64).filter(|end| *end <= addresses.end)?;
        *used = end - addresses.start;
        Some(DeviceAddr(start))
    })
}

pub fn is_replay_memory(device: &Device, addr: DeviceAddr) -> bool {
    with_stage(device, |stage| Some(stage.addresses.contains(&addr.0))) == Some(true)
}

/// Fills the reserved memory from its start, and launches a kernel.
///
/// # Safety
/// The kernel is one of the device's, and these are its arguments.
pub unsafe fn replay_kernel(
    device: &'static Device,
    origin: &Origin<'_>,
    launch: Launch<'_>,
    args: &[u64],
    contents: &[u8],
) -> Result<(), Error> {
    with_stage(device, |stage| Some(std::mem::take(&mut stage.used)));
    let Some(start) = replay_memory(device, contents.len()) else {
        return Err(Error::Other(format!(
            "{device} has not reserved {} bytes for a replay; call __tgt_activate_record_replay \
             with that size first",
            contents.len()
        )));
    };
    // SAFETY: the memory is reserved for this; the rest is the caller's promise.
    unsafe {
        memory::upload(device, start.0, contents)?;
        replay::launch(device, Some(origin), launch, args)
    }
}

fn file_of(kernel: &str, extension: &str) -> PathBuf {
    report::own_copy(format!("{}.{extension}", kernel.replace('/', "_")).as_ref())
}

fn warn(path: &Path, why: impl std::fmt::Display) {
    print_line(&format!("ferry: warning: cannot save {}: {why}", path.display()));
}

struct OutputSaver;

impl Observer for OutputSaver {
    fn after(&self, call: &Call<'_>, step: &Step<'_>, error: Option<&Error>) {
        let wanted =
            |stage: &mut Stage| stage.saves_output.then_some((stage.addresses.start, stage.used));
        if let (Step::Launch { .. }, Some(kernel), None) = (step, call.origin.kernel, error)
            && let Some((start, len)) = with_stage(call.device, wanted)
        {
            let path = file_of(&kernel.to_string_lossy(), "replay.output");
            let bytes =
                memory::download(call.device, start, len as usize).map_err(io::Error::other);
            bytes.and_then(|bytes| fs::write(&path, bytes)).unwrap_or_else(|why| warn(&path, why));
        }
    }
}

impl Purpose for EveryKernel {
    fn choose(&self, _: &Call<'_>, kernel: &CStr) -> Option<PathBuf> {
        self.seen.lock().insert(kernel.into()).then(|| file_of(&kernel.to_string_lossy(), "ferry"))
    }

    fn saved(&self, device: &Device, path: &Path, recording: Result<&Recording, Error>) {
        let exported = recording.map_err(io::Error::other).and_then(|one| match one.result {
            None => export_inputs(device, one),
            Some(_) if self.saves_output.load(Relaxed) => export_memory(one, "original.output"),
            Some(_) => Ok(()),
        });
        exported.unwrap_or_else(|why| warn(path, why));
    }
}

fn export_inputs(device: &Device, recording: &Recording) -> io::Result<()> {
    let (header, span) = (&recording.header, replay::span(&recording.header.blocks));
    // LLVM stores the hidden argument too. All ones stands for no launch environment.
    let hidden = (header.convention == Convention::LaunchEnvironment).then_some(u64::MAX);
    let args: Vec<i64> = hidden.iter().chain(&header.args).map(|word| *word as i64).collect();
    let description = serde_json::json!({
        "Name": header.kernel,
        "NumArgs": args.len(),
        "NumTeamsClause": header.shape.teams.map_or(1, |teams| teams[0]),
        "ThreadLimitClause": header.shape.threads[0],
        "LoopTripCount": header.shape.trip_count,
        "DeviceMemorySize": span.end - span.start,
        "DeviceId": device.number(),
        "BumpAllocVAStart": span.start,
        "ArgPtrs": args,
        "ArgOffsets": vec![0; args.len()],
    });
    fs::write(file_of(&header.kernel, "json"), description.to_string())?;
    fs::write(file_of(&header.kernel, "image"), recording.image.bytes())?;
    export_memory(recording, "memory")
}

/// The device's memory as one range, with the latest bytes that the recording has.
fn export_memory(recording: &Recording, extension: &str) -> io::Result<()> {
    let (header, span) = (&recording.header, replay::span(&recording.header.blocks));
    let file = File::create(file_of(&header.kernel, extension))?;
    for (index, block) in header.blocks.iter().enumerate() {
        if block.home == Home::Allocated(Space::Device) {
            let bytes = recording.output(index).unwrap_or(&recording.inputs[index]);
            file.write_all_at(bytes, block.addresses.start - span.start)?;
        }
    }
    Ok(())
}
