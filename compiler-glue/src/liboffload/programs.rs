//! Programs, their symbols, and launches.

use std::collections::hash_map::Entry;
use std::ffi::CString;
use std::sync::Arc;

use ferry_abi::liboffload::{AllocType, Code, LaunchSize, SymbolInfo, SymbolKind};
use ferry_host_rt::Image;
use ferry_host_rt::direct::{Grid, Kernel, Program, Queue};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::answer::{Answer, unknown};
use super::areas::{Area, Storage};
use super::arguments::{Handle, In, Out, Pointer, Text};
use super::devices::{Listed, listed};
use super::failure::{Result, fail};
use super::queues;
use crate::handles::Handles;

/// Its symbols' handles end with it.
struct Loaded {
    owner: &'static Listed,
    program: Program,
    symbols: Mutex<FxHashMap<(SymbolKind, CString), Handle>>,
}

enum Symbol {
    Kernel(Kernel),
    Variable(Arc<Area>),
}

static PROGRAMS: Handles<Loaded> = Handles::new();
static SYMBOLS: Handles<Symbol> = Handles::new();

impl Drop for Loaded {
    fn drop(&mut self) {
        for handle in self.symbols.get_mut().values() {
            if let Some(Symbol::Variable(area)) = SYMBOLS.remove(handle.raw()).as_deref() {
                self.owner.variables.remove(area.start());
            }
        }
    }
}

fn find_symbol(handle: Handle) -> Result<Arc<Symbol>> {
    handle.resolve("symbol", Code::INVALID_ARGUMENT, |handle| SYMBOLS.get(handle))
}

impl Symbol {
    fn kernel_on(&self, listed: &Listed) -> Result<&Kernel> {
        let Self::Kernel(kernel) = self else {
            return Err(fail(Code::SYMBOL_KIND, "the symbol is a variable, not a kernel"));
        };
        let (device, owner) = (listed.real()?, kernel.device());
        if !std::ptr::eq(device, owner) {
            let details = format_args!("{:?} is loaded on {owner}, not {device}", kernel.name());
            return Err(fail(Code::INVALID_DEVICE, details));
        }
        Ok(kernel)
    }
}

/// # Safety
/// `data` is null or has `size` bytes, and they are code that the caller vouches for.
pub unsafe fn create(device: Handle, data: Pointer, size: usize, out: Out<Handle>) -> Result {
    // SAFETY: the caller's promise.
    let (owner, bytes) = (listed(device)?, unsafe { data.bytes("ProgData", size) }?);
    out.fill("Program", || {
        let device = owner.real()?;
        let image = Image::parse(bytes).map_err(|why| fail(Code::INVALID_BINARY, why))?;
        // SAFETY: as above.
        let program = unsafe { Program::load(device, image) }?;
        Ok(PROGRAMS.add(Loaded { owner, program, symbols: Mutex::default() }).into())
    })
}

/// # Safety
/// `data` is null or has `size` bytes.
pub unsafe fn check(device: Handle, data: Pointer, size: usize, out: Out<bool>) -> Result {
    // SAFETY: the caller's promise.
    let (listed, bytes) = (listed(device)?, unsafe { data.bytes("ProgData", size) }?);
    let runs = |image| listed.device.is_some_and(|device| device.accepts(&image));
    out.fill("Valid", || Ok(Image::parse(bytes).is_ok_and(runs)))
}

/// Launches that are queued keep the image loaded.
pub fn destroy(handle: Handle) -> Result {
    handle.resolve("program", Code::INVALID_ARGUMENT, |handle| PROGRAMS.remove(handle)).map(drop)
}

pub fn close() {
    PROGRAMS.drain();
}

