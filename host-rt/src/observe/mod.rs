//! The one way in which tools see what the engine does.
//!
//! Checking, profiling, recording, `LIBOMPTARGET_INFO` and OMPT are each an [`Observer`]. With
//! none attached, a construct or a memory routine pays for one branch.

mod call;
mod caller;
pub mod report;
mod site;
mod watch;

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use std::sync::{LazyLock, OnceLock};

pub use call::{Call, Interface, Kind, Mapping, Origin, Outcome, Step};
pub use caller::{Code, caller, is_own_code};
pub use site::{Site, Source, outlined_from};
pub(crate) use watch::{Execute, Launching, Unwatched, Watch, Watched};
pub use watch::{routine, unobserved};

use crate::backend::Module;
pub use crate::plan::Patch;
pub use crate::table::Lifetime;
use crate::{Device, Error, Image, Program};

bitflags::bitflags! {
    /// What an observer cannot do without. Each costs time.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Needs: u32 {
        /// A region that repeats lists its resident items too, and no call is withdrawn.
        const EVERY_ITEM = 1 << 1;
        /// No copy rides with a launch: each step has finished before the next is announced.
        const EVERY_STEP = 1 << 2;
        /// With `EVERY_STEP`: each row of a construct's copies, and each patch, is a step.
        const EVERY_COPY = 1 << 3;
    }
}

/// Each call is `begin`, then for a construct `mapped`, then `before` and `after` for each step,
/// then for a construct `unmapping`, then `end`. All come on the thread that does the work, and
/// calls of different threads overlap.
///
/// No lock of the engine is held, and what an observer itself asks of the engine is not observed.
/// It must not wait for the call's own mappings, as [`Device::lookup`] and [`Device::mapping`] do;
/// [`Device::mappings`] and [`Device::is_mapped`] never wait.
#[allow(unused_variables)]
pub trait Observer: Sync {
    fn needs(&self) -> Needs {
        Needs::EVERY_ITEM | Needs::EVERY_STEP
    }

    /// An image is on the device. Its globals are not mapped yet.
    /// The device is not ready for calls that would load programs, such as [`crate::copy`].
    fn loaded(&self, device: &Device, image: &Image, module: &dyn Module) {}

    /// A program's globals are mapped and constructed, and none of its regions has run.
    fn constructed(&self, device: &Device, globals: &[Mapping]) {}

    /// A program is about to go, and with it the texts that labels and sites point to.
    fn unloading(&self, device: &Device, program: &Program) {}

    /// Nothing has been done, so the items have no device addresses. An error refuses the call.
    fn begin(&self, call: &Call<'_>) -> Result<(), Error> {
        Ok(())
    }

