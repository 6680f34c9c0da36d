//! What the debug information says of variables: their members, and their places in a frame.

use addr2line::gimli::{
    self, AttributeValue, DebuggingInformationEntry, LittleEndian, Operation, UnitOffset,
};
use ferry_host_rt::check::finding::Frame;
use object::{Object, ObjectSection};

type Reader<'a> = gimli::EndianSlice<'a, LittleEndian>;
type Entry<'a, 'b> = DebuggingInformationEntry<'b, 'b, Reader<'a>>;

/// Types nest no deeper, unless the file is damaged.
const DEEPEST: usize = 32;

#[derive(Clone, Copy)]
struct Unit<'a, 'b>(gimli::UnitRef<'b, Reader<'a>>);

/// Asks each compilation unit in turn.
fn search<T>(bytes: &[u8], mut ask: impl FnMut(Unit<'_, '_>) -> Option<T>) -> Option<T> {
    let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(bytes).ok()?;
    let section = |id: gimli::SectionId| {
        let data = file.section_by_name(id.name()).and_then(|section| section.data().ok());
        Ok::<_, ()>(Reader::new(data.unwrap_or_default(), LittleEndian))
    };
    let dwarf = gimli::Dwarf::load(section).ok()?;
    let mut headers = dwarf.units();
    std::iter::from_fn(|| headers.next().ok()?)
        .find_map(|header| ask(Unit(dwarf.unit(header).ok()?.unit_ref(&dwarf))))
}

/// The pointer that lies `offset` bytes into what a clause names, as in `s.inner.p` or `a[3].p`.
pub fn pointer_in(file: &[u8], clause: &str, offset: u64) -> Option<String> {
    let is_name = |character: char| character.is_alphanumeric() || character == '_';
    let mut depth = 0;
    let mut outside = |character: &char| {
        depth += i32::from(*character == '[') - i32::from(*character == ']');
        depth == 0
    };
    let path: String = clause.chars().filter(&mut outside).collect();
    let mut names = path.split(|character| !is_name(character)).filter(|name| !name.is_empty());
    let (root, members) = (names.next()?, names.collect::<Vec<_>>());
    let stem = clause
        .strip_suffix(']')
        .and_then(|open| open.rsplit_once('['))
        .map_or(clause, |(stem, _)| stem);
    search(file, |unit| {
        unit.entries(None)
            .filter(|at| unit.is_variable(*at) && unit.name(*at).as_deref() == Some(root))
            .find_map(|at| {
                let member = |of, name: &&str| {
                    unit.children(unit.element(of)?)
                        .find(|at| unit.name(*at).as_deref() == Some(name))
                };
                let named = members.iter().try_fold(at, member)?;
                let mut of = unit.type_of(named)?;
                let mut text = stem.trim_start_matches('*').to_owned();
                let mut offset = offset;
                if unit.tag(of) == Some(gimli::DW_TAG_pointer_type) {
                    of = unit.type_of(of)?;
                    let size = unit.size(of).filter(|size| *size > 0)?;
                    let is_one = offset < size && unit.tag(of) != Some(gimli::DW_TAG_pointer_type);
                    text += &if is_one { "->".into() } else { format!("[{}]", offset / size) };
                    offset %= size;
                }
                let path = unit.path_to_pointer(of, offset, DEEPEST)?;
                // The standard library's members are not the user's to name.
                Some((text + path.split("._").next()?).replace("->.", "->"))
            })
    })
}

/// An array on the stack.
#[derive(Clone)]
pub struct Local {
    pub name: String,
    pub size: u64,
    /// From its start to the address that was asked for.
    pub offset: u64,
}

/// The array that an address lies in. Of several that share a place, the longest counts.
pub fn local_at(file: &[u8], frame: &Frame) -> Option<Local> {
    let code = frame.code.address;
    search(file, |unit| {
        unit.covers(unit.0.unit.entries().next_dfs().ok()??.1.offset(), code)?.then_some(())?;
        let is_running = |at: &UnitOffset| {
            unit.tag(*at) == Some(gimli::DW_TAG_subprogram) && unit.covers(*at, code) == Some(true)
        };
        let function = unit.entries(None).find(is_running)?;
        let address = match unit.operation(function, gimli::DW_AT_frame_base)? {
            Operation::Register { register: gimli::X86_64::RSP } => frame.from_stack_pointer,
            Operation::Register { register: gimli::X86_64::RBP } => frame.from_frame_pointer,
            Operation::CallFrameCFA => frame.from_end,
            _ => return None,
        };
        let mut left_scope = isize::MAX;
        let in_scope = unit.below(Some(function)).filter(|&(depth, at)| {
            if depth <= left_scope {
                left_scope = if unit.covers(at, code) == Some(false) { depth } else { isize::MAX };
            }
            depth < left_scope
        });
        let arrays = in_scope.filter_map(|(_, at)| {
            let Operation::FrameOffset { offset: start } =
                unit.operation(at, gimli::DW_AT_location)?
            else {
                return None;
            };
            let of =
                unit.type_of(at).filter(|of| unit.tag(*of) == Some(gimli::DW_TAG_array_type))?;
            let (size, offset) = (unit.size(of)?, u64::try_from(address.checked_sub(start)?).ok()?);
            (offset < size).then_some(Local { name: unit.name(at)?, size, offset })
        });
        arrays.max_by_key(|array| array.size - array.offset)
    })
}

impl<'a, 'b> Unit<'a, 'b> {
    /// Whether an entry's code includes an address, if it has code.
    fn covers(self, at: UnitOffset, address: u64) -> Option<bool> {
        let mut ranges = self.0.die_ranges(&self.entry(at)?).ok()?;
        let ranges = std::iter::from_fn(|| ranges.next().ok()?);
        ranges.map(|range| (range.begin..range.end).contains(&address)).max()
    }

