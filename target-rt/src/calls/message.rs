//! A call's id and arguments, decoded from either wire format and trusted in nothing.

use ferry_abi::emissary::{ArgBuf, Argument, MAXVARGS, key};

use super::LONGEST;
use super::print::Value;

/// The lists keep this much between calls.
const KEPT: usize = 256 << 10;

#[derive(Default)]
pub struct Message {
    pub family: u32,
    pub function: u32,
    /// With the plain keys. A string's `len` counts its NUL, and is zero for a null one.
    arguments: Vec<Argument>,
    /// The strings, back to back.
    text: Vec<u8>,
}

fn malformed(what: &str) -> String {
    format!("its argument buffer is malformed: {what}")
}

/// Splits a little-endian number off the front.
fn take(bytes: &mut &[u8], len: usize) -> Result<u64, String> {
    let taken = bytes.split_off(..len).ok_or_else(|| malformed("it is shorter than it says"))?;
    let mut word = [0; 8];
    word[..len].copy_from_slice(taken);
    Ok(u64::from_le_bytes(word))
}

impl Message {
    fn begin(&mut self, id: u64, count: usize) -> Result<(), String> {
        (self.family, self.function) = ((id >> 32) as u32, id as u32);
        self.arguments.clear();
        self.text.clear();
        self.text.shrink_to(KEPT);
        let too_many =
            || malformed(&format!("it has {count} arguments, and the limit is {MAXVARGS}"));
        (count <= MAXVARGS).then_some(()).ok_or_else(too_many)
    }

    /// Adds a string, and returns the room for its bytes.
    fn add_string(&mut self, address: u64, len: usize) -> Result<&mut [u8], String> {
        let start = self.text.len();
        if start + len > LONGEST {
            return Err("its strings are longer than 1 GiB, the limit".into());
        }
        self.arguments.push(Argument { key: key::STRING, len: len as u32 + 1, value: address });
        self.text.resize(start + len + 1, 0);
        Ok(&mut self.text[start..start + len])
    }

    /// Reads a copy of a tray. `fetch` gets the strings that did not fit in it.
    pub fn read_tray(
        &mut self,
        mut bytes: &[u8],
        fetch: impl FnMut(u64, &mut [u8]) -> Result<(), String>,
    ) -> Result<(), String> {
        self.begin(0, 0)?;
        let (_, count, id) = (take(&mut bytes, 4)?, take(&mut bytes, 4)?, take(&mut bytes, 8)?);
        let list = bytes.split_off(..count as usize * size_of::<Argument>());
        let list = list.ok_or_else(|| malformed("it is shorter than it says"))?;
        let arguments = list.as_chunks().0.iter().map(|bytes| {
            let [key_and_len, value]: [u64; 2] = bytemuck::cast::<[u8; 16], _>(*bytes);
            Argument { key: key_and_len as u32, len: (key_and_len >> 32) as u32, value }
        });
        self.read_arguments(id, arguments, bytes, fetch)
    }

    /// Reads the arguments of a caller in this process.
    ///
    /// # Safety
    /// There are `count` of them, and their strings can be read.
    pub unsafe fn read_own(
        &mut self,
        id: u64,
        arguments: *const Argument,
        count: u32,
    ) -> Result<(), String> {
        // SAFETY: the caller's promise.
        unsafe {
            let arguments = std::slice::from_raw_parts(arguments, count as usize);
            self.read_arguments(id, arguments.iter().copied(), &[], |at, to| {
                to.copy_from_slice(std::slice::from_raw_parts(at as *const u8, to.len()));
                Ok(())
            })
        }
    }

    fn read_arguments(
        &mut self,
        id: u64,
        arguments: impl ExactSizeIterator<Item = Argument>,
        mut enclosed: &[u8],
        mut fetch: impl FnMut(u64, &mut [u8]) -> Result<(), String>,
    ) -> Result<(), String> {
        const ENCLOSED_STRING: u32 = key::STRING | key::ENCLOSED;
        self.begin(id, arguments.len())?;
        for Argument { key, len, value } in arguments {
            match (key, len as usize) {
                (ENCLOSED_STRING, len) => {
                    let bytes = enclosed.split_off(..len.next_multiple_of(8));
                    let bytes = bytes.ok_or_else(|| malformed("a string lies past its end"))?;
                    self.add_string(value, len)?.copy_from_slice(&bytes[..len]);
                }
                (key::STRING, len) if value != 0 => fetch(value, self.add_string(value, len)?)?,
                (key::INT32 | key::INT64 | key::DOUBLE | key::POINTER | key::STRING, _) => {
                    self.arguments.push(Argument { key, len: 0, value });
                }
                _ => return Err(malformed(&format!("{key:#x} is no type"))),
            }
        }
        Ok(())
    }

