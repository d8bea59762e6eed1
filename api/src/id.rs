//! Capture ids.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::text::quote;
use crate::{Code, Problem};

const DIGITS: &[u8; 36] = b"0123456789abcdefghijklmnopqrstuvwxyz";
const LENGTH: u32 = 10;
const RANDOM_VALUES: u64 = 36u64.pow(4);
/// 2020-01-01. Six digits of seconds from here last until 2088.
const EPOCH_SECONDS: i64 = 1_577_836_800;

/// Ten characters of `[0-9a-z]`: six for the second it was issued and four at random.
///
/// It is safe in a path, a header and a command. The time tells an id that may still be on its way
/// to the sidecar from one that will never come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String", into = "String")]
#[schema(value_type = String, pattern = "^[0-9a-z]{10}$")]
pub struct CaptureId(u64);

impl CaptureId {
    pub fn new(now: Timestamp, random: u32) -> Self {
        let seconds = (now.as_second() - EPOCH_SECONDS).max(0).unsigned_abs();
        Self((seconds * RANDOM_VALUES + u64::from(random) % RANDOM_VALUES) % 36u64.pow(LENGTH))
    }

    /// When it was issued, by the issuer's clock.
    pub fn issued_at(self) -> Timestamp {
        Timestamp::from_second(EPOCH_SECONDS + (self.0 / RANDOM_VALUES).cast_signed()).unwrap_or(Timestamp::MAX)
    }

    /// The age is negative if the issuer's clock is ahead.
    pub fn age_seconds(self, now: Timestamp) -> i64 {
        now.as_second() - EPOCH_SECONDS - (self.0 / RANDOM_VALUES).cast_signed()
    }
}

impl fmt::Display for CaptureId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digit = |place| char::from(DIGITS[(self.0 / 36u64.pow(place) % 36) as usize]);
        f.pad(&(0..LENGTH).rev().map(digit).collect::<String>())
    }
}

impl FromStr for CaptureId {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let well_formed = text.len() == LENGTH as usize && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
        u64::from_str_radix(text, 36).ok().filter(|_| well_formed).map(Self).ok_or_else(|| {
            let message = format!(
                "{} is not a capture id, which has {LENGTH} letters and digits. Use \"latest\", or an id from GET /v1/captures.",
                quote(text)
            );
            Problem::new(Code::UnknownCapture, message)
        })
    }
}

impl TryFrom<String> for CaptureId {
    type Error = Problem;

    fn try_from(text: String) -> Result<Self, Problem> {
        text.parse()
    }
}

impl From<CaptureId> for String {
    fn from(id: CaptureId) -> Self {
        id.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_survives_printing_and_tells_its_age() {
        let issued: Timestamp = "2027-03-01T10:00:00Z".parse().unwrap();
        let id = CaptureId::new(issued, u32::MAX);
        assert_eq!(id.to_string().parse(), Ok(id));
        assert_eq!(id.to_string().to_uppercase().parse(), Ok(id));
        assert_eq!(id.age_seconds("2027-03-01T10:01:30Z".parse().unwrap()), 90);
    }

    #[test]
    fn paths_and_signs_are_not_ids() {
        for text in ["", "../../etc/", "+123456789", "abc", "abcdefghijk"] {
            assert_eq!(text.parse::<CaptureId>().unwrap_err().code, Code::UnknownCapture, "{text}");
        }
    }
}
