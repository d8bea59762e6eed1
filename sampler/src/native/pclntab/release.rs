//! The releases of Go that are read, and what differs between their tables.

/// A release of Go 1, by its second number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub u32);

/// The offsets of fields in `moduledata`. Each of the first five is a slice.
pub struct ModuleLayout {
    pub names: usize,
    pub file_offsets: usize,
    pub files: usize,
    pub values: usize,
    pub functions: usize,
    /// The slice `ftab`. The pairs of addresses that bound the code and the variables follow it.
    pub index: usize,
    pub types: usize,
    /// What the offsets of `funcdata` count from. Without it they are addresses.
    pub funcdata: Option<usize>,
}

/// The offsets of fields in `_func`.
pub struct FunctionLayout {
    /// The offset of the name. Every field up to the compilation unit has a fixed distance from it.
    pub name: usize,
    pub id: usize,
    pub bytes: usize,
}

/// The offsets of fields in `inlinedCall`.
pub struct InlinedLayout {
    pub id: usize,
    pub name: usize,
    pub parent_pc: usize,
    pub bytes: u64,
}

impl Release {
    /// Older programs do not state their release.
    pub const OLDEST: Self = Self(13);
    pub const NEWEST: Self = Self(26);

    /// Takes a version such as `1.26.1` or `1.26rc1`. Fails with a clause that says why it is not read.
    pub fn of(version: &str) -> Result<Self, String> {
        let number = version.strip_prefix("1.").and_then(|rest| rest.split(|c: char| !c.is_ascii_digit()).next());
        let release = number.and_then(|number| number.parse().ok()).map(Self);
        release.filter(|release| (Self::OLDEST..=Self::NEWEST).contains(release)).ok_or_else(|| {
            let [Self(oldest), Self(newest)] = [Self::OLDEST, Self::NEWEST];
            format!("it was built with Go {version}, and podspy reads the memory of Go 1.{oldest} to 1.{newest}")
        })
    }

    /// The first four bytes of the table.
    pub(super) fn magic(self) -> u32 {
        match self.0 {
            ..16 => 0xffff_fffb,
            16..18 => 0xffff_fffa,
            18..20 => 0xffff_fff0,
            20.. => 0xffff_fff1,
        }
    }

    pub(super) fn module(self) -> ModuleLayout {
        let divided = |types, funcdata| ModuleLayout {
            names: 8,
            file_offsets: 32,
            files: 56,
            values: 80,
            functions: 104,
            index: 128,
            types,
            funcdata,
        };
        match self.0 {
            ..16 => ModuleLayout {
                names: 0,
                file_offsets: 48,
                files: 0,
                values: 0,
                functions: 0,
                index: 24,
                ..divided(200, None)
            },
            16..18 => divided(280, None),
            18..20 => divided(280, Some(304)),
            20.. => divided(296, Some(320)),
        }
    }

    pub(super) fn function(self) -> FunctionLayout {
        match self.0 {
            ..16 => FunctionLayout { name: 8, id: 36, bytes: 40 },
            16..18 => FunctionLayout { name: 8, id: 40, bytes: 44 },
            18..20 => FunctionLayout { name: 4, id: 36, bytes: 40 },
            20.. => FunctionLayout { name: 4, id: 40, bytes: 44 },
        }
    }

    pub(super) fn inlined(self) -> InlinedLayout {
        match self.0 {
            ..20 => InlinedLayout { id: 2, name: 12, parent_pc: 16, bytes: 20 },
            20.. => InlinedLayout { id: 0, name: 4, parent_pc: 8, bytes: 16 },
        }
    }

    /// Which of a function's `funcdata` lists its inlined calls.
    pub(super) fn inlined_funcdata(self) -> u8 {
        if self.0 < 16 { 4 } else { 3 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_that_is_not_known_is_refused_by_name() {
        assert_eq!(["1.13", "1.26.3", "1.25rc1"].map(Release::of), [13, 26, 25].map(|number| Ok(Release(number))));
        for version in ["1.12.17", "1.27.0", "1.130", "2.20", "devel", ""] {
            let expected = format!("it was built with Go {version}, and podspy reads the memory of Go 1.13 to 1.26");
            assert_eq!(Release::of(version), Err(expected));
        }
    }
}
