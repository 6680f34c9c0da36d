//! The observer behind `LIBOMPTARGET_INFO`, which prints what each call does.

use std::fmt;
use std::sync::Once;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::backend::Launch;
use crate::observe::{self, Call, Interface, Kind, Mapping, Observer, Step};
use crate::table::{Entry, Lifetime, Table};
use crate::{Device, DeviceAddr, Error, Item, MapFlags, Named, Transfer, settings};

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
    choose(topics);
}

fn choose(topics: Topics) {
    static ATTACHED: Once = Once::new();
    TOPICS.store(topics.bits(), Relaxed);
    if !topics.is_empty() {
        ATTACHED.call_once(|| observe::attach(&Printer));
    }
}

fn wants(topics: Topics) -> bool {
    TOPICS.load(Relaxed) & topics.bits() != 0
}

pub(crate) use observe::read_settings;

pub(crate) fn attach_if_asked() -> Result<(), Error> {
    let mask = |text: &str| settings::whole_number(text).or((text == "-1").then_some(u32::MAX));
    let info = settings::read("LIBOMPTARGET_INFO", "a mask such as 0x30, or -1 for all", mask)?;
    let debug = settings::count("LIBOMPTARGET_DEBUG")?.is_some_and(|level| level > 0);
    let topics = Topics::from_bits_truncate(if debug { u32::MAX } else { info.unwrap_or(0) });
    CHOSEN.call_once(|| choose(topics));
    Ok(())
}

pub fn say(device: &Device, text: fmt::Arguments<'_>) {
    crate::output::print_line(&format!("ferry: {device}: {text}"));
}

struct Printer;

impl Observer for Printer {
    fn begin(&self, call: &Call<'_>) -> Result<(), Error> {
        let announced = match call.origin.interface {
            Interface::OpenMp => Topics::all(),
            _ => Topics::ARGUMENTS | Topics::LAUNCHES,
        };
        let what = match (call.origin.kind, call.origin.kernel) {
            _ if !wants(announced) => return Ok(()),
            (Kind::Region, Some(name)) => format!("region {}", name.to_string_lossy()),
            (Kind::Enter, _) => "entering data".into(),
            (Kind::Exit, _) => "exiting data".into(),
            (kind @ (Kind::Region | Kind::Update | Kind::Transfer), _) => kind.name().into(),
            _ => return Ok(()),
        };
        say(call.device, format_args!("{what} at {}", call.origin.site));
        for item in call.items.iter().filter(|_| wants(Topics::ARGUMENTS)) {
            let flags = item.flags - (MapFlags::ACQUIRE | MapFlags::RELEASE | MapFlags::PARAM);
            let flags: Vec<_> = flags.iter_names().map(|(name, _)| name.to_lowercase()).collect();
            say(call.device, format_args!("  {} [{}]", Named::of(item), flags.join(", ")));
        }
        Ok(())
    }

    fn before(&self, call: &Call<'_>, step: &Step<'_>) -> Result<(), Error> {
        match *step {
            Step::Upload { transfers, .. } => print_copies(call, transfers, "to"),
            Step::Download { transfers } => print_copies(call, transfers, "from"),
            Step::Launch { launch: Launch { shape, .. }, args, .. } if wants(Topics::LAUNCHES) => {
                let (count, teams) = (args.len(), shape.teams.map_or(1, |teams| teams[0]));
                let (threads, trips) = (shape.threads[0], shape.trip_count);
                let asked = format!("teams {teams}, threads {threads}, trip count {trips}");
                say(
                    call.device,
                    format_args!("launching with {count} arguments ({asked}; 0 is open)"),
                );
            }
            _ => {}
        }
        Ok(())
    }

    fn unmapping(&self, &Call { device, items, .. }: &Call<'_>, mappings: &[Mapping]) {
        for mapping in mappings {
            let (topic, verb) = match (mapping.is_new, mapping.ends) {
                (true, true) => (Topics::MAPPING_CHANGED, "mapped and unmapped"),
                (true, false) => (Topics::MAPPING_CHANGED, "mapped"),
                (false, true) => (Topics::MAPPING_CHANGED, "unmapped"),
                (false, false) => (Topics::MAPPING_EXISTS, "found"),
            };
            if wants(topic) {
                say(device, format_args!("{verb} {}", Row::from(mapping)));
            }
        }
        let is_left_out =
            |item: &&Item| !item.has(MapFlags::LITERAL) && item.device.0 == item.base.0 as u64;
        for item in items.iter().filter(|_| wants(Topics::NOT_MAPPED)).filter(is_left_out) {
            say(device, format_args!("{} is not mapped", Named::of(item)));
        }
        if wants(Topics::TABLE) {
            print_table(device, &device.mappings());
        }
    }
}

fn print_copies(call: &Call<'_>, transfers: &[Transfer], way: &str) {
    for one in transfers.iter().filter(|_| wants(Topics::TRANSFERS)) {
        let name = call.item_at(one.host, 0).and_then(|item| call.items[item].label.text());
        let what = Named { name, begin: one.host, len: one.bytes() };
        say(call.device, format_args!("copying {what} {way} the device at {}", one.device));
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
        Self::from(&Mapping::of(entry, false, false))
    }
}

impl From<&Mapping> for Row {
    fn from(mapping: &Mapping) -> Self {
        let count = (mapping.lifetime == Lifetime::Counted).then_some(mapping.count);
        Self { range: mapping.named(), base: mapping.base, device: mapping.device, count }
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
