//! The value of `podspy/when`: `cpu>80% for 30s; memory>90%; exit`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::Problem;
use crate::quantity::Quantity;
use crate::settings::{parse_duration, parse_number};
use crate::text::{choose, parse_switch, quote, tidy};

const MOST_RULES: usize = 8;
pub const LONGEST_HOLD: Duration = Duration::from_secs(600);
const WORDS: [&str; 6] = ["cpu", "memory", "start", "exit", "cooldown", "hourly"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// Of the container's limit.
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
    /// These two apply to each rule apart.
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
                    parsed.rules.extend((!parsed.rules.contains(&rule)).then_some(rule));
                }
            }
        }
        if parsed.rules.len() > MOST_RULES {
            return Err(Problem::bad_setting(format!(
                "there are over {MOST_RULES} rules, which is the limit. Leave some out."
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
        (_, level) => {
            let is_cpu = word == "cpu";
            let level = level
                .strip_prefix(['>', '≥'])
                .and_then(|level| parse_level(tidy(level.trim_start_matches('=')), is_cpu));
            let form = if is_cpu { "cpu>80%, or cpu>500m for 30s" } else { "memory>90%, or memory>1Gi for 30s" };
            (if is_cpu { Condition::Cpu } else { Condition::Memory })(level.ok_or_else(|| malformed(form))?)
        }
    };
    if span > Some(LONGEST_HOLD) {
        return Err(Problem::bad_setting("a rule's span may be up to 10m. Shorten it."));
    }
    Ok(Rule { condition, span })
}

/// `text` is in lower case. A number that has most likely lost its % is refused.
fn parse_level(text: &str, is_cpu: bool) -> Option<Level> {
    if let Some(percent) = text.strip_suffix('%') {
        return percent.trim().parse().ok().filter(|percent| (1..100).contains(percent)).map(Level::Percent);
    }
    // Memory is never meant in thousandths of a byte.
    let text = if is_cpu { text.to_owned() } else { text.trim_end_matches('b').to_uppercase().replace('I', "i") };
    let amount: Quantity = text.parse().ok()?;
    let is_likely = if is_cpu {
        amount.millis > 0 && (amount.units() < 50 || text.ends_with('m'))
    } else {
        amount.units() >= 1 << 20
    };
    is_likely.then_some(Level::Amount(if is_cpu { amount } else { Quantity::whole(amount.units()) }))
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
