//! Reads a function's name and file, and remembers from which bytes they came.

use std::cell::RefCell;
use std::hash::BuildHasher;

use podspy_api::text::one_line;
use rustc_hash::FxBuildHasher;

use super::excerpt::Excerpt;
use super::layout::{Layout, MAX_FUNCTION_BYTES, frame, function, op, string};
use crate::os::memory::{Fields, Memory, pointer};
use crate::sample::stack::{Frame, Interner};

/// PHP's own traces have this name for the top level of a script.
pub const TOP_LEVEL: &str = "{main}";
/// Before 8.4, the name of every closure is this, after its namespace.
const CLOSURE: &str = "{closure}";
/// A longer string is cut.
const MAX_TEXT_BYTES: usize = 512;
/// A longer string is no name or path.
const MAX_STRING_BYTES: u64 = 1 << 16;
const MAX_SHARED_STRINGS: usize = 8192;

thread_local! {
    /// A pool's workers all run the same code.
    static STRINGS: RefCell<Interner> = RefCell::new(Interner::new(MAX_SHARED_STRINGS));
}

/// The fields of a `zend_function` that stay the same for as long as it lives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub is_internal: bool,
    /// A trampoline leads to `__call`, and bears a name that the app may have made of its data.
    is_trampoline: bool,
    /// A function of PHP or of an extension lasts as long as the process, unless it is a copy.
    pub is_permanent: bool,
    name: u64,
    class: u64,
    file: u64,
    first_line: u32,
    ops: u64,
    op_count: u32,
    parameter_count: u32,
    /// Its variables and its temporaries.
    slots: u32,
}

impl Header {
    fn parse(bytes: &[u8], layout: &Layout) -> Option<Self> {
        let flags = bytes.u32(function::FLAGS);
        let common = Self { name: bytes.word(function::NAME), class: bytes.word(function::CLASS), ..Self::default() };
        let code = layout.code;
        match *bytes.get(function::KIND)? {
            function::INTERNAL => {
                let is_copy = flags & (function::IS_TRAMPOLINE | function::IS_IN_ARENA | layout.is_closure) != 0;
                Some(Self { is_internal: true, is_permanent: !is_copy && common.name != 0, ..common })
            }
            function::USER if flags & function::IS_TRAMPOLINE != 0 => {
                Some(Self { is_trampoline: true, ..Self::default() })
            }
            function::USER | function::EVAL => Some(Self {
                file: bytes.pointer(code.file)?,
                first_line: bytes.u32(code.first_line),
                ops: bytes.pointer(code.ops)?,
                op_count: bytes.u32(code.op_count),
                parameter_count: bytes.u32(function::PARAMETER_COUNT),
                slots: bytes.u32(code.variable_count).checked_add(bytes.u32(code.temporary_count))?,
                ..common
            }),
            _ => None,
        }
    }

    /// Whether one of the function's instructions is at this address.
    pub fn has_op(&self, address: u64) -> bool {
        let size = op::BYTES as u64;
        address.checked_sub(self.ops).is_some_and(|it| it.is_multiple_of(size) && it / size < self.op_count.into())
    }

    /// The size of a frame of the function. Arguments beyond its parameters get slots of their own.
    pub fn frame_bytes(&self, argument_count: u32) -> u64 {
        let extra = argument_count.saturating_sub(self.parameter_count);
        (frame::HEADER_SLOTS + u64::from(self.slots) + u64::from(extra)) * frame::SLOT_BYTES
    }
}

/// Some bytes that a name was read from.
struct Source {
    address: u64,
    length: usize,
    hash: u64,
}

pub struct Function {
    address: u64,
    pub header: Header,
    /// The frame has no line. It is missing for the engine's own helpers, such as the base of a fiber.
    pub frame: Option<Frame>,
    sources: Box<[Source]>,
}

impl Function {
    /// Returns `None` if no function is at `address`, as when it has just been freed.
    pub fn read(memory: Memory, address: u64, layout: &Layout) -> Option<Self> {
        let mut bytes = [0; MAX_FUNCTION_BYTES];
        let count = memory.fill_some(address, &mut bytes);
        let header = Header::parse(&bytes[..count], layout)?;
        let mut reader = Reader { memory, sources: Vec::new() };
        let is_hidden = header.is_trampoline || (header.is_internal && header.name == 0);
        let frame = if is_hidden { None } else { Some(reader.frame(&header)?) };
        Some(Self { address, header, frame, sources: reader.sources.into() })
    }

    /// The memory that [`Self::is_unchanged`] looks at.
    pub fn ranges(&self, layout: &Layout) -> impl Iterator<Item = (u64, usize)> {
        let sources = self.sources.iter().map(|source| (source.address, source.length));
        sources.chain([(self.address, self.header_bytes(layout))])
    }

