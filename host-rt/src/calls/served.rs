//! A back end whose kernels can call the host. Until an image has a client, it only forwards.

// A method left to its default would bypass the back end.
#![deny(clippy::missing_trait_methods)]

use std::cell::{Cell, RefCell};
use std::ffi::CStr;
use std::ptr::NonNull;
use std::sync::Arc;

use ferry_abi::protocol::Table;
use ferry_abi::transfer::Move;

use super::clients;
use super::memory::SHORT;
use super::server::{Server, Tenancy};
use crate::backend::{
    Adapter, Backend, HostFunction, Interop, Kernel, Launch, Mark, Module, Operation, Queue, Space,
    Stream, Timestamps, Window,
};
use crate::{DeviceAddr, DeviceError, Image};

/// Both last as long as the process, as the device does.
pub fn serve(adapter: &'static dyn Adapter, backend: Box<dyn Backend>) -> Box<dyn Backend> {
    Box::new(Served(Box::leak(Box::new(Server::new(adapter, Box::leak(backend))))))
}

struct Served(&'static Server);

impl Backend for Served {
    fn alloc(&self, space: Space, len: usize) -> Result<DeviceAddr, DeviceError> {
        let addr = self.0.between_kernels(|| self.0.backend.alloc(space, len))?;
        self.0.memory.add(addr.0, len, space);
        Ok(addr)
    }

    unsafe fn free(&self, space: Space, addr: DeviceAddr, len: usize) -> Result<(), DeviceError> {
        self.0.memory.remove(addr.0);
        // SAFETY: the caller's promise.
        self.0.between_kernels(|| unsafe { self.0.backend.free(space, addr, len) })
    }

    fn free_memory(&self) -> u64 {
        self.0.backend.free_memory()
    }

    fn window(&self) -> Option<Window> {
        self.0.backend.window()
    }

    fn load(
        &self,
        image: &Image,
        indirect: &[(u64, &CStr)],
    ) -> Result<Box<dyn Module>, DeviceError> {
        let server = self.0;
        server.between_kernels(|| {
            let inner = Some(server.backend.load(image, indirect)?);
            let mut module =
                ServedModule { server, inner, tenancies: Vec::new(), globals: Vec::new() };
            module.tenancies = clients::connect(server, image, module.inner())?;
            if !module.tenancies.is_empty() {
                module.note_large_globals(image)?;
                attended(server, || module.construct())?;
                server.conclude()?;
            }
            Ok(Box::new(module) as _)
        })
    }

    fn listed(&self, table: Table, name: &CStr) -> Result<Option<DeviceAddr>, DeviceError> {
        self.0.backend.listed(table, name)
    }

    fn listed_region(&self, name: &CStr) -> Result<Option<Arc<dyn Kernel>>, DeviceError> {
        self.0.backend.listed_region(name)
    }

    fn with_queue(
        &self,
        brief: bool,
        work: &mut dyn FnMut(&mut dyn Queue) -> Result<(), DeviceError>,
    ) -> Result<(), DeviceError> {
        let server = self.0;
        if !server.has_clients() {
            return server.backend.with_queue(brief, work);
        }
        server.backend.with_queue(brief, &mut |inner| work(&mut ServedQueue { server, inner }))
    }

    fn stream(&self) -> Result<Option<Box<dyn Stream>>, DeviceError> {
        let inner = self.0.backend.stream()?;
        Ok(inner.map(|inner| Box::new(ServedStream { server: self.0, inner }) as _))
    }

    fn timestamps(&self) -> Result<Timestamps, DeviceError> {
        self.0.backend.timestamps()
    }

    fn set_locked(&self, host: usize, len: usize, locked: bool) -> Result<(), DeviceError> {
        self.0.between_kernels(|| self.0.backend.set_locked(host, len, locked))
    }

    fn interop(&self) -> Result<Option<Box<dyn Interop>>, DeviceError> {
        self.0.backend.interop()
    }

    fn check_alive(&self) -> Result<(), DeviceError> {
        self.0.backend.check_alive()
    }

    fn shut_down(&self) {
        self.0.backend.shut_down();
    }
}

/// Serves on the server's own thread while this one runs constructors or destructors.
fn attended<T>(server: &'static Server, work: impl FnOnce() -> T) -> T {
    let (attended, running) = (server.attend(), server.enter());
    let outcome = work();
    drop((running, attended));
    server.doorbell().ring();
    server.drain();
    outcome
}

struct ServedModule {
    server: &'static Server,
    /// `None` only while it is dropped.
    inner: Option<Box<dyn Module>>,
    tenancies: Vec<Tenancy>,
    /// The addresses that the server knows as memory.
    globals: Vec<u64>,
}

impl ServedModule {
    fn inner(&self) -> &dyn Module {
        self.inner.as_deref().expect("the module is loaded")
    }

    /// Lets a GPU's driver copy them, which is far quicker than the kernel.
    fn note_large_globals(&mut self, image: &Image) -> Result<(), DeviceError> {
        let globals = self.server.is_gpu().then(|| crate::build::globals(image));
        for global in globals.iter().flatten().filter(|global| global.size > SHORT as u64) {
            if let Some(DeviceAddr(start)) = self.global(&global.name)? {
                self.server.memory.add(start, global.size as usize, Space::Device);
                self.globals.push(start);
            }
        }
        Ok(())
    }
}

impl Module for ServedModule {
    fn construct(&self) -> Result<(), DeviceError> {
        self.inner().construct()
    }

    fn global(&self, name: &CStr) -> Result<Option<DeviceAddr>, DeviceError> {
        self.inner().global(name)
    }

    fn kernel(&self, name: &CStr) -> Result<Option<Arc<dyn Kernel>>, DeviceError> {
        self.inner().kernel(name)
    }
}

impl Drop for ServedModule {
    fn drop(&mut self) {
        self.globals.iter().for_each(|start| self.server.memory.remove(*start));
        let _ = self.server.between_kernels(|| {
            let inner = self.inner.take();
            if !self.tenancies.is_empty() {
                attended(self.server, || drop(inner));
            }
            Ok(())
        });
        // Only a handler gets here with it, and its kernel is still running.
        std::mem::forget(self.inner.take());
    }
}

struct ServedQueue<'a> {
    server: &'static Server,
    inner: &'a mut dyn Queue,
}

