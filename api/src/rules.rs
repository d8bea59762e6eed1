//! The value of `podspy/when`: `cpu>80% for 30s; memory>90%; exit`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::Problem;
use crate::quantity::Quantity;
use crate::settings::{DURATIONS, parse_duration_in, parse_number};
use crate::text::{choose, parse_switch, quote, tidy};

const MAX_RULES: usize = 8;
pub const MAX_SPAN: Duration = Duration::from_secs(600);
#[doc(hidden)]
pub use self::MAX_SPAN as LONGEST_HOLD;
const WORDS: [&str; 7] = ["cpu", "memory", "throttled", "start", "exit", "cooldown", "hourly"];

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
    /// More than this percentage of the CPU limit's periods are throttled.
    Throttled(u32),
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
        if let Some(number) = number_with_comma(text) {
            return Err(Problem::bad_setting(format!(
                "{} has a comma, which separates rules. Write numbers as 1.5 or 1500.",
                quote(number)
            )));
        }
        for item in text.to_lowercase().split([';', ',', '\n']).map(tidy).filter(|item| !item.is_empty()) {
            let (word, rest) = item.split_at(item.find(|c: char| !c.is_alphabetic()).unwrap_or(item.len()));
            let setting = || tidy(rest.trim_start().trim_start_matches(['=', ':']));
            match choose("rule", word, &WORDS, |word| word)? {
                "cooldown" => parsed.cooldown = parse_duration_in("cooldown", setting(), DURATIONS)?,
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

/// A number such as `1,5`. It would otherwise be refused as two rules, each for a reason that is not the real one.
fn number_with_comma(text: &str) -> Option<&str> {
    let mut numbers = text.split(|c: char| !c.is_ascii_digit() && c != ',').map(|number| number.trim_matches(','));
    numbers.find(|number| number.contains(','))
}

fn parse_rule(word: &str, rest: &str) -> Result<Rule, Problem> {
    let (level, span) = rest.split_once("for").map_or((rest, None), |(level, span)| (level, Some(tidy(span))));
    let span = span.map(|span| parse_duration_in("a rule's span", span, *DURATIONS.start()..=MAX_SPAN)).transpose()?;
    let refusal =
        |advice: &str| Problem::bad_setting(format!("{} is not a rule. {advice}.", quote(&format!("{word}{rest}"))));
    let condition = match (word, tidy(level)) {
        ("start", "") => Condition::Start,
        ("start", _) => return Err(refusal("Write start, or start for 10s")),
        ("exit", "") if span.is_none() => Condition::Exit,
        ("exit", _) => return Err(refusal("Write exit alone, and ; between rules")),
        ("cpu", text) => Condition::Cpu(
            parse_level(text, parse_cores)
                .map_err(|reason| refusal(&format!("{reason}. Write cpu>80%, or cpu>1500m for 30s")))?,
        ),
        ("throttled", text) => Condition::Throttled(
            parse_throttled(text).map_err(|reason| refusal(&format!("{reason}. Write throttled>25% for 30s")))?,
        ),
        (_, text) => Condition::Memory(
            parse_level(text, parse_bytes)
                .map_err(|reason| refusal(&format!("{reason}. Write memory>90%, or memory>1Gi for 30s")))?,
        ),
    };
    Ok(Rule { condition, span })
}

/// A value, or a sentence that says why the text is none.
type Parsed<T> = Result<T, &'static str>;

/// Reads `>80%` or `>AMOUNT`, in lower case.
fn parse_level(text: &str, parse_amount: fn(&str) -> Parsed<Quantity>) -> Parsed<Level> {
    let text = after_sign(text)?;
    match text.strip_suffix('%') {
        Some(percent) => parse_percent(percent.trim()).map(Level::Percent),
        None => parse_amount(text).map(Level::Amount),
    }
}

fn parse_throttled(text: &str) -> Parsed<u32> {
    let percent = after_sign(text)?.strip_suffix('%').and_then(|percent| parse_percent(percent.trim()).ok());
    percent.ok_or("The level is a share of the CPU limit's periods, in whole percent from 1% to 99%")
}

fn after_sign(text: &str) -> Parsed<&str> {
    let text = tidy(text.strip_prefix(['>', '≥']).ok_or("It needs > and a level")?.trim_start_matches('='));
    if text.contains(['>', '≥']) {
        return Err("It has two levels, and rules need ; between them");
    }
    Ok(text)
}

fn parse_percent(text: &str) -> Parsed<u32> {
    match text.parse() {
        Ok(percent @ 1..100) => Ok(percent),
        Ok(100..) => Err("A percentage is of the container's limit, which cannot be passed, so it goes from 1 to 99"),
        Ok(0) | Err(_) => Err("A percentage is a whole number from 1 to 99"),
    }
}

fn parse_cores(text: &str) -> Parsed<Quantity> {
    let cores = text.parse().ok().filter(|cores: &Quantity| cores.millis > 0);
    let cores = cores.ok_or("The level is neither a percentage nor a number of cores above 0")?;
    if cores.units() >= 50 && !text.ends_with('m') {
        return Err("A level of 50 cores or more is most likely a percentage without its %");
    }
    Ok(cores)
}

fn parse_bytes(text: &str) -> Parsed<Quantity> {
    // "m" is mega here, since memory is never meant in thousandths of a byte.
    let bytes = text.trim_end_matches('b').to_uppercase().replace('I', "i").parse::<Quantity>();
    let bytes = bytes.map_err(|_| "The level is neither a percentage nor an amount of memory")?.units();
    if bytes < 1 << 20 {
        return Err("A level under 1Mi has most likely lost its % or its unit");
    }
    Ok(Quantity::whole(bytes))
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
            Condition::Throttled(percent) => write!(f, "throttled>{percent}%"),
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
        assert_eq!(shown("Throttled >= 25 % for 30; throttled>5%"), ["throttled>25% for 30s", "throttled>5%"]);
        assert_eq!(shown("memory>1.05Gi"), ["memory>1127428915"]);
        assert!(shown("off").is_empty() && shown("").is_empty());
        let limits: Rules = "exit; cooldown=1m; hourly 2".parse().unwrap();
        assert_eq!((limits.cooldown.as_secs(), limits.hourly), (60, 2));
    }

    #[test]
    fn a_rule_that_could_not_mean_what_it_says_is_refused_for_its_real_reason() {
        for (text, reason) in [
            ("cpu>80", "a percentage without its %"),
            ("memory>90", "lost its % or its unit"),
            ("cpu<10%", "It needs >"),
            ("cpu", "It needs >"),
            ("cpu>100%", "limit, which cannot be passed, so it goes from 1 to 99"),
            ("memory>150%", "from 1 to 99"),
            ("cpu>80.5%", "a whole number from 1 to 99"),
            ("cpu>80,5%", "\"80,5\" has a comma"),
            ("memory>1,500Mi", "\"1,500\" has a comma"),
            ("memory>lots", "nor an amount of memory"),
            ("exit cpu>1", "; between rules"),
            ("cpu>80% memory>90%", "need ; between them"),
            ("cpu>1 for 11m", "span \"11m\" is out of range. Use 100ms to 10m."),
            ("cpu>80% for 1.5h", "span \"1.5h\" is out of range. Use 100ms to 10m."),
            ("exit; cooldown=2h", "cooldown \"2h\" is out of range. Use 100ms to 1h."),
            ("throttled>25", "from 1% to 99%. Write throttled>25% for 30s."),
            ("throttled>100%", "a share of the CPU limit's periods"),
            ("throttled for 30s", "It needs >"),
            ("throttle>25%", "did you mean \"throttled\""),
            ("memroy>90%", "did you mean \"memory\""),
        ] {
            let problem = text.parse::<Rules>().unwrap_err();
            assert!(problem.message.contains(reason), "{text}: {problem}");
        }
    }
}
