//! Lists that a thread keeps between calls, so that a steady state allocates nothing.

use std::cell::Cell;
use std::thread::LocalKey;

/// Lends the thread's spare value, or a new one while the thread is ending or re-entering.
#[inline]
pub fn with_spare<S: Default, T>(
    key: &'static LocalKey<Cell<Option<Box<S>>>>,
    work: impl FnOnce(&mut S) -> T,
) -> T {
    let mut spare = key.try_with(Cell::take).ok().flatten().unwrap_or_default();
    let result = work(&mut spare);
    let _ = key.try_with(|cell| cell.set(Some(spare)));
    result
}
