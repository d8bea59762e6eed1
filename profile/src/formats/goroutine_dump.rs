//! Go's text dumps of goroutines, alone or in a log. `debug=2`, a panic and SIGQUIT list each goroutine:
//!
//! ```text
//! goroutine 7 [chan receive, 5 minutes]:
//! main.(*Queue).wait(0xc000012345, {0x1, 0x2})
//!     /src/queue.go:41 +0x1d
//! created by main.main in goroutine 1
//!     /src/main.go:12 +0x2a
//! ```
//!
//! `debug=1` counts those that have the same stack and labels:
//!
//! ```text
//! goroutine profile: total 5
//! 5 @ 0x43a1b6 0x6f21c4
//! # labels: {"tenant":"acme"}
//! #   0x6f21c3    main.(*Queue).wait+0x23    /src/queue.go:41
//! ```

use std::collections::{BTreeMap, HashSet};

use super::limits::Allowance;
use crate::{CUT_SHORT, Error, FrameId, Profile, Reader, StackId, ValueType};

/// The profiles that `debug=1` writes as counted stacks.
const COUNTED: [&str; 3] = ["goroutine", "goroutineleak", "threadcreate"];
/// What Go prints before the goroutines of a crash, or of a panic that a server has recovered from.
const OPENINGS: [&str; 5] = ["panic: ", "fatal error: ", "SIGQUIT: ", "SIGABRT: ", "panic serving "];

/// Finds the largest dump in a text. Adding up several would count a goroutine once for each.
pub(crate) struct Dumps {
    reader: Reader,
    current: Option<Dump>,
    largest: Option<Profile>,
    count: usize,
}

impl Dumps {
    pub fn new(reader: Reader) -> Self {
        Self { reader, current: None, largest: None, count: 0 }
    }

    /// A line that is no part of a stack is passed over, as a log may have put its own in between.
    pub fn take_line(&mut self, line: &str) -> Result<(), Error> {
        if let Some((kind, total)) = total_in(line) {
            self.end_dump()?;
            self.current = Some(Dump::new(kind, Some(total), self.reader));
        } else if let Some(header) = Header::of(line) {
            if self.current.as_ref().is_some_and(|dump| !dump.goes_on_with(&header)) {
                self.end_dump()?;
            }
            self.current.get_or_insert_with(|| Dump::new(COUNTED[0], None, self.reader)).begin_goroutine(&header)?;
        } else if let Some(dump) = &mut self.current {
            if dump.ends_before(line) {
                self.end_dump()?;
            } else if dump.stated_total.is_some() {
                dump.take_counted_line(line)?;
            } else {
                dump.take_listed_line(line)?;
            }
        }
        Ok(())
    }

    /// Returns `None` if the text had no dump.
    pub fn finish(mut self) -> Result<Option<Profile>, Error> {
        self.end_dump()?;
        if let Some(largest) = self.largest.as_mut().filter(|_| self.count > 1) {
            largest.comments.push(format!(
                "podspy: the file has {} dumps, and this is the last of the largest. To see another, cut it out.",
                self.count
            ));
        }
        Ok(self.largest)
    }

    fn end_dump(&mut self) -> Result<(), Error> {
        let Some(profile) = self.current.take().map(Dump::finish).transpose()?.flatten() else { return Ok(()) };
        self.count += 1;
        if self.largest.as_ref().is_none_or(|largest| profile.total(0) >= largest.total(0)) {
            self.largest = Some(profile);
        }
        Ok(())
    }
}

struct Dump {
    profile: Profile,
    allowance: Allowance,
    /// Only `debug=1` states a total.
    stated_total: Option<i64>,
    counted: i64,
    ids: HashSet<u64>,
    group: Option<Group>,
    has_frames: bool,
    /// How many words a log has put before each line, such as a time.
    prefix_words: usize,
    previous_line: String,
}

/// Goroutines that have one stack.
#[derive(Default)]
struct Group {
    count: i64,
    labels: BTreeMap<String, String>,
    /// The innermost comes first.
    frames: Vec<FrameId>,
}

impl Dump {
    fn new(kind: &str, stated_total: Option<i64>, reader: Reader) -> Self {
        Self {
            profile: Profile::new(vec![ValueType::new(kind, "count")]),
            allowance: reader.allowance(),
            stated_total,
            counted: 0,
            ids: HashSet::new(),
            group: None,
            has_frames: false,
            prefix_words: 0,
            previous_line: String::new(),
        }
    }

    /// A lone trace, as of `debug.Stack`, is of a running goroutine. Within a dump, a blank line would precede it.
    fn goes_on_with(&self, header: &Header<'_>) -> bool {
        let is_lone_trace = header.state == "running" && !self.previous_line.trim().is_empty();
        self.stated_total.is_none() && !self.ids.contains(&header.id) && !is_lone_trace
    }

    fn ends_before(&self, line: &str) -> bool {
        let Some(total) = self.stated_total else { return OPENINGS.iter().any(|opening| line.contains(opening)) };
        let is_another_profile = line.contains(" profile: ") || line.contains("--- ");
        is_another_profile || (self.counted >= total && count_in(line).is_some())
    }

    fn begin_goroutine(&mut self, header: &Header<'_>) -> Result<(), Error> {
        self.end_group()?;
        self.prefix_words = header.prefix_words;
        // A crash also lists the scheduler's own stack of a thread, as goroutine 0.
        if header.id != 0 {
            self.ids.insert(header.id);
            let labels = [("state".to_owned(), header.state.to_owned())].into();
            self.group = Some(Group { count: 1, labels, frames: Vec::new() });
        }
        Ok(())
    }

