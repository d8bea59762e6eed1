//! A profile as a call tree of captions, which the formats for people are drawn from.
//!
//! Several of a profile's stacks can be one node, as when they differ only in lines. They are joined while the tree is
//! walked, so that the tree needs no table of its own, and a call that is left out costs nothing.

use crate::error::try_filled;
use crate::{Error, Profile, ValueType, View};

const NO_STACK: &str = "[no stack]";
/// In a coarse tree, this stands for the outermost calls that are too narrow, since they have no caller.
const NARROW_CALLS: &str = "[narrow calls]";
/// The empty stack is nobody's child or sibling, so its handle ends a list.
const END: u32 = 0;

/// One call, with all the calls that are shown in the same way under the same callers.
#[derive(Clone, Copy, Default)]
pub(crate) struct Node {
    /// The position in [`Tree::captions`].
    pub caption: usize,
    pub own: i64,
    pub total: i64,
    /// The same two for the base of a diff, before it is scaled.
    pub base_own: i64,
    pub base_total: i64,
}

pub(crate) enum Step {
    Enter(Node),
    Leave(Node),
}

/// Which calls are nodes. Any other counts as its caller's own.
#[derive(Clone, Copy)]
pub(crate) struct Detail {
    /// A call must be this large in the profile or, once scaled, in the base. The sign does not count.
    pub min_total: u64,
    /// The same for an outermost call.
    pub min_outermost_total: u64,
    pub max_depth: usize,
}

impl Detail {
    pub const ALL: Self = Self { min_total: 0, min_outermost_total: 0, max_depth: usize::MAX };
}

pub(crate) struct Tree<'a> {
    pub measure: &'a ValueType,
    /// The captions are sorted, and no two are equal.
    pub captions: Vec<String>,
    /// The profile, and then the base if there is one.
    sides: Vec<Side<'a>>,
    base_scale: f64,
    no_stack: u32,
    narrow_calls: u32,
}

/// One profile's stacks, linked to those that they call. Only stacks that lead to a value are linked.
struct Side<'a> {
    profile: &'a Profile,
    caption_of_frame: Vec<u32>,
    /// For the empty stack this is only its own value.
    totals: Vec<i64>,
    first_child: Vec<u32>,
    next_sibling: Vec<u32>,
}

/// A stack of one side that is waiting to be visited.
#[derive(Clone, Copy)]
struct Call {
    caption: u32,
    side: u8,
    stack: u32,
}

impl<'a> Tree<'a> {
    pub fn new(profile: &'a Profile, view: &View) -> Result<Self, Error> {
        Self::filtered(profile, view, |_| true)
    }

    /// Builds the tree of those samples whose value `keep` accepts.
    pub fn filtered(profile: &'a Profile, view: &View, keep: fn(i64) -> bool) -> Result<Self, Error> {
        Self::build(&[profile], view, keep, 1.0)
    }

    /// Builds one tree of the calls that are in either profile.
    pub fn of_both(new: &'a Profile, base: &'a Profile, base_scale: f64, view: &View) -> Result<Self, Error> {
        Self::build(&[new, base], view, |_| true, base_scale)
    }

