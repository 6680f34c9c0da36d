//! Loaded programs, their kernels, and launches.

use std::ffi::c_char;
use std::sync::Arc;

use ferry_host_rt::build::Parameter;
use ferry_host_rt::direct::{self, Grid, Kernel, Passed, Program};
use smallvec::SmallVec;

use super::binaries::executable;
use super::buffer::{BUFFERS, Buffer, Memory};
use super::devices::device;
use super::queues::QUEUES;
use super::shared::Pointer;
use super::status::{Kind, Out, Result, Status, give, given, invalid, list, text};
use crate::handles::Handle;

static PROGRAMS: Kind<Program> = Kind::new("program", Status::InvalidProgram);
static KERNELS: Kind<Kernel> = Kind::new("kernel", Status::InvalidKernel);

#[repr(C)]
struct Info {
    name: *const c_char,
    parameters: *const Parameter,
    parameter_count: usize,
    max_group_items: u32,
    best_group_items: u32,
    static_shared_bytes: u32,
    private_bytes: u32,
}

#[repr(C)]
struct Argument {
    buffer: Handle,
    value: *const u8,
    size: usize,
}

enum Decoded<'a> {
    Buffer(Arc<Buffer>),
    /// So that the launch holds the allocation.
    Shared(Pointer),
    Bytes(&'a [u8]),
}

impl Argument {
    unsafe fn decode(&self) -> Result<Decoded<'_>> {
        if !self.buffer.is_null() || self.size == 0 {
            return BUFFERS.get(self.buffer).map(Decoded::Buffer);
        }
        // SAFETY: the header's rules.
        let bytes = unsafe { list(self.value, self.size, "an argument's value") }?;
        let pointer = bytes.try_into().ok().map(usize::from_ne_bytes).and_then(Pointer::shared);
        Ok(pointer.map_or(Decoded::Bytes(bytes), Decoded::Shared))
    }
}

impl direct::Argument for Decoded<'_> {
    fn passed(&self) -> Passed<'_> {
        match self {
            Self::Buffer(buffer) => buffer.view().into(),
            Self::Shared(pointer) => pointer.onwards().into(),
            Self::Bytes(bytes) => (*bytes).into(),
        }
    }
}

fn describe(kernel: &Kernel) -> Result<Info> {
    let limits = kernel.limits(0)?;
    Ok(Info {
        name: kernel.name().as_ptr(),
        parameters: kernel.parameters().as_ptr(),
        parameter_count: kernel.parameters().len(),
        max_group_items: limits.max_group_items,
        best_group_items: limits.best_group_items,
        static_shared_bytes: limits.static_shared_bytes,
        private_bytes: limits.private_bytes,
    })
}

entry_points! {
    "ferry_api_ferry_program_load" fn program_load(owner: Handle, binary: Handle, out: Out<Handle>) {
        let (device, image) = (device(owner)?, executable(binary)?);
        // SAFETY: the caller answers for its kernels.
        give(out, || Ok(PROGRAMS.add(unsafe { Program::load(device, image) }?)))
    }

    "ferry_api_ferry_program_release" fn program_release(program: Handle) {
        PROGRAMS.release(program)
    }

    "ferry_api_ferry_program_kernel_count" fn kernel_count(program: Handle, out: Out<usize>) {
        give(out, || Ok(PROGRAMS.get(program)?.kernels().len()))
    }

    "ferry_api_ferry_program_kernel_name"
    fn kernel_name(program: Handle, index: usize, out: Out<*const c_char>) {
        let program = PROGRAMS.get(program)?;
        let kernels = program.kernels();
        let refuse = || invalid(format!("there is no kernel {index}; there are {}", kernels.len()));
        give(out, || Ok(kernels.get(index).ok_or_else(refuse)?.name.as_ptr()))
    }

    "ferry_api_ferry_program_global"
    fn program_global(program: Handle, name: *const c_char, out: Out<Handle>) {
        // SAFETY: the header's rules.
        let global = PROGRAMS.get(program)?.global(unsafe { text(name, "the name") }?.to_bytes())?;
        give(out, || Ok(BUFFERS.add(Buffer::new(Memory::Global(global), 0))))
    }

    "ferry_api_ferry_kernel_get"
    fn kernel_get(program: Handle, name: *const c_char, out: Out<Handle>) {
        // SAFETY: the header's rules.
        let kernel = PROGRAMS.get(program)?.kernel(unsafe { text(name, "the name") }?.to_bytes())?;
        give(out, || Ok(KERNELS.add(kernel)))
    }

    "ferry_api_ferry_kernel_release" fn kernel_release(kernel: Handle) {
        KERNELS.release(kernel)
    }

    "ferry_api_ferry_kernel_describe" fn kernel_describe(kernel: Handle, out: Out<Info>) {
        give(out, || describe(&*KERNELS.get(kernel)?))
    }

    "ferry_api_ferry_launch"
    fn launch(queue: Handle, kernel: Handle, grid: Option<&Grid>, all: *const Argument, len: usize) {
        let (queue, kernel) = (QUEUES.get(queue)?, KERNELS.get(kernel)?);
        let mut decoded = SmallVec::<[Decoded; 8]>::new();
        // SAFETY: the header's rules.
        unsafe {
            for argument in list(all, len, "the list of arguments")? {
                decoded.push(argument.decode()?);
            }
        }
        let arguments: SmallVec<[&dyn direct::Argument; 8]> =
            decoded.iter().map(|argument| argument as _).collect();
        Ok(queue.launch(&kernel, *given(grid, "the grid")?, &arguments)?)
    }
}