pub fn symbol(program: Handle, name: Text, kind: SymbolKind, out: Out<Handle>) -> Result {
    let loaded = program.resolve("program", Code::INVALID_ARGUMENT, |one| PROGRAMS.get(one))?;
    let (Loaded { owner, program, symbols }, name) = (&*loaded, name.get("Name")?);
    let find = || match kind {
        SymbolKind::KERNEL => Ok(Symbol::Kernel(program.kernel(name.to_bytes())?)),
        SymbolKind::GLOBAL_VARIABLE => {
            let storage = Storage::Variable(program.global(name.to_bytes())?);
            let area = Arc::new(Area { owner, kind: AllocType::DEVICE, storage });
            owner.variables.add(area.clone());
            Ok(Symbol::Variable(area))
        }
        _ => Err(fail(Code::INVALID_ENUMERATION, format_args!("Kind is {kind}"))),
    };
    out.fill("Symbol", || match symbols.lock().entry((kind, name.into())) {
        Entry::Occupied(known) => Ok(*known.get()),
        Entry::Vacant(place) => Ok(*place.insert(SYMBOLS.add(find()?).into())),
    })
}

pub fn about(handle: Handle, property: SymbolInfo) -> Result<Answer> {
    use SymbolInfo as Info;
    Ok(match (property, &*find_symbol(handle)?) {
        (Info::KIND, Symbol::Kernel(_)) => Answer::Number(SymbolKind::KERNEL.0),
        (Info::KIND, Symbol::Variable(_)) => Answer::Number(SymbolKind::GLOBAL_VARIABLE.0),
        (Info::GLOBAL_VARIABLE_ADDRESS, Symbol::Variable(one)) => Answer::Word(one.start() as u64),
        (Info::GLOBAL_VARIABLE_SIZE, Symbol::Variable(one)) => Answer::Word(one.view().len() as _),
        (Info::GLOBAL_VARIABLE_ADDRESS | Info::GLOBAL_VARIABLE_SIZE, Symbol::Kernel(_)) => {
            return Err(fail(Code::SYMBOL_KIND, "the symbol is a kernel, not a variable"));
        }
        _ => return Err(unknown(property)),
    })
}

fn shared_bytes(count: usize) -> Result<u32> {
    let details = format_args!("no group can share {count} bytes");
    count.try_into().map_err(|_| fail(Code::INVALID_SIZE, details))
}

pub fn best_group(device: Handle, kernel: Handle, shared: usize, out: Out<usize>) -> Result {
    let (listed, symbol) = (listed(device)?, find_symbol(kernel)?);
    out.fill("GroupSize", || {
        Ok(symbol.kernel_on(listed)?.limits(shared_bytes(shared)?)?.best_group_items as usize)
    })
}

/// LLVM reads all three sizes whatever `Dimensions` says. Here those past it may also be zero.
fn grid(size: &LaunchSize) -> Result<Grid> {
    let stated = size.dimensions.max(1);
    let complete =
        |sizes: [u32; 3]| std::array::from_fn(|axis| sizes[axis].max(u32::from(axis >= stated)));
    if stated > 3 {
        return Err(fail(Code::INVALID_SIZE, format_args!("Dimensions is {stated}, not 1 to 3")));
    }
    let (groups, group_size) = (complete(size.groups), complete(size.group_size));
    Ok(Grid { groups, group_size, shared_bytes: shared_bytes(size.shared_bytes)? })
}

/// # Safety
/// The arguments have their size, and what they point to suits the kernel.
pub unsafe fn launch(
    queue: Handle,
    device: Handle,
    kernel: Handle,
    (arguments, len): (Pointer, usize),
    size: In<LaunchSize>,
) -> Result {
    let arguments = match (arguments.0, len) {
        (_, 0) => &[],
        (0, _) => {
            return Err(fail(Code::INVALID_ARGUMENT, "ArgumentsData is null, and has a size"));
        }
        // SAFETY: the caller's promise.
        _ => unsafe { arguments.bytes("ArgumentsData", len) }?,
    };
    let (listed, symbol) = (listed(device)?, find_symbol(kernel)?);
    let (size, line) = (&size.slice("LaunchSizeArgs", 1)?[0], queues::if_given(queue)?);
    let (kernel, grid) = (symbol.kernel_on(listed)?, grid(size)?);
    // SAFETY: as above; `olMemFree` keeps memory for the queues that are watched.
    let submit = |queue: &Queue| Ok(unsafe { queue.launch_packed(kernel, grid, arguments) }?);
    match line {
        Some(line) => submit(&line.queue).map(|()| line.watch()),
        None => listed.at_once(submit),
    }
}
