//! Decodes a construct's parallel arrays, once, into the engine's items.

use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use ferry_abi::openmp::{MapType, Mapper};
use ferry_host_rt::{Error, HostAddr, Item, LONGEST_DESCRIPTOR, MapFlags, settings};

use super::repeat::{BOUNDS_STEP, Step};
use super::{site, strided};

/// The arrays as a compiler passes them. `names` and `mappers` can be null.
#[derive(Clone, Copy)]
pub struct Arrays {
    pub count: usize,
    pub bases: *mut *mut c_void,
    pub pointers: *const *mut c_void,
    pub sizes: *const i64,
    pub types: *const MapType,
    pub names: *const *const c_char,
    pub mappers: *const Option<Mapper>,
}

/// One row of the arrays, or one component that a mapper pushed.
#[derive(Clone, Copy)]
pub struct Clause {
    pub base: HostAddr,
    pub begin: HostAddr,
    pub size: i64,
    pub kind: MapType,
    pub name: *const c_char,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Enter,
    Exit,
    Update,
    Region,
    /// A region from `icx -fiopenmp`, where the `ATTACH` bit means something else.
    IntelRegion,
}

#[derive(Default)]
pub struct Decoder {
    pub items: Vec<Item>,
    /// The number of items after each row.
    pub row_ends: Vec<usize>,
    /// For each `use_device_ptr` or `use_device_addr`, its row and its item.
    pub returned: Vec<(usize, usize)>,
    /// What the phase adds to each item, and which of an item's own flags it heeds.
    adds: MapFlags,
    heeds: MapFlags,
    /// The modifiers of the clause whose mapper is running.
    inherited: MapType,
    error: Option<Error>,
}

const SAME_MEANING: [(MapType, MapFlags); 10] = [
    (MapType::TO, MapFlags::TO),
    (MapType::FROM, MapFlags::FROM),
    (MapType::ALWAYS, MapFlags::ALWAYS),
    (MapType::DELETE, MapFlags::DELETE),
    (MapType::TARGET_PARAM, MapFlags::PARAM),
    (MapType::PRIVATE, MapFlags::PRIVATE),
    (MapType::IMPLICIT, MapFlags::IMPLICIT),
    (MapType::CLOSE, MapFlags::CLOSE),
    (MapType::PRESENT, MapFlags::PRESENT),
    (MapType::OMPX_HOLD, MapFlags::HOLD),
];
const LAMBDA_CAPTURE: MapType =
    MapType::PTR_AND_OBJ.union(MapType::LITERAL).union(MapType::IMPLICIT);
const POINTER_ARGUMENT: MapType = MapType::PTR_AND_OBJ.union(MapType::TARGET_PARAM);
const ZEROS: &[u8] = &[0; 4096];

impl Arrays {
    /// # Safety
    /// As for [`Self::clause`].
    pub unsafe fn mapper(&self, row: usize) -> Option<Mapper> {
        // SAFETY: the caller's promise.
        if self.mappers.is_null() { None } else { unsafe { *self.mappers.add(row) } }
    }

    /// Whether the row is what follows the pointer in an array's descriptor. flang always sends that,
    /// after an empty row for what precedes the pointer.
    unsafe fn is_bounds(&self, row: usize, clause: &Clause) -> bool {
        let plain = MapType::IMPLICIT | MapType::MEMBER_OF;
        clause.kind.difference(plain) == MapType::ALWAYS | MapType::TO
            && clause.kind.intersects(MapType::MEMBER_OF)
            && (8 * BOUNDS_STEP..LONGEST_DESCRIPTOR - 8).contains(&(clause.size as usize))
            && row.checked_sub(1).is_some_and(|before| {
                // SAFETY: the caller's promise.
                let before = unsafe { self.clause(before) };
                (before.size, before.kind, before.begin.plus(8)) == (0, clause.kind, clause.begin)
            })
    }