    fn take_listed_line(&mut self, line: &str) -> Result<(), Error> {
        let line = line.splitn(self.prefix_words + 1, ' ').nth(self.prefix_words).unwrap_or_default();
        let previous_line = std::mem::replace(&mut self.previous_line, line.to_owned());
        if line.starts_with("created by ") {
            // The stacks of a goroutine's ancestors may follow.
            self.end_group()
        } else if line.starts_with("...") && line.contains("frames elided") {
            self.add_frame("[frames elided]", "", 0)
        } else if line.contains("stack unavailable") {
            self.add_frame("[stack unavailable]", "", 0)
        } else if let Some((file, number)) = line.strip_prefix(['\t', ' ']).and_then(place_in)
            && let Some(name) = function_in(&previous_line)
        {
            self.add_frame(name, file, number)
        } else {
            Ok(())
        }
    }

    fn take_counted_line(&mut self, line: &str) -> Result<(), Error> {
        if let Some(count) = count_in(line) {
            self.end_group()?;
            self.counted += i64::from(count);
            self.group = Some(Group { count: count.into(), ..Group::default() });
        } else if let Some((_, labels)) = line.split_once("# labels: ") {
            if let Some(group) = &mut self.group {
                // Go quotes as JSON does, apart from control characters.
                group.labels = serde_json::from_str(labels).unwrap_or_default();
            }
        } else if let Some(frame) = line.split_once('#').and_then(|(_, rest)| rest.trim_start().strip_prefix("0x")) {
            let (name, (file, number)) = counted_frame_in(frame).unwrap_or(("[unknown]", ("", 0)));
            self.add_frame(name, file, number)?;
        }
        Ok(())
    }

    fn add_frame(&mut self, name: &str, file: &str, line: u32) -> Result<(), Error> {
        if let Some(group) = &mut self.group {
            self.allowance.make_room(&mut self.profile)?;
            group.frames.push(self.profile.intern_named_frame(name, file, line));
            self.has_frames = true;
        }
        Ok(())
    }

    fn end_group(&mut self) -> Result<(), Error> {
        let Self { profile, allowance, group, .. } = self;
        let Some(group) = group.take() else { return Ok(()) };
        let mut stack = StackId::default();
        for &frame in group.frames.iter().rev() {
            allowance.make_room(profile)?;
            stack = profile.intern_call(stack, frame);
        }
        let mut labels = Vec::new();
        for (key, value) in &group.labels {
            allowance.make_room(profile)?;
            labels.push(profile.text_label(key, value));
        }
        allowance.make_room(profile)?;
        let labels = profile.intern_labels(labels);
        profile.add(stack, labels, &[group.count]);
        Ok(())
    }

    /// Returns `None` if it has no stack, and so only looked like a dump.
    fn finish(mut self) -> Result<Option<Profile>, Error> {
        self.end_group()?;
        let found = self.profile.total(0);
        if let Some(total) = self.stated_total.filter(|&total| found < total) {
            self.profile.comments.push(format!("podspy: {CUT_SHORT}. It has {found} of its {total} stacks."));
        }
        Ok((self.has_frames || self.stated_total == Some(0)).then_some(self.profile))
    }
}

/// A goroutine's first line.
struct Header<'a> {
    prefix_words: usize,
    id: u64,
    /// It is without how long the goroutine has waited.
    state: &'a str,
}

impl<'a> Header<'a> {
    fn of(line: &'a str) -> Option<Self> {
        let (prefix, rest) = line.trim_end().strip_suffix(':')?.split_once("goroutine ")?;
        let (id, status) = rest.split_once(" [")?;
        let state = status.split([',', ']']).next()?.split(" labels:").next()?;
        Some(Self { prefix_words: prefix.matches(' ').count(), id: id.split(' ').next()?.parse().ok()?, state })
    }
}

fn total_in(line: &str) -> Option<(&str, i64)> {
    let (lead, total) = line.split_once(" profile: total ")?;
    let kind = lead.rsplit(' ').next().filter(|kind| COUNTED.contains(kind))?;
    Some((kind, total.trim().parse().ok()?))
}

/// Takes a line such as `5 @ 0x43a1b6`. A stack with no frames has no addresses.
fn count_in(line: &str) -> Option<u32> {
    let (lead, addresses) = line.trim_end().split_once(" @")?;
    let is_stack = addresses.is_empty() || addresses.starts_with(" 0x");
    lead.rsplit(' ').next().filter(|_| is_stack)?.parse().ok()
}

fn function_in(line: &str) -> Option<&str> {
    line.trim_end().strip_suffix(')')?.rsplit_once('(').map(|(name, _)| name)
}

fn place_in(text: &str) -> Option<(&str, u32)> {
    let (file, rest) = text.trim().rsplit_once(':')?;
    Some((file, rest.split(' ').next()?.parse().ok()?))
}

/// Takes an address, a function with an offset, and a place.
fn counted_frame_in(text: &str) -> Option<(&str, (&str, u32))> {
    let (_address, call) = text.split_once(char::is_whitespace)?;
    let (name, rest) = call.trim_start().split_once("+0x")?;
    Some((name, place_in(rest.split_once(char::is_whitespace)?.1)?))
}
