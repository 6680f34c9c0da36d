//! A recording, and its file. `docs/record.md` describes the format.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use crate::backend::{Convention, Shape, Space};
use crate::observe::Source;
use crate::{Error, Image};

const MAGIC: [u8; 8] = *b"FERRYREC";
const VERSION: u64 = 1;
/// The magic, the version, the length of the rest, the kernel's time and the checksum.
const PREFIX: u64 = 40;

pub struct Recording {
    pub header: Header,
    pub image: Image,
    /// Each block's bytes before the launch.
    pub inputs: Vec<Vec<u8>>,
    /// `None` if the kernel did not finish.
    pub result: Option<Outputs>,
}

pub struct Outputs {
    pub nanos: u64,
    /// For each block, its new bytes, or none if it has not changed.
    pub changed: Vec<Vec<u8>>,
}

#[derive(Serialize, Deserialize)]
pub struct Header {
    pub program: String,
    pub device: String,
    pub kernel: String,
    pub source: Option<Source>,
    #[serde(with = "ShapeForm")]
    pub shape: Shape,
    #[serde(with = "ConventionForm")]
    pub convention: Convention,
    pub args: Vec<u64>,
    /// Where the program found the libraries that the image needs.
    pub libraries: Vec<PathBuf>,
    /// Where the image lay, if it is in one piece.
    pub extent: Option<Range<u64>>,
    pub blocks: Vec<Block>,
}

/// A mapping, an allocation or a variable of the image.
#[derive(Clone, Serialize, Deserialize)]
pub struct Block {
    pub name: Option<String>,
    pub home: Home,
    pub addresses: Range<u64>,
    /// Those, and the addresses outside that code indexes them from.
    pub reach: Range<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Home {
    Allocated(#[serde(with = "SpaceForm")] Space),
    /// The image's variable with this index.
    Variable(usize),
}

// These fix what is stored, whatever the engine's own types come to be called.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Shape")]
struct ShapeForm {
    teams: Option<[u32; 3]>,
    threads: [u32; 3],
    trip_count: u64,
    shared_bytes: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Convention", rename_all = "snake_case")]
enum ConventionForm {
    Plain,
    LaunchEnvironment,
    Table,
    Grid { len: u32 },
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Space", rename_all = "snake_case")]
enum SpaceForm {
    Device,
    Host,
    Shared,
}

impl Block {
    pub fn new(name: Option<String>, home: Home, start: u64, len: usize) -> Self {
        let addresses = start..start + len as u64;
        Self { name, home, reach: addresses.clone(), addresses }
    }

    pub fn size(&self) -> usize {
        (self.addresses.end - self.addresses.start) as usize
    }

    pub fn is_indexed_from(&mut self, base: u64) {
        self.reach = self.reach.start.min(base)..self.reach.end.max(base);
    }
}

/// Keeps the file whole after each part, so that a kernel that ends the process is still recorded.
pub struct Writer {
    file: File,
    hasher: Xxh3,
    len: u64,
}

impl Writer {
    pub fn create(path: &Path, recording: &Recording) -> io::Result<Self> {
        let mut writer = Self { file: File::create(path)?, hasher: Xxh3::new(), len: 0 };
        writer.file.write_all(&[0; PREFIX as usize])?;
        let header = serde_json::to_vec(&recording.header)?;
        let inputs = recording.inputs.iter().map(Vec::as_slice);
        writer.append([&header, recording.image.bytes()].into_iter().chain(inputs), 0)?;
        Ok(writer)
    }

    pub fn finish(mut self, outputs: &Outputs) -> io::Result<()> {
        self.append(outputs.changed.iter().map(Vec::as_slice), outputs.nanos.max(1))
    }

    fn append<'a>(&mut self, parts: impl Iterator<Item = &'a [u8]>, nanos: u64) -> io::Result<()> {
        let mut out = BufWriter::new(&self.file);
        for part in parts {
            for bytes in [&(part.len() as u64).to_le_bytes(), part] {
                out.write_all(bytes)?;
                self.hasher.update(bytes);
                self.len += bytes.len() as u64;
            }
        }
        out.flush()?;
        let words = [VERSION, self.len, nanos, checksum(self.hasher.clone(), nanos)];
        self.file.write_all_at(&[&MAGIC, words.map(u64::to_le_bytes).as_flattened()].concat(), 0)
    }
}

fn checksum(mut hasher: Xxh3, nanos: u64) -> u64 {
    hasher.update(&nanos.to_le_bytes());
    hasher.digest()
}

fn damaged(how: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("it is damaged ({how}); copy or record it again"))
}

fn word(file: &mut impl Read) -> io::Result<u64> {
    let mut bytes = [0; 8];
    file.read_exact(&mut bytes).map_err(|_| damaged("it is cut short"))?;
    Ok(u64::from_le_bytes(bytes))
}

fn part(file: &mut impl Read) -> io::Result<Vec<u8>> {
    let (len, mut bytes) = (word(file)?, Vec::new());
    bytes.try_reserve_exact(len as usize)?;
    file.take(len).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl Recording {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let refuse = |why| Error::Other(format!("cannot replay {}: {why}", path.display()));
        File::open(path).and_then(Self::read_from).map_err(refuse)
    }

    fn read_from(file: File) -> io::Result<Self> {
        let (size, mut file) = (file.metadata()?.len(), BufReader::with_capacity(256 << 10, file));
        let mut magic = Vec::new();
        file.by_ref().take(8).read_to_end(&mut magic)?;
        if magic != MAGIC {
            return Err(io::Error::other("it is not a recording; `ferry record` makes those"));
        }
        let version = word(&mut file)?;
        if version != VERSION {
            return Err(io::Error::other(format!(
                "it has format version {version}, and this Ferry reads {VERSION}; record it \
                 again, or use the release that made it"
            )));
        }
        let (len, nanos, sum) = (word(&mut file)?, word(&mut file)?, word(&mut file)?);
        if len.checked_add(PREFIX) != Some(size) {
            return Err(damaged(format!("it has {size} bytes, not {}", len.wrapping_add(PREFIX))));
        }
        let mut hasher = Xxh3::new();
        io::copy(&mut file, &mut hasher)?;
        if checksum(hasher, nanos) != sum {
            return Err(damaged("its checksum does not match"));
        }
        file.seek(io::SeekFrom::Start(PREFIX))?;
        let header: Header = serde_json::from_slice(&part(&mut file)?).map_err(damaged)?;
        let image = Image::parse(&part(&mut file)?).map_err(damaged)?;
        let mut contents = |may_be_empty: bool| {
            let read = |Block { addresses, reach, .. }: &Block| {
                let bytes = part(&mut file)?;
                let is_whole =
                    addresses.start.checked_add(bytes.len() as u64) == Some(addresses.end);
                let is_inside = reach.start <= addresses.start && addresses.end <= reach.end;
                match is_inside && (is_whole || may_be_empty && bytes.is_empty()) {
                    true => Ok(bytes),
                    false => Err(damaged("a block is not as its header says")),
                }
            };
            header.blocks.iter().map(read).collect::<io::Result<Vec<_>>>()
        };
        let inputs = contents(false)?;
        let changed = (nanos != 0).then(|| contents(true)).transpose()?;
        Ok(Self {
            header,
            image,
            inputs,
            result: changed.map(|changed| Outputs { nanos, changed }),
        })
    }

    /// What a block held after the kernel, if that finished.
    pub fn output(&self, block: usize) -> Option<&[u8]> {
        let changed = &self.result.as_ref()?.changed[block];
        Some(if changed.is_empty() { &self.inputs[block] } else { changed })
    }
}
