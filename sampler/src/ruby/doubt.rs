//! Decides how much of a copied stack to believe.
//!
//! The thread calls and returns many times while it is copied, so the innermost frames may be left over from earlier
//! calls. A frame is believed if its caller is stopped at a call of that very method or block, or else if it stays
//! in place for a few microseconds. The stack ends before the first that does neither, so its time goes to its caller.

use super::snapshot::RawFrame;

#[derive(Clone, Copy)]
pub enum Doubt {
    /// Its parts disagree with each other.
    Unsound,
    /// Nothing shows that its caller called it.
    Unproven(RawFrame),
    /// It is a C method, and its caller is stopped at a call of another.
    Contradicted,
}

/// How many of `depth` frames to keep. `doubts` has the index of each doubtful one, outermost first.
///
/// `watch` looks again at the frames from an index on, and gives the index of the first that moved. It and
/// `has_returned` cost system calls, so they are asked as seldom as will do.
pub fn believed_depth(
    mut depth: usize,
    doubts: &[(usize, Doubt)],
    mut watch: impl FnMut(usize) -> usize,
    mut has_returned: impl FnMut(RawFrame) -> bool,
) -> usize {
    let mut moved = None;
    for &(index, doubt) in doubts {
        let has_moved = index >= *moved.get_or_insert_with(|| watch(index));
        // Such a frame is seldom real, so it must stay in place twice over. As the innermost it goes anyway.
        let is_unlikely = matches!(doubt, Doubt::Contradicted) && index + 1 < depth;
        if has_moved || is_unlikely && watch(index) <= index {
            depth = index;
            break;
        }
    }
    // Ruby raises the top of the stack before it fills in the new frame. A thread that was preempted in between keeps
    // still, with the frames of earlier calls on top.
    for &(index, doubt) in doubts.iter().rev() {
        let is_left_over = index + 1 == depth
            && match doubt {
                Doubt::Unsound => false,
                Doubt::Unproven(frame) => has_returned(frame),
                Doubt::Contradicted => true,
            };
        depth -= usize::from(is_left_over);
    }
    depth
}

#[cfg(test)]
mod tests {
    use super::Doubt::{Contradicted, Unproven, Unsound};
    use super::*;

    const DEPTH: usize = 6;
    const UNDER_WAY: Doubt = Unproven(RawFrame { pc: 1, code: 1, receiver: 0, environment: 0 });
    const RETURNED: Doubt = Unproven(RawFrame { pc: 2, code: 1, receiver: 0, environment: 0 });

    /// `looks` has the first frame that moved at each look. All must be asked for, and no more.
    fn kept(doubts: &[(usize, Doubt)], looks: &[usize]) -> usize {
        let mut looks = looks.iter().copied();
        let depth = believed_depth(DEPTH, doubts, |_| looks.next().unwrap(), |frame| frame.pc == 2);
        assert_eq!(looks.next(), None);
        depth
    }

    #[test]
    fn a_proven_stack_is_not_looked_at_again() {
        assert_eq!(kept(&[], &[]), DEPTH);
    }

    #[test]
    fn a_stack_ends_before_the_first_doubtful_frame_that_moved() {
        let doubts = [(2, UNDER_WAY), (4, Unsound)];
        assert_eq!([2, 3, 4, 5].map(|moved| kept(&doubts, &[moved])), [2, 4, 4, DEPTH]);
    }

    #[test]
    fn a_c_method_under_the_wrong_call_must_stay_for_two_looks() {
        assert_eq!(kept(&[(3, Contradicted)], &[DEPTH, 3]), 3);
        assert_eq!(kept(&[(3, Contradicted)], &[DEPTH, DEPTH]), DEPTH);
    }

    #[test]
    fn frames_of_earlier_calls_on_top_of_a_still_thread_are_dropped() {
        assert_eq!(kept(&[(3, UNDER_WAY), (4, RETURNED), (5, Contradicted)], &[DEPTH]), 4);
        assert_eq!(kept(&[(3, RETURNED)], &[DEPTH]), DEPTH);
    }

    #[test]
    fn a_frame_that_a_cut_leaves_on_top_is_judged_as_the_innermost() {
        assert_eq!(kept(&[(3, Contradicted), (4, UNDER_WAY)], &[4, DEPTH]), 3);
    }
}
