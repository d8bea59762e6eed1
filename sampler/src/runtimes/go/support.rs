//! How to recognise Go, and which of its releases each engine reads.

use podspy_api::{Engine, Settings, Target};

use crate::native::pclntab::Release;
use crate::runtimes::support::{Detected, Signature, Support};

pub const SUPPORT: Support = Support { signature: Signature::Executable(detect), check_engine };

fn detect(pid: u32) -> Option<Detected> {
    podspy_procinfo::go::detect(pid).map(|go| Detected { version: go.version })
}

/// A survey cannot always tell the version. The reader then finds it in memory, and refuses in the same words.
fn check_engine(engine: Engine, target: &Target, _: &Settings) -> Result<(), String> {
    match &target.version {
        Some(version) if engine == Engine::GoMemory => Release::of(version).map(drop),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_release_may_be_asked_but_its_memory_is_not_read() {
        let target = Target { version: Some("1.99.1".into()), ..Target::default() };
        let check = |engine| check_engine(engine, &target, &"goroutine".parse().unwrap());
        assert_eq!(check(Engine::GoPprof), Ok(()));
        assert!(check(Engine::GoMemory).unwrap_err().starts_with("it was built with Go 1.99.1"));
    }
}
