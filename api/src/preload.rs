//! `podspy/preload`: a library in the app that lets its own user read it under Yama.

use std::str::FromStr;

use crate::text::{parse_switch, tidy, unknown};
use crate::{Problem, keys};

/// The init container that installs the library.
pub const CONTAINER: &str = "podspy-preload";
/// The init container's arguments, which [`DIR`] follows. A sidecar from before `podspy/preload` reads only the first
/// and succeeds, so an old image cannot keep the app from starting.
pub const INSTALL_ARGUMENTS: [&str; 2] = ["--version", "--install-preload"];
/// Where the init container and the app mount the volume that holds the next two files.
pub const DIR: &str = "/podspy-preload";
pub const LIBRARY_FILE: &str = "libpodspy-preload.so";
/// This file names the library, and is mounted at `/etc/ld.so.preload`.
pub const LIST_FILE: &str = "ld.so.preload";
/// The sidecar has this variable, with the annotation's value, if the app has the library.
pub const ENV: &str = "PODSPY_PRELOAD";

/// How the app's programs come to load the library.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Preload {
    #[default]
    Off,
    /// By `/etc/ld.so.preload`, which leaves the app's own `LD_PRELOAD` alone.
    Glibc,
    /// By `LD_PRELOAD`, since musl reads nothing else.
    Musl,
}

impl Preload {
    /// The value of the annotation.
    pub fn name(self) -> &'static str {
        match self {
            Self::Off => "false",
            Self::Glibc => "true",
            Self::Musl => "musl",
        }
    }
}

impl FromStr for Preload {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        match parse_switch(keys::PRELOAD, text) {
            Ok(true) => Ok(Self::Glibc),
            Ok(false) => Ok(Self::Off),
            Err(_) if tidy(text).eq_ignore_ascii_case(Self::Musl.name()) => Ok(Self::Musl),
            Err(_) => {
                let choices = [Self::Glibc, Self::Musl, Self::Off].map(Self::name);
                Err(unknown(&format!("{} value", keys::PRELOAD), tidy(text), &choices))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_reads_the_same_however_it_is_typed() {
        for (text, expected) in [(" True\n", Preload::Glibc), ("\"MUSL\"", Preload::Musl), ("off", Preload::Off)] {
            assert_eq!(text.parse(), Ok(expected));
            assert_eq!(expected.name().parse(), Ok(expected));
        }
        assert!("msul".parse::<Preload>().unwrap_err().message.contains("did you mean \"musl\""));
    }
}
