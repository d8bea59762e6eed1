//! Which code has been seen to call which, where the caller does not name the callee, as with a decorator or a callback.

use rustc_hash::FxHashMap;

use super::code::Code;

const MAX_PAIRS: usize = 1 << 14;
/// A call that is too short ever to be seen in a steady stack is believed once it has been glimpsed this often, and in
/// this share of the glimpses of its caller's callees. A torn copy shows a false pair far more rarely.
const MIN_GLIMPSES: u32 = 4;
const MIN_SHARE_OF_GLIMPSES: f64 = 0.1;

/// Code is known by its serial.
#[derive(Default)]
pub struct KnownCalls {
    pairs: FxHashMap<(u64, u64), Evidence>,
    glimpses_by_caller: FxHashMap<u64, u32>,
}

#[derive(Default)]
struct Evidence {
    glimpses: u32,
    is_believed: bool,
}

impl KnownCalls {
    pub fn contains(&self, caller: &Code, callee: &Code) -> bool {
        self.pairs.get(&(caller.serial, callee.serial)).is_some_and(|evidence| evidence.is_believed)
    }

    /// Notes a call that was surely made.
    pub fn add(&mut self, caller: &Code, callee: &Code) {
        self.evidence(caller, callee).is_believed = true;
    }

    /// Notes a call that one copy shows.
    pub fn glimpse(&mut self, caller: &Code, callee: &Code) {
        let total = self.glimpses_by_caller.entry(caller.serial).or_default();
        *total = total.saturating_add(1);
        let needed = MIN_GLIMPSES.max((f64::from(*total) * MIN_SHARE_OF_GLIMPSES) as u32);
        let evidence = self.evidence(caller, callee);
        evidence.glimpses = evidence.glimpses.saturating_add(1);
        evidence.is_believed |= evidence.glimpses >= needed;
    }

    fn evidence(&mut self, caller: &Code, callee: &Code) -> &mut Evidence {
        if self.pairs.len() >= MAX_PAIRS {
            *self = Self::default();
        }
        self.pairs.entry((caller.serial, callee.serial)).or_default()
    }
}
