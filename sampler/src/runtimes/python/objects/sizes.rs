//! The size of an object with the buffers that it owns.
//!
//! This is what `sys.getsizeof` says, with what that leaves out: an instance's values or its dictionary, and the
//! buffer of a `StringIO` or a `SimpleQueue`.

use super::classes::Class;
use super::items::{RING_CAPACITY, RING_ITEMS};
use super::layout::{
    BYTEARRAY_ALLOCATED, BYTEARRAY_BYTES, EMPTY_BYTES, LIST_ALLOCATED, LIST_ITEMS, MA_USED, SET_SMALL_TABLE,
};
use super::reader::Reader;
use super::shapes::Shape;
use crate::graph::Object;
use crate::os::memory::PAGE_BYTES;
use crate::runtimes::python::heap::{HEAP_TYPE, OB_SIZE, TP_FLAGS};

/// These structures are in no header. The tests compare their sizes with what each release itself says.
const ODICT_FAST_NODES: usize = 64;
const ODICT_NODE_BYTES: u64 = 32;
const ARRAY_ITEMS: usize = 24;
const ARRAY_ALLOCATED: usize = 32;
const ARRAY_DESCRIPTION: usize = 40;
const ARRAY_ITEM_SIZE: u64 = 4;
const STRING_IO_BUFFER: usize = 16;
const STRING_IO_CAPACITY: usize = 40;
const NUMPY_DATA: usize = 16;
const NUMPY_DIMENSIONS: usize = 24;
const NUMPY_SHAPE: usize = 32;
const NUMPY_STRIDES: usize = 40;
const NUMPY_FLAGS: usize = 64;
const NUMPY_OWNS_DATA: u32 = 4;
const MAX_NUMPY_DIMENSIONS: u32 = 64;

const MAX_BUFFER_BYTES: u64 = 1 << 40;
/// A larger buffer is checked at this many places for whether it takes memory.
const MAX_UNPROBED_BYTES: u64 = 1 << 20;
const PROBES: u64 = 64;

