//! Tells apart the kinds of binary that compilers and exports give.

use object::{Bytes, ReadRef};

use super::export::{self, Contents, field, word};
use super::{BuildError, Built, Fault, Goal, Object, link, no_spirv};
use crate::{Image, Target};

const FAT_BINARY: &[u8] = b"\x50\xed\x55\xba";
const CLANG_BUNDLE: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const BITCODE: &[u8] = b"BC\xc0\xde";

enum Binary {
    Image(Image),
    Object(Object),
}

/// Makes a program of an export, an ELF image or object, PTX, a fat binary from nvcc, or a bundle
/// or bitcode from hipcc. What is not yet an image is linked.
pub fn from_binary(target: Target, bytes: &[u8]) -> Result<Built, BuildError> {
    match Binary::read(target, bytes)? {
        Binary::Image(image) => Ok(Built { image, log: String::new() }),
        Binary::Object(object) => link(&[&object], ""),
    }
}

/// Whether [`from_binary`] takes these bytes, as far as can be told without linking them.
pub fn supports_binary(target: Target, bytes: &[u8]) -> bool {
    Binary::read(target, bytes).is_ok()
}

impl Object {
    /// Takes what [`from_binary`] does, except an image.
    pub fn from_binary(target: Target, bytes: &[u8]) -> Result<Self, BuildError> {
        match Binary::read(target, bytes)? {
            Binary::Object(object) => Ok(object),
            Binary::Image(_) => Err(Fault::Binary.because(
                "the binary is a finished program, which cannot be linked again; give an object",
            )),
        }
    }
}

/// The image that a compiler or a linker has made.
pub fn loadable(target: Target, code: &[u8]) -> Result<Image, String> {
    match Binary::of_elf(target, code)? {
        Binary::Image(image) => Ok(image),
        Binary::Object(_) => Err("the code has yet to be linked".into()),
    }
}

impl Binary {
    fn read(target: Target, bytes: &[u8]) -> Result<Self, BuildError> {
        let binary = match target {
            Target::Spirv => return Err(no_spirv()),
            _ if bytes.starts_with(export::MAGIC) => Self::of_export(target, bytes),
            Target::Cuda(_) if bytes.starts_with(FAT_BINARY) => Self::of_fat_binary(target, bytes),
            Target::Cuda(_) if is_ptx(bytes) => {
                Ok(Self::object(target, &[&[bytes, b"\0"].concat()]))
            }
            Target::Amdgpu(_) if bytes.starts_with(BITCODE) => Ok(Self::object(target, &[bytes])),
            _ if bytes.starts_with(CLANG_BUNDLE) => Self::of_bundle(target, bytes),
            _ if is_ptx(bytes) || bytes.starts_with(FAT_BINARY) => Err(foreign(target, "CUDA")),
            _ => Self::of_elf(target, bytes),
        };
        binary.map_err(|why| Fault::Binary.because(why))
    }

    fn object(target: Target, parts: &[&[u8]]) -> Self {
        let parts = parts.iter().map(|&part| part.into()).collect();
        Self::Object(Object { target, parts, log: String::new() })
    }

    fn of_elf(target: Target, bytes: &[u8]) -> Result<Self, String> {
        let image = Image::parse(bytes)?;
        if !target.runs(image.target()) {
            return Err(foreign(target, image.target()));
        }
        if image.is_linked() {
            return super::kernels(&image).map(|_| Self::Image(image));
        }
        Ok(Self::object(target, &[image.bytes()]))
    }

    fn of_export(target: Target, bytes: &[u8]) -> Result<Self, String> {
        let contents = Contents::read(bytes)?;
        match contents.kind {
            _ if !target.runs(contents.target) => Err(foreign(target, contents.target)),
            Goal::Image => Self::of_elf(target, contents.parts[0]),
            Goal::Object => Ok(Self::object(target, &contents.parts)),
        }
    }

    /// The linker trusts the length in the header, which is 16 bytes long.
    fn of_fat_binary(target: Target, bytes: &[u8]) -> Result<Self, String> {
        let whole = bytes.get(8..).and_then(|rest| field(&mut Bytes(rest)));
        whole.map(|_| Self::object(target, &[bytes])).ok_or_else(|| truncated("fat binary"))
    }

    fn of_bundle(target: Target, bytes: &[u8]) -> Result<Self, String> {
        let mut rest = Bytes(&bytes[CLANG_BUNDLE.len()..]);
        let count = word(&mut rest).ok_or_else(|| truncated("offload bundle"))?;
        let mut entry = || {
            let (offset, len, id) = (word(&mut rest)?, word(&mut rest)?, field(&mut rest)?);
            let built_for = str::from_utf8(id).ok()?.split_once("--").map(|(_, id)| id.parse());
            Some((built_for.and_then(Result::ok), bytes.read_bytes_at(offset, len).ok()?))
        };
        let entries: Option<Vec<(Option<Target>, _)>> = (0..count).map(|_| entry()).collect();
        let entries = entries.ok_or_else(|| truncated("offload bundle"))?.into_iter();
        let known: Vec<_> = entries.filter_map(|(id, code)| Some((id?, code))).collect();
        let fitting = known.iter().filter(|(id, _)| target.runs(*id));
        match fitting.max_by_key(|(id, _)| id.precision()) {
            Some((_, code)) if code.starts_with(BITCODE) => Ok(Self::object(target, &[code])),
            Some((_, code)) => Self::of_elf(target, code),
            None => {
                let names: Vec<_> = known.iter().map(|(id, _)| id.to_string()).collect();
                Err(foreign(target, format!("[{}]", names.join(", "))))
            }
        }
    }
}

/// Its first line that is no comment gives the version.
fn is_ptx(bytes: &[u8]) -> bool {
    let mut lines = bytes.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    let first = lines.find(|line| !line.is_empty() && !line.starts_with(b"//"));
    first.is_some_and(|line| line.starts_with(b".version"))
}

fn foreign(target: Target, built_for: impl std::fmt::Display) -> String {
    format!("the binary is for {built_for}, but the device is {target}; build it for {target}")
}

fn truncated(what: &str) -> String {
    format!("the {what} is truncated or damaged; build it again")
}
