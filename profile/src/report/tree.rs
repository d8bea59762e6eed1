//! A profile as a call tree of captions, which the formats for people are drawn from.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use crate::{Error, Profile, ValueType, View};

pub(crate) const ROOT: usize = 0;

#[derive(Clone, Default)]
pub(crate) struct Node {
    pub caption: usize,
    pub own: i64,
    pub total: i64,
    /// The children are in the order of their captions.
    pub children: Vec<u32>,
}

pub(crate) struct Tree<'a> {
    pub measure: &'a ValueType,
    pub captions: IndexSet<String, FxBuildHasher>,
    pub nodes: Vec<Node>,
}

pub(crate) enum Step<'a> {
    Enter(&'a Node),
    Leave(&'a Node),
}

impl<'a> Tree<'a> {
    pub fn new(profile: &'a Profile, view: &View) -> Result<Self, Error> {
        Self::filtered(profile, view, |_| true)
    }

    /// Builds the tree of those samples whose value `keep` accepts.
    pub fn filtered(profile: &'a Profile, view: &View, keep: fn(i64) -> bool) -> Result<Self, Error> {
        let column = view.column(profile)?;
        let mut captions = IndexSet::default();
        let mut intern = |caption| captions.insert_full(caption).0 as u32;
        let frames: Vec<_> = profile.frames().map(|frame| intern(view.caption(profile, frame))).collect();
        let no_stack = intern("[no stack]".to_owned());

        // This holds (parent, caption) for each node. A parent comes before its children.
        let mut calls = IndexSet::<(u32, u32), FxBuildHasher>::from_iter([(u32::MAX, 0)]);
        let mut node_of_stack = vec![ROOT as u32];
        for &(callers, frame) in profile.stacks.iter().skip(1) {
            node_of_stack.push(calls.insert_full((node_of_stack[callers.index()], frames[frame.index()])).0 as u32);
        }
        node_of_stack[ROOT] = calls.insert_full((ROOT as u32, no_stack)).0 as u32;

        let mut nodes = vec![Node::default(); calls.len()];
        for sample in profile.samples().filter(|sample| keep(sample.values[column])) {
            let node = &mut nodes[node_of_stack[sample.stack.index()] as usize];
            node.own = node.own.saturating_add(sample.values[column]);
        }
        // Children come first here, so each node is whole by the time that it is added to its parent.
        for (index, &(parent, caption)) in calls.iter().enumerate().skip(1).rev() {
            let mut children = std::mem::take(&mut nodes[index].children);
            children.sort_unstable_by_key(|&child| &captions[nodes[child as usize].caption]);
            let own = nodes[index].own;
            let total = nodes[index].total.saturating_add(own);
            if own != 0 || !children.is_empty() {
                let parent = &mut nodes[parent as usize];
                parent.total = parent.total.saturating_add(total);
                // Most nodes have one child, and a first push would make room for four.
                if parent.children.is_empty() {
                    parent.children.reserve_exact(1);
                }
                parent.children.push(index as u32);
            }
            nodes[index] = Node { caption: caption as usize, own, total, children };
        }
        let mut tops = std::mem::take(&mut nodes[ROOT].children);
        tops.sort_unstable_by_key(|&child| &captions[nodes[child as usize].caption]);
        nodes[ROOT].children = tops;
        Ok(Self { measure: &profile.sample_types()[column], captions, nodes })
    }

    pub fn total(&self) -> i64 {
        self.nodes[ROOT].total
    }

    /// Counts each call of less than `min_total` as its caller's own.
    pub fn prune(&mut self, min_total: i64) {
        for index in 1..self.nodes.len() {
            let mut children = std::mem::take(&mut self.nodes[index].children);
            let narrow = children.extract_if(.., |child| self.nodes[*child as usize].total < min_total);
            let absorbed = narrow.map(|child| self.nodes[child as usize].total).fold(0, i64::saturating_add);
            self.nodes[index].own = self.nodes[index].own.saturating_add(absorbed);
            self.nodes[index].children = children;
        }
    }

    /// Visits every node but the root, depth first. It does not recurse, as a stack may be of any depth.
    pub fn steps(&self) -> impl Iterator<Item = Step<'_>> {
        let mut path = vec![(&self.nodes[ROOT], 0)];
        std::iter::from_fn(move || {
            let (node, next) = path.last_mut()?;
            if let Some(&child) = node.children.get(*next) {
                *next += 1;
                path.push((&self.nodes[child as usize], 0));
                return Some(Step::Enter(&self.nodes[child as usize]));
            }
            let (node, _) = path.pop()?;
            if path.is_empty() { None } else { Some(Step::Leave(node)) }
        })
    }
}
