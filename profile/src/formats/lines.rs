//! Splits text into lines as it arrives.

use std::io::BufRead;

use encoding_rs::UTF_8;

use super::gzip::unwrap;
use super::limits::{MAX_ITEM_BYTES, item_too_long};
use crate::Error;

/// Calls `visit` with each line and its number. The text is decoded as [`crate::decode_text`] does it.
pub(crate) fn each_line(
    mut content: impl BufRead,
    mut visit: impl FnMut(usize, &str) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut decoder = UTF_8.new_decoder();
    let mut text = String::new();
    let mut number = 0;
    loop {
        let bytes = content.fill_buf().map_err(unwrap)?;
        let is_end = bytes.is_empty();
        // The last character so far may be a carriage return, which ends a line once the next is known.
        let unsearched = text.len() - usize::from(text.ends_with('\r'));
        text.try_reserve(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or(usize::MAX))?;
        let (_, decoded_bytes, _) = decoder.decode_to_string(bytes, &mut text, is_end);
        content.consume(decoded_bytes);

        let whole = if is_end { Some(text.len()) } else { end_of_lines(&text[unsearched..]).map(|at| unsearched + at) };
        if let Some(whole) = whole {
            let lines = text[..whole].split_terminator('\n');
            for line in lines.flat_map(|line| line.strip_suffix('\r').unwrap_or(line).split('\r')) {
                number += 1;
                visit(number, line)?;
            }
            text.drain(..whole);
        }
        if is_end {
            return Ok(());
        }
        if text.len() > MAX_ITEM_BYTES {
            return Err(item_too_long(&format!("line {}", number + 1)));
        }
    }
}

/// Where the last whole line ends. A carriage return at the very end may be half of a line's end.
fn end_of_lines(text: &str) -> Option<usize> {
    text.rfind('\n').or_else(|| text.strip_suffix('\r').unwrap_or(text).rfind('\r')).map(|at| at + 1)
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use super::*;

    #[test]
    fn lines_are_the_same_wherever_the_input_is_split() {
        let text = "é\r\n\r\nb\rc\n\nd\re";
        let utf16: Vec<_> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for (bytes, buffer_bytes) in [text.as_bytes(), &utf16].into_iter().flat_map(|it| (1..20).map(move |n| (it, n)))
        {
            let mut lines = Vec::new();
            each_line(BufReader::with_capacity(buffer_bytes, bytes), |number, line| {
                lines.push(format!("{number}{line}"));
                Ok(())
            })
            .unwrap();
            assert_eq!(lines, ["1é", "2", "3b", "4c", "5", "6d", "7e"], "in pieces of {buffer_bytes}");
        }
    }
}
