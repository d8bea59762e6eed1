//! Whether a process has the library of `podspy/preload`, and what to do if it has not.

use podspy_api::preload::{self, Preload};
use podspy_api::{keys, visit};

use crate::maps::{MappedFile, mapped_files};

/// What a process's mapped files show. Yama does not hide them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Linking {
    /// The files cannot be seen, as those of another user's process cannot.
    #[default]
    Unknown,
    Static,
    Glibc,
    Musl,
    HasLibrary,
}

impl Linking {
    fn of(files: &[MappedFile]) -> Self {
        let has = |start: &str| files.iter().any(|file| file.name().starts_with(start));
        if has(preload::LIBRARY_FILE) {
            Self::HasLibrary
        } else if has("ld-musl-") {
            Self::Musl
        } else if has("ld-") || has("libc.so") {
            Self::Glibc
        } else if files.is_empty() {
            Self::Unknown
        } else {
            Self::Static
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Library {
    pub linking: Linking,
    /// The setting that the pod was created with.
    pub setting: Preload,
    /// Whether we are an ephemeral container, so that the pod may lack the label as well.
    pub is_visit: bool,
}

impl Library {
    pub fn of(pid: u32) -> Self {
        Self {
            linking: Linking::of(&mapped_files(pid).unwrap_or_default()),
            setting: std::env::var(preload::ENV).ok().and_then(|value| value.parse().ok()).unwrap_or_default(),
            is_visit: std::env::var_os(visit::ENV).is_some(),
        }
    }

    /// Says in whole sentences how to get past Yama at scope 1. `grant` is the other way, as a clause.
    pub fn remedy(self, grant: &str) -> String {
        let key = keys::PRELOAD;
        match (self.linking, self.setting) {
            (Linking::Static, _) => {
                format!("The program is static, so {key} cannot help. To read this process, {grant}.")
            }
            (Linking::HasLibrary, _) => format!(
                "The library of {key} is loaded and has had no effect, as when the process was made by a raw clone, or \
                 has named a tracer of its own. To read this process, {grant}."
            ),
            (_, Preload::Off) | (Linking::Musl, Preload::Glibc) => {
                format!("To read this process, create the pod with {}, or {grant}.", self.opt_in())
            }
            (_, Preload::Glibc) => format!(
                "The process has not loaded the library of {key}. See the log of container {}, and whether kubectl \
                 podspy inject leaves this container out.",
                preload::CONTAINER
            ),
            (_, Preload::Musl) => format!(
                "The process has not loaded the library of {key}. See the log of container {}, and whether the app's \
                 entrypoint keeps LD_PRELOAD.",
                preload::CONTAINER
            ),
        }
    }

    /// Names what the pod needs, for a sentence that goes "create the pod with ...".
    pub fn opt_in(self) -> String {
        let value = match self.linking {
            Linking::Musl => "musl",
            Linking::Unknown => "true (musl for Alpine)",
            Linking::Static | Linking::Glibc | Linking::HasLibrary => "true",
        };
        let label = if self.is_visit { "the label profile=enabled and " } else { "" };
        format!("{label}the annotation {}={value}", keys::PRELOAD)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn remedy(paths: &[&str], setting: Preload) -> String {
        let files: Vec<_> = paths.iter().map(|&path| MappedFile { address: 0, path: path.into() }).collect();
        Library { linking: Linking::of(&files), setting, is_visit: false }.remedy("grant it")
    }

    #[test]
    fn the_remedy_fits_the_programs_loader_and_what_the_pod_has_already() {
        let glibc = ["/usr/bin/ruby", "/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2"];
        let musl = ["/usr/bin/ruby", "/lib/ld-musl-aarch64.so.1"];
        let loaded = [glibc[0], glibc[1], "/podspy-preload/libpodspy-preload.so"];
        for (message, expected) in [
            (remedy(&glibc, Preload::Off), "with the annotation podspy/preload=true, or grant it."),
            (remedy(&["/lib64/ld-2.17.so"], Preload::Off), "podspy/preload=true, or"),
            (remedy(&musl, Preload::Off), "podspy/preload=musl, or"),
            (remedy(&musl, Preload::Glibc), "podspy/preload=musl, or"),
            (remedy(&[], Preload::Off), "podspy/preload=true (musl for Alpine)"),
            (remedy(&["/app"], Preload::Glibc), "static, so podspy/preload cannot help"),
            (remedy(&glibc, Preload::Glibc), "the log of container podspy-preload"),
            (remedy(&musl, Preload::Musl), "keeps LD_PRELOAD"),
            (remedy(&loaded, Preload::Glibc), "is loaded and has had no effect"),
        ] {
            assert!(message.contains(expected), "{message}");
        }
    }
}
