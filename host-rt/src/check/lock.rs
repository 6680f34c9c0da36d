//! A lock for code that runs inside `malloc` and in signal handlers.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

/// It allocates nothing, needs no thread-local storage, and notices a thread that has it already.
pub struct Lock<T> {
    owner: AtomicUsize,
    value: UnsafeCell<Option<T>>,
}

// SAFETY: one thread at a time has the value, whose pointers lead to memory of the whole process.
unsafe impl<T> Sync for Lock<T> {}

pub fn this_thread() -> usize {
    // SAFETY: pthread_self has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

impl<T: Default> Lock<T> {
    pub const fn new() -> Self {
        Self { owner: AtomicUsize::new(0), value: UnsafeCell::new(None) }
    }

    /// `None` if this thread is inside already.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.take().then(|| self.finish(work))
    }

    /// `None` if any thread is inside.
    pub fn try_with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.try_take().then(|| self.finish(work))
    }

    fn finish<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: this thread has just taken the lock.
        unsafe {
            let result = work((*self.value.get()).get_or_insert_default());
            self.give_back();
            result
        }
    }

    fn try_take(&self) -> bool {
        self.owner.compare_exchange(0, this_thread(), Acquire, Relaxed).is_ok()
    }

    pub fn is_mine(&self) -> bool {
        self.owner.load(Relaxed) == this_thread()
    }

    pub fn take(&self) -> bool {
        let mut tries = 0_u32;
        while !self.try_take() {
            match tries {
                _ if self.is_mine() => return false,
                0..32 => std::hint::spin_loop(),
                32..128 => std::thread::yield_now(),
                _ => std::thread::sleep(Duration::from_micros(100)),
            }
            tries = tries.saturating_add(1);
        }
        true
    }

    /// # Safety
    /// This thread has taken it, and has no reference to the value.
    pub unsafe fn give_back(&self) {
        self.owner.store(0, Release);
    }
}
