//! The flags of `diff`.

use std::path::PathBuf;

use podspy_api::{Kind, Problem, Settings};

use crate::reach;
use crate::result::show;

#[derive(clap::Args)]
#[group(id = "diff")]
pub struct Options {
    /// What was before: a file, a capture's id, TARGET@TIME for the last one archived by then, or pods such as rs/NAME.
    /// Alone, deploy/NAME compares its previous revision with its current one
    pub(super) base: PathBuf,
    /// What came after
    pub(super) new: Option<PathBuf>,
    /// The kind to capture, or to look for in the archive
    #[arg(short, long, default_value = "cpu")]
    pub(super) kind: Kind,
    /// How long to sample pods: 30, 30s or 1m30s [default: 30s, and none for a snapshot]
    #[arg(short, long, alias = "seconds")]
    duration: Option<String>,
    /// Only this container of the pods
    #[arg(short, long)]
    container: Option<String>,
    /// Show the values as they were captured, and not for one pod and one second
    #[arg(long)]
    pub(super) absolute: bool,
    /// Compare each function's share of its total, so that a difference in load cancels out
    #[arg(long, conflicts_with = "absolute")]
    pub(super) shares: bool,
    #[command(flatten)]
    pub(super) show: show::Options,
    #[command(flatten)]
    pub(super) reach: reach::Options,
}

impl Options {
    /// The settings with which pods are captured.
    pub(super) fn settings(&self) -> Result<Settings, Problem> {
        let flags = [
            ("kind", Some(self.kind.to_string())),
            ("duration", self.duration.clone()),
            ("container", self.container.clone()),
            ("attach", self.reach.attach_setting().map(|(_, value)| value.to_owned())),
        ];
        let settings =
            Settings::from_pairs(flags.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))))?;
        if settings.is_opaque() {
            return Err(Problem::bad_setting(format!(
                "a {} cannot be compared. Take cpu or another profile.",
                self.kind
            )));
        }
        Ok(settings)
    }

    /// Fails if a flag that is for pods would be ignored.
    pub(super) fn require_no_capture_flags(&self) -> Result<(), Problem> {
        if self.duration.is_none() && self.container.is_none() {
            return Ok(());
        }
        Err(Problem::bad_setting(
            "-d and -c are for pods that diff captures. To narrow a stored profile, use --only container=NAME.",
        ))
    }
}
