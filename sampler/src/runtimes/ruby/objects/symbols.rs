//! The names of variables and methods, and the guard that keeps an app's data out of them.
//!
//! An app can make a name of any string, as with `Thread.current[token]`. So a name is shown only if it looks like one
//! that a program would spell out.

use super::layout::user_flag;
use super::slots::{ARRAY, STRING};
use super::{Reader, remember};
use crate::graph::Name;
use crate::os::memory::pointer;
use crate::runtimes::ruby::names::{SYMBOLS_PER_BLOCK, serial_of};

const DYNAMIC_NAME: &str = "[dynamic name]";
const MAX_TEXT_BYTES: u64 = 256;
const MAX_CACHED: usize = 1 << 15;
/// A word with more digits than `sha256` has is taken for an id.
const MAX_DIGITS_IN_WORD: usize = 3;
/// So is a word that switches case more often than `createdAtTime` does.
const MAX_CASE_SWITCHES: usize = 4;
/// Rails 8 puts this before the name that the code gives to `class_attribute`.
const CLASS_ATTRIBUTE_PREFIX: &str = "__class_attr_";
const STATIC_SYMBOL_TAG: u64 = 0x0c;

impl Reader<'_> {
    /// The name of a constant, a global or a local, as it is.
    pub(super) fn symbol_text(&mut self, serial: u64) -> Option<String> {
        let (string, _) = self.symbol_entry(serial)?;
        self.text(string)
    }

    /// The name of something that an app can name as it runs. Some of Ruby's own variables have none.
    pub(super) fn field_name(&mut self, serial: u64) -> Option<Name> {
        if let Some(&known) = self.cache.field_names.get(&serial) {
            return known;
        }
        let name = self.symbol_entry(serial).map(|(string, symbol)| {
            // Only `to_sym` and interpolation put a symbol on the heap.
            let is_spelled = |text: &String| pointer(symbol).is_none() || text.starts_with(CLASS_ATTRIBUTE_PREFIX);
            let shown = self.text(string).filter(is_spelled).and_then(|text| without_data(&text));
            self.names.add(shown.as_deref().unwrap_or(DYNAMIC_NAME))
        });
        remember(&mut self.cache.field_names, MAX_CACHED, serial, name);
        name
    }

    /// The same for a value that ought to be a symbol.
    pub(super) fn field_name_of_symbol(&mut self, symbol: u64) -> Option<Name> {
        if symbol & 0xff == STATIC_SYMBOL_TAG {
            self.field_name(serial_of(symbol >> 8))
        } else {
            Some(self.names.add(DYNAMIC_NAME))
        }
    }

    /// The text of a string that Ruby keeps as a name.
    pub(super) fn text(&mut self, string: u64) -> Option<String> {
        let slot = self.slot_of_kind(string, STRING)?;
        let (address, length) = match (slot.has(user_flag(1)), self.layout.is_at_least(3, 2)) {
            (true, _) => (slot.word(24), slot.word(16)),
            (false, true) => (string + 24, slot.word(16)),
            (false, false) => (string + 16, slot.flags() >> 14 & 0x1f),
        };
        let bytes = self.pages.bytes(address, length.min(MAX_TEXT_BYTES) as usize)?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Ruby has a string and a symbol for each serial number.
    fn symbol_entry(&mut self, serial: u64) -> Option<(u64, u64)> {
        let blocks = self.pages.word(self.places.symbols)?;
        let block = self.item(blocks, serial / SYMBOLS_PER_BLOCK)?;
        let index = serial % SYMBOLS_PER_BLOCK * 2;
        Some((self.item(block, index)?, self.item(block, index + 1)?))
    }

    fn item(&mut self, array: u64, index: u64) -> Option<u64> {
        let array = self.slot_of_kind(array, ARRAY)?;
        let items = self.items(&array).filter(|items| index < items.count)?;
        self.pages.word(items.start + 8 * index)
    }
}

/// Refuses what is no identifier, and masks the words that look like ids. That also joins the members of a family.
fn without_data(name: &str) -> Option<String> {
    let identifier = name.trim_start_matches('@').trim_end_matches(['?', '!', '=']);
    if identifier.is_empty() || !identifier.chars().all(|it| it.is_alphanumeric() || it == '_') {
        return None;
    }
    let words: Vec<_> = identifier.split('_').map(|word| if is_id(word) { "*" } else { word }).collect();
    Some(name.replacen(identifier, &words.join("_"), 1))
}

fn is_id(word: &str) -> bool {
    let digits = word.chars().filter(char::is_ascii_digit).count();
    let cases: Vec<_> = word.chars().filter(char::is_ascii_alphabetic).map(char::is_uppercase).collect();
    let switches = cases.windows(2).filter(|pair| pair[0] != pair[1]).count();
    digits > MAX_DIGITS_IN_WORD || switches > MAX_CASE_SWITCHES || digits > 0 && (switches > 0 || digits == word.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_words_and_loses_its_ids() {
        for name in ["@rows", "@@sha256_sums", "valid?", "__members__", "größe"] {
            assert_eq!(without_data(name).as_deref(), Some(name));
        }
        assert_eq!(without_data("@user_7_cache").as_deref(), Some("@user_*_cache"));
        assert_eq!(without_data("token_9f86d081").as_deref(), Some("token_*"));
        assert_eq!(["ann@example.com", "two words", "/orders/7", ""].map(without_data), [None, None, None, None]);
    }
}
