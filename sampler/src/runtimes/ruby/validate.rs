//! Decides how much of a copied stack is valid.
//!
//! The thread calls and returns many times while it is copied, so the innermost frames may be left over from earlier
//! calls. A frame is valid if its caller is stopped at a call of that very method or block, or else if it stays in
//! place for a few microseconds. The stack ends before the first that does neither, so its time goes to its caller.

use super::snapshot::RawFrame;

/// Why a frame may be left over from an earlier call.
#[derive(Clone, Copy)]
pub enum Anomaly {
    /// The frame's parts disagree with each other.
    Inconsistent,
    /// Nothing shows that the frame's caller called it.
    Unproven(RawFrame),
    /// The frame is of a C method, and its caller is stopped at a call of another.
    Contradicted,
}

/// How many of `depth` frames to keep. `anomalies` has the index of each suspect frame, outermost first.
///
/// `recheck` reads the frames from an index on again, and gives the index of the first that moved. It and
/// `has_returned` cost system calls, so they are called as seldom as possible.
pub fn valid_depth(
    mut depth: usize,
    anomalies: &[(usize, Anomaly)],
    mut recheck: impl FnMut(usize) -> usize,
    mut has_returned: impl FnMut(RawFrame) -> bool,
) -> usize {
    let Some(&(first_suspect, _)) = anomalies.first() else { return depth };
    let first_moved = recheck(first_suspect);
    for &(index, anomaly) in anomalies {
        // A contradicted frame is seldom real, so it must stay in place for a second check. If it is the innermost,
        // it is dropped below in any case.
        let needs_second_check = matches!(anomaly, Anomaly::Contradicted) && index + 1 < depth;
        if index >= first_moved || (needs_second_check && recheck(index) <= index) {
            depth = index;
            break;
        }
    }
    // Ruby raises the top of the stack before it fills in the new frame. A thread that was preempted in between keeps
    // still, with the frames of earlier calls on top.
    for &(index, anomaly) in anomalies.iter().rev() {
        if index + 1 != depth {
            continue;
        }
        let is_left_over = match anomaly {
            Anomaly::Inconsistent => false,
            Anomaly::Unproven(frame) => has_returned(frame),
            Anomaly::Contradicted => true,
        };
        if is_left_over {
            depth -= 1;
        }
    }
    depth
}

#[cfg(test)]
mod tests {
    use super::Anomaly::{Contradicted, Inconsistent, Unproven};
    use super::*;

    const DEPTH: usize = 6;
    const EXECUTING: Anomaly = Unproven(RawFrame { pc: 1, code: 1, receiver: 0, environment: 0 });
    const RETURNED: Anomaly = Unproven(RawFrame { pc: 2, code: 1, receiver: 0, environment: 0 });

    /// `checks` has the first frame that moved at each check. All must be asked for, and no more.
    fn kept(anomalies: &[(usize, Anomaly)], checks: &[usize]) -> usize {
        let mut checks = checks.iter().copied();
        let depth = valid_depth(DEPTH, anomalies, |_| checks.next().unwrap(), |frame| frame.pc == 2);
        assert_eq!(checks.next(), None);
        depth
    }

    #[test]
    fn a_proven_stack_is_not_read_again() {
        assert_eq!(kept(&[], &[]), DEPTH);
    }

    #[test]
    fn a_stack_ends_before_the_first_suspect_frame_that_moved() {
        let anomalies = [(2, EXECUTING), (4, Inconsistent)];
        assert_eq!([2, 3, 4, 5].map(|moved| kept(&anomalies, &[moved])), [2, 4, 4, DEPTH]);
    }

    #[test]
    fn a_c_method_under_the_wrong_call_must_stay_for_two_checks() {
        assert_eq!(kept(&[(3, Contradicted)], &[DEPTH, 3]), 3);
        assert_eq!(kept(&[(3, Contradicted)], &[DEPTH, DEPTH]), DEPTH);
    }

    #[test]
    fn frames_of_earlier_calls_on_top_of_a_still_thread_are_dropped() {
        assert_eq!(kept(&[(3, EXECUTING), (4, RETURNED), (5, Contradicted)], &[DEPTH]), 4);
        assert_eq!(kept(&[(3, RETURNED)], &[DEPTH]), DEPTH);
    }

    #[test]
    fn a_frame_that_a_cut_leaves_on_top_is_judged_as_the_innermost() {
        assert_eq!(kept(&[(3, Contradicted), (4, EXECUTING)], &[4, DEPTH]), 3);
    }
}