    /// An expression that is one operation.
    fn operation(self, at: UnitOffset, name: gimli::DwAt) -> Option<Operation<Reader<'a>>> {
        let mut operations =
            self.attribute(at, name)?.exprloc_value()?.operations(self.0.encoding());
        operations.next().ok()?.filter(|_| matches!(operations.next(), Ok(None)))
    }

    fn entry(self, at: UnitOffset) -> Option<Entry<'a, 'b>> {
        self.0.unit.entry(at).ok()
    }

    fn tag(self, at: UnitOffset) -> Option<gimli::DwTag> {
        Some(self.entry(at)?.tag())
    }

    fn is_variable(self, at: UnitOffset) -> bool {
        matches!(self.tag(at), Some(gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter))
    }

    /// An inlined function's variables have their names and types in the original.
    fn attribute(self, at: UnitOffset, name: gimli::DwAt) -> Option<AttributeValue<Reader<'a>>> {
        let own = |at, name| self.entry(at)?.attr_value(name).ok()?;
        own(at, name).or_else(|| match own(at, gimli::DW_AT_abstract_origin)? {
            AttributeValue::UnitRef(original) => own(original, name),
            _ => None,
        })
    }

    fn number(self, at: UnitOffset, name: gimli::DwAt) -> Option<u64> {
        self.attribute(at, name)?.udata_value()
    }

    fn name(self, at: UnitOffset) -> Option<String> {
        Some(
            self.0
                .attr_string(self.attribute(at, gimli::DW_AT_name)?)
                .ok()?
                .to_string_lossy()
                .into(),
        )
    }

    /// The entries below one, or all of the unit's, each with its depth.
    fn below(self, at: Option<UnitOffset>) -> impl Iterator<Item = (isize, UnitOffset)> {
        let unit = self.0.unit;
        let mut cursor =
            at.and_then(|at| unit.entries_at_offset(at).ok()).unwrap_or_else(|| unit.entries());
        let (_, mut depth) = (cursor.next_dfs().map(drop), 0);
        std::iter::from_fn(move || {
            let (step, entry) = cursor.next_dfs().ok()??;
            depth += step;
            (depth > 0).then(|| (depth, entry.offset()))
        })
    }

    fn entries(self, at: Option<UnitOffset>) -> impl Iterator<Item = UnitOffset> {
        self.below(at).map(|(_, at)| at)
    }

    fn children(self, at: UnitOffset) -> impl Iterator<Item = UnitOffset> {
        self.below(Some(at)).filter_map(|(depth, at)| (depth == 1).then_some(at))
    }

    fn types_of(self, at: UnitOffset) -> impl Iterator<Item = UnitOffset> {
        let next = move |at: &UnitOffset| match self.attribute(*at, gimli::DW_AT_type)? {
            AttributeValue::UnitRef(of) => Some(of),
            _ => None,
        };
        std::iter::successors(next(&at), next).take(DEEPEST)
    }

    /// Without qualifiers, aliases and references.
    fn type_of(self, at: UnitOffset) -> Option<UnitOffset> {
        use gimli::*;
        const SAME: [DwTag; 5] = [
            DW_TAG_typedef,
            DW_TAG_const_type,
            DW_TAG_volatile_type,
            DW_TAG_restrict_type,
            DW_TAG_reference_type,
        ];
        self.types_of(at).find(|of| self.tag(*of).is_some_and(|tag| !SAME.contains(&tag)))
    }

    /// The struct that a variable is, holds or points to.
    fn element(self, at: UnitOffset) -> Option<UnitOffset> {
        self.types_of(at).last()
    }

    fn size(self, of: UnitOffset) -> Option<u64> {
        let (mut of, mut count) = (of, 1_u64);
        for _ in 0..DEEPEST {
            match self.tag(of)? {
                gimli::DW_TAG_pointer_type => return count.checked_mul(8),
                gimli::DW_TAG_array_type => {
                    for range in self.children(of) {
                        let is_from_zero =
                            self.attribute(range, gimli::DW_AT_lower_bound).is_none();
                        let upper =
                            self.number(range, gimli::DW_AT_upper_bound).filter(|_| is_from_zero);
                        let to_upper = || upper?.checked_add(1);
                        count = count.checked_mul(
                            self.number(range, gimli::DW_AT_count).or_else(to_upper)?,
                        )?;
                    }
                    of = self.type_of(of)?;
                }
                _ => return count.checked_mul(self.number(of, gimli::DW_AT_byte_size)?),
            }
        }
        None
    }

    fn path_to_pointer(self, of: UnitOffset, offset: u64, depth: usize) -> Option<String> {
        let rest = |of, offset| self.path_to_pointer(of, offset, depth.checked_sub(1)?);
        match self.tag(of)? {
            gimli::DW_TAG_pointer_type => (offset == 0).then(String::new),
            // A Fortran array's descriptor starts with its pointer.
            gimli::DW_TAG_array_type
                if self.attribute(of, gimli::DW_AT_data_location).is_some() =>
            {
                (offset == 0).then(String::new)
            }
            gimli::DW_TAG_array_type => {
                let element = self.type_of(of)?;
                let size = self.size(element).filter(|size| *size > 0)?;
                Some(format!("[{}]{}", offset / size, rest(element, offset % size)?))
            }
            _ => {
                let start = |at| Some((self.number(at, gimli::DW_AT_data_member_location)?, at));
                let (start, member) = self
                    .children(of)
                    .filter_map(start)
                    .filter(|(start, _)| *start <= offset)
                    .max()?;
                let name = self.name(member).map(|name| format!(".{name}")).unwrap_or_default();
                Some(name + &rest(self.type_of(member)?, offset - start)?)
            }
        }
    }
}
