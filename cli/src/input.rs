//! Reads the files that the user names, where `-` means standard input.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use podspy_api::{Code, Problem};
use podspy_profile::{Error, Profile, Reader};

/// No profile may be larger than this, whether from a file or a server, packed or unpacked.
pub const MAX_PROFILE_BYTES: u64 = 1 << 30;

pub fn read(path: &Path, limit_bytes: u64) -> Result<Vec<u8>, Problem> {
    require_within(path, path.metadata().map_or(0, |file| file.len()), limit_bytes)?;
    let mut bytes = Vec::new();
    let outcome = match path.to_str() {
        Some("-") => io::stdin().take(limit_bytes + 1).read_to_end(&mut bytes),
        _ => File::open(path).and_then(|file| file.take(limit_bytes + 1).read_to_end(&mut bytes)),
    };
    outcome.map_err(|error| unreadable(path, &error))?;
    require_within(path, bytes.len() as u64, limit_bytes)?;
    Ok(bytes)
}

/// Reads a profile as it goes, so that only the profile takes memory, and not the file.
pub fn read_profile(path: &Path, reader: Reader, explain: fn(Error) -> Problem) -> Result<Profile, Problem> {
    let outcome = if path.as_os_str() == "-" {
        reader.read_stream(io::stdin().lock())
    } else {
        let file = File::open(path).map_err(|error| unreadable(path, &error))?;
        let metadata = file.metadata().map_err(|error| unreadable(path, &error))?;
        require_within(path, metadata.len(), reader.limit_bytes)?;
        if metadata.is_file() { reader.read(file) } else { reader.read_stream(file) }
    };
    outcome.map_err(|error| in_file(path, explain(error)))
}

fn require_within(path: &Path, bytes: u64, limit_bytes: u64) -> Result<(), Problem> {
    if bytes <= limit_bytes {
        return Ok(());
    }
    let message = format!("{} is over {} MiB, which is the limit.", path.display(), limit_bytes >> 20);
    Err(Problem::new(Code::TooLarge, message))
}

fn unreadable(path: &Path, error: &io::Error) -> Problem {
    let (code, remedy) = match error.kind() {
        io::ErrorKind::OutOfMemory => (Code::OutOfMemory, "Allow this process more."),
        _ => (Code::BadFile, "Check the path."),
    };
    Problem::new(code, format!("cannot read {}: {error}. {remedy}", path.display()))
}

/// Adds the file's path to a problem with its content.
pub fn in_file(path: &Path, problem: Problem) -> Problem {
    Problem { message: format!("cannot read {}: {problem}", path.display()), ..problem }
}

/// What to call the file in a title.
pub fn title(path: &Path) -> String {
    match path.to_str() {
        Some("-") => "standard input".to_owned(),
        _ => path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
    }
}
