//! Loads x86-64 device images and runs their kernels.

mod elf;
mod library;
pub mod variables;

use std::ffi::CStr;
use std::ops::Range;

use crate::omp::{self, Runtime};
pub use crate::omp::{Hints, Report};
use elf::{Editor, Linkage};
use library::Library;

/// The device that an image is loaded for.
pub struct Setup<'a> {
    pub device_number: u32,
    pub device_count: u32,
    /// A bit for each of the image's libraries from which it takes nothing.
    pub unused_libraries: u64,
    /// Addresses for the image's imports. It is asked first.
    pub bind: &'a dyn Fn(&CStr) -> Option<usize>,
}

/// One copy of an image, with globals of its own. Dropping it runs its destructors.
pub struct LoadedImage {
    library: Library,
    /// Dropped after the library.
    _checked: Option<crate::check::Checked>,
    addresses: Range<usize>,
    variables: Range<u64>,
    runtime: Runtime,
    /// The offset and size of the list of constructors that loading left out.
    deferred: (usize, usize),
}

impl LoadedImage {
    /// Binds the image's OpenMP calls, loads it and runs its constructors.
    pub fn load(bytes: &[u8], setup: &Setup) -> Result<Self, String> {
        let linkage = Linkage::read(bytes)?;
        let keeps_its_runtime = crate::intel::has_regions(linkage.import_names());
        let preset = |name: &CStr| {
            (setup.bind)(name)
                .or_else(|| crate::calls::binding(name))
                .or_else(|| crate::intel::openmp_binding(name).filter(|_| keeps_its_runtime))
                .or_else(|| omp::device_query(name, setup.device_number, setup.device_count))
                .or_else(|| omp::fortran_output::binding(name).filter(|_| linkage.has_fortran_io))
        };
        let open: Vec<_> = linkage.import_names().filter(|name| preset(name).is_none()).collect();
        let runtime = Runtime::choose(&open, &linkage.libraries, &linkage.search_path)?;

        let replacement = |name| runtime.binding(name).filter(|_| !keeps_its_runtime);

        let mut editor = Editor::new(bytes, &linkage);
        for import in &linkage.imports {
            if let Some(address) = preset(&import.name).or_else(|| replacement(&import.name)) {
                editor.bind(import, address);
            }
        }
        editor.protect_definitions();
        let deferred = if linkage.calls_host { linkage.constructors } else { (0, 0) };
        if linkage.calls_host {
            editor.hide_constructors();
        }
        editor.drop_libraries(|index, name| {
            name.starts_with("libomptarget.so")
                || setup.unused_libraries.unbounded_shr(index) & 1 == 1
        });

        let library = Library::open(&editor.bytes)?;
        let base = library.base();
        let addresses = base..base.saturating_add(linkage.span + 1);
        let variables = variables::pages(bytes, base as u64);
        // SAFETY: the bytes have just been loaded there, and their constructors have returned.
        let _checked = unsafe { crate::check::adopt(bytes, base as u64) };
        Ok(Self { library, _checked, addresses, variables, runtime, deferred })
    }

    /// Runs the constructors of an image that calls the host.
    ///
    /// # Safety
    /// The host has filled in the image's client, and this is the only call.
    pub unsafe fn construct(&self) {
        let (list, size) = (self.addresses.start + self.deferred.0, self.deferred.1);
        // SAFETY: the symbol is the client, and the loader has relocated the list.
        unsafe {
            if let Some(client) = self.symbol(ferry_abi::rpc::FERRY_CLIENT) {
                crate::calls::connect(&*(client as *const _));
            }
            let constructors = std::slice::from_raw_parts(list as *const extern "C" fn(), size / 8);
            constructors.iter().for_each(|constructor| constructor());
        }
    }

    /// Moves its variables to `home`, and returns their own address.
    ///
    /// # Safety
    /// As for [`variables::move_to`]: no kernel has run yet.
    pub unsafe fn share_variables(&self, home: u64) -> Option<u64> {
        // SAFETY: the caller's promise.
        unsafe { variables::move_to(self.variables.clone(), home) }.ok()?;
        Some(self.variables.start)
    }

    /// Tells whether its memory has gone. The loader keeps some C++ images until the process ends.
    pub fn unload(self) -> bool {
        let Self { library, _checked, .. } = self;
        library.close()
    }

    /// The address of something that the image itself defines.
    pub fn symbol(&self, name: &CStr) -> Option<usize> {
        self.library.find(name).filter(|address| self.addresses.contains(address))
    }

    /// Runs a kernel to its end on the calling thread, with the crew's help where it has teams.
    ///
    /// # Safety
    /// `entry` is a function of this image that takes `args`, each an integer or a pointer.
    pub unsafe fn run(&self, entry: usize, args: &[u64], hints: Hints) -> Report {
        // SAFETY: passed on from the caller.
        unsafe { self.runtime.run(entry, args, hints) }
    }
}
