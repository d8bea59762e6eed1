//! What each function costs.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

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

/// Which cost ranks a list of functions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    #[default]
    BySelf,
    ByTotal,
}

impl Order {
    /// Puts the costliest first. Of two with one total, the callee has more of its own, and so comes first.
    pub fn sort(self, costs: &mut [Cost]) {
        let size = |cost: &Cost| match (self, cost.own.unsigned_abs(), cost.total.unsigned_abs()) {
            (Self::BySelf, own, total) => Reverse((own, total)),
            (Self::ByTotal, own, total) => Reverse((total, own)),
        };
        costs.sort_unstable_by(|a, b| size(a).cmp(&size(b)).then_with(|| a.function.cmp(&b.function)));
    }
}

impl Profile {
    /// Lists every function, and first the one that costs most in its own code.
    pub fn costs(&self, view: &View) -> Result<Vec<Cost>, Error> {
        Ok(costs(Tree::new(self, view)?, |_| true, Order::BySelf))
    }

    /// Lists the app's own functions. What a library spends counts as the own cost of the function that called it.
    ///
    /// Stacks with none of the app's code are in no row. [`Self::remove_idle`] leaves out idle threads beforehand.
    pub fn own_costs(&self, view: &View, order: Order) -> Result<Vec<Cost>, Error> {
        let tree = Tree::new(self, view)?;
        let is_own = tree.own_captions();
        Ok(costs(tree, |caption| is_own[caption], order))
    }
}

/// The cost of a caption that is not listed goes to its nearest caller that is.
pub(crate) fn costs(tree: Tree<'_>, is_listed: impl Fn(usize) -> bool, order: Order) -> Vec<Cost> {
    let mut costs = vec![Cost::default(); tree.captions.len()];
    let mut times_on_path = vec![0u32; costs.len()];
    let mut listed_path = Vec::new();
    for step in tree.steps(Detail::ALL) {
        match step {
            Step::Enter(node) => {
                if is_listed(node.caption) {
                    let cost = &mut costs[node.caption];
                    let times = &mut times_on_path[node.caption];
                    cost.total = cost.total.saturating_add(if *times == 0 { node.total } else { 0 });
                    *times += 1;
                    listed_path.push(node.caption);
                }
                if let Some(&innermost) = listed_path.last() {
                    costs[innermost].own = costs[innermost].own.saturating_add(node.own);
                }
            }
            Step::Leave(node) if is_listed(node.caption) => {
                times_on_path[node.caption] -= 1;
                listed_path.pop();
            }
            Step::Leave(_) => {}
        }
    }
    for (cost, caption) in costs.iter_mut().zip(tree.captions) {
        cost.function = caption;
    }
    costs.retain(|cost| cost.own != 0 || cost.total != 0);
    order.sort(&mut costs);
    costs
}