impl Queue for ServedQueue<'_> {
    fn staging(&self) -> NonNull<u8> {
        self.inner.staging()
    }

    unsafe fn copy(&mut self, moves: &[Move], table: u64) -> Result<(), DeviceError> {
        // SAFETY: the caller's promise.
        unsafe { self.inner.copy(moves, table) }
    }

    /// Returns when the kernel has ended, so that the caller can do nothing that waits for it.
    unsafe fn launch(&mut self, launch: &Launch<'_>, args: &[u64]) -> Result<(), DeviceError> {
        let server = self.server;
        let running = Cell::new(Some(server.enter()));
        // SAFETY: the caller's promise.
        unsafe { self.inner.launch(launch, args) }?;
        let state = RefCell::new((&mut *self.inner, Ok(false)));
        let has_ended = || {
            let (queue, polled) = &mut *state.borrow_mut();
            if let Ok(false) = polled {
                *polled = queue.poll().inspect_err(|error| server.note(error));
            }
            let has_ended = !matches!(polled, Ok(false));
            if has_ended {
                running.take();
            }
            has_ended
        };
        // In this process, the first poll runs the whole kernel.
        if !has_ended() {
            server.serve(false, &has_ended);
        }
        server.drain();
        state.into_inner().1?;
        self.inner.wait()?;
        server.conclude()
    }

    fn set_fence(&mut self, fence: usize) -> Result<(), DeviceError> {
        self.inner.set_fence(fence)
    }

    fn wait_fence(&mut self, fence: usize) -> Result<(), DeviceError> {
        self.inner.wait_fence(fence)
    }

    fn poll(&mut self) -> Result<bool, DeviceError> {
        self.inner.poll()
    }

    fn wait(&mut self) -> Result<(), DeviceError> {
        self.inner.wait()
    }
}

struct ServedStream {
    server: &'static Server,
    inner: Box<dyn Stream>,
}

impl Stream for ServedStream {
    unsafe fn submit(&self, operation: &Operation<'_>) -> Result<(), DeviceError> {
        let server = self.server;
        let may_call = server.has_clients() && matches!(operation, Operation::Launch(..));
        let counts = may_call.then(|| (server.attend(), server.enter()));
        // SAFETY: the caller's promise.
        unsafe { self.inner.submit(operation) }?;
        let Some((attended, running)) = counts else { return Ok(()) };
        self.inner.call(Box::new(move || {
            drop(running);
            server.await_drain();
            drop(attended);
            server.doorbell().ring();
        }))
    }

    fn call(&self, function: HostFunction) -> Result<(), DeviceError> {
        self.inner.call(function)
    }

    fn mark(&self, timed: bool) -> Result<Arc<dyn Mark>, DeviceError> {
        self.inner.mark(timed)
    }

    fn follow(&self, mark: Arc<dyn Mark>) -> Result<(), DeviceError> {
        self.inner.follow(mark)
    }

    fn is_idle(&self) -> Result<bool, DeviceError> {
        self.inner.is_idle()
    }

    fn wait(&self) -> Result<(), DeviceError> {
        self.inner.wait().inspect_err(|error| self.server.note(error))?;
        if self.server.has_clients() { self.server.conclude() } else { Ok(()) }
    }
}
