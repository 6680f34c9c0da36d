//! The report for people.

use ferry_host_rt::check::finding::Kind;

use super::merge::{Entry, Line, Verdict};
use super::source;
use crate::reports::table::{counted, visible};

const LONGEST_QUOTE: usize = 110;

pub fn report(verdict: &Verdict) -> String {
    let mut lines: Vec<String> = verdict.findings.iter().flat_map(entry).collect();
    lines.extend(
        verdict.unchecked.iter().map(|gap| format!("ferry check: not checked: {}", gap.message)),
    );
    if verdict.findings.iter().any(lacks_lines) {
        lines.push("ferry check: compile with -g for lines and names".into());
    }
    lines.push(format!("ferry check: {}", summary(verdict)));
    lines.iter().map(|line| visible(line) + "\n").collect()
}

fn lacks_lines(entry: &Entry) -> bool {
    [&entry.lines.access, &entry.lines.mapped, &entry.lines.region]
        .into_iter()
        .flatten()
        .all(|line| line.source.is_none())
}

fn summary(verdict: &Verdict) -> String {
    if verdict.processes.is_empty() {
        return "nothing was checked, since the program did not offload through Ferry".into();
    }
    let mut text = match verdict.errors {
        0 => "no mapping bugs found".into(),
        errors => counted(errors as u64, "error"),
    };
    if verdict.notes > 0 {
        text += &format!(", {}", counted(verdict.notes as u64, "note"));
    }
    text += &format!(", after {}", counted(verdict.regions, "region"));
    if verdict.processes.len() > 1 {
        text += &format!(" in {} processes", verdict.processes.len());
    }
    match (verdict.errors, verdict.program_status) {
        (1.., _) if verdict.stopped_early => text + "; the program could not go on",
        (0, status @ 1..) => text + &format!("; the program itself failed with status {status}"),
        _ => text,
    }
}

fn name_of(kind: Kind) -> String {
    serde_json::to_value(kind).ok().and_then(|name| Some(name.as_str()?.into())).unwrap_or_default()
}

fn entry(entry: &Entry) -> Vec<String> {
    let mut text = vec![format!(
        "ferry check: {}: {}: {}",
        entry.severity,
        name_of(entry.kind),
        entry.message
    )];
    let lines = &entry.lines;
    let mut shown: Vec<&Line> = Vec::new();
    for (role, line) in [
        ("access", &lines.access),
        ("mapped", &lines.mapped),
        ("ended", &lines.ended),
        ("region", &lines.region),
    ] {
        if let Some(line) = line.as_ref().filter(|line| !shown.contains(line)) {
            text.extend(place(role, line));
            shown.push(line);
        }
    }
    text.push(format!("  fix:    {}", entry.fix));
    let ranks: Vec<String> = entry.ranks.iter().map(u32::to_string).collect();
    let times = (entry.count > 1).then(|| format!("{} times", entry.count));
    let ranks = (!ranks.is_empty())
        .then(|| format!("on rank{} {}", if ranks.len() > 1 { "s" } else { "" }, ranks.join(", ")));
    let seen: Vec<String> = times.into_iter().chain(ranks).collect();
    text.extend((!seen.is_empty()).then(|| format!("  seen:   {}", seen.join(", "))));
    text
}

fn place(role: &str, Line { source, function }: &Line) -> impl Iterator<Item = String> {
    let parts = [
        source.as_ref().map(ToString::to_string),
        function.as_ref().map(|name| format!("in {name}")),
    ];
    let heading = format!(
        "  {:8}{}",
        format!("{role}:"),
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    );
    let quote = source.as_ref().and_then(source::statement).map(|statement| {
        let words = statement.split_whitespace().collect::<Vec<_>>().join(" ");
        let more = if words.chars().count() > LONGEST_QUOTE { " ..." } else { "" };
        format!("          | {words:.LONGEST_QUOTE$}{more}")
    });
    std::iter::once(heading).chain(quote)
}
