//! The words for runtimes, kinds and engines, which a newer release may add to.

use std::fmt;
use std::str::FromStr;

use arrayvec::ArrayString;

use crate::problem::Problem;
use crate::text::quote;

const MAX_BYTES: usize = 24;

/// A runtime, kind or engine that this release does not know. The word is kept, so that it can be shown and stored.
///
/// It comes from a pod and goes into file names, so it holds only lower-case letters, digits, `-` and `_`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Name(ArrayString<MAX_BYTES>);

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = Problem;

    fn from_str(word: &str) -> Result<Self, Problem> {
        let is_plain = word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'));
        match ArrayString::from(word) {
            Ok(name) if is_plain && !word.is_empty() => Ok(Self(name)),
            _ => Err(Problem::bad_setting(format!(
                "{} is not a name. Use up to {MAX_BYTES} lower-case letters, digits, hyphens and underscores.",
                quote(word)
            ))),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Makes an enum print and travel as its word, with any other word going to its variant `Unknown(Name)`.
///
/// The enum needs `ALL` and strum's `IntoStaticStr`. OpenAPI lists the values of `$documented`.
macro_rules! open_enum {
    ($enum:ident, $documented:expr) => {
        impl $enum {
            /// The word in settings and records, or "unknown". `Display` gives a newer release's own word.
            pub fn name(self) -> &'static str {
                self.into()
            }

            pub fn is_known(self) -> bool {
                !matches!(self, Self::Unknown(_))
            }
        }

        impl std::fmt::Display for $enum {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match self {
                    Self::Unknown(name) => name.fmt(f),
                    known => f.pad(known.name()),
                }
            }
        }

        impl serde::Serialize for $enum {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $enum {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let word = String::deserialize(deserializer)?;
                match Self::ALL.into_iter().find(|known| known.name() == word) {
                    Some(known) => Ok(known),
                    None => word.parse().map(Self::Unknown).map_err(serde::de::Error::custom),
                }
            }
        }

        impl utoipa::PartialSchema for $enum {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                utoipa::openapi::ObjectBuilder::new()
                    .schema_type(utoipa::openapi::Type::String)
                    .enum_values(Some($documented.into_iter().map(Self::name)))
                    .into()
            }
        }

        impl utoipa::ToSchema for $enum {}
    };
}

pub(crate) use open_enum;
