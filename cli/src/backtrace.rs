//! `ferry backtrace`, which a process that has crashed calls to name its frames.

use std::path::Path;

use crate::symbols::{Frame, Symbols};

#[derive(clap::Args)]
pub struct Backtrace {
    /// Each as FILE+0xOFFSET, and several with line breaks between them
    #[arg(required = true, value_name = "FRAME")]
    frames: Vec<String>,
}

impl Backtrace {
    pub fn print(&self) {
        let mut symbols = Symbols::default();
        for place in self.frames.iter().flat_map(|frames| frames.lines()) {
            let Some((file, offset)) = parse(place) else {
                println!("{place}");
                continue;
            };
            for Frame { function, source } in symbols.frames(file, offset) {
                let place = match source {
                    Some(source) => format!("{}:{}", source.file, source.line),
                    None => format!("{}+{offset:#x}", lasting_name(file)),
                };
                println!("{} at {place}", function.as_deref().unwrap_or("??"));
                if function.as_deref() == Some("main") {
                    return;
                }
            }
        }
    }
}

fn parse(place: &str) -> Option<(&Path, u64)> {
    let (file, offset) = place.rsplit_once("+0x")?;
    Some((Path::new(file), u64::from_str_radix(offset, 16).ok()?))
}

/// A path under `/proc` means nothing once the process has ended, and an image is in no file.
fn lasting_name(file: &Path) -> String {
    match file.canonicalize() {
        Ok(path) => path.display().to_string(),
        Err(_) if file.starts_with("/proc") => "the device image".into(),
        Err(_) => file.display().to_string(),
    }
}
