//! The value of `podspy/history`.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Problem;
use crate::settings::{parse_duration, parse_number};
use crate::text::{choose, parse_switch, quote, split_list, tidy};

const DEFAULT_LENGTH: Duration = Duration::from_secs(300);
const MIN_LENGTH: Duration = Duration::from_secs(10);
const MAX_LENGTH: Duration = Duration::from_secs(3600);
const DEFAULT_RATE: u32 = 7;
const RATES: RangeInclusive<u32> = 1..=99;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct History {
    pub seconds: u64,
    /// Samples a second, of the runtimes that are sampled.
    pub rate: u32,
    /// Whether history also takes Go's CPU profiles, which keeps Go's one CPU profiler busy.
    pub go_cpu: bool,
}

impl History {
    pub fn of_length(length: Duration) -> Self {
        Self { seconds: length.as_secs(), rate: DEFAULT_RATE, go_cpu: false }
    }

    /// `5m`, `5m,rate=19,go-cpu=true` or `off`.
    pub fn parse(text: &str) -> Result<Option<Self>, Problem> {
        let mut history = Self::of_length(DEFAULT_LENGTH);
        if tidy(text).is_empty() {
            return Ok(None);
        }
        if let Ok(is_on) = parse_switch("", text) {
            return Ok(is_on.then_some(history));
        }
        for (key, value) in split_list(text) {
            let (key, value) = match key {
                None if value.starts_with(char::is_alphabetic) => (value, "true"),
                _ => (key.unwrap_or("duration"), value),
            };
            match choose("history setting", &key.replace('_', "-"), &["duration", "rate", "go-cpu"], |key| key)? {
                "rate" => history.rate = parse_number("rate", value, RATES)?,
                "go-cpu" => history.go_cpu = parse_switch("go-cpu", value)?,
                _ => history.seconds = parse_length(value)?.as_secs(),
            }
        }
        Ok(Some(history))
    }
}

fn parse_length(text: &str) -> Result<Duration, Problem> {
    let length = parse_duration(text)?;
    if (MIN_LENGTH..=MAX_LENGTH).contains(&length) {
        return Ok(length);
    }
    let fault = if length < MIN_LENGTH { "short" } else { "long" };
    let [min, max] = [MIN_LENGTH, MAX_LENGTH].map(humantime::format_duration);
    Err(Problem::bad_setting(format!("{} is too {fault} a history. Keep from {min} to {max}.", quote(text))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_history_is_a_length_with_options_or_a_switch() {
        let expected = Some(History { seconds: 120, rate: 19, go_cpu: true });
        for text in ["2m,rate=19,go-cpu=true", " Duration=120 ; go_cpu; RATE: 19\r\n"] {
            assert_eq!(History::parse(text), Ok(expected));
        }
        assert_eq!(
            ["off", "0", "", "true"].map(|text| History::parse(text).unwrap().map(|it| it.seconds)),
            [None, None, None, Some(300)]
        );
        for (text, remedy) in [
            ("5", "too short a history. Keep from 10s to 1h"),
            ("50ms", "too short a history. Keep from 10s to 1h"),
            ("1.5h", "too long a history. Keep from 10s to 1h"),
            ("5m,rate=1,000", "rate cannot be \"1,000\". Use a whole number from 1 to 99"),
            ("5m,go-cpi", "did you mean \"go-cpu\""),
        ] {
            assert!(History::parse(text).unwrap_err().message.contains(remedy), "{text}");
        }
    }
}
