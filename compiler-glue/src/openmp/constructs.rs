//! The calls behind `target`, `target data`, `enter data`, `exit data` and `update`.

use std::ffi::{c_char, c_void};

use ferry_abi::openmp::{Ident, KERNEL_ARGS_VERSION, KERNEL_NOWAIT, KernelArgs, MapType, Mapper};
use ferry_host_rt::backend::{Convention, Launch, Shape};
use ferry_host_rt::observe::{self, Kind, Needs, Origin};
use ferry_host_rt::{Construct, Device, Epoch, Error, HostAddr};

use super::items::{Arrays, Decoder, Phase, with_decoder};
use super::site::Site;
use super::{crash, devices, latecomers, libomp, repeat};

/// A launch's results. With the second, the caller runs its own copy of the region.
const DONE: i32 = 0;
const RUN_ON_HOST: i32 = -1;

/// # Safety
/// The arrays are a compiler's, and what they name is live.
pub unsafe fn data(site: Site, device: i64, phase: Phase, arrays: &Arrays) {
    let origin = site.origin(match phase {
        Phase::Enter => Kind::Enter,
        Phase::Exit => Kind::Exit,
        _ => Kind::Update,
    });
    let on_device = |device: &'static Device| {
        with_decoder(|decoder| {
            // SAFETY: the caller's promise; a row that asks for an address has a base to store it in.
            unsafe {
                decoder.decode(arrays, phase)?;
                let origin = Some(&origin);
                device
                    .run(&mut Construct { origin, ..Construct::new(&mut decoder.items, None) })?;
                for (row, item) in decoder.returned.iter().filter(|_| phase == Phase::Enter) {
                    *arrays.bases.add(*row) = decoder.items[*item].device.0 as _;
                }
            }
            Ok(())
        })
    };
    let outcome = devices::of_construct(device).and_then(|device| device.map_or(Ok(()), on_device));
    outcome.unwrap_or_else(|error: Error| site.fatal(error));
}

