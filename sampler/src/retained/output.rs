//! Turns a tree of paths into a profile.

use podspy_api::Target;
use podspy_profile::retained::{CLASS, OBJECTS, SPACE};
use podspy_profile::{Profile, StackId, ValueType};

use super::paths::Paths;
use crate::graph::Names;
use crate::recording::labels_of;

pub fn profile_of(paths: &Paths, names: &Names, target: &Target) -> Profile {
    let mut profile = Profile::new(vec![ValueType::new(OBJECTS, "count"), ValueType::new(SPACE, "bytes")]);
    let mut stacks: Vec<StackId> = Vec::with_capacity(paths.all().len());
    for path in paths.all() {
        let from = stacks.get(path.step.from.index()).copied().unwrap_or_default();
        let frames = path.step.field.into_iter().chain([path.step.class]);
        let stack = frames.fold(from, |stack, name| extended(&mut profile, stack, names.text(name)));
        stacks.push(stack);
        if path.objects > 0 {
            add(&mut profile, target, stack, names.text(path.step.class), [path.objects, path.bytes]);
        }
    }
    profile
}

/// Adds the memory that no object explains. Its frame is its class too, so that a census adds up to the same total.
pub fn add_rest(profile: &mut Profile, target: &Target, frame: &str, bytes: u64) {
    let stack = extended(profile, StackId::default(), frame);
    add(profile, target, stack, frame, [0, bytes]);
}

pub fn extended(profile: &mut Profile, stack: StackId, name: &str) -> StackId {
    let frame = profile.intern_named_frame(name, "", 0);
    profile.intern_call(stack, frame)
}

fn add(profile: &mut Profile, target: &Target, stack: StackId, class: &str, values: [u64; 2]) {
    let mut labels = labels_of(target, profile);
    labels.push(profile.text_label(CLASS, class));
    let labels = profile.intern_labels(labels);
    profile.add(stack, labels, &values.map(|value| i64::try_from(value).unwrap_or(i64::MAX)));
}