    /// flang names an array's descriptor, and not its data, which follows the bounds and the pointer.
    unsafe fn descriptors_name(&self, row: usize, clause: &Clause) -> Option<*const c_char> {
        let first = row.checked_sub(3).filter(|_| !clause.name.is_null())?;
        // SAFETY: the caller's promise.
        unsafe {
            let is_data = self.clause(first).begin == clause.base
                && self.is_bounds(first + 1, &self.clause(first + 1));
            is_data.then(|| self.clause(first).name)
        }
    }

    /// # Safety
    /// `row` is below the count, and the arrays are a compiler's.
    pub unsafe fn clause(&self, row: usize) -> Clause {
        // SAFETY: the caller's promise.
        unsafe {
            Clause {
                base: HostAddr::of(*self.bases.add(row)),
                begin: HostAddr::of(*self.pointers.add(row)),
                size: *self.sizes.add(row),
                kind: *self.types.add(row),
                name: if self.names.is_null() { std::ptr::null() } else { *self.names.add(row) },
            }
        }
    }
}

pub fn with_decoder<T>(work: impl FnOnce(&mut Decoder) -> T) -> T {
    thread_local!(static SPARE: Cell<Option<Box<Decoder>>> = const { Cell::new(None) });
    ferry_host_rt::with_spare(&SPARE, work)
}

