//! The calls that Ferry makes into the program's own OpenMP runtime.
//!
//! They are looked up, not linked: an icx program brings its own runtime and aborts on a second.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use ferry_target_rt::find_function as find;
use ferry_target_rt::unwind::File;

use super::latecomers::is_too_late;

/// libomp's `kmp_depend_info`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Dependence {
    address: usize,
    len: usize,
    flags: u8,
}

/// The start of libomp's `kmp_task_t`, with room for its optional fields.
#[repr(C)]
struct Task {
    shared: *mut Box<Work>,
    rest: [usize; 4],
}

type Work = dyn FnOnce();
type Query = unsafe extern "C" fn() -> c_int;
type TaskEntry = unsafe extern "C" fn(i32, *mut Task) -> i32;
type Location = *const c_void;
type List = *const Dependence;

struct Tasking {
    thread_id: unsafe extern "C" fn(Location) -> i32,
    allocate: unsafe extern "C" fn(Location, i32, i32, usize, usize, TaskEntry, i64) -> *mut Task,
    submit: unsafe extern "C" fn(Location, i32, *mut Task, i32, List, i32, List) -> i32,
    wait: unsafe extern "C" fn(Location, i32, i32, List, i32, List),
}

// SAFETY: the type is that of omp.h.
static DEFAULT_DEVICE: LazyLock<Option<Query>> =
    LazyLock::new(|| unsafe { find(c"omp_get_default_device") });
// SAFETY: as above.
static IN_PARALLEL: LazyLock<Option<Query>> = LazyLock::new(|| unsafe { find(c"omp_in_parallel") });
// SAFETY: the types are those of libomp's kmp.h.
static TASKING: LazyLock<Option<Tasking>> = LazyLock::new(|| unsafe {
    Some(Tasking {
        thread_id: find(c"__kmpc_global_thread_num")?,
        allocate: find(c"__kmpc_omp_target_task_alloc")?,
        submit: find(c"__kmpc_omp_task_with_deps")?,
        wait: find(c"__kmpc_omp_wait_deps")?,
    })
});

/// Intel's runtime runs `nowait` regions on helper threads only if the offload library asks it to.
/// LLVM's does so unasked.
pub fn enable_helper_threads() {
    // SAFETY: the type is that of omp.h.
    let set_defaults = unsafe { find::<unsafe extern "C" fn(*const c_char)>(c"kmp_set_defaults") };
    let Some(set_defaults) = set_defaults else { return };
    if is_in_intel_runtime(set_defaults as *const c_void)
        && std::env::var_os("LIBOMP_USE_HIDDEN_HELPER_TASK").is_none()
    {
        // SAFETY: it takes a C string.
        unsafe { set_defaults(c"LIBOMP_USE_HIDDEN_HELPER_TASK=1".as_ptr()) };
    }
}

fn is_in_intel_runtime(function: *const c_void) -> bool {
    File::holding(function.addr()).is_some_and(|file| file.path.ends_with(b"libiomp5.so"))
}

pub fn default_device() -> c_int {
    // SAFETY: any thread may call it.
    DEFAULT_DEVICE.filter(|_| !is_too_late()).map_or(0, |query| unsafe { query() })
}

pub const DEFAULT_DEVICE_VARIABLE: &str = "OMP_DEFAULT_DEVICE";

/// Only the variable reaches every thread, and only the routine a runtime that has started.
pub fn start_with_default_device(number: c_int) {
    // SAFETY: the types are those of omp.h. This runs in a constructor, as a rule before any thread.
    unsafe {
        let Some(set) = find::<unsafe extern "C" fn(c_int)>(c"omp_set_default_device") else {
            return;
        };
        std::env::set_var(DEFAULT_DEVICE_VARIABLE, number.to_string());
        if default_device() == 0 {
            set(number);
        }
        std::env::remove_var(DEFAULT_DEVICE_VARIABLE);
    }
}

pub fn in_parallel() -> bool {
    // SAFETY: any thread may call it.
    IN_PARALLEL.filter(|_| !is_too_late()).is_some_and(|query| unsafe { query() } != 0)
}

/// # Safety
/// `list` holds `count` dependences.
pub unsafe fn wait_for(count: i32, list: List) {
    if let Some(tasking) = TASKING.as_ref().filter(|_| count > 0) {
        // SAFETY: the caller's promise.
        unsafe { (tasking.wait)(null(), (tasking.thread_id)(null()), count, list, 0, null()) };
    }
}

/// Runs `work` as a target task, after the tasks that the depend objects name.
///
/// # Safety
/// `objects` holds `count` initialised `omp_depend_t`s, and `work` can run on any thread.
pub unsafe fn spawn(count: c_int, objects: *const List, work: impl FnOnce() + 'static) {
    unsafe extern "C" fn run(_: i32, task: *mut Task) -> i32 {
        // SAFETY: `spawn` stored the work there, and a task runs once.
        unsafe { (*task).shared.read()() };
        0
    }
    let Some(tasking) = TASKING.as_ref() else { return work() };
    // SAFETY: the caller's promise. An object points just past an element that holds its length.
    unsafe {
        let objects = (0..count.max(0) as usize).map(|index| *objects.add(index));
        let lists = objects.map(|list| std::slice::from_raw_parts(list, (*list.sub(1)).address));
        let mut dependences: Vec<Dependence> = lists.flatten().copied().collect();
        let thread = (tasking.thread_id)(null());
        let task = (tasking.allocate)(
            null(),
            thread,
            0,
            size_of::<Task>(),
            size_of::<Box<Work>>(),
            run,
            -1,
        );
        (*task).shared.write(Box::new(work));
        (tasking.submit)(
            null(),
            thread,
            task,
            dependences.len() as i32,
            dependences.as_mut_ptr(),
            0,
            null_mut(),
        );
    }
}
