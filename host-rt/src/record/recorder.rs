//! The observer that saves launches.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::thread::{self, ThreadId};
use std::time::Instant;

use parking_lot::Mutex;

use super::file::{Block, Header, Home, Outputs, Recording, Writer};
use super::layout::Layout;
use super::memory;
use crate::backend::{Convention, Launch, Module, cpu};
use crate::observe::report::Process;
use crate::observe::{Call, Observer, Step};
use crate::{Device, Error, Image, Target};

/// Which launches are wanted, and by whom.
pub trait Purpose: Sync {
    /// The file for this launch, if it is wanted.
    fn choose(&self, call: &Call<'_>, kernel: &CStr) -> Option<PathBuf>;
    /// Comes before the kernel runs, and again when it has finished.
    fn saved(&self, device: &Device, path: &Path, recording: Result<&Recording, Error>);
    fn finish(&self) {}
}

pub struct Recorder<P> {
    pub purpose: P,
    /// Devices are told apart by their addresses, since each interface numbers its own.
    images: Mutex<Vec<(usize, Image, Layout)>>,
    allocations: Mutex<BTreeMap<(usize, u64), Block>>,
    running: Mutex<HashMap<ThreadId, Running>>,
}

struct Running {
    path: PathBuf,
    recording: Recording,
    writer: Writer,
    start: Instant,
}

pub fn key(device: &Device) -> usize {
    std::ptr::from_ref(device) as usize
}

fn cannot_write(path: &Path) -> impl FnOnce(std::io::Error) -> Error {
    move |error| Error::Other(format!("cannot write {}: {error}", path.display()))
}

/// A CPU's image lists Intel's regions in a table of strings, and not as symbols.
fn holds(image: &Image, kernel: &CStr, convention: Convention) -> bool {
    let name = kernel.to_bytes_with_nul();
    match (convention, image.target()) {
        (Convention::Table, Target::X86_64) => {
            image.bytes().windows(name.len()).any(|bytes| bytes == name)
        }
        _ => image.symbols().any(|symbol| symbol.name == kernel.to_bytes()),
    }
}

/// Some images name no OpenMP runtime, and count on the program's.
fn libraries_of(image: &Image) -> Vec<PathBuf> {
    let is_needed = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().as_bytes();
        image.needed().any(|needed| needed == name) || cpu::is_openmp_runtime(name)
    };
    let loaded = cpu::loaded_files();
    let paths =
        loaded.iter().flat_map(|path| std::path::absolute(OsStr::from_bytes(path.to_bytes())));
    paths.filter(is_needed).filter(|_| image.target() == Target::X86_64).collect()
}

impl<P: Purpose> Recorder<P> {
    pub fn new(purpose: P) -> Self {
        let (images, allocations, running) = Default::default();
        Self { purpose, images, allocations, running }
    }

    fn capture(
        &self,
        call: &Call<'_>,
        kernel: &CStr,
        &Launch { shape, convention, .. }: &Launch<'_>,
        args: &[u64],
    ) -> Result<Recording, Error> {
        if memory::uses_host_memory(call) {
            return Err(Error::Other(
                "it uses the host's own memory, under unified_shared_memory; only regions with \
                 mapped data can be recorded"
                    .into(),
            ));
        }
        let device = key(call.device);
        let has_it = |one: &&(_, Image, _)| one.0 == device && holds(&one.1, kernel, convention);
        let found = self.images.lock().iter().rev().find(has_it).cloned();
        let (_, image, Layout { extent, variables }) = found.ok_or(Error::Other(
            "its code is in no image that can be loaded alone; an Intel region must run on a CPU \
             device, and be linked with -shared, as `ferry cc --regions` does"
                .into(),
        ))?;
        let allocations: Vec<Block> = {
            let all = self.allocations.lock();
            all.range((device, 0)..(device, u64::MAX)).map(|(_, block)| block.clone()).collect()
        };
        let known = variables.into_iter().chain(allocations);
        let (blocks, inputs) = memory::reachable(call, args, known, &extent)?;
        let header = Header {
            program: Process::this().program,
            device: call.device.info().kind.to_string(),
            kernel: kernel.to_string_lossy().into(),
            source: call.origin.site.source(),
            shape,
            convention,
            args: args.into(),
            libraries: libraries_of(&image),
            extent,
            blocks,
        };
        Ok(Recording { header, image, inputs, result: None })
    }
}

fn complete(device: &'static Device, running: Running) -> Result<Recording, Error> {
    let Running { path, recording, writer, start } = running;
    let nanos = start.elapsed().as_nanos() as u64;
    let read = |(block, input): (&Block, &Vec<u8>)| {
        let output = memory::download(device, block.addresses.start, block.size())?;
        Ok(if output == *input { Vec::new() } else { output })
    };
    let changed = recording.header.blocks.iter().zip(&recording.inputs).map(read);
    let outputs = Outputs { nanos, changed: changed.collect::<Result<_, Error>>()? };
    writer.finish(&outputs).map_err(cannot_write(&path))?;
    Ok(Recording { result: Some(outputs), ..recording })
}

impl<P: Purpose> Observer for Recorder<P> {
    fn loaded(&self, device: &Device, image: &Image, module: &dyn Module) {
        let layout = Layout::of(image, module);
        self.images.lock().push((key(device), image.clone(), layout));
    }

    fn before(&self, call: &Call<'_>, step: &Step<'_>) -> Result<(), Error> {
        // Before, since another thread may get the address as soon as it is free.
        if let Step::Free { addr, .. } = step {
            self.allocations.lock().remove(&(key(call.device), addr.0));
        }
        let (Step::Launch { launch, args, .. }, Some(kernel)) = (step, call.origin.kernel) else {
            return Ok(());
        };
        let Some(path) = self.purpose.choose(call, kernel) else { return Ok(()) };
        let started = self.capture(call, kernel, launch, args).and_then(|recording| {
            Ok((Writer::create(&path, &recording).map_err(cannot_write(&path))?, recording))
        });
        self.purpose.saved(
            call.device,
            &path,
            started.as_ref().map(|one| &one.1).map_err(Clone::clone),
        );
        if let Ok((writer, recording)) = started {
            let running = Running { path, recording, writer, start: Instant::now() };
            self.running.lock().insert(thread::current().id(), running);
        }
        Ok(())
    }

    fn after(&self, &Call { device, .. }: &Call<'_>, step: &Step<'_>, error: Option<&Error>) {
        match *step {
            Step::Alloc { space, len, addr } if error.is_none() => {
                let block = Block::new(None, Home::Allocated(space), addr.0, len);
                self.allocations.lock().insert((key(device), addr.0), block);
            }
            Step::Launch { .. } => {
                let running = self.running.lock().remove(&thread::current().id());
                if let Some(running) = running.filter(|_| error.is_none()) {
                    let (path, recording) = (running.path.clone(), complete(device, running));
                    self.purpose.saved(device, &path, recording.as_ref().map_err(Clone::clone));
                }
            }
            _ => {}
        }
    }

    fn finish(&self) {
        self.purpose.finish();
    }
}