impl Decoder {
    /// # Safety
    /// The arrays are a compiler's, and the pointers that they attach are readable.
    pub unsafe fn decode(&mut self, arrays: &Arrays, phase: Phase) -> Result<(), Error> {
        self.begin(phase);
        for row in 0..arrays.count {
            // SAFETY: the caller's promise.
            unsafe { self.decode_row(arrays, row, phase) }?;
            self.row_ends.push(self.items.len());
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Self::decode`], and the steps were made for these arrays.
    pub unsafe fn decode_steps(
        &mut self,
        arrays: &Arrays,
        phase: Phase,
        steps: &[Step],
    ) -> Result<(), Error> {
        self.begin(phase);
        for step in steps {
            match *step {
                // SAFETY: the caller's promise.
                Step::Decode(row) => unsafe { self.decode_row(arrays, row, phase) }?,
                Step::Pass(address) => {
                    let value = HostAddr(address.0 as usize);
                    self.items.push(Item::new(value, 0, MapFlags::LITERAL | MapFlags::PARAM));
                }
            }
        }
        Ok(())
    }

    fn begin(&mut self, phase: Phase) {
        self.items.clear();
        self.row_ends.clear();
        self.returned.clear();
        (self.adds, self.heeds) = match phase {
            Phase::Enter => (MapFlags::ACQUIRE, !(MapFlags::FROM | MapFlags::DELETE)),
            Phase::Exit => (MapFlags::RELEASE, !MapFlags::TO),
            Phase::Update => (MapFlags::ALWAYS, MapFlags::all()),
            Phase::Region | Phase::IntelRegion => {
                (MapFlags::ACQUIRE | MapFlags::RELEASE, MapFlags::all())
            }
        };
    }

    #[inline]
    unsafe fn decode_row(
        &mut self,
        arrays: &Arrays,
        row: usize,
        phase: Phase,
    ) -> Result<(), Error> {
        // SAFETY: the caller's promise covers the row, its mapper and its descriptor.
        unsafe {
            let mut clause = arrays.clause(row);
            if phase == Phase::IntelRegion && clause.kind.contains(POINTER_ARGUMENT) {
                self.pass_pointer_itself(&mut clause);
            }
            if clause.kind.contains(MapType::PTR_AND_OBJ) {
                clause.name = arrays.descriptors_name(row, &clause).unwrap_or(clause.name);
            }
            if clause.kind.contains(MapType::NON_CONTIG) {
                strided::decode(arrays, row, &self.item(&clause), &mut self.items)
            } else if phase == Phase::IntelRegion && clause.kind.contains(MapType::ATTACH) {
                self.add_zeroed_scratch(&clause)
            } else if let Some(mapper) = arrays.mapper(row).filter(|_| clause.size != 0) {
                self.run_mapper(row, &clause, mapper)
            } else if self.heeds.contains(MapFlags::TO) && arrays.is_bounds(row, &clause) {
                let bytes =
                    std::slice::from_raw_parts(clause.begin.as_ptr::<u8>(), clause.size as usize);
                let fingerprint = BuildHasherDefault::<DefaultHasher>::new().hash_one(bytes) | 1;
                self.items.push(Item { fingerprint, ..self.item(&clause) });
                Ok(())
            } else {
                self.add(row, &clause)
            }
        }
    }

    /// The item that a clause's plain bits describe.
    unsafe fn item(&self, clause: &Clause) -> Item {
        let mut flags = MapFlags::empty();
        for (bit, flag) in SAME_MEANING {
            flags |= if clause.kind.contains(bit) { flag } else { MapFlags::empty() };
        }
        // SAFETY: the name is the compiler's.
        let (label, flags) = (unsafe { site::label(clause.name) }, flags & self.heeds | self.adds);
        Item { base: clause.base, label, ..Item::new(clause.begin, clause.size as usize, flags) }
    }

    #[inline]
    unsafe fn add(&mut self, row: usize, clause: &Clause) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        let (mut item, kind) = (unsafe { self.item(clause) }, clause.kind);
        if kind.contains(LAMBDA_CAPTURE) {
            let capture = Item { base: item.begin, pointer: item.base, ..item };
            self.attach(capture, 0, MapFlags::ALWAYS | MapFlags::IN_PRIVATE);
            return Ok(());
        }
        if kind.contains(MapType::LITERAL) {
            self.items.push(Item {
                len: 0,
                flags: item.flags & MapFlags::PARAM | MapFlags::LITERAL,
                ..item
            });
            return Ok(());
        }
        if clause.size < 0 || item.begin.0.checked_add(item.len).is_none() {
            return Err(impossible_size(&item, clause.size));
        }
        if kind.intersects(MapType::PTR_AND_OBJ | MapType::ATTACH) {
            item.pointer = clause.base;
            // On exit the base may have been overwritten by `use_device_ptr`, and is not needed.
            if self.adds.contains(MapFlags::ACQUIRE) && item.pointer.0 != 0 {
                // SAFETY: the base of such a clause is the address of a pointer.
                item.base = HostAddr(unsafe { item.pointer.as_ptr::<usize>().read_unaligned() });
            }
        }
        if kind.contains(MapType::ATTACH) {
            self.add_attachment(item);
            return Ok(());
        }
        if kind.contains(MapType::PRIVATE) {
            item.flags &= MapFlags::PRIVATE | MapFlags::TO | MapFlags::PARAM;
        } else if item.begin.0 == 0 || (item.base.0 == 0 && self.adds.contains(MapFlags::ACQUIRE)) {
            // A section of a null pointer is a null pointer on the device too.
            item.len = 0;
        }
        if kind.contains(MapType::RETURN_PARAM) {
            self.returned.push((row, self.items.len()));
            if item.len == 0 {
                // It only asks for an address, so it neither keeps nor ends a mapping.
                (item.pointer, item.flags) = (HostAddr(0), item.flags & MapFlags::PRESENT);
            }
        }
        self.items.push(item);
        Ok(())
    }

    fn add_attachment(&mut self, item: Item) {
        static ALWAYS: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
            let setting = settings::switch("LIBOMPTARGET_TREAT_ATTACH_AUTO_AS_ALWAYS");
            setting.unwrap_or_else(|error| crate::boundary::fatal(error)).unwrap_or(false)
        });
        if item.flags.contains(MapFlags::PRIVATE) {
            let flags = item.flags & MapFlags::PARAM | MapFlags::PRIVATE | MapFlags::TO;
            self.items.push(Item { label: item.label, ..Item::new(item.pointer, item.len, flags) });
            self.attach(item, 0, MapFlags::ALWAYS | MapFlags::IN_PRIVATE);
        } else {
            let always = if *ALWAYS { MapFlags::ALWAYS } else { item.flags & MapFlags::ALWAYS };
            self.attach(item, item.len, always);
        }
    }

    fn attach(&mut self, item: Item, len: usize, flags: MapFlags) {
        if self.adds.contains(MapFlags::ACQUIRE) {
            self.items.push(Item { len, flags: flags | MapFlags::ATTACH, ..item });
        }
    }

    /// For a global pointer or a reference to one, icx's kernel takes the address of the pointer's
    /// device copy, where clang's takes its value.
    fn pass_pointer_itself(&mut self, clause: &mut Clause) {
        let flags = self.adds | MapFlags::TO | MapFlags::PARAM;
        self.items.push(Item::new(clause.base, size_of::<usize>(), flags));
        clause.kind.remove(MapType::TARGET_PARAM);
    }

    /// icx asks for a counter that a reduction's teams share.
    unsafe fn add_zeroed_scratch(&mut self, clause: &Clause) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        let item = unsafe { self.item(clause) };
        let zeros = ZEROS.get(..item.len).ok_or_else(|| impossible_size(&item, clause.size))?;
        let flags = item.flags & MapFlags::PARAM | MapFlags::PRIVATE | MapFlags::TO;
        self.items.push(Item::new(HostAddr::of(zeros.as_ptr()), zeros.len(), flags));
        Ok(())
    }

    unsafe fn run_mapper(
        &mut self,
        row: usize,
        clause: &Clause,
        mapper: Mapper,
    ) -> Result<(), Error> {
        if clause.size < 0 {
            // SAFETY: the caller's promise.
            return Err(impossible_size(&unsafe { self.item(clause) }, clause.size));
        }
        // The clause itself stays, without its range: it may be an argument, or have to be present.
        let own =
            MapType::TARGET_PARAM | MapType::RETURN_PARAM | MapType::PRESENT | MapType::PTR_AND_OBJ;
        let modifiers = MapType::ALWAYS | MapType::DELETE | MapType::CLOSE | MapType::OMPX_HOLD;
        self.inherited = clause.kind & modifiers;
        // SAFETY: the caller's promise. The mapper only passes the handle back to `push_component`.
        unsafe {
            self.add(
                row,
                &Clause { size: 0, kind: clause.kind & (own | MapType::OMPX_HOLD), ..*clause },
            )?;
            if clause.begin.0 != 0 {
                let Clause { base, begin, size, kind, name } = *clause;
                mapper(
                    std::ptr::from_mut(self).cast(),
                    base.as_ptr(),
                    begin.as_ptr(),
                    size,
                    kind,
                    name,
                );
            }
        }
        self.error.take().map_or(Ok(()), Err)
    }
}

#[cold]
fn impossible_size(item: &Item, size: i64) -> Error {
    let name = item.label.text().map_or("a section".into(), |name| format!("`{name}`"));
    Error::Other(format!(
        "{name} at {} has a size of {size} bytes; check the section's length",
        item.begin
    ))
}

/// # Safety
/// `decoder` is the handle that the running mapper was given, and the rest describes a component.
#[unsafe(export_name = "ferry_openmp___tgt_push_mapper_component")]
pub unsafe extern "C" fn push_component(
    decoder: &mut Decoder,
    base: *mut c_void,
    begin: *mut c_void,
    size: i64,
    kind: MapType,
    name: *const c_char,
) {
    let kind = kind.difference(MapType::TARGET_PARAM | MapType::RETURN_PARAM) | decoder.inherited;
    let clause = Clause { base: HostAddr::of(base), begin: HostAddr::of(begin), size, kind, name };
    // SAFETY: the caller's promise.
    if let Err(error) = unsafe { decoder.add(0, &clause) } {
        decoder.error.get_or_insert(error);
    }
}

#[unsafe(export_name = "ferry_openmp___tgt_mapper_num_components")]
pub extern "C" fn component_count(decoder: &Decoder) -> i64 {
    decoder.items.len() as i64
}
