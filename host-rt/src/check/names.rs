//! Decodes each place and clause once, and keeps it for reports that outlive its program.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use super::finding::{Clause, Facts, Log, Place, Storage};
use super::frames;
use crate::observe::{Call, Code, Interface, Origin};
use crate::{HostAddr, Item, MapFlags};

/// Each costs an unwinding, and later a search of the debug information.
const MOST_LOCATED: usize = 128;

/// A value that is kept for good, with a count of its uses.
#[derive(Default)]
pub struct Kept<T> {
    pub value: T,
    uses: AtomicU64,
}

impl<T> Kept<T> {
    pub fn new(value: T) -> &'static Self {
        Box::leak(Box::new(Self { value, uses: AtomicU64::new(0) }))
    }

    /// Returns the number of earlier uses.
    pub fn count_use(&self) -> u64 {
        self.uses.fetch_add(1, Relaxed)
    }

    pub fn uses(&self) -> u64 {
        self.uses.load(Relaxed)
    }

    pub fn key(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

pub type Site = &'static Kept<Place>;
type Named = &'static Kept<Clause>;

/// Whose a range of device memory is.
#[derive(Clone, Copy)]
pub struct Owner {
    pub clause: Named,
    pub device: u64,
    pub len: usize,
    /// Zero unless it is a mapping.
    pub host: usize,
    pub lead: usize,
}

impl Owner {
    pub fn facts(&self, address: u64, len: u64) -> Facts {
        let (size, lead) = (self.len as u64, self.lead as u64);
        Facts {
            offset: address.wrapping_sub(self.device) as i64,
            len,
            size,
            lead,
            ..Facts::default()
        }
    }
}

#[derive(Default)]
pub struct Names {
    /// A site that the compiler did not describe has `None`, and an entry for each caller.
    sites: FxHashMap<([usize; 2], usize), Option<Site>>,
    clauses: FxHashMap<(usize, usize, (u8, bool), u32), Named>,
    located: FxHashMap<(usize, usize, usize), Named>,
}

impl Names {
    pub fn site(&mut self, origin: &Origin<'_>) -> Site {
        let caller = || origin.return_address().wrapping_sub(1);
        let keep = |source| Kept::new(Place { source, stack: Vec::from_iter(Code::at(caller())) });
        let described = || origin.site.source().map(|source| keep(Some(source)));
        self.sites.entry((origin.site.key(), 0)).or_insert_with(described).unwrap_or_else(|| {
            let known = self.sites.entry((origin.site.key(), caller())).or_default();
            *known.get_or_insert_with(|| keep(None))
        })
    }

    pub fn clause(&mut self, call: &Call<'_>, site: Site, item: &Item, storage: Storage) -> Named {
        let flags = item.flags & (MapFlags::TO | MapFlags::FROM);
        let site = (storage != Storage::Global).then_some(site);
        // A Fortran array's data and its descriptor have the same label.
        let role = (storage as u8, item.pointer.0 != 0);
        let key = (site.map_or(0, Kept::key), item.label.key(), role, flags.bits());
        self.clauses.entry(key).or_insert_with(|| {
            Kept::new(Clause {
                name: item.label.text().or_else(|| borrowed_name(item, call.items)),
                place: site.map(|site| site.value.clone()).unwrap_or_default(),
                interface: call.origin.interface,
                storage,
                sends: flags.contains(MapFlags::TO),
                returns: flags.contains(MapFlags::FROM),
                frame: None,
            })
        })
    }

    /// The same clause with its place on the stack, if it names a section there.
    pub fn locate(&mut self, clause: Named, item: &Item, log: &mut Log) -> Named {
        let Clause { name, interface, sends, returns, .. } = &clause.value;
        let has_length = || match interface {
            Interface::Intel => *sends || *returns,
            _ => name.as_ref().is_some_and(|name| name.contains(':')),
        };
        let key = (clause.key(), item.begin.0, item.extent());
        if !frames::may_hold(item.begin.0) || !has_length() || self.located.len() >= MOST_LOCATED {
            return clause;
        }
        self.located.entry(key).or_insert_with(|| {
            let Some(frame) = frames::holding(item.begin.0) else { return clause };
            let located = Kept::new(Clause { frame: Some(frame), ..clause.value.clone() });
            log.body.on_stack.push((located.value.clone(), item.extent() as u64));
            // Copying too much back may end the process.
            if *returns {
                log.save();
            }
            located
        })
    }
}

/// Compilers leave out the name of some pointers' data, and clang that of a struct with named members.
fn borrowed_name(item: &Item, items: &[Item]) -> Option<String> {
    let holds = |outer: &Item, address: HostAddr| address.0.wrapping_sub(outer.begin.0) < outer.len;
    let holder =
        items.iter().filter(|other| holds(other, item.pointer)).find_map(|one| one.label.text());
    holder.or_else(|| {
        let mut members =
            items.iter().filter(|other| holds(item, other.begin) || holds(item, other.pointer));
        let member = members.find_map(|one| one.label.text())?;
        member.split(['.', '-', '%']).next().map(Into::into)
    })
}