    /// The items have their device addresses, and nothing has been copied. These are the mappings
    /// that they use. A `PRIVATE` item has memory but no mapping.
    fn mapped(&self, call: &Call<'_>, mappings: &[Mapping]) {}

    /// An error refuses the step, and the call fails with it.
    fn before(&self, call: &Call<'_>, step: &Step<'_>) -> Result<(), Error> {
        Ok(())
    }

    /// Follows each `before`, also when the step has failed or was refused.
    fn after(&self, call: &Call<'_>, step: &Step<'_>, error: Option<&Error>) {}

    /// The same mappings after the last copy, with their new counts. The memory of those that end,
    /// and that of `PRIVATE` items, is reused once this returns.
    fn unmapping(&self, call: &Call<'_>, mappings: &[Mapping]) {}

    /// Follows each `begin`.
    fn end(&self, call: &Call<'_>, outcome: Outcome<'_>) {}

    /// The process is ending, normally or on an error that Ferry has reported. The devices still run.
    fn finish(&self) {}
}

const MOST_OBSERVERS: usize = 8;
static OBSERVERS: [OnceLock<&dyn Observer>; MOST_OBSERVERS] =
    [const { OnceLock::new() }; MOST_OBSERVERS];
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// The observers' needs, and the two bits below. Zero means that there is nothing to do.
static STATE: AtomicU32 = AtomicU32::new(SETTINGS_UNREAD);
const ATTACHED: u32 = 1;
const SETTINGS_UNREAD: u32 = 1 << 31;

/// Adds an observer for the calls that begin from now on. The last one added sees `before` last
/// and `after` first.
pub fn attach(observer: &'static dyn Observer) {
    let slot = OBSERVERS.iter().position(|slot| slot.set(observer).is_ok());
    COUNT.fetch_max(slot.expect("Ferry has fewer observers than slots") + 1, Ordering::Release);
    STATE.fetch_or(ATTACHED | observer.needs().bits(), Ordering::Release);
}

/// Attaches the observers that the environment asks for. Only the first call does anything.
pub fn read_settings() -> Result<(), Error> {
    static READ: LazyLock<Result<(), Error>> = LazyLock::new(|| {
        // An image can bring this library into the coprocessor, which inherits the environment.
        if !ferry_target_rt::is_coprocessor() {
            crate::trace::attach_if_asked()?;
            crate::check::attach_if_asked()?;
            crate::profile::attach_if_asked()?;
            crate::record::attach_if_asked()?;
        }
        STATE.fetch_and(!SETTINGS_UNREAD, Ordering::Release);
        Ok(())
    });
    READ.clone()
}

/// Whether calls may have to be shown to observers.
#[inline]
pub fn is_on() -> bool {
    STATE.load(Ordering::Relaxed) != 0
}

/// Whether any observer has one of these needs.
#[inline]
pub fn needs(needs: Needs) -> bool {
    STATE.load(Ordering::Relaxed) & needs.bits() != 0
}

/// The observers that were attached at one moment.
#[derive(Clone, Copy)]
struct Audience(&'static [OnceLock<&'static dyn Observer>]);

impl Audience {
    fn now() -> Self {
        Self(&OBSERVERS[..COUNT.load(Ordering::Acquire)])
    }

    fn iter(self) -> impl DoubleEndedIterator<Item = &'static dyn Observer> {
        self.0.iter().filter_map(|slot| slot.get().copied())
    }

    fn tell(self, mut news: impl FnMut(&dyn Observer)) {
        unobserved(|| self.iter().for_each(&mut news));
    }

    fn tell_in_reverse(self, mut news: impl FnMut(&dyn Observer)) {
        unobserved(|| self.iter().rev().for_each(&mut news));
    }

    /// Asks all of them, and gives the first refusal.
    fn ask(self, mut ask: impl FnMut(&dyn Observer) -> Result<(), Error>) -> Result<(), Error> {
        unobserved(|| self.iter().map(&mut ask).fold(Ok(()), Result::and))
    }
}

pub(crate) fn loaded(device: &Device, image: &Image, module: &dyn Module) {
    // A bad setting is reported by the call that needs the image.
    let _ = read_settings();
    Audience::now().tell(|observer| observer.loaded(device, image, module));
}

pub(crate) fn constructed(device: &Device, globals: impl FnOnce() -> Vec<Mapping>) {
    if is_on() {
        let globals = globals();
        Audience::now().tell(|observer| observer.constructed(device, &globals));
    }
}

pub(crate) fn unloading(device: &Device, program: &Program) {
    Audience::now().tell_in_reverse(|observer| observer.unloading(device, program));
}

/// Lets the observers write their reports. Only the first call does anything.
pub extern "C" fn finish() {
    static IS_FINISHED: AtomicBool = AtomicBool::new(false);
    if !IS_FINISHED.swap(true, Ordering::AcqRel) {
        Audience::now().tell_in_reverse(|observer| observer.finish());
    }
}

/// For a Rust program, which has no C interface to shut the engine down.
#[used]
#[unsafe(link_section = ".fini_array")]
static FINISH: extern "C" fn() = finish;
