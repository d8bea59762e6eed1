//! Kubernetes resource quantities, such as `500m` and `1.5Gi`.

use std::fmt;
use std::str::FromStr;

use crate::Problem;
use crate::text::{quote, tidy};

const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

/// An amount in thousandths of a core or of a byte, rounded up as Kubernetes rounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quantity {
    pub millis: u128,
}

impl Quantity {
    pub const fn whole(units: u64) -> Self {
        Self { millis: units as u128 * 1000 }
    }

    pub fn units(self) -> u64 {
        u64::try_from(self.millis / 1000).unwrap_or(u64::MAX)
    }
}

fn parse_millis(text: &str) -> Option<u128> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mut digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let suffix = suffix.trim_start();
    let exponent = if let Some(index) = BINARY_SUFFIXES.iter().position(|&known| known == suffix) {
        digits = digits.checked_mul(1024 << (10 * index))?;
        0
    } else if let Some(index) = DECIMAL_SUFFIXES.iter().position(|&known| known == suffix) {
        3 * index as i32 - 9
    } else {
        i32::from(suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?)
    };
    let shift = exponent + 3 - i32::try_from(fraction.len()).ok()?;
    let scale = 10u128.checked_pow(shift.unsigned_abs())?;
    let millis = if shift < 0 { digits.div_ceil(scale) } else { digits.checked_mul(scale)? };
    // Kubernetes' own ceiling. It also keeps sums of quantities from overflowing.
    Some(millis.min(i64::MAX as u128 * 1000))
}

impl FromStr for Quantity {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        parse_millis(tidy(text)).map(|millis| Self { millis }).ok_or_else(|| {
            Problem::bad_setting(format!(
                "{} is not a quantity. Write CPU as 250m or 1, and bytes as 128Mi.",
                quote(text)
            ))
        })
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MEBI: u128 = 1000 << 20;
        match self.millis {
            0 => f.write_str("0"),
            millis if millis % MEBI == 0 => write!(f, "{}Mi", millis / MEBI),
            millis if millis % 1000 == 0 => write!(f, "{}", millis / 1000),
            millis => write!(f, "{millis}m"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kubernetes_spelling_is_read() {
        let cases = [
            ("250m", 250),
            ("1", 1000),
            (".5", 500),
            ("1.5Gi", 1_610_612_736_000),
            ("128M", 128_000_000_000),
            ("12e3", 12_000_000),
            ("1E", 10u128.pow(21)),
            ("100u", 1),
            ("64 Mi", 67_108_864_000),
        ];
        for (text, millis) in cases {
            let quantity: Quantity = text.parse().unwrap();
            assert_eq!(quantity.millis, millis, "{text}");
            assert_eq!(quantity.to_string().parse(), Ok(quantity));
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "Mi", "-1", "1MB", "1..2", "1e999"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }
}
