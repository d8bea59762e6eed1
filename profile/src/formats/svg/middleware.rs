//! Folds the long runs of library frames that only lead to the app's own code.
//!
//! The libraries that the app calls stay whole, since they are where its time goes. So does a framework that takes
//! most of the time by itself.

use crate::report::tree::{Detail, Step, Tree};

/// The frame that stands for the middle of a run.
pub const FOLDED: &str = "[library calls]";
/// A run of this many frames is still short enough to read.
const MAX_RUN: usize = 5;
/// A library's call is middleware if at least one part in so many of its total is in the app's code under it.
const OWN_PART: i64 = 10;

/// Follows a walk of the tree, and knows the stack that it has come to.
pub struct Middleware {
    /// For each node that is still to be entered, whether it is middleware.
    verdicts: std::vec::IntoIter<bool>,
    /// Each frame's caption, and whether it is middleware.
    stack: Vec<(usize, bool)>,
    has_folded: bool,
}

impl Middleware {
    /// `is_own` says for each caption whether it is the app's own code.
    pub fn of(tree: &Tree<'_>, detail: Detail, is_own: &[bool]) -> Self {
        let mut verdicts = Vec::new();
        // For each node on the path, its place among the verdicts and how much of it is in the app's code so far.
        let mut path: Vec<(usize, i64)> = Vec::new();
        for step in tree.steps(detail) {
            match step {
                Step::Enter(_) => {
                    path.push((verdicts.len(), 0));
                    verdicts.push(false);
                }
                Step::Leave(node) => {
                    let (place, under) = path.pop().unwrap_or_default();
                    verdicts[place] = !is_own[node.caption] && under > 0 && under >= node.total / OWN_PART;
                    if let Some((_, of_caller)) = path.last_mut() {
                        *of_caller = of_caller.saturating_add(if is_own[node.caption] { node.total } else { under });
                    }
                }
            }
        }
        Self { verdicts: verdicts.into_iter(), stack: Vec::new(), has_folded: false }
    }

    pub fn enter(&mut self, caption: usize) {
        self.stack.push((caption, self.verdicts.next().unwrap_or_default()));
    }

    pub fn leave(&mut self) {
        self.stack.pop();
    }

    /// The captions of the stack, callers first. A long run keeps its two ends, with `None` for what is between.
    pub fn folded_stack(&mut self) -> Vec<Option<usize>> {
        let mut captions = Vec::new();
        for run in self.stack.chunk_by(|(_, outer), (_, inner)| *outer && *inner) {
            if let [(first, _), .., (last, _)] = run
                && run.len() > MAX_RUN
            {
                captions.extend([Some(*first), None, Some(*last)]);
                self.has_folded = true;
            } else {
                captions.extend(run.iter().map(|&(caption, _)| Some(caption)));
            }
        }
        captions
    }

    /// What the picture must say, if a stack was folded.
    pub fn note(&self) -> Option<String> {
        let note = format!("{FOLDED} stands for a run of middleware. The formats html and folded have every frame.");
        self.has_folded.then_some(note)
    }
}