/// Defines a data call. The `nowait` forms run inside a task already, so they are the same.
macro_rules! data_calls {
    ($($(#[$export:meta])* $name:ident: $phase:ident;)*) => {$(
        /// # Safety
        /// The arguments are a compiler's.
        $(#[$export])*
        pub unsafe extern "C" fn $name(
            ident: *const Ident,
            device: i64,
            count: i32,
            bases: *mut *mut c_void,
            pointers: *const *mut c_void,
            sizes: *const i64,
            types: *const MapType,
            names: *const *const c_char,
            mappers: *const Option<Mapper>,
        ) {
            let arrays = Arrays { count: count.max(0) as usize, bases, pointers, sizes, types, names, mappers };
            // SAFETY: the caller's promise.
            unsafe { data(Site::new(ident), device, Phase::$phase, &arrays) }
        }
    )*};
}

data_calls! {
    #[unsafe(export_name = "ferry_openmp___tgt_target_data_begin_mapper")]
    begin: Enter;
    #[unsafe(export_name = "ferry_openmp___tgt_target_data_begin_nowait_mapper")]
    begin_nowait: Enter;
    #[unsafe(export_name = "ferry_openmp___tgt_target_data_end_mapper")]
    end: Exit;
    #[unsafe(export_name = "ferry_openmp___tgt_target_data_end_nowait_mapper")]
    end_nowait: Exit;
    #[unsafe(export_name = "ferry_openmp___tgt_target_data_update_mapper")]
    update: Update;
    #[unsafe(export_name = "ferry_openmp___tgt_target_data_update_nowait_mapper")]
    update_nowait: Update;
}

/// # Safety
/// The arguments are a compiler's.
#[unsafe(export_name = "ferry_openmp___tgt_target_kernel")]
pub unsafe extern "C" fn kernel(
    ident: *const Ident,
    device: i64,
    teams: i32,
    threads: i32,
    region: *const c_void,
    args: &KernelArgs,
) -> i32 {
    // SAFETY: the caller's promise.
    let site = unsafe { Site::new(ident) };
    let outcome = devices::of_construct(device).and_then(|device| {
        let Some(device) = device else { return Ok(RUN_ON_HOST) };
        // SAFETY: as above.
        unsafe { launch(device, site, HostAddr::of(region), shape(teams, threads, args)?, args) }
            .map(|()| DONE)
    });
    outcome.unwrap_or_else(|error| fail(&error, site, device, HostAddr::of(region), args))
}

#[cold]
fn fail(error: &Error, site: Site, device: i64, region: HostAddr, args: &KernelArgs) -> i32 {
    if latecomers::turn_away(region, args.flags & KERNEL_NOWAIT != 0) {
        return DONE;
    }
    // Without -g, only the kernel's name tells which region it was.
    if site.position().is_none()
        && matches!(error, Error::Lost { .. })
        && let Ok(Some(device)) = devices::of_construct(device)
        && let Ok(region) = device.region(region)
        && let Some((function, line)) = observe::outlined_from(&region.name.to_string_lossy())
    {
        site.fatal(format_args!("the region in `{function}` at line {line}: {error}"));
    }
    site.fatal(error)
}

/// # Safety
/// The arguments are a compiler's. The task that it runs in has waited for the dependences.
#[unsafe(export_name = "ferry_openmp___tgt_target_kernel_nowait")]
pub unsafe extern "C" fn kernel_nowait(
    ident: *const Ident,
    device: i64,
    teams: i32,
    threads: i32,
    region: *const c_void,
    args: &KernelArgs,
) -> i32 {
    let args = KernelArgs { flags: args.flags | KERNEL_NOWAIT, ..*args };
    // SAFETY: the caller's promise.
    unsafe { kernel(ident, device, teams, threads, region, &args) }
}

/// Work is finished when its call returns, so no task is left with a handle to ask about.
#[unsafe(export_name = "ferry_openmp___tgt_target_nowait_query")]
pub extern "C" fn query(handle: Option<&mut *mut c_void>) {
    if let Some(handle) = handle {
        *handle = std::ptr::null_mut();
    }
}

fn shape(teams: i32, threads: i32, args: &KernelArgs) -> Result<Shape, Error> {
    let (grid, block) = match args.version {
        1 | 2 => ([teams as u32, 0, 0], [threads as u32, 0, 0]),
        KERNEL_ARGS_VERSION => (args.teams, args.thread_limit),
        unknown => {
            return Err(Error::Other(format!(
                "the region has ABI version {unknown}, and Ferry knows 1 to {KERNEL_ARGS_VERSION}; \
                 build it with clang 19 to 22, flang 22 or icx 2025"
            )));
        }
    };
    let open_if_negative = |sizes: [u32; 3]| sizes.map(|size| (size as i32).max(0) as u32);
    Ok(Shape {
        teams: (teams != -1).then(|| open_if_negative(grid)),
        threads: open_if_negative(block),
        trip_count: args.trip_count,
        shared_bytes: if args.version > 1 { args.shared_bytes } else { 0 },
    })
}

unsafe fn launch(
    device: &'static Device,
    site: Site,
    id: HostAddr,
    shape: Shape,
    args: &KernelArgs,
) -> Result<(), Error> {
    let KernelArgs { bases, pointers, sizes, types, names, mappers, .. } = *args;
    let arrays =
        Arrays { count: args.count as usize, bases, pointers, sizes, types, names, mappers };
    let (phase, convention) = match args.version {
        KERNEL_ARGS_VERSION => (Phase::Region, Convention::LaunchEnvironment),
        1 => (Phase::IntelRegion, Convention::Plain),
        _ => (Phase::Region, Convention::Plain),
    };
    let region = device.region(id)?;
    let launch = Some(Launch { kernel: &*region.kernel, shape, convention });
    let is_concurrent = &|| args.flags & KERNEL_NOWAIT != 0 || libomp::in_parallel();
    let run = |decoder: &mut Decoder, epoch: Option<Epoch>| {
        let origin = Origin { kernel: Some(&region.name), ..site.origin(Kind::Region) };
        let _watch = crash::watch(device, site);
        let construct = &mut Construct {
            is_concurrent,
            origin: Some(&origin),
            ..Construct::new(&mut decoder.items, launch)
        };
        match epoch {
            // SAFETY: the caller's promise; the kernel is the one that the arrays were made for.
            None => unsafe { device.run(construct) }.map(|()| true),
            // SAFETY: as above, and the memo has found the other rows unchanged.
            Some(epoch) => unsafe { device.rerun(construct, epoch) },
        }
    };
    // SAFETY: the caller's promise.
    with_decoder(|decoder| unsafe {
        if arrays.count < repeat::FEWEST_ROWS || observe::needs(Needs::EVERY_ITEM) {
            return decoder.decode(&arrays, phase).and_then(|()| run(decoder, None)).map(drop);
        }
        repeat::with_memo(id, device.number(), |memo| {
            if let Some(epoch) = memo.recall(&arrays) {
                decoder.decode_steps(&arrays, phase, &memo.steps)?;
                if run(decoder, Some(epoch))? {
                    memo.count_hit();
                    return Ok(());
                }
            }
            decoder.decode(&arrays, phase)?;
            if memo.count_miss() {
                let epoch = device.survey(&mut decoder.items);
                memo.remember(epoch, &arrays, &decoder.items, &decoder.row_ends);
            }
            run(decoder, None).map(drop)
        })
    })
}
