//! The HDF5 family: a dataset, or a hyperslab of it, from or to a device buffer.

use std::ffi::c_int;
use std::ptr::{null, null_mut};

use ferry_abi::emissary::{HDF5, READS, SPARSE, WRITES};
use ferry_handler::{Answer, Call, Result, family};

const WRITE: u32 = 1;
const READ: u32 = 2;
const WRITE_HYPERSLAB: u32 = 3;
const READ_HYPERSLAB: u32 = 4;

/// `hid_t`, since HDF5 1.10.
type Id = i64;

/// `H5S_ALL` and `H5P_DEFAULT`.
const ALL: Id = 0;
const DEFAULT: Id = 0;
const SELECT_SET: c_int = 0;
/// Classes of datatypes.
const COMPOUND: c_int = 6;
const VARIABLE_LENGTH: c_int = 9;
const ARRAY: c_int = 10;

unsafe extern "C" {
    safe fn H5Iget_type(id: Id) -> c_int;
    safe fn H5Dget_space(dataset: Id) -> Id;
    safe fn H5Sclose(space: Id) -> c_int;
    safe fn H5Sget_simple_extent_ndims(space: Id) -> c_int;
    safe fn H5Sget_simple_extent_npoints(space: Id) -> i64;
    safe fn H5Sget_select_npoints(space: Id) -> i64;
    safe fn H5Sselect_valid(space: Id) -> c_int;
    safe fn H5Tclose(datatype: Id) -> c_int;
    safe fn H5Tget_class(datatype: Id) -> c_int;
    safe fn H5Tget_size(datatype: Id) -> usize;
    safe fn H5Tget_super(datatype: Id) -> Id;
    safe fn H5Tget_nmembers(datatype: Id) -> c_int;
    safe fn H5Tget_member_type(datatype: Id, member: u32) -> Id;
    safe fn H5Tis_variable_str(datatype: Id) -> c_int;
    fn H5Screate_simple(rank: c_int, sizes: *const u64, limits: *mut u64) -> Id;
    fn H5Sselect_hyperslab(
        space: Id,
        op: c_int,
        start: *const u64,
        stride: *const u64,
        count: *const u64,
        block: *const u64,
    ) -> c_int;
    fn H5Dwrite(
        dataset: Id,
        datatype: Id,
        memory: Id,
        file: Id,
        options: Id,
        data: *mut u8,
    ) -> c_int;
    fn H5Dread(
        dataset: Id,
        datatype: Id,
        memory: Id,
        file: Id,
        options: Id,
        data: *mut u8,
    ) -> c_int;
}

family!(HDF5, serve);

/// Closes an id when it is dropped.
struct Owned(Id, extern "C" fn(Id) -> c_int);

impl Drop for Owned {
    fn drop(&mut self) {
        if self.0 >= 0 {
            self.1(self.0);
        }
    }
}

fn serve(call: &Call) -> Result<Answer> {
    let status = match call.function {
        WRITE | READ => {
            let [ids @ .., data] =
                call.take::<6>(0, "dataset, type, memspace, filespace, plist, buffer")?;
            transfer(call, ids.map(|id| id.word() as Id), data.word())
        }
        WRITE_HYPERSLAB | READ_HYPERSLAB => hyperslab(call),
        _ => Err("the family has no such function".into()),
    };
    Ok(Answer::Now(status? as u64))
}

fn checked(id: Id, what: &str) -> Result<Id> {
    let why = || {
        format!("its {what}, {id}, is not open on the host; pass the host's hid_t in a variable")
    };
    (H5Iget_type(id) > 0).then_some(id).ok_or_else(why)
}

fn space_of(dataset: Id) -> Result<Owned> {
    let space = Owned(H5Dget_space(checked(dataset, "dataset")?), H5Sclose);
    (space.0 >= 0).then_some(space).ok_or_else(|| format!("{dataset} is not a dataset"))
}

fn hyperslab(call: &Call) -> Result<c_int> {
    let [dataset, datatype, start, count, data] =
        call.take(0, "dataset, type, start, count, buffer")?;
    let file = space_of(dataset.word() as Id)?;
    let rank = H5Sget_simple_extent_ndims(file.0);
    let list = |argument| -> Result<Vec<u64>> {
        let bytes = call.bytes(argument, 8 * rank.max(0) as usize)?;
        Ok(bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect())
    };
    let (start, count) = (list(start)?, list(count)?);
    // SAFETY: both lists have an entry for each dimension.
    let selected = unsafe {
        H5Sselect_hyperslab(file.0, SELECT_SET, start.as_ptr(), null(), count.as_ptr(), null())
    };
    let overflows =
        start.iter().zip(&count).any(|(start, count)| start.checked_add(*count).is_none());
    if selected < 0 || overflows || H5Sselect_valid(file.0) <= 0 {
        return Err(format!("the hyperslab of {count:?} at {start:?} is not inside the dataset"));
    }
    // SAFETY: as above.
    let memory = Owned(unsafe { H5Screate_simple(rank, count.as_ptr(), null_mut()) }, H5Sclose);
    transfer(
        call,
        [dataset.word() as Id, datatype.word() as Id, memory.0, file.0, DEFAULT],
        data.word(),
    )
}

fn transfer(
    call: &Call,
    [dataset, datatype, memory, file, options]: [Id; 5],
    data: u64,
) -> Result<c_int> {
    if holds_pointers(checked(datatype, "type")?) {
        return Err("its type has a variable length, so the buffer holds device addresses".into());
    }
    let whole = space_of(dataset)?;
    let shape =
        checked([memory, file].into_iter().find(|id| *id != ALL).unwrap_or(whole.0), "dataspace")?;
    let points = H5Sget_simple_extent_npoints(shape);
    let len =
        usize::try_from(points).ok().and_then(|points| points.checked_mul(H5Tget_size(datatype)));
    let len = len.ok_or("its dataspace has no size that a buffer can have")?;
    let is_write = matches!(call.function, WRITE | WRITE_HYPERSLAB);
    // A read keeps what the file has no value for.
    let access = match (is_write, H5Sget_select_npoints(shape) < points) {
        (true, _) => READS,
        (false, true) => SPARSE,
        (false, false) => READS | WRITES,
    };
    let data = call.borrow(data, len, access)?;
    // SAFETY: the buffer covers the whole of the memory's dataspace.
    Ok(unsafe {
        (if is_write { H5Dwrite } else { H5Dread })(dataset, datatype, memory, file, options, data)
    })
}

fn holds_pointers(datatype: Id) -> bool {
    let inside = |part: Id| holds_pointers(Owned(part, H5Tclose).0);
    match H5Tget_class(datatype) {
        VARIABLE_LENGTH => true,
        ARRAY => inside(H5Tget_super(datatype)),
        COMPOUND => (0..H5Tget_nmembers(datatype))
            .any(|member| inside(H5Tget_member_type(datatype, member as u32))),
        _ => H5Tis_variable_str(datatype) > 0,
    }
}
