//! What the first release can read.
//!
//! Its plugin and its collector fail on a runtime, kind or engine that they do not know, even in a list or in a
//! neighbour process. Whoever sends to them leaves those out. Every later release takes any word.

use crate::rules::{Condition, Rules};
use crate::{Engine, Kind, Record, Runtime, Settings, Target};

/// These three lists never change.
const RUNTIMES: [Runtime; 3] = [Runtime::Ruby, Runtime::Python, Runtime::Go];
const ENGINES: [Engine; 2] = [Engine::Auto, Engine::Rbspy];
const KINDS: [Kind; 11] = {
    use Kind::*;
    [Cpu, Wall, Growth, Threads, Heap, Allocs, Goroutine, Block, Mutex, Threadcreate, Trace]
};

/// The part of the settings that the first release's sidecar refuses, if it refuses any.
pub fn newer_setting(settings: &Settings) -> Option<&'static str> {
    if !KINDS.contains(&settings.kind) {
        return Some("this kind");
    }
    if !ENGINES.contains(&settings.engine) {
        return Some("this engine");
    }
    if settings.attach.is_some() {
        return Some("attach");
    }
    if settings.until.is_some() {
        return Some("until");
    }
    (settings.kind == Kind::Threads && settings.last.is_some()).then_some("kind=threads with last")
}

/// A rule that the first release's sidecar does not know. For that one it would drop all the others.
pub fn newer_rule(rules: &Rules) -> Option<&'static str> {
    rules.rules.iter().any(|rule| matches!(rule.condition, Condition::Throttled(_))).then_some("the rule throttled")
}

/// Says that a pod's sidecar lacks `feature`, and what to do.
pub fn too_old_for(feature: &str) -> String {
    format!(
        "this pod's sidecar is too old for {feature}. Leave that out, or create the pod again, as with kubectl rollout \
         restart."
    )
}

/// Who reads a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    FirstRelease,
    Tolerant,
}

impl Reader {
    /// The first release's plugin is the one common client that sends no `User-Agent`.
    pub fn of_client<T>(user_agent: Option<T>) -> Self {
        if user_agent.is_some() { Self::Tolerant } else { Self::FirstRelease }
    }

    /// The process as this reader can take it: without its runtime, if that is new to it.
    pub fn adapt_target(self, mut target: Target) -> Target {
        if self == Self::FirstRelease {
            target.runtime = target.runtime.filter(|runtime| RUNTIMES.contains(runtime));
        }
        target
    }

    /// The record as this reader can take it, or `None` if its kind is new to it.
    pub fn adapt_record(self, mut record: Record) -> Option<Record> {
        if self == Self::Tolerant {
            return Some(record);
        }
        // Under another kind's name it would be a wrong picture.
        if !KINDS.contains(&record.kind) || !KINDS.contains(&record.settings.kind) {
            return None;
        }
        if !ENGINES.contains(&record.settings.engine) {
            record.settings.engine = Engine::Auto;
        }
        record.targets = record.targets.into_iter().map(|target| self.adapt_target(target)).collect();
        Some(record)
    }
}
