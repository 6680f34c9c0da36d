//! A shared object loaded from memory.

use std::ffi::{CStr, CString, c_void};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::NonNull;

use rustix::fs::{MemfdFlags, memfd_create};

pub struct Library {
    handle: NonNull<c_void>,
    /// Kept open so that debuggers and profilers can read the symbols.
    file: Option<OwnedFd>,
    path: CString,
}

// SAFETY: the loader's functions may be called on a handle from any thread.
unsafe impl Send for Library {}
// SAFETY: as above.
unsafe impl Sync for Library {}

impl Library {
    /// Loads a new copy and runs its constructors.
    pub fn open(bytes: &[u8]) -> Result<Self, String> {
        let (file, path) = store(bytes)
            .map_err(|error| format!("cannot put the device image in a memory file: {error}"))?;
        // SAFETY: running the program's own device code is what was asked for.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
        let handle = NonNull::new(handle).ok_or_else(|| {
            // SAFETY: `dlopen` has just failed on this thread, so there is a message.
            let cause = unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy();
            let cause = cause.replace(&format!("{}: ", path.to_string_lossy()), "");
            format!("cannot load the device image: {cause}")
        })?;
        Ok(Self { handle, file: Some(file), path })
    }

    /// Tells whether the loader has unloaded it.
    pub fn close(mut self) -> bool {
        // While the file is open, no other image takes its name.
        let (path, _file) = (self.path.clone(), self.file.take());
        drop(self);
        !is_loaded(&path)
    }

    /// Searches the library and then its dependencies.
    pub fn find(&self, name: &CStr) -> Option<usize> {
        // SAFETY: the handle is open.
        let address = unsafe { libc::dlsym(self.handle.as_ptr(), name.as_ptr()) };
        (!address.is_null()).then_some(address as usize)
    }

    /// What the loader added to the addresses in the file.
    pub fn base(&self) -> usize {
        let mut link_map: *const usize = std::ptr::null();
        // SAFETY: the request cannot fail on an open handle, and `l_addr` is the first field.
        unsafe {
            libc::dlinfo(self.handle.as_ptr(), libc::RTLD_DI_LINKMAP, (&raw mut link_map).cast());
            *link_map
        }
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and this is its only owner.
        unsafe { libc::dlclose(self.handle.as_ptr()) };
    }
}

/// Writes `bytes` to a memory file, and returns it with a path that the loader does not know yet.
fn store(bytes: &[u8]) -> io::Result<(OwnedFd, CString)> {
    let mut file = File::from(memfd_create(c"ferry-device-image", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    let mut file = OwnedFd::from(file);
    // A debugger would take `self` to mean itself.
    let process = std::fs::read_link("/proc/self")?;
    loop {
        let path = CString::new(format!("/proc/{}/fd/{}", process.display(), file.as_raw_fd()))?;
        // An image that could not be unloaded keeps its name after its descriptor is closed.
        if !is_loaded(&path) {
            return Ok((file, path));
        }
        file = rustix::io::fcntl_dupfd_cloexec(&file, file.as_raw_fd() + 1)?;
    }
}

fn is_loaded(path: &CStr) -> bool {
    // SAFETY: `RTLD_NOLOAD` runs no code, and the reference that it takes is given back.
    unsafe {
        let handle = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        !handle.is_null() && libc::dlclose(handle) == 0
    }
}
