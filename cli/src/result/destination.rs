//! Where a result goes. No file is overwritten unasked, and none is left half written.

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use podspy_api::{Code, Problem};
use tempfile::NamedTempFile;

use crate::terminal;

const MAX_STEM_CHARACTERS: usize = 120;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Stdout,
    File {
        path: PathBuf,
        may_replace: bool,
    },
    /// A new file in the current folder, with a number added to its name if that is taken.
    Fresh {
        stem: String,
        extension: &'static str,
    },
}

impl Destination {
    /// Makes a safe file name of `words`, which may hold anything.
    pub fn fresh(words: &[&str], extension: &'static str) -> Self {
        Self::Fresh { stem: file_stem(&words.join("-")), extension }
    }

    /// Fails now if saving would fail later.
    pub fn check(&self) -> Result<(), Problem> {
        match self {
            Self::Stdout => Ok(()),
            Self::File { path, .. } if path.is_dir() => Err(cannot_write(path, &io::ErrorKind::IsADirectory.into())),
            Self::File { path, .. } if is_device(path) => Ok(()),
            Self::File { path, may_replace: false } if path.symlink_metadata().is_ok() => Err(exists(path)),
            Self::File { path, .. } => draft(path, &[]).map(drop),
            Self::Fresh { stem, .. } => draft(stem.as_ref(), &[]).map(drop),
        }
    }

    /// Fails if binary data would go to a terminal.
    pub fn require_no_terminal(&self) -> Result<(), Problem> {
        if *self == Self::Stdout && io::stdout().is_terminal() {
            return Err(Problem::bad_setting(
                "this format is not for a terminal. Redirect it, or name a file with -f.",
            ));
        }
        Ok(())
    }

    /// Whether text that goes here may have colours.
    pub fn is_coloured(&self) -> bool {
        *self == Self::Stdout && terminal::shows_colours()
    }

    /// Adds a pod's name to the file's, for results that cannot be merged.
    pub fn for_pod(&self, pod: &str) -> Self {
        match self.clone() {
            Self::Stdout => Self::Stdout,
            Self::Fresh { stem, extension } => Self::Fresh { stem: format!("{stem}-{}", file_stem(pod)), extension },
            Self::File { path, may_replace } => {
                let mut name = path.file_stem().unwrap_or_default().to_owned();
                name.push(format!("-{}", file_stem(pod)));
                Self::File {
                    path: path.with_file_name(name).with_added_extension(path.extension().unwrap_or_default()),
                    may_replace,
                }
            }
        }
    }

    /// Returns the path of the file, unless the bytes went to standard output.
    pub fn save(&self, bytes: &[u8]) -> Result<Option<PathBuf>, Problem> {
        match self {
            Self::Stdout => terminal::print(bytes).map(|()| None),
            Self::File { path, .. } if is_device(path) => {
                fs::write(path, bytes).map(|()| Some(path.clone())).map_err(|error| cannot_write(path, &error))
            }
            Self::File { path, may_replace } => {
                let draft = draft(path, bytes)?;
                let saved = if *may_replace { draft.persist(path) } else { draft.persist_noclobber(path) };
                saved.map(|_| Some(path.clone())).map_err(|failed| match failed.error.kind() {
                    io::ErrorKind::AlreadyExists => exists(path),
                    _ => cannot_write(path, &failed.error),
                })
            }
            Self::Fresh { stem, extension } => {
                let mut draft = draft(stem.as_ref(), bytes)?;
                let mut number = 1;
                loop {
                    let suffix = if number == 1 { String::new() } else { format!("-{number}") };
                    let path = PathBuf::from(format!("{stem}{suffix}.{extension}"));
                    match draft.persist_noclobber(&path) {
                        Ok(_) => return Ok(Some(path)),
                        Err(failed) if failed.error.kind() == io::ErrorKind::AlreadyExists => draft = failed.file,
                        Err(failed) => return Err(cannot_write(&path, &failed.error)),
                    }
                    number += 1;
                }
            }
        }
    }
}

/// Writes a capture that could not be saved as asked to a temporary file, and adds its path to the problem.
pub fn rescue(bytes: &[u8], extension: &str, problem: Problem) -> Problem {
    let file = tempfile::Builder::new().prefix("podspy-").suffix(&format!(".{extension}")).tempfile();
    match file.and_then(|mut file| file.write_all(bytes).and_then(|()| Ok(file.keep()?.1))) {
        Ok(path) => Problem { message: format!("{problem} The capture is kept in {}.", path.display()), ..problem },
        Err(_) => problem,
    }
}

fn file_stem(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").chars().take(MAX_STEM_CHARACTERS).collect()
}

/// A device such as `/dev/null`, or a named pipe, is written to and not replaced.
fn is_device(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir())
}

/// Writes a temporary file in the folder of `path`, from where one rename puts it in place.
fn draft(path: &Path, bytes: &[u8]) -> Result<NamedTempFile, Problem> {
    // We create the file ourselves, so that it gets the permissions of any other new file.
    let made = tempfile::Builder::new().prefix(".podspy-").make_in(folder_of(path), |path| fs::File::create_new(path));
    made.and_then(|mut file| file.write_all(bytes).map(|()| file)).map_err(|error| cannot_write(path, &error))
}

fn exists(path: &Path) -> Problem {
    Problem::new(Code::BadFile, format!("{} exists. Name another file, or add --overwrite.", path.display()))
}

fn cannot_write(path: &Path, error: &io::Error) -> Problem {
    let cause = match error.kind() {
        io::ErrorKind::NotFound => format!("there is no folder {}. Make it, or name", folder_of(path).display()),
        kind => format!("{kind}. Name"),
    };
    Problem::new(Code::BadFile, format!("cannot write {}: {cause} another file with -f.", path.display()))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_from_a_pod_stays_one_plain_word() {
        let fresh = Destination::fresh(&["-../.ssh/é \x1b[2J", "app in (a,b)"], "svg");
        assert_eq!(fresh, Destination::Fresh { stem: "ssh-2J-app-in-a-b".into(), extension: "svg" });
        let named = Destination::File { path: "out/dump.txt".into(), may_replace: false }.for_pod("../web.1");
        assert_eq!(named, Destination::File { path: "out/dump-web-1.txt".into(), may_replace: false });
    }
}
