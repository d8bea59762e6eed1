//! Names a JVM's frames, and puts them into a profile within a limit on its size.

use podspy_api::text::one_line;
use podspy_api::{Code, Problem};
use podspy_profile::{LabelsId, OVERFLOW, Profile, Quota, StackId};

/// This stands for the outer frames that the JVM has left out.
const TRUNCATED: &str = "[truncated]";
const MAX_PROFILE_BYTES: u64 = 24 << 20;
const MAX_LABEL_CHARACTERS: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    pub name: String,
    pub file: String,
}

impl Function {
    /// `source` is the bare name of the source file. JFR does not record it, and then the file is the class's.
    pub fn method(class: &str, method: &str, source: Option<&str>) -> Self {
        let class = class_name(class);
        let path = class.replace('.', "/");
        let file = match (source, path.rsplit_once('/')) {
            (Some(source), Some((package, _))) => format!("{package}/{source}"),
            (Some(source), None) => source.to_owned(),
            (None, _) => format!("{path}.class"),
        };
        Self { name: format!("{class}.{method}"), file }
    }

    /// A frame that stands for no code.
    pub fn marker(name: &str) -> Self {
        Self { name: name.to_owned(), file: String::new() }
    }
}

/// A class as Java's source names it. A generated one loses its number, which differs from one process to the next.
pub fn class_name(name: &str) -> String {
    let element = name.trim_start_matches('[');
    let dimensions = name.len() - element.len();
    let element = match element {
        _ if dimensions == 0 => element,
        "B" => "byte",
        "C" => "char",
        "D" => "double",
        "F" => "float",
        "I" => "int",
        "J" => "long",
        "S" => "short",
        "Z" => "boolean",
        _ => element.strip_prefix('L').unwrap_or(element).trim_end_matches(';'),
    };
    let lambda_end = element.find("$$Lambda").map(|start| start + "$$Lambda".len());
    // No part of a name begins with a digit, so one that does is an address.
    let address = element.as_bytes().windows(2).position(|pair| b"/.+".contains(&pair[0]) && pair[1].is_ascii_digit());
    element[..lambda_end.or(address).unwrap_or(element.len())].replace('/', ".") + &"[]".repeat(dimensions)
}

/// Only the holder can release one of these. Any other object that a thread parks on is how it idles.
pub fn is_lock(class: &str) -> bool {
    let class = class.strip_prefix("java.util.concurrent.locks.").unwrap_or_default();
    ["ReentrantLock$", "ReentrantReadWriteLock$", "StampedLock"].iter().any(|lock| class.starts_with(lock))
}

pub struct Builder {
    pub profile: Profile,
    quota: Quota,
    has_truncated_stack: bool,
}

impl Builder {
    pub fn new(profile: Profile) -> Self {
        Self { profile, quota: Quota::up_to(MAX_PROFILE_BYTES), has_truncated_stack: false }
    }

    /// `frames` are the functions with their lines, from the outermost on.
    pub fn stack<'a>(&mut self, is_truncated: bool, frames: impl Iterator<Item = (&'a Function, u32)>) -> StackId {
        self.has_truncated_stack |= is_truncated;
        let root = if is_truncated { self.marker(StackId::default(), TRUNCATED) } else { StackId::default() };
        let mut stack = root;
        for (function, line) in frames {
            match self.call(stack, function, line) {
                Some(call) => stack = call,
                None => return self.quota.overflow_under(&mut self.profile, stack),
            }
        }
        stack
    }

    pub fn marker(&mut self, callers: StackId, name: &str) -> StackId {
        let call = self.call(callers, &Function::marker(name), 0);
        call.unwrap_or_else(|| self.quota.overflow_under(&mut self.profile, callers))
    }

    fn call(&mut self, callers: StackId, Function { name, file }: &Function, line: u32) -> Option<StackId> {
        if !self.quota.admits(&mut self.profile) {
            return self.profile.find_call(callers, self.profile.find_frame(name, file, line)?);
        }
        let frame = self.profile.intern_named_frame(name, file, line);
        Some(self.profile.intern_call(callers, frame))
    }

    /// A full profile takes no labels.
    pub fn labels(&mut self, tid: Option<u32>, texts: &[(&str, &str)]) -> LabelsId {
        if !self.quota.admits(&mut self.profile) {
            return LabelsId::default();
        }
        let mut labels = Vec::from_iter(tid.map(|tid| self.profile.number_label("tid", tid.into())));
        for (key, value) in texts.iter().filter(|(_, value)| !value.is_empty()) {
            labels.push(self.profile.text_label(key, &one_line(value, MAX_LABEL_CHARACTERS)));
        }
        self.profile.intern_labels(labels)
    }

    /// With `offset_micros`, the sample goes on the timeline too.
    pub fn add(&mut self, offset_micros: Option<u64>, stack: StackId, labels: LabelsId, values: &[i64]) {
        let stack = self.quota.stack_for_row(&mut self.profile, stack, labels);
        match offset_micros {
            Some(offset) => {
                self.quota.prepare_timeline(&mut self.profile);
                self.profile.add_at(offset, stack, labels, values);
            }
            None => self.profile.add(stack, labels, values),
        }
    }

    /// `how_to_deepen` says how to get whole stacks, if the JVM has cut any.
    pub fn notes(&self, how_to_deepen: &str) -> impl Iterator<Item = Problem> {
        let cut = format!("the JVM cut the deepest stacks, whose outer frames are {TRUNCATED}. {how_to_deepen}");
        let full = format!("the profile reached its limit on size, so later stacks end in {OVERFLOW} and lack labels.");
        let notes = [(self.has_truncated_stack, cut), (self.quota.is_full(), full)];
        notes.into_iter().filter(|(applies, _)| *applies).map(|(_, message)| Problem::new(Code::Truncated, message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_has_the_same_name_in_every_process_and_release() {
        for (name, expected) in [
            ("java/util/HashMap$Node", "java.util.HashMap$Node"),
            ("shop.Cart$$Lambda$11/2129789493", "shop.Cart$$Lambda"),
            ("shop/Cart$$Lambda+0x000000005b041c00/123", "shop.Cart$$Lambda"),
            ("java.lang.invoke.LambdaForm$MH/0x0000000800c0", "java.lang.invoke.LambdaForm$MH"),
            ("[[J", "long[][]"),
            ("[Ljava/lang/String;", "java.lang.String[]"),
            ("B", "B"),
        ] {
            assert_eq!(class_name(name), expected);
        }
    }

    #[test]
    fn a_file_is_the_source_where_that_is_known() {
        assert_eq!(Function::method("shop.CartKt", "total", Some("Cart.kt")).file, "shop/Cart.kt");
        assert_eq!(Function::method("shop/CartKt", "total", None).file, "shop/CartKt.class");
        assert_eq!(Function::method("Main", "main", Some("Main.java")).file, "Main.java");
    }
}
