//! What Linux says of the host's processor, which the CPU devices run on.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::LazyLock;

#[derive(Default)]
pub struct Processor {
    /// The PCI number of its maker.
    pub vendor_id: u32,
    pub clock_mhz: u32,
}

pub static PROCESSOR: LazyLock<Processor> = LazyLock::new(|| {
    let mut processor = Processor::default();
    let Ok(file) = File::open("/proc/cpuinfo") else { return processor };
    let lines = BufReader::new(file).lines().map_while(Result::ok);
    for line in lines.take_while(|line| !line.is_empty()) {
        match line.split_once(':').map(|(name, value)| (name.trim(), value.trim())) {
            Some(("vendor_id", "GenuineIntel")) => processor.vendor_id = 0x8086,
            Some(("vendor_id", "AuthenticAMD")) => processor.vendor_id = 0x1022,
            Some(("cpu MHz", mhz)) => processor.clock_mhz = mhz.parse().unwrap_or(0.0) as u32,
            _ => {}
        }
    }
    processor
});
