//! What each function costs.

use std::cmp::Reverse;
use std::str::FromStr;

use podspy_api::Problem;
use podspy_api::text::choose;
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

impl FromStr for Order {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        choose(
            "order",
            text,
            &[Self::BySelf, Self::ByTotal],
            |order| if order == Self::BySelf { "self" } else { "total" },
        )
    }
}

impl Order {
    /// Of two functions with one total, the callee has more of its own, and so comes first.
    fn rank(self, cost: &Cost) -> (Reverse<(u64, u64)>, &str) {
        let (own, total) = (cost.own.unsigned_abs(), cost.total.unsigned_abs());
        (Reverse(if self == Self::BySelf { (own, total) } else { (total, own) }), &cost.function)
    }
}

impl Profile {
    /// Lists the functions that the view's table has. By default that is all, and first the costliest in its own code.
    pub fn costs(&self, view: &View) -> Result<Vec<Cost>, Error> {
        let costs = costs(Tree::new(self, view)?, view.table.own_code, view.table.order.unwrap_or_default());
        Ok(costs.into_iter().map(|(cost, _)| cost).collect())
    }

    /// Lists the app's own functions. What a library spends counts as the own cost of the function that called it.
    ///
    /// Stacks with none of the app's code are in no row. [`Self::remove_idle`] leaves out idle threads beforehand.
    pub fn own_costs(&self, view: &View, order: Order) -> Result<Vec<Cost>, Error> {
        Ok(costs(Tree::new(self, view)?, true, order).into_iter().map(|(cost, _)| cost).collect())
    }
}

/// Gives each cost with whether it is of the app's own code. An unlisted function's goes to its nearest listed caller.
pub(crate) fn costs(tree: Tree<'_>, only_own_code: bool, order: Order) -> Vec<(Cost, bool)> {
    let is_own = tree.own_captions();
    let is_listed = |caption: usize| !only_own_code || is_own[caption];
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
    let mut costs: Vec<_> =
        costs.into_iter().zip(is_own).filter(|(cost, _)| cost.own != 0 || cost.total != 0).collect();
    costs.sort_unstable_by(|(a, _), (b, _)| order.rank(a).cmp(&order.rank(b)));
    costs
}
