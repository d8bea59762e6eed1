//! The value of `podspy/when`: `cpu>80% for 30s; memory>90%; exit`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::Problem;
use crate::quantity::Quantity;
use crate::settings::{parse_duration, parse_number};
use crate::text::{choose, parse_switch, quote, tidy};

const MAX_RULES: usize = 8;
pub const MAX_SPAN: Duration = Duration::from_secs(600);
#[doc(hidden)]
pub use self::MAX_SPAN as LONGEST_HOLD;
const WORDS: [&str; 6] = ["cpu", "memory", "start", "exit", "cooldown", "hourly"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// A percentage of the container's limit.
    Percent(u32),
    Amount(Quantity),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Cpu(Level),
    Memory(Level),
    Start,
    Exit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    pub condition: Condition,
    /// How long a level must hold, or how long a start is profiled.
    pub span: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rules {
    pub rules: Vec<Rule>,
    /// The cooldown and the hourly cap apply to each rule by itself.
    pub cooldown: Duration,
    pub hourly: u32,
}

impl Default for Rules {
    fn default() -> Self {
        Self { rules: Vec::new(), cooldown: Duration::from_secs(300), hourly: 6 }
    }
}

impl Rules {
    pub fn has_exit(&self) -> bool {
        self.rules.iter().any(|rule| rule.condition == Condition::Exit)
    }
}

impl FromStr for Rules {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let mut parsed = Self::default();
        if parse_switch("", text) == Ok(false) {
            return Ok(parsed);
        }
        for item in text.to_lowercase().split([';', ',', '\n']).map(tidy).filter(|item| !item.is_empty()) {
            let (word, rest) = item.split_at(item.find(|c: char| !c.is_alphabetic()).unwrap_or(item.len()));
            let setting = || tidy(rest.trim_start().trim_start_matches(['=', ':']));
            match choose("rule", word, &WORDS, |word| word)? {
                "cooldown" => parsed.cooldown = parse_duration(setting())?,
                "hourly" => parsed.hourly = parse_number("hourly", setting(), 1..=60)?,
                word => {
                    let rule = parse_rule(word, rest)?;
                    if !parsed.rules.contains(&rule) {
                        parsed.rules.push(rule);
                    }
                }
            }
        }
        if parsed.rules.len() > MAX_RULES {
            return Err(Problem::bad_setting(format!(
                "there are over {MAX_RULES} rules, which is the limit. Leave some out."
            )));
        }
        Ok(parsed)
    }
}

fn parse_rule(word: &str, rest: &str) -> Result<Rule, Problem> {
    let (level, span) = rest.split_once("for").map_or((rest, None), |(level, span)| (level, Some(tidy(span))));
    let span = span.map(parse_duration).transpose()?;
    let malformed =
        |form: &str| Problem::bad_setting(format!("{} is not a rule. Write {form}.", quote(&format!("{word}{rest}"))));
    let condition = match (word, tidy(level)) {
        ("start", "") => Condition::Start,
        ("start", _) => return Err(malformed("start, or start for 10s")),
        ("exit", "") if span.is_none() => Condition::Exit,
        ("exit", _) => return Err(malformed("exit alone, and ; between rules")),
        ("cpu", text) => {
            Condition::Cpu(parse_level(text, parse_cores).ok_or_else(|| malformed("cpu>80%, or cpu>500m for 30s"))?)
        }
        (_, text) => Condition::Memory(
            parse_level(text, parse_bytes).ok_or_else(|| malformed("memory>90%, or memory>1Gi for 30s"))?,
        ),
    };
    if span > Some(MAX_SPAN) {
        return Err(Problem::bad_setting("a rule's span may be up to 10m. Shorten it."));
    }
    Ok(Rule { condition, span })
}

/// Reads `>80%` or `>AMOUNT`, in lower case.
fn parse_level(text: &str, parse_amount: fn(&str) -> Option<Quantity>) -> Option<Level> {
    let text = tidy(text.strip_prefix(['>', '≥'])?.trim_start_matches('='));
    match text.strip_suffix('%') {
        Some(percent) => percent.trim().parse().ok().filter(|percent| (1..100).contains(percent)).map(Level::Percent),
        None => parse_amount(text).map(Level::Amount),
    }
}

/// Refuses 50 cores or more, which is most likely a percentage that has lost its sign.
fn parse_cores(text: &str) -> Option<Quantity> {
    let cores: Quantity = text.parse().ok()?;
    (cores.millis > 0 && (cores.units() < 50 || text.ends_with('m'))).then_some(cores)
}

/// Refuses less than a mebibyte, which is most likely a percentage that has lost its sign.
fn parse_bytes(text: &str) -> Option<Quantity> {
    // "m" is mega here, since memory is never meant in thousandths of a byte.
    let bytes = text.trim_end_matches('b').to_uppercase().replace('I', "i").parse::<Quantity>().ok()?.units();
    (bytes >= 1 << 20).then_some(Quantity::whole(bytes))
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Percent(percent) => write!(f, "{percent}%"),
            Self::Amount(amount) => amount.fmt(f),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.condition {
            Condition::Cpu(level) => write!(f, "cpu>{level}"),
            Condition::Memory(level) => write!(f, "memory>{level}"),
            Condition::Start => f.write_str("start"),
            Condition::Exit => f.write_str("exit"),
        }?;
        self.span.map_or(Ok(()), |span| write!(f, " for {}", humantime::format_duration(span)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> Vec<String> {
        text.parse::<Rules>().unwrap().rules.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn rules_read_the_same_however_they_are_typed() {
        let expected = ["cpu>80% for 1m 30s", "memory>1024Mi", "exit"];
        for text in ["cpu>80% for 90s; memory>1Gi; exit", "“CPU >= 80 % for 1m30s,\r\n Memory > 1GiB ; exit; exit;”"]
        {
            assert_eq!(shown(text), expected);
        }
        assert_eq!(shown(&expected.join(";")), expected);
        assert_eq!(shown("cpu>500m; cpu>1.5; start for 10"), ["cpu>500m", "cpu>1500m", "start for 10s"]);
        assert_eq!(shown("memory>1.05Gi"), ["memory>1127428915"]);
        assert!(shown("off").is_empty() && shown("").is_empty());
        let limits: Rules = "exit; cooldown=1m; hourly 2".parse().unwrap();
        assert_eq!((limits.cooldown.as_secs(), limits.hourly), (60, 2));
    }

    #[test]
    fn a_rule_that_could_not_mean_what_it_says_is_refused() {
        for text in
            ["cpu>80", "memory>90", "cpu<10%", "cpu", "memory>150%", "exit cpu>1", "cpu>1 for 1h", "cpu>80% memory>90%"]
        {
            assert!(text.parse::<Rules>().is_err(), "{text}");
        }
        assert!("memroy>90%".parse::<Rules>().unwrap_err().message.contains("did you mean \"memory\""));
    }
}
