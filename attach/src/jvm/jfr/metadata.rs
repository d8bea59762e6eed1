//! The types of a chunk, which it describes in a tree of elements like that of XML.

use std::collections::HashMap;
use std::rc::Rc;

use super::METADATA_EVENT;
use super::cursor::{Cursor, Text};

/// A JVM has about 2,500 strings, and 7,000 elements for its 300 types.
const MAX_STRINGS: usize = 30_000;
const MAX_ELEMENTS: usize = 50_000;
const MAX_DEPTH: usize = 8;

#[derive(Default)]
pub struct Types(HashMap<u64, Type>);

pub struct Type {
    pub name: Rc<str>,
    pub encoding: Encoding,
    pub fields: Vec<Field>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Bytes(usize),
    Integer,
    Text,
    Fields,
}

pub struct Field {
    pub name: Rc<str>,
    pub type_id: u64,
    /// Whether the field holds the ID of a constant, and not the value.
    pub is_pooled: bool,
    pub is_array: bool,
}

impl Types {
    pub fn parse(mut at: Cursor<'_>) -> Option<Self> {
        let [_size, kind, _time, _duration, _id] = [(); 5].map(|()| at.integer());
        let count = at.count().filter(|&count| kind == Some(METADATA_EVENT) && count <= MAX_STRINGS)?;
        let mut strings = Vec::new();
        for _ in 0..count {
            let Text::Inline(text) = at.text()? else { return None };
            strings.push(Rc::from(text));
            at.skip_text()?;
        }
        let mut parser = Parser { at, strings, types: Self::default(), elements: 0 };
        parser.element(&mut Vec::new(), 0)?;
        Some(parser.types)
    }

    pub fn get(&self, id: u64) -> Option<&Type> {
        self.0.get(&id)
    }

    pub fn id_of(&self, name: &str) -> Option<u64> {
        self.0.iter().find(|(_, kind)| &*kind.name == name).map(|(id, _)| *id)
    }
}

struct Parser<'a> {
    at: Cursor<'a>,
    strings: Vec<Rc<str>>,
    types: Types,
    elements: usize,
}

/// The attributes that matter here.
#[derive(Default)]
struct Attributes {
    name: Option<Rc<str>>,
    id: Option<u64>,
    class: Option<u64>,
    is_pooled: bool,
    is_array: bool,
}

impl Parser<'_> {
    /// Reads one element with its children. If it is a field, it joins `siblings`.
    fn element(&mut self, siblings: &mut Vec<Field>, depth: usize) -> Option<()> {
        self.elements += 1;
        if depth > MAX_DEPTH || self.elements > MAX_ELEMENTS {
            return None;
        }
        let tag = self.string()?;
        let Attributes { name, id, class, is_pooled, is_array } = self.attributes()?;
        let mut fields = Vec::new();
        for _ in 0..self.at.count()? {
            self.element(&mut fields, depth + 1)?;
        }
        match &*tag {
            "field" => siblings.push(Field { name: name?, type_id: class?, is_pooled, is_array }),
            "class" => {
                let name = name?;
                self.types.0.insert(id?, Type { encoding: encoding_of(&name), name, fields });
            }
            _ => {}
        }
        Some(())
    }

    fn attributes(&mut self) -> Option<Attributes> {
        let mut attributes = Attributes::default();
        for _ in 0..self.at.count()? {
            let (key, value) = (self.string()?, self.string()?);
            match &*key {
                "name" => attributes.name = Some(value),
                "id" => attributes.id = value.parse().ok(),
                "class" => attributes.class = value.parse().ok(),
                "constantPool" => attributes.is_pooled = &*value == "true",
                "dimension" => attributes.is_array = &*value != "0",
                _ => {}
            }
        }
        Some(attributes)
    }

    fn string(&mut self) -> Option<Rc<str>> {
        self.strings.get(usize::try_from(self.at.integer()?).ok()?).cloned()
    }
}

fn encoding_of(type_name: &str) -> Encoding {
    match type_name {
        "boolean" | "byte" => Encoding::Bytes(1),
        "float" => Encoding::Bytes(4),
        "double" => Encoding::Bytes(8),
        "char" | "short" | "int" | "long" => Encoding::Integer,
        "java.lang.String" => Encoding::Text,
        _ => Encoding::Fields,
    }
}
