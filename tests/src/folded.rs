//! Folded stacks, for assertions on frames.

/// The frames that stand for time or memory whose stack was not read.
const UNSAMPLED_FRAMES: [&str; 5] =
    ["[between samples]", "[no Ruby code]", "[no Python code]", "[no PHP code]", "[no stack]"];

/// Lines of `root;..;leaf weight`. Frames are matched by a part of their name.
pub struct Folded {
    stacks: Vec<(String, u64)>,
}

impl Folded {
    #[track_caller]
    pub fn parse(text: &str) -> Self {
        let stack = |line: &str| {
            let (frames, weight) = line.rsplit_once(' ')?;
            Some((frames.to_owned(), weight.parse().ok()?))
        };
        Self { stacks: text.lines().map(|line| stack(line).unwrap_or_else(|| panic!("not folded: {line}"))).collect() }
    }

    pub fn total(&self) -> u64 {
        self.stacks.iter().map(|(_, weight)| weight).sum()
    }

    /// The share of the weight, from 0 to 1, in stacks that hold these frames in this order, callers first.
    pub fn share(&self, frames: &[&str]) -> f64 {
        let holds_frames = |stack: &str| {
            let mut rest = stack.split(';');
            frames.iter().all(|wanted| rest.any(|frame| frame.contains(wanted)))
        };
        let weight: u64 = self.stacks.iter().filter(|(stack, _)| holds_frames(stack)).map(|(_, weight)| weight).sum();
        weight as f64 / self.total().max(1) as f64
    }

    /// Asserts that `share` is above `floor`, and shows the heaviest stacks if not.
    #[track_caller]
    pub fn assert_share_above(&self, floor: f64, frames: &[&str]) {
        let share = self.share(frames);
        assert!(share > floor, "{frames:?} has {share:.2} of {}, not over {floor}:\n{}", self.total(), self.heaviest());
    }

    /// Asserts that `share` is within `tolerance` of the true share.
    #[track_caller]
    pub fn assert_share_near(&self, truth: f64, tolerance: f64, frames: &[&str]) {
        let share = self.share(frames);
        assert!(
            (share - truth).abs() <= tolerance,
            "{frames:?} has {share:.2}, not within {tolerance} of {truth:.2}:\n{}",
            self.heaviest()
        );
    }

    /// Asserts that the share of the weight whose stack was not read is below `ceiling`.
    #[track_caller]
    pub fn assert_unsampled_below(&self, ceiling: f64) {
        let share: f64 = UNSAMPLED_FRAMES.iter().map(|frame| self.share(&[frame])).sum();
        assert!(share < ceiling, "{share:.2} went unsampled, not under {ceiling}:\n{}", self.heaviest());
    }

    fn heaviest(&self) -> String {
        let mut stacks: Vec<_> = self.stacks.iter().collect();
        stacks.sort_by_key(|(_, weight)| std::cmp::Reverse(weight));
        let leaf_first = |stack: &str| stack.rsplit(';').take(8).collect::<Vec<_>>().join(" < ");
        stacks.iter().take(10).map(|(stack, weight)| format!("{weight} {}\n", leaf_first(stack))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_counts_stacks_that_hold_the_frames_in_order() {
        let folded = Folded::parse("main;Shop#checkout - shop.rb:3;sum 3\nmain;health 1\n");
        assert_eq!(folded.share(&["main", "checkout"]), 0.75);
        assert_eq!(folded.share(&["checkout", "main"]), 0.0);
        assert_eq!(Folded::parse("").share(&["main"]), 0.0);
    }

    #[test]
    #[should_panic(expected = "0.50 went unsampled")]
    fn every_frame_without_a_stack_counts_as_unsampled() {
        Folded::parse("main;work 2\n[between samples] 1\n[no Python code] 1\n").assert_unsampled_below(0.3);
    }
}