impl Reader<'_> {
    pub fn object(&mut self, address: u64) -> Option<Object> {
        let class = self.class_of(address)?;
        let bytes = class.prefix_bytes + self.own_bytes(address, &class)? + self.attribute_bytes(address, &class);
        Some(Object { class: class.name, bytes, has_references: class.has_references() })
    }

    /// The size of an array, if it can be true. A length that was torn or overwritten mostly leads out of the memory.
    pub fn mapped_bytes(&mut self, address: u64, count: u64, item_bytes: u64) -> Option<u64> {
        let bytes = count.checked_mul(item_bytes).filter(|&bytes| bytes < MAX_BUFFER_BYTES)?;
        if bytes > 4 * PAGE_BYTES {
            self.pages.array::<1>(address.checked_add(bytes - 1)?)?;
        }
        Some(bytes)
    }

    /// Like [`Self::mapped_bytes`], but of a large array that is mostly untouched only the rest counts. It takes no more
    /// memory than that, and a false length may end within the gigabytes that an allocator has only reserved.
    pub fn buffer(&mut self, address: u64, count: u64, item_bytes: u64) -> Option<u64> {
        let bytes = self.mapped_bytes(address, count, item_bytes)?;
        if bytes <= MAX_UNPROBED_BYTES {
            return Some(bytes);
        }
        if !self.pages.can_probe() {
            self.pages.unprobed_bytes = self.pages.unprobed_bytes.saturating_add(bytes);
            return Some(bytes);
        }
        let step = bytes / PROBES;
        let touched = (0..PROBES).filter(|it| !self.pages.is_absent(address + it * step + step / 2)).count() as u64;
        Some(if 2 * touched >= PROBES { bytes } else { touched * step })
    }

    /// The number of items that follow an object's fixed part.
    pub fn item_count(&mut self, object: u64, class: &Class) -> Option<u64> {
        let size = self.field(object, OB_SIZE)?;
        Some(match (class.shape, self.minor()) {
            // The low bits of an integer's size hold its sign and flags.
            (Shape::Integer, 12..) => (size >> 3).max(1),
            (Shape::Integer, 11) => size.cast_signed().unsigned_abs().max(1),
            (Shape::Integer, _) => size.cast_signed().unsigned_abs(),
            _ => size,
        })
    }

    fn own_bytes(&mut self, object: u64, class: &Class) -> Option<u64> {
        let owned = match class.shape {
            Shape::String => return self.string_bytes(object, class),
            Shape::Type if self.field(object, TP_FLAGS)? & HEAP_TYPE == 0 => return Some(0),
            // Since 3.11, these two do not say how many slots follow them.
            Shape::Generator | Shape::Frame if self.minor() >= 11 => self.slot_bytes(object, class).unwrap_or(0),
            Shape::List => self.list_bytes(object)?,
            Shape::Dict => self.table_bytes(object)?,
            Shape::OrderedDict => {
                let nodes = self.field(object, MA_USED)?.min(self.items(object, class)?.count) * ODICT_NODE_BYTES;
                self.table_bytes(object)?
                    + nodes
                    + self.array_bytes(object, ODICT_FAST_NODES, ODICT_FAST_NODES + 8, 8)?
            }
            Shape::Set => {
                let items = self.items(object, class)?;
                let is_within = items.first == self.place(object, SET_SMALL_TABLE);
                if is_within { 0 } else { self.buffer(items.first, items.count, items.stride)? }
            }
            Shape::Deque => self.deque_bytes(object)?,
            Shape::RingBuffer => self.array_bytes(object, RING_ITEMS, RING_CAPACITY, 8)?,
            Shape::ByteArray => match self.array_bytes(object, BYTEARRAY_BYTES, BYTEARRAY_ALLOCATED, 1)? {
                // Since 3.15, the buffer is the inside of a `bytes` object.
                bytes @ 1.. if self.minor() >= 15 => self.layout.python.in_object(EMPTY_BYTES) as u64 + bytes,
                bytes => bytes,
            },
            Shape::Array => {
                let description = self.follow_field(object, ARRAY_DESCRIPTION)?;
                let item_bytes = self.pages.u32(description + ARRAY_ITEM_SIZE).filter(|&bytes| bytes <= 16)?;
                self.array_bytes(object, ARRAY_ITEMS, ARRAY_ALLOCATED, item_bytes.into())?
            }
            Shape::NumpyArray => {
                self.numpy_data(object).and_then(|(data, bytes)| self.buffer(data, bytes, 1)).unwrap_or(0)
            }
            Shape::StringIo => self.array_bytes(object, STRING_IO_BUFFER, STRING_IO_CAPACITY, 4)?,
            _ if class.item_bytes == 0 => 0,
            _ => {
                let count = self.item_count(object, class)?;
                self.buffer(object, count, class.item_bytes)?
            }
        };
        Some(class.basic_bytes + owned)
    }

    /// Takes the offsets of an array's address and of its capacity.
    fn array_bytes(&mut self, object: u64, address: usize, capacity: usize, item_bytes: u64) -> Option<u64> {
        match (self.field(object, address)?, self.field(object, capacity)?) {
            (0, _) => Some(0),
            (address, count) => self.buffer(address, count, item_bytes),
        }
    }

    fn list_bytes(&mut self, list: u64) -> Option<u64> {
        // A list has given its items away for as long as it is being sorted.
        if self.field(list, LIST_ALLOCATED)? == u64::MAX {
            return Some(0);
        }
        let bytes = self.array_bytes(list, LIST_ITEMS, LIST_ALLOCATED, 8)?;
        // A free-threaded build repeats the capacity before the items.
        Some(if bytes > 0 && self.layout.python.is_free_threaded() { 8 + bytes } else { bytes })
    }

    fn string_bytes(&mut self, string: u64, class: &Class) -> Option<u64> {
        let header = self.string_header(string)?;
        let (fixed, characters) = if header.is_compact {
            (header.bytes as u64, self.place(string, header.bytes))
        } else {
            (class.basic_bytes - self.layout.python.object_shift as u64, self.field(string, header.bytes)?)
        };
        let length = header.length.checked_add(1)?;
        let mut bytes = self.layout.python.object_shift as u64 + fixed;
        bytes += self.buffer(characters, length, header.width as u64)?;
        if header.has_copy_fields {
            let copy = self.layout.utf8();
            if ![0, characters].contains(&self.field(string, copy)?) {
                bytes += self.array_bytes(string, copy, copy - 8, 1)? + 1;
            }
        }
        Some(bytes)
    }

    /// The address and the size of the data of a numpy array that is no view of something else.
    pub fn numpy_data(&mut self, array: u64) -> Option<(u64, u64)> {
        self.pages.u32(self.place(array, NUMPY_FLAGS)).filter(|flags| flags & NUMPY_OWNS_DATA != 0)?;
        let dimensions =
            self.pages.u32(self.place(array, NUMPY_DIMENSIONS)).filter(|&it| it <= MAX_NUMPY_DIMENSIONS)?;
        let (shape, strides) = (self.follow_field(array, NUMPY_SHAPE)?, self.follow_field(array, NUMPY_STRIDES)?);
        // Such data has no gaps, so the dimension with the longest stride spans it all. That spares reading the size
        // of an element, which moved in numpy 2.
        let mut bytes = 0;
        for dimension in 0..u64::from(dimensions) {
            let length = self.pages.word(shape + 8 * dimension).filter(|&length| length > 0)?;
            bytes = length.checked_mul(self.pages.word(strides + 8 * dimension)?)?.max(bytes);
        }
        let data = self.field(array, NUMPY_DATA)?;
        Some((data, self.mapped_bytes(data, bytes, 1)?))
    }
}
