//! Where in memory a frame's code is, for frames of compiled code.

use crate::{MappingId, StrId};

/// A part of a file that a process has mapped into its memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mapping {
    pub file: StrId,
    /// The build id names one build of the file. It is the empty string if it is not known.
    pub build_id: StrId,
    /// The address at which the part begins.
    pub start: u64,
    /// The first address after the part.
    pub limit: u64,
    /// Where in the file the part begins.
    pub offset: u64,
}

/// What tells mapped code apart, wherever it is mapped.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum CodeKey {
    Build { build_id: StrId, offset: u64, size: u64 },
    File { file: StrId, offset: u64, size: u64 },
    Anonymous(Mapping),
}

impl Mapping {
    pub(super) fn code_key(self) -> CodeKey {
        let Self { file, build_id, offset, .. } = self;
        let size = self.limit.wrapping_sub(self.start);
        if build_id != StrId::default() {
            CodeKey::Build { build_id, offset, size }
        } else if file != StrId::default() {
            CodeKey::File { file, offset, size }
        } else {
            CodeKey::Anonymous(self)
        }
    }
}

/// The address of an instruction in a process's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// pprof's format takes 0 for "no address".
    pub value: u64,
    /// Code that was generated at run time has no mapping.
    pub mapping: Option<MappingId>,
}