    /// Equal pointers would prove nothing: a script of the same shape gets the same addresses in the next request.
    pub fn is_unchanged(&self, excerpt: &mut Excerpt, layout: &Layout) -> bool {
        let header = excerpt.get(self.address, self.header_bytes(layout)).and_then(|it| Header::parse(it, layout));
        header == Some(self.header)
            && self.sources.iter().all(|it| excerpt.get(it.address, it.length).map(hash) == Some(it.hash))
    }

    /// Like [`Self::is_unchanged`], for a copy that begins with the bytes of [`Self::ranges`]. It takes those off.
    pub fn is_unchanged_in(&self, bytes: &mut &[u8], layout: &Layout) -> bool {
        self.sources.iter().all(|it| bytes.split_off(..it.length).map(hash) == Some(it.hash))
            && bytes.split_off(..self.header_bytes(layout)).and_then(|it| Header::parse(it, layout))
                == Some(self.header)
    }

    fn header_bytes(&self, layout: &Layout) -> usize {
        if self.header.is_internal { function::COMMON_BYTES } else { layout.function_bytes() }
    }
}

struct Reader {
    memory: Memory,
    sources: Vec<Source>,
}

impl Reader {
    fn frame(&mut self, header: &Header) -> Option<Frame> {
        let file = if header.is_internal { String::new() } else { self.string(header.file)? };
        let name = if header.name == 0 {
            TOP_LEVEL.to_owned()
        } else {
            let class = if header.class == 0 { None } else { Some(self.class_name(header.class)?) };
            qualified_name(class.as_deref(), &self.string(header.name)?, header.first_line)
        };
        Some(STRINGS.with_borrow_mut(|strings| Frame::new(strings.intern(&name), strings.intern(&file), 0)))
    }

    fn class_name(&mut self, class: u64) -> Option<String> {
        let address = pointer(class)? + function::CLASS_NAME;
        let bytes: [u8; 8] = self.memory.array(address)?;
        self.remember(address, &bytes);
        self.string(bytes.word(0))
    }

    /// Reads a `zend_string` up to its first zero, after which an anonymous class has its place.
    fn string(&mut self, address: u64) -> Option<String> {
        let mut bytes = [0; string::TEXT + MAX_TEXT_BYTES];
        let count = self.memory.fill_some(pointer(address)?, &mut bytes);
        let length = bytes.word(string::LENGTH);
        if bytes.u32(string::TYPE) & string::TYPE_MASK != string::IS_STRING || !(1..MAX_STRING_BYTES).contains(&length)
        {
            return None;
        }
        let end = string::TEXT + (length as usize).min(MAX_TEXT_BYTES);
        let text = bytes[..count].get(string::TEXT..end)?.split(|&byte| byte == 0).next()?;
        if text.is_empty() || bytes.get(end).is_some_and(|&terminator| terminator != 0) {
            return None;
        }
        self.remember(address + string::LENGTH as u64, &bytes[string::LENGTH..end]);
        Some(one_line(&String::from_utf8_lossy(text), MAX_TEXT_BYTES))
    }

    fn remember(&mut self, address: u64, bytes: &[u8]) {
        self.sources.push(Source { address, length: bytes.len(), hash: hash(bytes) });
    }
}

fn hash(bytes: &[u8]) -> u64 {
    FxBuildHasher.hash_one(bytes)
}

fn qualified_name(class: Option<&str>, name: &str, first_line: u32) -> String {
    match (class, name.strip_suffix(CLOSURE)) {
        // Since 8.4, a closure's name says where it is.
        _ if name.starts_with("{closure:") => name.to_owned(),
        (Some(class), Some(_)) => format!("{class}::{{closure:{first_line}}}"),
        (None, Some(namespace)) => format!("{namespace}{{closure:{first_line}}}"),
        (Some(class), None) => format!("{class}::{name}"),
        (None, None) => name.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_method_has_its_class_and_a_closure_its_line() {
        let cart = Some(r"Shop\Cart");
        for (class, name, expected) in [
            (None, r"Shop\price", r"Shop\price"),
            (cart, "total", r"Shop\Cart::total"),
            (cart, r"Shop\{closure}", r"Shop\Cart::{closure:7}"),
            (None, r"Shop\{closure}", r"Shop\{closure:7}"),
            (cart, r"{closure:Shop\Cart::total():7}", r"{closure:Shop\Cart::total():7}"),
        ] {
            assert_eq!(qualified_name(class, name, 7), expected);
        }
    }
}
