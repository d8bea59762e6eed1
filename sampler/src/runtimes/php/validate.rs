//! Decides how much of a copied chain is valid.
//!
//! PHP calls and returns many times while it is copied, so the innermost frames may be left over from earlier calls. A
//! frame is valid if its caller is stopped at a call, and it lies just where that call puts it. Any other must be in a
//! second copy too. The stack ends before the first that is neither, so its time goes to its caller.

use super::cache::Resolved;
use super::layout::{frame, op};
use super::snapshot::RawFrame;

/// What it takes to believe a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Nothing,
    /// Another copy must have it.
    SecondCopy,
    /// Its function may have been freed and replaced since, so a later copy must have both it and that function.
    LaterCopy,
}

/// What each resolved frame needs, from the outermost on.
pub fn needs<'a>(frames: &'a [RawFrame], resolved: &'a [Resolved]) -> impl Iterator<Item = Need> + 'a {
    frames.iter().zip(resolved).enumerate().map(|(index, (callee, own))| {
        let is_code = callee.has(frame::IS_CODE);
        let Some(caller) = index.checked_sub(1) else { return if is_code { Need::Nothing } else { Need::SecondCopy } };
        // The next closure often gets the address of the last, but has its instructions elsewhere.
        if is_code || (callee.has(frame::IS_CLOSURE) && own.op.is_none()) {
            Need::LaterCopy
        } else if has_called(&frames[caller], &resolved[caller], callee) {
            Need::Nothing
        } else {
            Need::SecondCopy
        }
    })
}

fn has_called(caller: &RawFrame, resolved: &Resolved, callee: &RawFrame) -> bool {
    let Some(op) = resolved.op else { return false };
    if callee.has(frame::IS_GENERATOR) {
        return op::ITERATIONS.contains(&op.code);
    }
    let end = caller.address + resolved.function.header.frame_bytes(caller.argument_count);
    // A generator's frame is on the heap, so nothing follows it.
    op::CALLS.contains(&op.code) && (callee.address == end || caller.has(frame::IS_GENERATOR))
}

/// How many frames to keep, if the first `steady` are in a second copy.
///
/// `is_in_later_copy` tells whether the frame at an index is still there. It costs system calls.
pub fn valid_depth(
    needs: impl Iterator<Item = Need>,
    steady: usize,
    mut is_in_later_copy: impl FnMut(usize) -> bool,
) -> usize {
    let is_valid = |&(index, need): &(usize, Need)| match need {
        Need::Nothing => true,
        Need::SecondCopy => index < steady || is_in_later_copy(index),
        Need::LaterCopy => is_in_later_copy(index),
    };
    needs.enumerate().take_while(is_valid).count()
}

#[cfg(test)]
mod tests {
    use super::Need::{LaterCopy, Nothing, SecondCopy};
    use super::*;

    #[test]
    fn a_stack_ends_before_the_first_frame_that_lacks_its_copy() {
        let needs = [Nothing, SecondCopy, Nothing, LaterCopy, Nothing];
        let kept = |steady, later| valid_depth(needs.into_iter(), steady, |index| index < later);
        assert_eq!([kept(1, 1), kept(2, 0), kept(5, 3), kept(0, 2), kept(0, 4)], [1, 3, 3, 3, 5]);
    }

    #[test]
    fn frames_that_are_proven_or_steady_cost_no_further_copy() {
        let needs = [Nothing, SecondCopy, Nothing].into_iter();
        assert_eq!(valid_depth(needs, 2, |_| panic!("a later copy was taken")), 3);
    }
}
