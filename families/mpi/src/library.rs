//! The application's MPI. Open MPI's handles are addresses and MPICH's are `int`s; a register holds
//! either.

use std::ffi::{c_int, c_void};
use std::sync::{LazyLock, Mutex};

use ferry_handler::{Argument, Result};

pub type Handle = u64;
pub type Buffer = usize;

pub const THREAD_SERIALIZED: c_int = 2;
pub const THREAD_MULTIPLE: c_int = 3;

unsafe extern "C" {
    pub safe fn MPI_Initialized(flag: &mut c_int) -> c_int;
    pub safe fn MPI_Finalized(flag: &mut c_int) -> c_int;
    pub safe fn MPI_Query_thread(level: &mut c_int) -> c_int;
    pub safe fn MPI_Is_thread_main(flag: &mut c_int) -> c_int;
    pub fn MPI_Comm_rank(comm: Handle, rank: &mut c_int) -> c_int;
    pub fn MPI_Comm_test_inter(comm: Handle, flag: &mut c_int) -> c_int;
    pub fn MPI_Type_size_x(datatype: Handle, size: &mut i64) -> c_int;
    pub fn MPI_Type_get_extent(datatype: Handle, start: &mut i64, extent: &mut i64) -> c_int;
    pub fn MPI_Type_get_true_extent(datatype: Handle, start: &mut i64, extent: &mut i64) -> c_int;
    pub fn MPI_Isend(
        data: Buffer,
        count: c_int,
        datatype: Handle,
        to: c_int,
        tag: c_int,
        comm: Handle,
        request: &mut Handle,
    ) -> c_int;
    pub fn MPI_Irecv(
        data: Buffer,
        count: c_int,
        datatype: Handle,
        from: c_int,
        tag: c_int,
        comm: Handle,
        request: &mut Handle,
    ) -> c_int;
    pub fn MPI_Test(request: &mut Handle, flag: &mut c_int, status: Buffer) -> c_int;
    pub fn MPI_Allreduce(
        from: Buffer,
        to: Buffer,
        count: c_int,
        datatype: Handle,
        op: Handle,
        comm: Handle,
    ) -> c_int;
    pub fn MPI_Reduce(
        from: Buffer,
        to: Buffer,
        count: c_int,
        datatype: Handle,
        op: Handle,
        root: c_int,
        comm: Handle,
    ) -> c_int;
    pub fn MPI_Bcast(
        data: Buffer,
        count: c_int,
        datatype: Handle,
        root: c_int,
        comm: Handle,
    ) -> c_int;
    pub fn MPI_Barrier(comm: Handle) -> c_int;
}

/// The constants in which the two families of implementations differ.
pub struct Abi {
    has_addresses: bool,
    pub in_place: u64,
    pub proc_null: c_int,
    pub status_ignore: u64,
    pub status_len: usize,
}

pub static ABI: LazyLock<Abi> = LazyLock::new(|| {
    // SAFETY: dlsym only looks the name up.
    match unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"ompi_mpi_comm_world".as_ptr()) }.is_null() {
        false => Abi {
            has_addresses: true,
            in_place: 1,
            proc_null: -2,
            status_ignore: 0,
            status_len: 24,
        },
        true => Abi {
            has_addresses: false,
            in_place: u64::MAX,
            proc_null: -1,
            status_ignore: 1,
            status_len: 20,
        },
    }
});

/// What a function writes to its last argument.
pub fn ask<T: Default>(function: impl FnOnce(&mut T) -> c_int) -> T {
    let mut answer = T::default();
    function(&mut answer);
    answer
}

/// Open MPI would crash on an address of the device's own, which its names stand for there.
pub fn handle(argument: Argument, what: &str) -> Result<Handle> {
    const REMEMBERED: usize = 64;
    static SOUND: Mutex<[Handle; REMEMBERED]> = Mutex::new([0; REMEMBERED]);
    let (word, mut sound) = (argument.word(), SOUND.lock().expect("nothing panics with it"));
    let slot = &mut sound[word as usize / 512 % REMEMBERED];
    // SAFETY: the advice only faults a page in.
    let is_readable = || unsafe {
        let page = (word & !4095) as *mut c_void;
        // Linux before 5.14 knows only whether it is mapped.
        let knows_access = libc::madvise(std::ptr::null_mut(), 0, libc::MADV_POPULATE_READ) == 0;
        libc::madvise(
            page,
            1,
            if knows_access { libc::MADV_POPULATE_READ } else { libc::MADV_WILLNEED },
        ) == 0
    };
    if ABI.has_addresses && (word == 0 || *slot != word && !is_readable()) {
        return Err(format!(
            "its {what}, {word:#x}, is not one of the host's; put the handle in a variable on the \
             host, and use that in the region"
        ));
    }
    *slot = word;
    Ok(word)
}
