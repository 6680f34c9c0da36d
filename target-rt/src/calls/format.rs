//! Reads a `printf` format far enough to know what glibc will take from its arguments.

/// The highest `%N$`.
const MOST_POSITIONS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    Int,
    Long,
    Double,
    LongDouble,
    Text,
    Pointer,
}

/// A conversion, as its place in the format.
pub type Span = (usize, usize);

/// Lists what each argument must be, and which conversion says so. Positions can leave gaps.
pub fn parse(format: &[u8], list: &mut Vec<Option<(Wanted, Span)>>) -> Result<(), String> {
    list.clear();
    let mut reader = Reader { format, at: 0, is_positional: None, next: 0 };
    while let Some(offset) = format[reader.at..].iter().position(|byte| *byte == b'%') {
        let start = reader.at + offset;
        reader.at = start + 1;
        let uses = reader.conversion();
        let span = (start, reader.at.min(format.len()));
        let blame = |why: &str| format!("`{}` {why}", quote(format, span));
        for (position, wanted) in uses.map_err(blame)?.into_iter().flatten() {
            list.resize(list.len().max(position + 1), None);
            if list[position].replace((wanted, span)).is_some_and(|(other, _)| other != wanted) {
                return Err(blame(
                    "takes an argument that another conversion takes as another type",
                ));
            }
        }
    }
    Ok(())
}

/// A piece of the format, short enough for a message.
pub fn quote(format: &[u8], (start, end): Span) -> String {
    let shown = String::from_utf8_lossy(&format[start..end.min(start + 60)]);
    format!("{shown}{}", if end > start + 60 { "..." } else { "" })
}

struct Reader<'a> {
    format: &'a [u8],
    at: usize,
    is_positional: Option<bool>,
    next: usize,
}

type Use = Option<(usize, Wanted)>;

impl<'a> Reader<'a> {
    /// The uses of arguments for the width, the precision and the value.
    fn conversion(&mut self) -> Result<[Use; 3], &'static str> {
        let position = self.position()?;
        self.take_all(b"-+ #0'I");
        let width = self.amount()?;
        let precision = if self.take(b'.') { self.amount()? } else { None };
        let length = self.take_all(b"hlLqjzZt");
        self.at += 1;
        let letter =
            self.format.get(self.at - 1).ok_or("is not finished; write %% for a percent sign")?;
        let wanted = match (letter, length) {
            (b'%' | b'm', b"") if position.is_none() => return Ok([width, precision, None]),
            (b'n', _) => return Err("writes through a pointer, which a host call does not allow"),
            (b'd' | b'i' | b'o' | b'u' | b'x' | b'X', b"" | b"h" | b"hh") => Wanted::Int,
            (b'd' | b'i' | b'o' | b'u' | b'x' | b'X', [_] | b"ll") => Wanted::Long,
            (b'a' | b'A' | b'e'..=b'g' | b'E'..=b'G', b"" | b"l") => Wanted::Double,
            (b'a' | b'A' | b'e'..=b'g' | b'E'..=b'G', b"L") => Wanted::LongDouble,
            (b'c', b"" | b"l") => Wanted::Int,
            (b's', b"") => Wanted::Text,
            (b'p', b"") => Wanted::Pointer,
            _ => return Err("is not a conversion that a host call supports"),
        };
        Ok([width, precision, self.argument(position, wanted)?])
    }

    fn amount(&mut self) -> Result<Use, &'static str> {
        if self.take(b'*') {
            let position = self.position()?;
            return self.argument(position, Wanted::Int);
        }
        self.take_all(b"0123456789");
        Ok(None)
    }

    /// Reads `N$`, if that comes next.
    fn position(&mut self) -> Result<Option<usize>, &'static str> {
        let start = self.at;
        let digits = self.take_all(b"0123456789");
        if !self.take(b'$') {
            self.at = start;
            return Ok(None);
        }
        let number = str::from_utf8(digits).ok().and_then(|digits| digits.parse::<usize>().ok());
        let number = number.filter(|number| (1..=MOST_POSITIONS).contains(number));
        Ok(Some(number.ok_or("names no argument")? - 1))
    }

    fn argument(&mut self, position: Option<usize>, wanted: Wanted) -> Result<Use, &'static str> {
        if *self.is_positional.get_or_insert(position.is_some()) != position.is_some() {
            return Err("mixes numbered arguments with others; number all of them or none");
        }
        self.next += 1;
        Ok(Some((position.unwrap_or(self.next - 1), wanted)))
    }

    fn take(&mut self, byte: u8) -> bool {
        let is_next = self.format.get(self.at) == Some(&byte);
        self.at += usize::from(is_next);
        is_next
    }

    #[inline(always)]
    fn take_all(&mut self, set: &[u8]) -> &'a [u8] {
        let rest = &self.format[self.at..];
        let len = rest.iter().take_while(|byte| set.iter().any(|one| one == *byte)).count();
        self.at += len;
        &rest[..len]
    }
}
