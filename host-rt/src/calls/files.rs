//! Tells the host's open C streams from any other number that device code may send.

use std::sync::LazyLock;

use ferry_target_rt::calls::is_accessible;
pub use ferry_target_rt::calls::print::{STDERR, STDOUT};
use libc::FILE;

unsafe extern "C" {
    static stdin: *mut FILE;
    static stdout: *mut FILE;
    static stderr: *mut FILE;
    // glibc's list of open streams.
    fn _IO_list_lock();
    fn _IO_list_unlock();
    fn _IO_iter_begin() -> *mut FILE;
    fn _IO_iter_next(stream: *mut FILE) -> *mut FILE;
}

/// The low two bits name a standard stream. Without them, the word is a `FILE *` of the host.
pub fn stream(word: u64) -> Result<*mut FILE, String> {
    // SAFETY: the standard streams always exist, and the list is walked under its lock.
    unsafe {
        match word & 3 {
            1 => return Ok(stdin),
            STDOUT => return Ok(stdout),
            STDERR => return Ok(stderr),
            _ => {}
        }
        _IO_list_lock();
        let mut open = _IO_iter_begin();
        while !open.is_null() && open as u64 != word {
            open = _IO_iter_next(open);
        }
        _IO_list_unlock();
        (!open.is_null() || is_memory_stream(word)).then_some(word as *mut FILE).ok_or_else(|| {
            format!(
                "{word:#x} is not a stream that is open on the host; pass stdout, stderr, or what \
                 fopen returned there"
            )
        })
    }
}

/// `open_memstream` leaves its streams off the list. They have glibc's mark and its table of methods.
fn is_memory_stream(word: u64) -> bool {
    const METHODS_AT: usize = 216;
    /// # Safety
    /// A whole `FILE` can be read there.
    unsafe fn marks(stream: *const u8) -> (u32, u64) {
        // SAFETY: the caller's promise.
        unsafe {
            (
                stream.cast::<u32>().read_unaligned() >> 16,
                stream.add(METHODS_AT).cast::<u64>().read_unaligned(),
            )
        }
    }
    // SAFETY: the stream is read while it is open, and its buffer is freed after that.
    static GENUINE: LazyLock<Option<(u32, u64)>> = LazyLock::new(|| unsafe {
        let (mut buffer, mut len) = (std::ptr::null_mut(), 0);
        let stream = std::ptr::NonNull::new(libc::open_memstream(&mut buffer, &mut len))?.as_ptr();
        let found = marks(stream.cast());
        libc::fclose(stream);
        libc::free(buffer.cast());
        Some(found)
    });
    // SAFETY: the range has just been found readable.
    is_accessible(word as usize, METHODS_AT + 8, false)
        && Some(unsafe { marks(word as *const u8) }) == *GENUINE
}

/// Returns how many bytes it wrote.
pub fn write(word: u64, bytes: &[u8]) -> Result<usize, String> {
    // SAFETY: the stream is open.
    Ok(unsafe { libc::fwrite(bytes.as_ptr().cast(), 1, bytes.len(), stream(word)?) })
}
