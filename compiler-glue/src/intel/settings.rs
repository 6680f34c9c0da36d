//! The environment variables of Intel's runtime that the host half reads.

use std::sync::OnceLock;

use ferry_host_rt::{DeviceError, settings};

use super::failure::Result;

pub struct Settings {
    /// The physical numbers of the devices to use, if not all.
    pub devices: Option<Vec<u32>>,
    /// Start the devices when the first image is registered, and not at their first use.
    pub start_early: bool,
    pub default_device: Option<u32>,
    pub report_level: u32,
    /// Gives the same lines, and `_Offload_report` does not pause it.
    pub trace_level: u32,
    /// Whether an asynchronous call itself blocks on the signals that it waits for.
    pub always_wait: bool,
}

pub fn get() -> Result<&'static Settings> {
    static SETTINGS: OnceLock<std::result::Result<Settings, DeviceError>> = OnceLock::new();
    Ok(SETTINGS.get_or_init(read).as_ref().map_err(Clone::clone)?)
}

fn read() -> std::result::Result<Settings, DeviceError> {
    let start_early = |text: &str| match text {
        "on_start" => Some(true),
        "on_offload" | "on_offload_all" => Some(false),
        _ => None,
    };
    let starts = "on_start, on_offload or on_offload_all";
    let level = |text: &str| text.parse().ok().filter(|level| *level <= 3);
    let timed = if settings::switch("H_TIME")?.unwrap_or(false) { 2 } else { 0 };
    Ok(Settings {
        devices: settings::read("OFFLOAD_DEVICES", "none, or device numbers such as 0,2", devices)?,
        start_early: settings::read("OFFLOAD_INIT", starts, start_early)?.unwrap_or(false),
        default_device: settings::count("OMP_DEFAULT_DEVICE")?,
        report_level: settings::read("OFFLOAD_REPORT", "0, 1, 2 or 3", level)?.unwrap_or(timed),
        trace_level: settings::count("H_TRACE")?.unwrap_or(0),
        always_wait: settings::switch("OFFLOAD_ALWAYS_WAIT")?.unwrap_or(true),
    })
}

/// A list such as `0[1,4-7],1`. The brackets name a card's cores, and mean nothing here.
fn devices(text: &str) -> Option<Vec<u32>> {
    if text == "none" {
        return Some(Vec::new());
    }
    let mut pieces = text.split('[');
    let mut numbers = pieces.next()?.to_owned();
    for piece in pieces {
        numbers += piece.split_once(']')?.1;
    }
    numbers.split(',').map(|number| number.trim().parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::devices;

    #[test]
    fn device_lists() {
        assert_eq!(devices("0[1,4-7], 2"), Some(vec![0, 2]));
        assert_eq!(devices("none"), Some(vec![]));
        assert_eq!(devices("0[1"), None);
        assert_eq!(devices("first"), None);
    }
}
