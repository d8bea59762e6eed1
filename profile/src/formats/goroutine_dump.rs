//! Go's text dump of goroutines, as `debug=2`, a panic or SIGQUIT gives it.
//!
//! ```text
//! goroutine 7 [chan receive, 5 minutes]:
//! main.(*Queue).wait(0xc000012345, {0x1, 0x2})
//!     /src/queue.go:41 +0x1d
//! created by main.main in goroutine 1
//!     /src/main.go:12 +0x2a
//! ```

use std::io::BufRead;

use super::limits::Allowance;
use super::lines::each_line;
use crate::{Error, FrameId, Profile, StackId, ValueType};

pub(crate) fn is_dump(start: &[u8]) -> bool {
    String::from_utf8_lossy(start).lines().any(|line| state_in(line).is_some())
}

/// Lines that are not part of a stack are passed over, as a log may have put its own around the dump.
pub(crate) fn read(content: impl BufRead, mut allowance: Allowance) -> Result<Profile, Error> {
    let mut profile = Profile::new(vec![ValueType::new("goroutine", "count")]);
    let mut goroutine: Option<Goroutine> = None;
    let mut previous_line = String::new();
    each_line(content, |_, line| {
        allowance.make_room(&mut profile)?;
        if let Some(state) = state_in(line) {
            if let Some(whole) = goroutine.replace(Goroutine { state: state.to_owned(), frames: Vec::new() }) {
                whole.add_to(&mut profile, &mut allowance)?;
            }
        } else if let Some(goroutine) = &mut goroutine
            && let Some((file, number)) = place_in(line)
            && let Some(name) = function_in(&previous_line)
        {
            goroutine.frames.push(profile.intern_named_frame(name, file, number));
        }
        line.clone_into(&mut previous_line);
        Ok(())
    })?;
    if let Some(last) = goroutine {
        last.add_to(&mut profile, &mut allowance)?;
    }
    Ok(profile)
}

struct Goroutine {
    state: String,
    /// The innermost comes first.
    frames: Vec<FrameId>,
}

impl Goroutine {
    fn add_to(self, profile: &mut Profile, allowance: &mut Allowance) -> Result<(), Error> {
        let mut stack = StackId::default();
        for &frame in self.frames.iter().rev() {
            allowance.make_room(profile)?;
            stack = profile.intern_call(stack, frame);
        }
        allowance.make_room(profile)?;
        let labels = vec![profile.text_label("state", &self.state)];
        let labels = profile.intern_labels(labels);
        profile.add(stack, labels, &[1]);
        Ok(())
    }
}

/// The state in a goroutine's first line, without how long it has waited.
fn state_in(line: &str) -> Option<&str> {
    let (id, state) = line.trim_end().strip_prefix("goroutine ")?.strip_suffix("]:")?.split_once(" [")?;
    state.split(',').next().filter(|_| id.starts_with(|c: char| c.is_ascii_digit()))
}

/// The function in a call's first line. The line that says who created a goroutine is no call.
fn function_in(line: &str) -> Option<&str> {
    line.trim_end()
        .strip_suffix(')')?
        .rsplit_once('(')
        .map(|(name, _)| name)
        .filter(|name| !name.starts_with("created by "))
}

fn place_in(line: &str) -> Option<(&str, u32)> {
    let (file, rest) = line.strip_prefix(['\t', ' '])?.trim_start().rsplit_once(':')?;
    Some((file, rest.split(' ').next()?.parse().ok()?))
}
