//! Decodes each place and clause once, and keeps it for reports that outlive its program.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use super::finding::{Clause, Facts, Place, Storage};
use crate::observe::{Call, Code, Origin};
use crate::{Item, MapFlags};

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

/// Whose a range of device memory is.
#[derive(Clone, Copy)]
pub struct Owner {
    pub clause: &'static Kept<Clause>,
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
    clauses: FxHashMap<(usize, usize, u8, u32), &'static Kept<Clause>>,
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

    pub fn clause(
        &mut self,
        call: &Call<'_>,
        site: Site,
        &Item { label, flags, pointer, .. }: &Item,
        storage: Storage,
    ) -> &'static Kept<Clause> {
        let flags = flags & (MapFlags::TO | MapFlags::FROM | MapFlags::IMPLICIT);
        let site = (storage != Storage::Global).then_some(site);
        let key = (site.map_or(0, Kept::key), label.key(), storage as u8, flags.bits());
        self.clauses.entry(key).or_insert_with(|| {
            // flang names an array's descriptor, and not its data.
            let holds_pointer = |other: &&Item| pointer.0.wrapping_sub(other.begin.0) < other.len;
            let holders_name =
                || call.items.iter().filter(holds_pointer).find_map(|one| one.label.text());
            Kept::new(Clause {
                name: label.text().or_else(holders_name),
                place: site.map(|site| site.value.clone()).unwrap_or_default(),
                interface: call.origin.interface,
                storage,
                sends: flags.contains(MapFlags::TO),
                returns: flags.contains(MapFlags::FROM),
                is_implicit: flags.contains(MapFlags::IMPLICIT),
            })
        })
    }
}
