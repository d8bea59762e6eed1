//! An event or a constant, whose fields are read when they are asked for.

use super::Chunk;
use super::cursor::{Cursor, Text};
use super::metadata::{Encoding, Field, Type};

/// Values that hold others in place go two or three deep.
const MAX_DEPTH: usize = 8;

/// A field that is missing, null or damaged reads as `None`.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub chunk: &'a Chunk<'a>,
    kind: &'a Type,
    offset: usize,
}

impl<'a> Value<'a> {
    pub(super) fn new(chunk: &'a Chunk<'a>, kind: &'a Type, offset: usize) -> Self {
        Self { chunk, kind, offset }
    }

    pub fn type_name(self) -> &'a str {
        &self.kind.name
    }

    /// Tells the value from all others in its file.
    pub fn identity(self) -> usize {
        self.chunk.bytes.as_ptr().addr() + self.offset
    }

    pub fn get(self, name: &str) -> Option<Self> {
        let (field, at) = self.find(name).filter(|(field, _)| !field.is_array)?;
        self.chunk.item(field, at)
    }

    pub fn number(self, name: &str) -> Option<i64> {
        let value = self.get(name)?;
        match value.kind.encoding {
            Encoding::Integer => value.cursor().integer().map(u64::cast_signed),
            Encoding::Bytes(1) => value.cursor().byte().map(i64::from),
            Encoding::Bytes(_) | Encoding::Text | Encoding::Fields => None,
        }
    }

    pub fn is_true(self, name: &str) -> bool {
        self.number(name).is_some_and(|value| value != 0)
    }

    /// The names of classes and methods are symbols, which wrap a string.
    pub fn text(self, name: &str) -> Option<String> {
        let value = self.get(name)?;
        let (field, at) = match value.kind.encoding {
            Encoding::Text => self.find(name)?,
            _ => value.find("string")?,
        };
        let string = self.chunk.item(field, at).filter(|it| it.kind.encoding == Encoding::Text)?;
        let text = match string.cursor().text()? {
            Text::Pooled(id) => self.chunk.constant(field.type_id, id)?.cursor().text()?,
            inline => inline,
        };
        match text {
            Text::Inline(text) => Some(text).filter(|text| !text.is_empty()),
            Text::Pooled(_) => None,
        }
    }

    pub fn items(self, name: &str) -> Option<impl Iterator<Item = Self>> {
        let (field, mut at) = self.find(name).filter(|(field, _)| field.is_array)?;
        Some((0..at.count()?).map_while(move |_| {
            let item = self.chunk.item(field, at);
            self.chunk.skip_item(&mut at, field, 0).and(item)
        }))
    }

    fn find(self, name: &str) -> Option<(&'a Field, Cursor<'a>)> {
        let mut at = self.cursor();
        for field in &self.kind.fields {
            if &*field.name == name {
                return Some((field, at));
            }
            self.chunk.skip_field(&mut at, field, 0)?;
        }
        None
    }

    fn cursor(self) -> Cursor<'a> {
        Cursor::new(self.chunk.bytes, self.offset)
    }
}

impl Chunk<'_> {
    fn item(&self, field: &Field, mut at: Cursor<'_>) -> Option<Value<'_>> {
        if field.is_pooled {
            self.constant(field.type_id, at.integer()?)
        } else {
            Some(Value::new(self, self.types.get(field.type_id)?, at.offset()))
        }
    }

    pub(super) fn skip_value(&self, at: &mut Cursor<'_>, kind: &Type, depth: usize) -> Option<()> {
        match kind.encoding {
            Encoding::Bytes(count) => at.bytes(count).map(drop),
            Encoding::Integer => at.integer().map(drop),
            Encoding::Text => {
                let start = at.offset();
                let skipped = at.skip_text();
                self.take_steps((at.offset() - start) / 8).and(skipped)
            }
            Encoding::Fields if depth == MAX_DEPTH => None,
            Encoding::Fields => kind.fields.iter().try_for_each(|field| self.skip_field(at, field, depth + 1)),
        }
    }

    fn skip_field(&self, at: &mut Cursor<'_>, field: &Field, depth: usize) -> Option<()> {
        self.take_steps(1)?;
        let count = if field.is_array { at.count()? } else { 1 };
        (0..count).try_for_each(|_| self.skip_item(at, field, depth))
    }

    fn skip_item(&self, at: &mut Cursor<'_>, field: &Field, depth: usize) -> Option<()> {
        self.take_steps(1)?;
        if field.is_pooled {
            at.integer().map(drop)
        } else {
            self.skip_value(at, self.types.get(field.type_id)?, depth)
        }
    }
}
