//! Reads the kubelet's annotations file: a line `key="value"` for each, quoted as Go quotes.

use std::collections::BTreeMap;

use crate::keys;

/// podspy's own annotations. A line that cannot be read is passed over.
pub fn parse(file: &str) -> BTreeMap<&str, String> {
    let own = file.lines().filter(|line| line.starts_with(keys::PREFIX));
    own.filter_map(|line| line.split_once('=').and_then(|(key, quoted)| Some((key, unquote(quoted)?)))).collect()
}

fn unquote(quoted: &str) -> Option<String> {
    let mut characters = quoted.strip_prefix('"')?.strip_suffix('"')?.chars();
    let mut text = String::new();
    while let Some(character) = characters.next() {
        if character != '\\' {
            text.push(character);
            continue;
        }
        let escape = characters.next()?;
        let mut code_point =
            |digits| (0..digits).try_fold(0, |code, _| Some(code << 4 | characters.next()?.to_digit(16)?));
        text.push(match escape {
            'x' => char::from_u32(code_point(2)?)?,
            'u' => char::from_u32(code_point(4)?)?,
            'U' => char::from_u32(code_point(8)?)?,
            _ => char::from(b"\x07\x08\x0c\n\r\t\x0b\\\""["abfnrtv\\\"".find(escape)?]),
        });
    }
    Some(text)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_broken_line_spoils_no_other(junk in r#"(["\\=]|\\[xuU][0-9a-fd]{0,8}|.){0,12}"#, value in any::<String>()) {
            let quoted: String = value.chars().map(|letter| format!("\\U{:08x}", u32::from(letter))).collect();
            let file = format!("podspy/a=\"{junk}\"\npodspy/b={junk}\npodspy/c=\"{quoted}\"");
            prop_assert_eq!(&super::parse(&file)["podspy/c"], &value);
        }
    }

    #[test]
    fn gos_quoting_is_undone_and_other_lines_are_passed_over() {
        let file = r#"other/key="podspy/capture=\"1s\""
podspy/capture="kind=\"wall\"\n\t\\ é\u00a0\x1b\U0001f525"
podspy/cut="ab\u00"
podspy/open="ab"#;
        let parsed: Vec<_> = super::parse(file).into_iter().collect();
        assert_eq!(parsed, [("podspy/capture", "kind=\"wall\"\n\t\\ é\u{a0}\x1b🔥".to_owned())]);
    }
}
