//! What differs between Ruby's releases in how they lay out objects. None of it depends on the platform.

use crate::runtimes::ruby::layout::{self as stacks, Version};

/// A release that is not here has not been checked against a real interpreter.
const MINOR_VERSIONS: [(u8, u8); 6] = [(2, 7), (3, 1), (3, 2), (3, 3), (3, 4), (4, 0)];

pub fn check_version(version: Version) -> Result<(), &'static str> {
    if MINOR_VERSIONS.contains(&version.minor) { Ok(()) } else { Err("kind=retained needs Ruby 2.7, or 3.1 to 4.0") }
}

/// The flags whose meaning depends on the object's type, which Ruby calls `FL_USER0` and so on.
pub const fn user_flag(number: u32) -> u64 {
    1 << (12 + number)
}

pub struct Layout {
    /// What the reader of stacks knows too.
    pub stacks: stacks::Layout,
    /// The size and the alignment of a page of slots.
    pub heap_page_bytes: u64,
    /// Where the description of such a page has the address of its first slot.
    pub heap_page_start: usize,
    /// The value that marks a deleted entry.
    pub undefined: u64,
    /// A string or an array with this flag uses the buffer of another.
    pub shared_flag: u64,
    pub shared_root_flag: u64,
    /// The masks of the lengths that are kept in flags, once they have been shifted down.
    pub array_length_mask: u64,
    pub struct_length_mask: u64,
    pub class: ClassLayout,
}

/// Before 3.2, all but `superclass` count from a separate structure that the class points to.
pub struct ClassLayout {
    pub superclass: u64,
    pub variables: u64,
    pub methods: u64,
    pub constants: u64,
}

impl Layout {
    pub fn of(stacks: stacks::Layout) -> Self {
        let minor = stacks.version.minor;
        let has_size_pools = minor >= (3, 2);
        Self {
            stacks,
            heap_page_bytes: if has_size_pools { 1 << 16 } else { 1 << 14 },
            heap_page_start: match minor {
                (2, _) => 24,
                (3, ..=3) => 32,
                _ => 40,
            },
            undefined: if has_size_pools { 0x24 } else { 0x34 },
            shared_flag: user_flag(if minor >= (3, 4) { 0 } else { 2 }),
            shared_root_flag: user_flag(if has_size_pools { 12 } else { 5 }),
            array_length_mask: if has_size_pools { 0x7f } else { 0x3 },
            struct_length_mask: if minor >= (3, 3) { 0x7f } else { 0x3 },
            class: match minor {
                (4.., _) => ClassLayout { superclass: 32, variables: 40, methods: 48, constants: 56 },
                (3, 2..) => ClassLayout { superclass: 16, variables: 32, methods: 24, constants: 40 },
                _ => ClassLayout { superclass: 16, variables: 8, methods: 16, constants: 24 },
            },
        }
    }

    pub fn is_at_least(&self, major: u8, minor: u8) -> bool {
        self.stacks.is_at_least(major, minor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_versions_that_were_checked_are_walked() {
        let is_walked = |text| check_version(Version::parse(text).unwrap()).is_ok();
        assert_eq!(["2.7.8", "3.1.0", "3.4.99", "4.0.6"].map(is_walked), [true; 4]);
        assert_eq!(["2.6.10", "3.0.7", "3.5.0", "4.1.0"].map(is_walked), [false; 4]);
    }
}
