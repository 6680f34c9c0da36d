//! Prints what plans do, for `LIBOMPTARGET_INFO`.

use std::fmt;
use std::sync::Once;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::backend::Launch;
use crate::plan::{Plan, Transfer, Transfers};
use crate::table::{Entry, Lifetime, Table};
use crate::{Device, DeviceAddr, DeviceError, Item, MapFlags, Named, settings};

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug)]
    pub struct Topics: u32 {
        const ARGUMENTS = 0x01;
        const MAPPING_EXISTS = 0x02;
        const TABLE = 0x04;
        const MAPPING_CHANGED = 0x08;
        const LAUNCHES = 0x10;
        const TRANSFERS = 0x20;
        const NOT_MAPPED = 0x40;
    }
}

static TOPICS: AtomicU32 = AtomicU32::new(0);
static CHOSEN: Once = Once::new();

/// Overrides the environment.
pub fn set(topics: Topics) {
    CHOSEN.call_once(|| ());
    TOPICS.store(topics.bits(), Relaxed);
}

pub fn wants(topics: Topics) -> bool {
    TOPICS.load(Relaxed) & topics.bits() != 0
}

pub(crate) fn read_settings() -> Result<(), DeviceError> {
    let mask = |text: &str| settings::whole_number(text).or((text == "-1").then_some(u32::MAX));
    let info = settings::read("LIBOMPTARGET_INFO", "a mask such as 0x30, or -1 for all", mask)?;
    let debug = settings::count("LIBOMPTARGET_DEBUG")?.is_some_and(|level| level > 0);
    CHOSEN.call_once(|| TOPICS.store(if debug { u32::MAX } else { info.unwrap_or(0) }, Relaxed));
    Ok(())
}

pub fn say(device: &Device, text: fmt::Arguments<'_>) {
    crate::output::print_line(&format!("ferry: {device}: {text}"));
}

pub(crate) fn batch(
    device: &Device,
    transfers: &Transfers,
    launch: Option<(&Launch<'_>, &[u64])>,
    items: &[Item],
) {
    if !wants(Topics::TRANSFERS | Topics::LAUNCHES) {
        return;
    }
    let copies = |list: &[Transfer], way: &str| {
        for one in list.iter().filter(|_| wants(Topics::TRANSFERS)) {
            // Items can be a million, so only those that a person would read through are searched.
            let holds = |item: &&Item| one.host.0.wrapping_sub(item.begin.0) < item.extent();
            let name = items.iter().take(256).find(holds).and_then(|item| item.label.text());
            let what = Named { name, begin: one.host, len: one.bytes() };
            say(device, format_args!("copying {what} {way} the device at {}", one.device));
        }
    };
    copies(&transfers.uploads, "to");
    if let Some((Launch { shape, .. }, args)) = launch.filter(|_| wants(Topics::LAUNCHES)) {
        let (count, teams) = (args.len(), shape.teams.map_or(1, |teams| teams[0]));
        let asked =
            format!("teams {teams}, threads {}, trip count {}", shape.threads[0], shape.trip_count);
        say(device, format_args!("launching with {count} arguments ({asked}; 0 is open)"));
    }
    copies(&transfers.downloads, "from");
}

/// What a construct did to the table, once its references have been dropped.
pub(crate) fn mappings(device: &Device, table: &Table, items: &[Item], plan: &Plan) {
    if !wants(Topics::all()) {
        return;
    }
    for (entry, made) in table.claimed(&plan.claims) {
        let (topic, verb) = match (made, entry.is_ending()) {
            (true, true) => (Topics::MAPPING_CHANGED, "mapped and unmapped"),
            (true, false) => (Topics::MAPPING_CHANGED, "mapped"),
            (false, true) => (Topics::MAPPING_CHANGED, "unmapped"),
            (false, false) => (Topics::MAPPING_EXISTS, "found"),
        };
        if wants(topic) {
            say(device, format_args!("{verb} {}", Row::of(entry)));
        }
    }
    let is_left_out =
        |item: &&Item| !item.has(MapFlags::LITERAL) && item.device.0 == item.base.0 as u64;
    for item in items.iter().filter(is_left_out).filter(|_| wants(Topics::NOT_MAPPED)) {
        say(device, format_args!("{} is not mapped", Named::of(item)));
    }
    if wants(Topics::TABLE) {
        print_table(device, &list(table));
    }
}

/// A mapping as a table shows it.
pub struct Row {
    pub range: Named,
    /// The address that device code indexes from.
    pub base: crate::HostAddr,
    pub device: DeviceAddr,
    /// `None` if no construct can end it.
    pub count: Option<u64>,
}

impl Row {
    pub(crate) fn of(entry: &Entry) -> Self {
        let count = (entry.lifetime == Lifetime::Counted).then(|| entry.counts.iter().sum());
        Self { range: entry.named(), base: entry.base, device: entry.device, count }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.count.map_or("infinite".into(), |count| count.to_string());
        write!(f, "{} at device address {}, count {count}", self.range, self.device)
    }
}

pub(crate) fn list(table: &Table) -> Vec<Row> {
    let mut rows: Vec<Row> =
        table.mappings().filter(|entry| !entry.is_ending()).map(Row::of).collect();
    rows.sort_by_key(|row| row.range.begin);
    rows
}

pub fn print_table(device: &Device, rows: &[Row]) {
    say(device, format_args!("mappings: {}", rows.len()));
    rows.iter().for_each(|row| say(device, format_args!("  {row}")));
}
