//! Text for people: aligned columns, rounded figures, and names that cannot steer a terminal.

use std::io::Write;

/// A name from a program, with its control characters made visible.
pub fn visible(text: &str) -> String {
    let mut shown = String::new();
    for character in text.chars() {
        // The others reorder the text around them, or break the line.
        match character.is_control()
            || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown
}

/// The first `texts` columns are aligned to the left, and the others to the right.
pub fn columns(rows: &[Vec<String>], texts: usize) -> String {
    let rows: Vec<Vec<String>> =
        rows.iter().map(|row| row.iter().map(|cell| visible(cell)).collect()).collect();
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max()
    };
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
            if column < texts { format!("{cell:<width$}") } else { format!("{cell:>width$}") }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

pub fn time(nanos: u64) -> String {
    scaled(nanos as f64, 1000.0, &["ns", "us", "ms", "s"])
}

pub fn size(bytes: u64) -> String {
    scaled(bytes as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB", "PiB"])
}

/// "1 call", "2 calls".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Three digits in the largest unit that fits.
fn scaled(value: f64, step: f64, units: &[&str]) -> String {
    let power = (1..units.len()).take_while(|power| value >= step.powi(*power as i32)).count();
    let value = value / step.powi(power as i32);
    let decimals =
        if power == 0 { 0 } else { [99.95, 9.995].iter().filter(|limit| value < **limit).count() };
    format!("{value:.decimals$} {}", units[power])
}

/// Writes to standard error in one piece, so that the reports of ranks do not mix.
pub fn print(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits() {
        assert_eq!(
            [999, 1000, 9_996, 123_456_789].map(time),
            ["999 ns", "1.00 us", "10.0 us", "123 ms"]
        );
        assert_eq!([0, 1536, 1 << 30].map(size), ["0 B", "1.50 KiB", "1.00 GiB"]);
    }

    #[test]
    fn a_name_stays_in_its_cell() {
        let rows = [vec!["a\n\u{1b}[2J".into(), "1".into()], vec!["é".into(), "22".into()]];
        assert_eq!(columns(&rows, 1), "a\\n\\u{1b}[2J   1\né             22\n");
    }
}
