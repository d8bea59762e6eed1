//! Handles text that people typed, or that came out of a pod.

use crate::problem::Problem;

const MAX_QUOTED_CHARACTERS: usize = 60;

/// Removes surrounding space, a byte-order mark, and quotes that a shell or a word processor left on.
pub fn tidy(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '"' | '\'' | '“' | '”' | '‘' | '’'))
}

/// Shortens text to `limit` characters on one line, with control characters escaped.
pub fn one_line(text: &str, limit: usize) -> String {
    let mut line = String::new();
    for (count, character) in text.chars().enumerate() {
        if count == limit {
            line.push_str("...");
            break;
        } else if character.is_control() {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}

/// Quotes a user's text for a message. kubectl drops a warning that holds a control character.
pub fn quote(text: &str) -> String {
    format!("\"{}\"", one_line(text, MAX_QUOTED_CHARACTERS))
}

/// Makes a message, which begins in lower case, begin a sentence.
pub fn capitalized(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}

/// Lists items as a sentence does: "a, b and c".
pub fn enumerate(items: impl IntoIterator<Item = impl ToString>, conjunction: &str) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    match &items[..] {
        [others @ .., last] if !others.is_empty() => format!("{} {conjunction} {last}", others.join(", ")),
        _ => items.concat(),
    }
}

/// The choice that `typed` most likely stands for.
pub fn closest<'a>(typed: &str, choices: &[&'a str]) -> Option<&'a str> {
    let typed: String = typed.chars().take(MAX_QUOTED_CHARACTERS).collect::<String>().to_lowercase();
    let allowed = (typed.len() / 3).clamp(1, 3);
    let distance = |choice: &str| strsim::damerau_levenshtein(&typed, choice);
    let is_near = |choice: &&str| distance(choice) <= allowed || typed.len() >= 3 && choice.starts_with(&typed);
    choices.iter().copied().filter(is_near).min_by_key(|choice| distance(choice))
}

/// The refusal of a word that is not among `choices`. `what` names the word, as in "kind".
pub fn unknown(what: &str, typed: &str, choices: &[&str]) -> Problem {
    let hint = closest(typed, choices).map_or(".".to_owned(), |choice| format!(": did you mean \"{choice}\"?"));
    Problem::bad_setting(format!("unknown {what} {}{hint} Use one of: {}.", quote(typed), choices.join(", ")))
}

/// Finds `typed`, in any case, among `choices`.
pub fn choose<T: Copy>(what: &str, typed: &str, choices: &[T], name: fn(T) -> &'static str) -> Result<T, Problem> {
    let typed = tidy(typed);
    let found = choices.iter().copied().find(|&choice| name(choice).eq_ignore_ascii_case(typed));
    found.ok_or_else(|| unknown(what, typed, &choices.iter().copied().map(name).collect::<Vec<_>>()))
}

pub fn parse_switch(what: &str, typed: &str) -> Result<bool, Problem> {
    match tidy(typed).to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" | "enabled" => Ok(true),
        "false" | "no" | "off" | "0" | "disabled" => Ok(false),
        _ => Err(unknown(&format!("{what} value"), typed, &["true", "false"])),
    }
}

/// Splits a list at its separators, and leaves out empty items.
///
/// The comma of `1,000` splits nothing, since no item begins with 0 and two more digits.
fn split_items(text: &str) -> Vec<&str> {
    let mut items = Vec::new();
    let mut start = 0;
    for (position, separator) in text.match_indices([',', ';', '&', '\n']) {
        let end = position + separator.len();
        if !(groups_digits(text, position) && text[end..].starts_with('0')) {
            items.push(tidy(&text[start..position]));
            start = end;
        }
    }
    items.push(tidy(&text[start..]));
    items.retain(|item| !item.is_empty());
    items
}

/// Turns `1,000` into `1000`.
pub(crate) fn without_digit_grouping(text: &str) -> String {
    text.char_indices().filter(|&(position, _)| !groups_digits(text, position)).map(|(_, kept)| kept).collect()
}

/// Whether the character at `position` is a comma that has a digit before it, and exactly three after it.
fn groups_digits(text: &str, position: usize) -> bool {
    let (before, rest) = text.split_at(position);
    before.ends_with(|c: char| c.is_ascii_digit())
        && rest.strip_prefix(',').is_some_and(|after| after.bytes().take_while(u8::is_ascii_digit).count() == 3)
}

/// Splits `a=1, b=2; c` into its items: a key, where there is one, and a value.
pub fn split_list(text: &str) -> impl Iterator<Item = (Option<&str>, &str)> {
    split_items(text).into_iter().flat_map(|item| {
        // In `a=1 b=2` a space separates items; in `duration=1m 30s` and `a = 1` it does not.
        let is_spaced_list = item.split_whitespace().all(|word| word.trim_matches('=').contains('='));
        item.split(move |c: char| is_spaced_list && c.is_whitespace()).filter(|word| !word.is_empty()).map(|word| {
            match word.split_once(['=', ':']) {
                Some((key, value)) => (Some(tidy(key)), tidy(value)),
                None => (None, word),
            }
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_near_word_is_suggested() {
        let choices = ["cpu", "heap", "goroutine"];
        assert_eq!(closest("haep", &choices), Some("heap"));
        assert_eq!(closest("Goroutines", &choices), Some("goroutine"));
        assert_eq!(closest("goro", &choices), Some("goroutine"));
        assert_eq!(closest("network", &choices), None);
    }

    #[test]
    fn quoted_text_is_one_short_line() {
        assert_eq!(quote("a\nb\x1b[2J"), r#""a\nb\u{1b}[2J""#);
        assert_eq!(quote(&"é".repeat(500)).chars().count(), MAX_QUOTED_CHARACTERS + 5);
    }
}
