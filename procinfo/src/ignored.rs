//! Which containers are not the app, as the sidecar's environment and the pod's annotations have it.

use std::path::PathBuf;
use std::{env, fs};

use podspy_api::ignore::Ignore;
use podspy_api::visit::{self, Visit};
use podspy_api::{downward, keys, layout};

/// Reads the annotations anew each time, since `podspy/ignore` may change while the pod runs.
pub fn current() -> Ignore {
    let variable = |name| env::var(name).ok();
    // A bad list gets here only while the webhook is away, and is passed over.
    let parse = |text: String| text.parse::<Ignore>().ok();
    let chart = variable(layout::ENV_AGENTS).and_then(parse).unwrap_or_default();
    let annotated = annotation().and_then(parse).or_else(|| variable(layout::ENV_IGNORE).and_then(parse));
    // The first release's plugin names an ephemeral container's target only in the terms of its visit.
    let visited = || Some(serde_json::from_str::<Visit>(&variable(visit::ENV)?).ok()?.container);
    Ignore::of_pod(chart, annotated, variable(layout::ENV_APP).or_else(visited).as_deref())
}

fn annotation() -> Option<String> {
    let folder = PathBuf::from(env::var_os(layout::ENV_POD_INFO_DIR).unwrap_or_else(|| layout::POD_INFO_DIR.into()));
    let file = fs::read(folder.join(layout::ANNOTATIONS_FILE)).ok()?;
    downward::parse(&String::from_utf8_lossy(&file)).remove(keys::IGNORE)
}
