//! Reads the files that the user names, where `-` means standard input.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use podspy_api::{Code, Problem};

/// No profile may be larger than this, whether from a file or a server, packed or unpacked.
pub const MAX_PROFILE_BYTES: u64 = 1 << 30;

pub fn read(path: &Path, limit_bytes: u64) -> Result<Vec<u8>, Problem> {
    let too_large = || {
        let message = format!("{} is over {} MiB, which is the limit.", path.display(), limit_bytes >> 20);
        Problem::new(Code::TooLarge, message)
    };
    let size = path.metadata().map_or(0, |file| file.len());
    if size > limit_bytes {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(size as usize + 1);
    let outcome = match path.to_str() {
        Some("-") => io::stdin().take(limit_bytes + 1).read_to_end(&mut bytes),
        _ => File::open(path).and_then(|file| file.take(limit_bytes + 1).read_to_end(&mut bytes)),
    };
    outcome.map_err(|error| {
        Problem::new(Code::BadFile, format!("cannot read {}: {error}. Check the path.", path.display()))
    })?;
    if bytes.len() as u64 > limit_bytes { Err(too_large()) } else { Ok(bytes) }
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
