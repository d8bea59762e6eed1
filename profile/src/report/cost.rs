//! What each function costs.

use std::cmp::Reverse;

use serde::Serialize;

use super::tree::{Detail, Step, Tree};
use crate::{Error, Profile, View};

/// What one function costs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Cost {
    pub function: String,
    /// The cost of its own code.
    #[serde(rename = "self")]
    pub own: i64,
    /// The cost with all that it calls. A recursive function counts once.
    pub total: i64,
}

impl Profile {
    /// Lists every function, and first the one that costs most in its own code.
    pub fn costs(&self, view: &View) -> Result<Vec<Cost>, Error> {
        Ok(costs(Tree::new(self, view)?))
    }
}

pub(crate) fn costs(tree: Tree<'_>) -> Vec<Cost> {
    let mut costs = vec![Cost::default(); tree.captions.len()];
    let mut times_on_path = vec![0u32; costs.len()];
    for step in tree.steps(Detail::ALL) {
        match step {
            Step::Enter(node) => {
                let cost = &mut costs[node.caption];
                let times = &mut times_on_path[node.caption];
                cost.own = cost.own.saturating_add(node.own);
                cost.total = cost.total.saturating_add(if *times == 0 { node.total } else { 0 });
                *times += 1;
            }
            Step::Leave(node) => times_on_path[node.caption] -= 1,
        }
    }
    for (cost, caption) in costs.iter_mut().zip(tree.captions) {
        cost.function = caption;
    }
    costs.retain(|cost| cost.own != 0 || cost.total != 0);
    let size = |cost: &Cost| Reverse((cost.own.unsigned_abs(), cost.total.unsigned_abs()));
    costs.sort_unstable_by(|a, b| size(a).cmp(&size(b)).then_with(|| a.function.cmp(&b.function)));
    costs
}
