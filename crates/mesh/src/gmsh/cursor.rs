//! The numbers of a Gmsh file, as text or in binary.

use crate::{MeshError, Point};
use std::str::FromStr;

pub const SAVE_AGAIN: &str = "the file is damaged; save it from Gmsh again";

pub struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
    /// Where the thing that is being read began.
    mark: usize,
    /// The section that is being read.
    pub section: String,
    pub binary: Option<Binary>,
}

#[derive(Clone, Copy)]
pub struct Binary {
    pub big_endian: bool,
    /// Whether sizes and tags take eight bytes, or four.
    pub wide: bool,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Cursor<'a> {
        Cursor { bytes, at: 0, mark: 0, section: String::new(), binary: None }
    }

    /// An error at what was read last.
    pub fn error(&self, message: impl AsRef<str>, remedy: &str) -> MeshError {
        let place = match self.binary {
            Some(_) => format!("byte {}", self.mark),
            None => format!("line {}", 1 + self.bytes[..self.mark].iter().filter(|&&byte| byte == b'\n').count()),
        };
        MeshError::new(format!("{place}: {}", message.as_ref()), remedy)
    }

    fn truncated(&self) -> MeshError {
        MeshError::new(format!("the file ends inside ${}", self.section), "it was cut short; copy or save it again")
    }

    /// Skips blanks, and takes bytes until one of them `ends` the text.
    fn until(&mut self, ends: impl Fn(u8) -> bool) -> Option<&'a [u8]> {
        let rest = self.bytes[self.at..].trim_ascii_start();
        let length = rest.iter().position(|&byte| ends(byte)).unwrap_or(rest.len());
        self.mark = self.bytes.len() - rest.len();
        self.at = self.mark + length;
        (length > 0).then(|| &rest[..length])
    }

    /// The next line that is not blank, or what is left of this one.
    pub fn line(&mut self) -> Option<&'a [u8]> {
        self.until(|byte| byte == b'\n' || byte == b'\r').map(<[u8]>::trim_ascii_end)
    }

    /// A number in text, which binary files have too.
    pub fn word<T: FromStr>(&mut self, wanted: &str) -> Result<T, MeshError> {
        let word = self.until(|byte| byte.is_ascii_whitespace());
        let word = word.filter(|_| self.at < self.bytes.len()).ok_or_else(|| self.truncated())?;
        str::from_utf8(word).ok().and_then(|word| word.parse().ok()).ok_or_else(|| {
            let message = match word.starts_with(b"$") {
                true => format!("${} holds less than its counts say", self.section),
                false => format!("expected {wanted} in ${}, found `{}`", self.section, shown(word)),
            };
            self.error(message, SAVE_AGAIN)
        })
    }

    /// Passes the end of a line of text.
    pub fn end_line(&mut self) -> Result<(), MeshError> {
        let rest = &self.bytes[self.at..];
        let blanks = rest.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
        self.at += blanks
            + match rest[blanks..] {
                [b'\r', b'\n', ..] => 2,
                [b'\r' | b'\n', ..] => 1,
                [] => return Err(self.truncated()),
                _ => {
                    let message = "this line, or the one before, has too many or too few numbers";
                    return Err(self.error(message, SAVE_AGAIN));
                }
            };
        Ok(())
    }

    /// Passes the end of a node or an element.
    pub fn end_record(&mut self) -> Result<(), MeshError> {
        if self.binary.is_some() { Ok(()) } else { self.end_line() }
    }

    /// The next bytes, least significant first.
    fn raw<const N: usize>(&mut self) -> Result<[u8; N], MeshError> {
        let mut bytes = *self.bytes[self.at..].first_chunk().ok_or_else(|| self.truncated())?;
        (self.mark, self.at) = (self.at, self.at + N);
        if self.binary.is_some_and(|binary| binary.big_endian) {
            bytes.reverse();
        }
        Ok(bytes)
    }

    pub fn int(&mut self) -> Result<i32, MeshError> {
        if self.binary.is_some() { self.raw().map(i32::from_le_bytes) } else { self.word("a whole number") }
    }

    /// A count or a tag.
    pub fn size(&mut self) -> Result<u64, MeshError> {
        match self.binary {
            Some(Binary { wide: true, .. }) => self.raw().map(u64::from_le_bytes),
            Some(_) => self.raw().map(|bytes| u32::from_le_bytes(bytes).into()),
            None => self.word("a whole number"),
        }
    }

    pub fn real(&mut self) -> Result<f64, MeshError> {
        if self.binary.is_some() { self.raw().map(f64::from_le_bytes) } else { self.word("a number") }
    }

    pub fn position(&mut self) -> Result<Point, MeshError> {
        let position = [self.real()?, self.real()?, self.real()?];
        match position.iter().all(|part| part.is_finite()) {
            true => Ok(position),
            false => Err(self.error("a coordinate is not a finite number", SAVE_AGAIN)),
        }
    }

    /// A count, and so many whole numbers.
    pub fn list(&mut self) -> Result<Vec<i32>, MeshError> {
        (0..self.size()?).map(|_| self.int()).collect()
    }

    pub fn skip_reals(&mut self, count: i32) -> Result<(), MeshError> {
        (0..count).try_for_each(|_| self.real().map(drop))
    }

    /// Passes the line that ends the section. With `skip`, whatever stands before it is ignored.
    pub fn end_section(&mut self, skip: bool) -> Result<(), MeshError> {
        let end = format!("$End{}", self.section);
        loop {
            match self.line() {
                Some(line) if line == end.as_bytes() => return Ok(()),
                Some(_) if skip => {}
                Some(_) if self.at < self.bytes.len() => {
                    let message = format!("expected {end}: the section holds more than its counts say");
                    return Err(self.error(message, SAVE_AGAIN));
                }
                _ => return Err(self.truncated()),
            }
        }
    }
}

/// The start of some text, for a message.
pub fn shown(text: &[u8]) -> String {
    String::from_utf8_lossy(&text[..text.len().min(40)]).replace(char::is_control, " ")
}
