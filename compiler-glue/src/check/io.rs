//! Opens the pages of a buffer before the kernel uses it, which would otherwise fail with EFAULT.

use std::ops::Range;

use ferry_host_rt::check::with_buffers;

use super::interpose;

const FILLS: bool = true;
const READS: bool = false;

fn one(start: usize, len: usize) -> impl Iterator<Item = Range<usize>> {
    std::iter::once(start..start.saturating_add(len))
}

/// # Safety
/// `list` is null or has `count` entries, unless Linux would refuse that many.
unsafe fn listed(list: usize, count: usize) -> impl Iterator<Item = Range<usize>> {
    let count = Some(count as u32 as usize)
        .filter(|count| list != 0 && *count <= libc::UIO_MAXIOV as usize);
    (0..count.unwrap_or(0)).flat_map(move |index| {
        // SAFETY: the caller's promise.
        let entry = unsafe { *(list as *const libc::iovec).add(index) };
        one(entry.iov_base.addr(), entry.iov_len)
    })
}

/// # Safety
/// `message` is null or a valid `msghdr`.
unsafe fn in_message(message: usize) -> impl Iterator<Item = Range<usize>> {
    // SAFETY: the caller's promise.
    unsafe {
        let message = (message as *const libc::msghdr).as_ref();
        let (list, count) = message.map_or((0, 0), |one| (one.msg_iov.addr(), one.msg_iovlen));
        listed(list, count)
    }
}

macro_rules! with_open_pages {
    ($($export:literal $name:ident($($argument:ident),*) $way:ident $buffers:expr;)*) => {
        interpose! {$(
            $export fn $name($($argument),*) |next| {
                with_buffers($buffers, $way, || next.call([$($argument),*]))
            };
        )*}
    };
}

with_open_pages! {
    "ferry_check_read" read(file, at, len) FILLS one(at, len);
    "ferry_check___read_chk" __read_chk(file, at, len, room) FILLS one(at, len);
    "ferry_check_write" write(file, at, len) READS one(at, len);
    "ferry_check_pread" pread(file, at, len, offset) FILLS one(at, len);
    "ferry_check_pread64" pread64(file, at, len, offset) FILLS one(at, len);
    "ferry_check___pread_chk" __pread_chk(file, at, len, offset, room) FILLS one(at, len);
    "ferry_check___pread64_chk" __pread64_chk(file, at, len, offset, room) FILLS one(at, len);
    "ferry_check_pwrite" pwrite(file, at, len, offset) READS one(at, len);
    "ferry_check_pwrite64" pwrite64(file, at, len, offset) READS one(at, len);
    "ferry_check_fread" fread(at, size, count, file) FILLS one(at, size.wrapping_mul(count));
    "ferry_check_fread_unlocked" fread_unlocked(at, size, count, file) FILLS one(at, size.wrapping_mul(count));
    "ferry_check___fread_chk" __fread_chk(at, room, size, count, file) FILLS one(at, size.wrapping_mul(count));
    "ferry_check_fwrite" fwrite(at, size, count, file) READS one(at, size.wrapping_mul(count));
    "ferry_check_fwrite_unlocked" fwrite_unlocked(at, size, count, file) READS one(at, size.wrapping_mul(count));
    "ferry_check_recv" recv(socket, at, len, flags) FILLS one(at, len);
    "ferry_check___recv_chk" __recv_chk(socket, at, len, room, flags) FILLS one(at, len);
    "ferry_check_recvfrom" recvfrom(socket, at, len, flags, peer, size) FILLS one(at, len);
    "ferry_check_send" send(socket, at, len, flags) READS one(at, len);
    "ferry_check_sendto" sendto(socket, at, len, flags, peer, size) READS one(at, len);
    "ferry_check_getrandom" getrandom(at, len, flags) FILLS one(at, len);
    "ferry_check_readv" readv(file, list, count) FILLS listed(list, count);
    "ferry_check_writev" writev(file, list, count) READS listed(list, count);
    "ferry_check_preadv" preadv(file, list, count, offset) FILLS listed(list, count);
    "ferry_check_preadv64" preadv64(file, list, count, offset) FILLS listed(list, count);
    "ferry_check_pwritev" pwritev(file, list, count, offset) READS listed(list, count);
    "ferry_check_pwritev64" pwritev64(file, list, count, offset) READS listed(list, count);
    "ferry_check_recvmsg" recvmsg(socket, message, flags) FILLS in_message(message);
    "ferry_check_sendmsg" sendmsg(socket, message, flags) READS in_message(message);
    "ferry_check_process_vm_readv" process_vm_readv(peer, list, count, its, their, flags)
        FILLS listed(list, count);
    "ferry_check_process_vm_writev" process_vm_writev(peer, list, count, its, their, flags)
        READS listed(list, count);
}
