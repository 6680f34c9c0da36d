//! The profile as people read it.

use ferry_host_rt::profile::summary::Totals;

use super::merge::Table;
use super::waste::{Waste, listed};
use super::{Findings, Part};
use crate::reports::table::{columns, counted, size, time, visible};

const FIGURES: [&str; 8] =
    ["calls", "total", "kernels", "transfers", "runtime", "to device", "from device", "bandwidth"];

pub fn report(Findings { merged, processes, .. }: &Findings, most: usize, by_rank: bool) -> String {
    let mut text = match processes.as_slice() {
        [] => return "ferry profile: the program offloaded nothing\n".into(),
        [only] => heading(only),
        all => format!("ferry profile: the sum of {} processes\n", all.len()),
    };
    text += &lines(merged, most);
    if processes.len() > 1 {
        let row = |part: &Part| {
            row([part.process.to_string(), part.process.host.clone()], &part.table.totals)
        };
        let rows = std::iter::once(titles(["process", "machine"])).chain(processes.iter().map(row));
        text += &format!("\n{}", columns(&rows.collect::<Vec<_>>(), 2));
    }
    text += &waste(merged, most);
    for part in processes.iter().filter(|_| by_rank && processes.len() > 1) {
        text += &format!("\n{}{}", heading(part), lines(&part.table, most));
    }
    for part in processes.iter().filter(|part| !part.is_complete) {
        let name = visible(&part.process.to_string());
        text += &format!("\n{name} did not end normally, so its last calls are missing.\n");
    }
    if merged.lines.iter().any(|row| row.place.source.is_none()) {
        text += "\nCompile with -g for source lines and variable names.\n";
    }
    text
}

fn heading(Part { process, elapsed_ns, table, .. }: &Part) -> String {
    let devices = listed(table.devices.iter().map(String::as_str));
    let (process, elapsed) = (visible(&process.to_string()), time(*elapsed_ns));
    format!("ferry profile: {process}, on {devices}; {elapsed} from the first call to the last\n")
}

fn titles(texts: [&str; 2]) -> Vec<String> {
    texts.into_iter().chain(FIGURES).map(Into::into).collect()
}

fn row(texts: [String; 2], totals: &Totals) -> Vec<String> {
    let or_dash =
        |value: u64, show: fn(u64) -> String| if value == 0 { "-".into() } else { show(value) };
    let times = [totals.time(), totals.kernel_ns, totals.transfer_ns, totals.runtime_ns];
    let sizes = [totals.bytes_to_device, totals.bytes_from_device];
    let rate = (totals.bytes_timed as f64 * 1e9 / totals.transfer_ns.max(1) as f64) as u64;
    let mut cells = Vec::from(texts);
    cells.push(totals.calls.to_string());
    cells.extend(times.map(|nanos| or_dash(nanos, time)));
    cells.extend(sizes.map(|bytes| or_dash(bytes, size)));
    cells.push(or_dash(rate, |rate| size(rate) + "/s"));
    cells
}

fn lines(table: &Table, most: usize) -> String {
    let (shown, rest) = table.lines.split_at(most.min(table.lines.len()));
    let mut rows = vec![titles(["place", "kind"])];
    rows.extend(shown.iter().map(|line| {
        let kind =
            line.kernel.as_ref().map_or(line.kind.clone(), |name| format!("{} {name}", line.kind));
        row([line.place.brief().into(), kind], &line.totals)
    }));
    if !rest.is_empty() {
        let mut totals = Totals::default();
        rest.iter().for_each(|line| totals += line.totals);
        rows.push(row([counted(rest.len() as u64, "more line"), String::new()], &totals));
    }
    if table.lines.len() > 1 {
        rows.push(row(["all".into(), String::new()], &table.totals));
    }
    format!("\n{}", columns(&rows, 2))
}

fn waste(table: &Table, most: usize) -> String {
    let describe =
        |Waste { kind, place, variables, times, bytes, is_estimate, what, fix }: &Waste| {
            let (names, about) = (
                listed(variables.iter().map(String::as_str)),
                if *is_estimate { "about " } else { "" },
            );
            let amount = counted(*times, "time")
                + &if *bytes > 0 { format!(", {}", size(*bytes)) } else { String::new() };
            let finding = format!("{}: {kind}: {names}: {what} ({about}{amount})", place.brief());
            format!("{}\n    fix: {}\n", visible(&finding), visible(fix))
        };
    match table.waste.len() {
        0 => "\nNo waste found.\n".into(),
        count => {
            let rest = (count > most).then(|| format!("and {} more; see --lines\n", count - most));
            format!(
                "\n{}",
                table.waste.iter().take(most).map(describe).chain(rest).collect::<String>()
            )
        }
    }
}