    /// Reads the argument buffer of AMD's compilers.
    pub fn read_buffer(&mut self, buffer: &[u8]) -> Result<(), String> {
        self.begin(0, 0)?;
        let mut rest = buffer;
        let (data_len, count) = (take(&mut rest, 4)? as usize, take(&mut rest, 4)? as usize);
        let parts =
            buffer.split_at_checked(data_len).filter(|_| data_len >= 8 + 4 * count && count > 0);
        let (data, mut strings) =
            parts.ok_or_else(|| malformed("its header disagrees with its size"))?;
        let (mut keys, mut values) = data[8..].split_at(4 * count);
        let mut value = |len: usize| {
            let offset = data_len - values.len();
            take(&mut values, offset.next_multiple_of(len) - offset)?;
            take(&mut values, len)
        };
        // The id is an integer, so its key shows how this compiler numbers the types.
        let (integer, id) = (take(&mut keys, 4)? >> 16, value(8)?);
        let (family, function) =
            if id >> 48 == 0 { (id >> 32, id) } else { (id >> 48, id >> 32 & 0xffff) };
        self.begin(family << 32 | function & 0xffff_ffff, count - 1)?;
        for _ in 1..count {
            let found = take(&mut keys, 4)?;
            let is_integer = found >> 16 == integer;
            let is_pointer =
                if integer == 2 { found >> 16 == 3 } else { matches!(found >> 16, 14 | 15) };
            let (key, value) = match (is_integer, is_pointer, found & 0xffff) {
                (true, _, 32) => (key::INT32, value(4)? as i32 as u64),
                (true, _, 64) => (key::INT64, value(8)?),
                (_, true, 0) => (key::POINTER, value(8)?),
                (_, true, 1) => (key::STRING, value(4)?),
                (false, false, 32) => {
                    (key::DOUBLE, f64::from(f32::from_bits(value(4)? as u32)).to_bits())
                }
                (false, false, 64) => (key::DOUBLE, value(8)?),
                _ => return Err(malformed(&format!("{found:#x} is no type"))),
            };
            if key == key::STRING && value != 0 {
                let bytes = strings.split_off(..value as usize);
                let bytes = bytes.ok_or_else(|| malformed("a string lies past its end"))?;
                // One that was cut short has no NUL.
                let bytes = bytes.strip_suffix(b"\0").unwrap_or(bytes);
                self.add_string(0, bytes.len())?.copy_from_slice(bytes);
            } else {
                self.arguments.push(Argument { key, len: 0, value });
            }
        }
        Ok(())
    }

    pub fn values(&self) -> impl Iterator<Item = Value<'_>> {
        let mut text = self.text.as_slice();
        self.arguments.iter().map(move |&Argument { key, len, value }| match key {
            key::INT32 => Value::Int32(value),
            key::INT64 => Value::Int64(value),
            key::DOUBLE => Value::Double(f64::from_bits(value)),
            key::POINTER => Value::Pointer(value),
            _ => Value::Text(value, text.split_off(..len as usize).filter(|_| len != 0)),
        })
    }

    /// Writes the argument buffer that a handler gets, and says where its parts are.
    pub fn write_buffer(&self, buffer: &mut Vec<u8>) -> ArgBuf {
        let count = self.arguments.len() as u32;
        let id = u64::from(self.family) << 32 | u64::from(self.function);
        let put = |buffer: &mut Vec<u8>, bytes: &[u8]| {
            buffer.resize(buffer.len().next_multiple_of(bytes.len()), 0);
            buffer.extend_from_slice(bytes);
        };
        buffer.clear();
        buffer.shrink_to(KEPT);
        let keys = self.arguments.iter().map(|argument| argument.key);
        [0, count + 1, key::INT64]
            .into_iter()
            .chain(keys)
            .for_each(|word| put(buffer, &word.to_le_bytes()));
        put(buffer, &id.to_le_bytes());
        let values_at = buffer.len();
        for argument in &self.arguments {
            match argument.key {
                key::INT32 => put(buffer, &(argument.value as u32).to_le_bytes()),
                key::STRING => put(buffer, &argument.len.to_le_bytes()),
                _ => put(buffer, &argument.value.to_le_bytes()),
            }
        }
        let data_len = buffer.len();
        buffer[..4].copy_from_slice(&(data_len as u32).to_le_bytes());
        buffer.extend_from_slice(&self.text);
        let [keys, values, strings] =
            [12, values_at, data_len].map(|at| buffer.as_mut_ptr().wrapping_add(at).cast());
        ArgBuf {
            data_len: data_len as u32,
            count,
            family: self.family,
            function: self.function,
            data_not_used: (data_len - values_at) as u64,
            keys,
            values,
            strings,
        }
    }
}