    fn build(profiles: &[&'a Profile], view: &View, keep: fn(i64) -> bool, base_scale: f64) -> Result<Self, Error> {
        let mut captions = Captions::default();
        let [no_stack, narrow_calls] = [NO_STACK, NARROW_CALLS].map(|name| captions.intern(name.to_owned()));
        let mut sides = Vec::new();
        for &profile in profiles {
            let frames = profile.frames().map(|frame| captions.intern(view.caption(profile, frame))).collect();
            sides.push(Side::new(profile, frames, view.column(profile)?, keep)?);
        }
        let (captions, places) = captions.sorted();
        for caption in sides.iter_mut().flat_map(|side| &mut side.caption_of_frame) {
            *caption = places[*caption as usize];
        }
        let [no_stack, narrow_calls] = [no_stack, narrow_calls].map(|caption| places[caption as usize]);
        let measure = &profiles[0].sample_types()[view.column(profiles[0])?];
        Ok(Self { measure, captions, sides, base_scale, no_stack, narrow_calls })
    }

    /// The total of the profile, without the base.
    pub fn total(&self) -> i64 {
        let side = &self.sides[0];
        side.children(END).map(|stack| side.totals[stack as usize]).fold(side.totals[0], i64::saturating_add)
    }

    /// For each caption, whether it names a function of the app's own.
    pub fn own_captions(&self) -> Vec<bool> {
        let mut is_own = vec![false; self.captions.len()];
        for side in &self.sides {
            for (frame, &caption) in side.profile.frames().zip(&side.caption_of_frame) {
                is_own[caption as usize] |= side.profile.is_own(frame);
            }
        }
        is_own
    }

    /// The memory that the tree and its profiles hold.
    pub fn memory_bytes(&self) -> u64 {
        let of_side = |side: &Side<'_>| side.profile.memory_bytes() + 16 * side.totals.len() as u64;
        let captions: usize = self.captions.iter().map(|caption| caption.capacity() + 2 * size_of::<String>()).sum();
        self.sides.iter().map(of_side).sum::<u64>() + captions as u64
    }

    /// Visits every node, depth first and in the order of captions. It does not recurse, as a stack may be of any depth.
    pub fn steps(&self, detail: Detail) -> impl Iterator<Item = Step> {
        let (mut waiting, mut narrow) = self.outermost_calls(detail);
        // Each node on the path is kept with the number of calls that were waiting before its children.
        let mut path: Vec<(Node, usize)> = Vec::new();
        let mut members = Vec::new();
        std::iter::from_fn(move || {
            if let Some((node, _)) = path.pop_if(|(_, earlier)| *earlier == waiting.len()) {
                return Some(Step::Leave(node));
            }
            let Some(&Call { caption, .. }) = waiting.last() else {
                let node = narrow.take()?;
                path.push((node, 0));
                return Some(Step::Enter(node));
            };
            let first_sibling = path.last().map_or(0, |&(_, earlier)| earlier);
            let count = waiting[first_sibling..].iter().rev().take_while(|call| call.caption == caption).count();
            members.clear();
            members.extend(waiting.drain(waiting.len() - count..));
            let mut node = self.sum(&members);
            let earlier = waiting.len();
            if path.len() + 1 < detail.max_depth {
                let callers = members.iter().filter(|call| call.stack != END);
                let children = callers.flat_map(|call| self.calls_under(call.side, call.stack));
                let shown = self.queue(children, detail.min_total, &mut waiting).shown;
                node.own = node.total.saturating_sub(shown.total);
                node.base_own = node.base_total.saturating_sub(shown.base_total);
            }
            path.push((node, earlier));
            Some(Step::Enter(node))
        })
    }

    /// Returns the calls to visit first, and the node for those that are too narrow if there are any.
    fn outermost_calls(&self, detail: Detail) -> (Vec<Call>, Option<Node>) {
        let calls = (0..).zip(&self.sides).flat_map(|(side, Side { totals, .. })| {
            let empty = (totals[0] != 0).then_some(Call { caption: self.no_stack, side, stack: END });
            self.calls_under(side, END).chain(empty)
        });
        let mut waiting = Vec::new();
        let narrow = self.queue(calls, detail.min_outermost_total, &mut waiting).narrow;
        let narrow = Node { caption: self.narrow_calls as usize, ..narrow };
        (waiting, Some(narrow).filter(|node| node.total != 0 || node.base_total != 0))
    }

    fn calls_under(&self, side: u8, stack: u32) -> impl Iterator<Item = Call> {
        let links = &self.sides[usize::from(side)];
        links.children(stack).map(move |stack| {
            let (_, frame) = links.profile.stacks[stack as usize];
            Call { caption: links.caption_of_frame[frame.index()], side, stack }
        })
    }

    /// Adds the calls that are wide enough to `waiting`, so that the first caption comes last.
    fn queue(&self, calls: impl Iterator<Item = Call>, min_total: u64, waiting: &mut Vec<Call>) -> Sums {
        let first = waiting.len();
        waiting.extend(calls);
        waiting[first..].sort_unstable_by_key(|call| std::cmp::Reverse(call.caption));
        let mut sums = Sums::default();
        let (mut read, mut kept) = (first, first);
        while let Some(&Call { caption, .. }) = waiting.get(read) {
            let end = read + waiting[read..].iter().take_while(|call| call.caption == caption).count();
            let node = self.sum(&waiting[read..end]);
            let scaled_base = (node.base_total as f64 * self.base_scale).abs().round() as u64;
            if node.total.unsigned_abs().max(scaled_base) >= min_total {
                waiting.copy_within(read..end, kept);
                kept += end - read;
                sums.shown.add(node.total, node.base_total);
            } else {
                sums.narrow.add(node.total, node.base_total);
            }
            read = end;
        }
        waiting.truncate(kept);
        sums
    }

    /// The node of calls that have one caption, as if they called nothing.
    fn sum(&self, calls: &[Call]) -> Node {
        let mut node = Node { caption: calls[0].caption as usize, ..Node::default() };
        for call in calls {
            let total = self.sides[usize::from(call.side)].totals[call.stack as usize];
            if call.side == 0 { node.add(total, 0) } else { node.add(0, total) }
        }
        node
    }
}

#[derive(Default)]
struct Sums {
    shown: Node,
    narrow: Node,
}

impl Node {
    fn add(&mut self, value: i64, base_value: i64) {
        self.total = self.total.saturating_add(value);
        self.base_total = self.base_total.saturating_add(base_value);
        self.own = self.total;
        self.base_own = self.base_total;
    }
}

impl<'a> Side<'a> {
    fn new(
        profile: &'a Profile,
        caption_of_frame: Vec<u32>,
        column: usize,
        keep: fn(i64) -> bool,
    ) -> Result<Self, Error> {
        let count = profile.stacks.len();
        let mut totals = try_filled(0i64, count)?;
        let mut first_child = try_filled(END, count)?;
        let mut next_sibling = try_filled(END, count)?;
        for sample in profile.samples().filter(|sample| keep(sample.values[column])) {
            let total = &mut totals[sample.stack.index()];
            *total = total.saturating_add(sample.values[column]);
        }
        // Children come first here, so each total is whole by the time that it is added to its caller's.
        for (stack, &(callers, _)) in profile.stacks.iter().enumerate().skip(1).rev() {
            if totals[stack] == 0 && first_child[stack] == END {
                continue;
            }
            let callers = callers.index();
            next_sibling[stack] = std::mem::replace(&mut first_child[callers], stack as u32);
            if callers != 0 {
                totals[callers] = totals[callers].saturating_add(totals[stack]);
            }
        }
        Ok(Self { profile, caption_of_frame, totals, first_child, next_sibling })
    }

    fn children(&self, stack: u32) -> impl Iterator<Item = u32> {
        let listed = |stack: u32| Some(stack).filter(|&stack| stack != END);
        let first = listed(self.first_child[stack as usize]);
        std::iter::successors(first, move |&child| listed(self.next_sibling[child as usize]))
    }
}

#[derive(Default)]
struct Captions(indexmap::IndexSet<String, rustc_hash::FxBuildHasher>);

impl Captions {
    fn intern(&mut self, caption: String) -> u32 {
        self.0.insert_full(caption).0 as u32
    }

    /// Returns the captions in order, and for each number that `intern` gave, its place among them.
    fn sorted(self) -> (Vec<String>, Vec<u32>) {
        let mut numbered: Vec<(String, u32)> = self.0.into_iter().zip(0..).collect();
        numbered.sort_unstable();
        let mut places = vec![0; numbered.len()];
        for (place, (_, number)) in (0..).zip(&numbered) {
            places[*number as usize] = place;
        }
        (numbered.into_iter().map(|(caption, _)| caption).collect(), places)
    }
}
