//! What `report` and `diff` share. Both read files, and print a table unless told otherwise.

use std::io::Cursor;
use std::path::Path;

use podspy_api::Problem;
use podspy_profile::{Assessment, Format, Profile, Reader};
use serde_json::Value;

use crate::common::Common;
use crate::exit::Exit;
use crate::input::{self, MAX_PROFILE_BYTES};
use crate::result::{Destination, show};
use crate::terminal;

/// The format and the destination that the flags ask for.
pub struct Presentation {
    pub format: Format,
    destination: Destination,
}

impl Presentation {
    /// Fails now if the result could not be saved later.
    pub fn plan(show: &show::Options, common: &Common) -> Result<Self, Problem> {
        let format = show.format(Format::Text)?;
        let destination = show.destination(Destination::Stdout, common.wants_json())?;
        destination.check()?;
        if !format.is_text() {
            destination.require_no_terminal()?;
        }
        Ok(Self { format, destination })
    }

    pub fn is_coloured(&self) -> bool {
        self.destination.is_coloured()
    }

    pub fn read_file(&self, path: &Path) -> Result<Profile, Problem> {
        let mut profile = input::read_profile(path, self.reader(), show::problem)?;
        // A file that the plugin has merged says already whether it is thin. One from Go or the sidecar does not.
        for note in Assessment::of(&profile).notes {
            if !profile.comments.iter().any(|comment| comment.ends_with(&note.message)) {
                profile.comments.push(format!("Note: {note}"));
            }
        }
        Ok(profile)
    }

    pub fn read(&self, bytes: Vec<u8>) -> Result<Profile, Problem> {
        self.reader().read(Cursor::new(bytes)).map_err(show::problem)
    }

    /// Reads no more of a profile than the format shows.
    fn reader(&self) -> Reader {
        Reader { limit_bytes: MAX_PROFILE_BYTES, keeps_addresses: self.format.keeps_addresses() }
    }

    /// A `description`, as `-o json` asks for, takes the place of the result on standard output.
    pub fn deliver(
        &self,
        description: Option<Value>,
        render: impl FnOnce() -> Result<Vec<u8>, Problem>,
    ) -> Result<Exit, Problem> {
        if (description.is_none() || self.destination != Destination::Stdout)
            && let Some(path) = self.destination.save(&render()?)?
        {
            terminal::say(format!("Saved {}", path.display()));
        }
        if let Some(description) = description {
            terminal::print_json(&description)?;
        }
        Ok(Exit::Success)
    }
}
