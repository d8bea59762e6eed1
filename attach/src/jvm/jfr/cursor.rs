//! JFR's encodings of integers and strings.

/// No more of a string than this is read.
const MAX_TEXT_LENGTH: usize = 400;

const NULL: u8 = 0;
const EMPTY: u8 = 1;
const POOLED: u8 = 2;
const UTF8: u8 = 3;
const UTF16: u8 = 4;
const LATIN1: u8 = 5;

/// Each method returns `None` at the end of the bytes.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    bytes: &'a [u8],
    offset: usize,
}

pub enum Text {
    Inline(String),
    /// The ID of a constant of the type `java.lang.String`.
    Pooled(u64),
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8], offset: usize) -> Self {
        Self { bytes, offset }
    }

    pub fn offset(self) -> usize {
        self.offset
    }

    pub fn byte(&mut self) -> Option<u8> {
        let byte = *self.bytes.get(self.offset)?;
        self.offset += 1;
        Some(byte)
    }

    pub fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        let taken = self.bytes.get(self.offset..)?.get(..count)?;
        self.offset += count;
        Some(taken)
    }

    /// Seven bits a byte from the lowest on, and all eight of a ninth byte.
    pub fn integer(&mut self) -> Option<u64> {
        let mut value = 0;
        for index in 0..8 {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                return Some(value);
            }
        }
        Some(value | u64::from(self.byte()?) << 56)
    }

    /// The number of some items, which cannot be more than the bytes that are left.
    pub fn count(&mut self) -> Option<usize> {
        usize::try_from(self.integer()?).ok().filter(|&count| count <= self.bytes.len() - self.offset)
    }

    /// Reads the start of a string, and stays where it is.
    pub fn text(mut self) -> Option<Text> {
        let encoding = self.byte()?;
        let mut length = || self.count().map(|length| length.min(MAX_TEXT_LENGTH));
        Some(Text::Inline(match encoding {
            NULL | EMPTY => String::new(),
            POOLED => return self.integer().map(Text::Pooled),
            UTF8 => String::from_utf8_lossy(length().and_then(|length| self.bytes(length))?).into_owned(),
            LATIN1 => length().and_then(|length| self.bytes(length))?.iter().copied().map(char::from).collect(),
            UTF16 => {
                let units: Option<Vec<_>> = (0..length()?).map(|_| self.integer().map(|unit| unit as u16)).collect();
                String::from_utf16_lossy(&units?)
            }
            _ => return None,
        }))
    }

    pub fn skip_text(&mut self) -> Option<()> {
        match self.byte()? {
            NULL | EMPTY => Some(()),
            POOLED => self.integer().map(drop),
            UTF8 | LATIN1 => self.count().and_then(|length| self.bytes(length)).map(drop),
            UTF16 => (0..self.count()?).try_for_each(|_| self.integer().map(drop)),
            _ => None,
        }
    }
}
