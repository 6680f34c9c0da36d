//! Makes each call of a driver fail in turn.

use std::collections::BTreeSet;
use std::sync::{Arc, mpsc};

use ferry_abi::transfer::{Move, Rect};
use ferry_host_rt::DeviceError;
use ferry_host_rt::backend::{Backend, Convention, Direction, Launch, Operation, Shape, Space};
use ferry_tests::{Compiler, Ferry, Program, gpu, repository, run};
use object::{Object, ObjectSymbol};

use crate::Outcome;
use crate::rig::Rig;
use crate::streams::Bench;

const OUT_OF_MEMORY: i32 = 2;
const UNKNOWN: i32 = 999;
/// The start and a limit that is refused have tests of their own, and Ferry does not call the last.
const NOT_FAILED: &[&str] =
    &["Init", "CtxSetLimit", "GetErrorName", "GetErrorString", "ExportTable"];

/// Whatever fails, every object of the driver's and every queued function is released in the end.
/// A failure is reported, or the results are right all the same.
pub fn every_call_can_fail(rig: &Rig) -> Outcome {
    let live = || (rig.count(c"live"), rig.count(c"registered"));
    let (before, mut failed) = (live(), BTreeSet::new());
    for later in 1.. {
        let token = Arc::new(());
        rig.fail(later, if later % 2 == 0 { OUT_OF_MEMORY } else { UNKNOWN });
        let outcome = rig.start().and_then(|backend| use_everything(rig, &*backend, token.clone()));
        let Some(call) = rig.fail(0, 0) else {
            outcome?;
            break;
        };
        assert!(live() == before && Arc::strong_count(&token) == 1, "{call} left {:?}", live());
        failed.insert(call);
    }
    let library = std::fs::read(&rig.library)?;
    let library = object::File::parse(&*library)?;
    let exports =
        library.dynamic_symbols().filter(|it| it.is_definition()).flat_map(|it| it.name());
    let is_exempt = |name: &str| NOT_FAILED.iter().any(|end| name.ends_with(end));
    let calls = exports.filter(|name| !name.starts_with("stand_in") && !is_exempt(name));
    let missed: Vec<_> = calls.filter(|name| !failed.contains(*name)).collect();
    assert!(missed.is_empty(), "the scenario does not call {missed:?}");
    Ok(())
}

fn use_everything(rig: &Rig, backend: &dyn Backend, token: Arc<()>) -> Result<(), DeviceError> {
    let mut host = [5_u8; 64];
    let host = host.as_mut_ptr() as u64;
    for space in [Space::Host, Space::Shared] {
        // SAFETY: nothing uses it.
        backend.alloc(space, 64).and_then(|addr| unsafe { backend.free(space, addr, 64) })?;
    }
    backend.free_memory();
    backend.set_locked(host as usize, 64, true).and(backend.set_locked(
        host as usize,
        64,
        false,
    ))?;
    backend.interop()?.unwrap().wait()?;

    let module = backend.load(&rig.image, &[])?;
    let (kernel, _) = (module.kernel(c"place")?.unwrap(), module.global(c"base")?.unwrap());
    kernel.limits(60 << 10)?;
    let bench = Bench::new(backend, 2048)?;
    let at = bench.at;
    backend.with_queue(false, &mut |queue| {
        let shape = Shape { teams: Some([1; 3]), threads: [1; 3], ..Shape::default() };
        let launch = Launch { kernel: &*kernel, shape, convention: Convention::Grid { len: 9 } };
        let staging = queue.staging().as_ptr() as u64;
        // SAFETY: all lies in the bench's memory and the staging, and is waited for.
        unsafe {
            queue.launch(&launch, &[at, 0])?;
            queue.set_fence(0).and_then(|()| queue.wait_fence(0))?;
            queue.copy(&[Move::contiguous(staging, at, 4)], 0)?;
            queue.poll().and(queue.wait())?;
            assert_eq!((staging as *const i32).read(), 1000);
        }
        Ok(())
    })?;

    let (open, gate) = mpsc::channel::<()>();
    bench.stream.call(Box::new(move || drop((gate.recv(), token))))?;
    let plane = Move { rows: 2, dst_pitch: 8, ..Move::contiguous(at + 8, host, 4) };
    bench.submit(Operation::Fill(Rect::contiguous(at, 0, 900), &[1; 300]))?;
    bench.submit(Operation::Fill(Rect::contiguous(at, 0, 2), &[2]))?;
    bench.submit(Operation::Fill(Rect::contiguous(at + 4, 0, 4), &[3; 4]))?;
    bench
        .submit(Operation::Copy(Rect { plane, ..Rect::contiguous(0, 0, 0) }, Direction::Upload))?;
    drop(open);
    let mark = bench.stream.mark(true)?;
    backend.stream()?.unwrap().follow(mark.clone())?;
    mark.is_reached().and(mark.wait())?;
    mark.nanos().and(bench.stream.is_idle())?;
    assert_eq!(bench.read(18)?, [2, 2, 1, 1, 3, 3, 3, 3, 5, 5, 5, 5, 1, 1, 1, 1, 5, 5]);
    Ok(())
}

/// Through OpenMP, a failure ends the program with a message, or does no harm.
pub fn a_failed_call_ends_a_program() -> Outcome {
    let source = repository("tests/programs/openmp/map_to_from_order.c");
    let program = Program::read(&source)?.build(Compiler::CLANG_19_SM90_TWIN)?;
    let mut reported = 0;
    for at in 1..64 {
        let mut command = Ferry::built()?.run("cuda", &program);
        command.env("LD_LIBRARY_PATH", gpu::stand_in()?).env("STAND_IN_FAIL_AT", at.to_string());
        let outcome = run(command.env_remove("STAND_IN_TWIN"))?;
        let names_it = outcome.stderr.contains("CUDA_ERROR_UNKNOWN");
        let is_sound = (outcome.status.success() || names_it) && !outcome.stderr.contains("panic");
        outcome.expect(is_sound, "success or the driver's error")?;
        reported += u32::from(names_it);
    }
    assert!(reported > 30, "only {reported} failures were seen");
    Ok(())
}
