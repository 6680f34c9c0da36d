//! The file in which a built program or an object is kept.
//!
//! It is the magic, then little-endian 64-bit words: the format version, the checksum of all that
//! follows, and the kind. Then come fields, each a length and its bytes: the target's name, and
//! the image or the object's parts.

use object::{Bytes, LittleEndian as Le, U64};
use xxhash_rust::xxh3::xxh3_64;

use super::{Goal, Object};
use crate::{Image, Target};

pub const MAGIC: &[u8; 8] = b"FERRYPRG";
pub const FORMAT_VERSION: u64 = 1;
const KINDS: [Goal; 2] = [Goal::Image, Goal::Object];

pub struct Contents<'a> {
    pub kind: Goal,
    pub target: Target,
    pub parts: Vec<&'a [u8]>,
}

/// The bytes from which [`from_binary`](super::from_binary) gets the image back.
pub fn export(image: &Image) -> Vec<u8> {
    Contents { kind: Goal::Image, target: image.target(), parts: vec![image.bytes()] }.write()
}

impl Object {
    /// The bytes from which [`Object::from_binary`] gets it back.
    pub fn export(&self) -> Vec<u8> {
        let parts = self.parts.iter().map(|part| &**part).collect();
        Contents { kind: Goal::Object, target: self.target, parts }.write()
    }
}

impl<'a> Contents<'a> {
    fn write(&self) -> Vec<u8> {
        let mut body = u64::from(self.kind == KINDS[1]).to_le_bytes().to_vec();
        for field in [self.target.to_string().as_bytes()].iter().chain(&self.parts) {
            body.extend((field.len() as u64).to_le_bytes());
            body.extend_from_slice(field);
        }
        [&MAGIC[..], &FORMAT_VERSION.to_le_bytes(), &xxh3_64(&body).to_le_bytes(), &body].concat()
    }

    /// `file` starts with [`MAGIC`].
    pub fn read(file: &'a [u8]) -> Result<Self, String> {
        let mut rest = Bytes(&file[MAGIC.len()..]);
        if let Some(version) = word(&mut rest).filter(|version| *version != FORMAT_VERSION) {
            return Err(format!(
                "the exported program has format version {version}, and this Ferry reads version \
                 {FORMAT_VERSION}; build it from its source again"
            ));
        }
        Self::read_body(rest).ok_or_else(|| {
            format!(
                "the exported program ({} bytes) is truncated or damaged; export it again",
                file.len()
            )
        })
    }

    fn read_body(mut rest: Bytes<'a>) -> Option<Self> {
        (word(&mut rest)? == xxh3_64(rest.0)).then_some(())?;
        let kind = *KINDS.get(word(&mut rest)? as usize)?;
        let target = str::from_utf8(field(&mut rest)?).ok()?.parse().ok()?;
        let mut parts = vec![field(&mut rest)?];
        while !rest.is_empty() {
            parts.push(field(&mut rest)?);
        }
        Some(Self { kind, target, parts })
    }
}

pub fn word(rest: &mut Bytes<'_>) -> Option<u64> {
    Some(rest.read::<U64<Le>>().ok()?.get(Le))
}

/// A length, and then that many bytes.
pub fn field<'a>(rest: &mut Bytes<'a>) -> Option<&'a [u8]> {
    let len = word(rest)?;
    Some(rest.read_bytes(len as usize).ok()?.0)
}
