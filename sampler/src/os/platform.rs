//! The architecture and the C library that a target was built for, which need not be the sidecar's.

use object::elf;
use podspy_api::{Code, Problem};

use super::elf::Module;
use super::memory::{Fields, Memory};

/// The start of an ELF header, which is the same for every architecture.
type Identification = [u8; 20];
const EI_CLASS: usize = 4;
const EI_DATA: usize = 5;
const E_MACHINE: usize = 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Platform {
    pub architecture: Architecture,
    pub c_library: CLibrary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    Amd64,
    Arm64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CLibrary {
    Glibc,
    Musl,
    /// The module names neither, as one that is linked statically does not.
    Unknown,
}

impl Platform {
    /// The size of `pthread_cond_t`, which is the same on all.
    pub const CONDITION_BYTES: usize = 48;

    /// The platform that the module was compiled for. Returns `None` if podspy does not read its architecture.
    pub fn of(memory: Memory, module: &Module) -> Option<Self> {
        let architecture = Architecture::parse(&memory.array(module.span.start)?).ok()?;
        let c_library = module.needed_libraries().find_map(|name| CLibrary::named(&name));
        Some(Self { architecture, c_library: c_library.unwrap_or(CLibrary::Unknown) })
    }

    /// This platform, or one for each C library that it may have. The caller must test which of those fits.
    pub fn candidates(self) -> impl Iterator<Item = Self> {
        let possible = [CLibrary::Glibc, CLibrary::Musl].into_iter();
        possible
            .filter(move |&c_library| [c_library, CLibrary::Unknown].contains(&self.c_library))
            .map(move |c_library| Self { c_library, ..self })
    }

    /// The size of `pthread_mutex_t`.
    pub fn mutex_bytes(self) -> usize {
        if self.architecture == Architecture::Arm64 && self.c_library == CLibrary::Glibc { 48 } else { 40 }
    }

    /// The size of `sigjmp_buf`.
    pub fn jump_buffer_bytes(self) -> usize {
        match self.architecture {
            Architecture::Amd64 => 200,
            Architecture::Arm64 => 312,
        }
    }

    /// Whether an emulator such as QEMU or Rosetta must be running the target, since it is not for this CPU.
    pub fn is_emulated(self) -> bool {
        self.architecture != if cfg!(target_arch = "aarch64") { Architecture::Arm64 } else { Architecture::Amd64 }
    }

    /// What the reader of a profile should know about this platform.
    pub fn note(self) -> Option<Problem> {
        let message = "a process is built for another architecture, and runs in an emulator. Its stacks are its own, but \
                       its times and its memory include the emulator's, which slows some code far more than other code.";
        self.is_emulated().then(|| Problem::new(Code::Approximate, message))
    }
}

impl Architecture {
    /// Fails with a clause that says what the program is instead.
    fn parse(header: &Identification) -> Result<Self, &'static str> {
        const OTHER: &str = "it is built for another architecture, and podspy reads only amd64 and arm64";
        if header[EI_CLASS] != elf::ELFCLASS64.0 {
            return Err("it is a 32-bit program, and podspy reads only 64-bit ones");
        }
        match elf::Machine(header.u16(E_MACHINE)) {
            _ if header[EI_DATA] != elf::ELFDATA2LSB.0 => Err(OTHER),
            elf::EM_X86_64 => Ok(Self::Amd64),
            elf::EM_AARCH64 => Ok(Self::Arm64),
            _ => Err(OTHER),
        }
    }

    /// A clause that says why podspy cannot read the module at `address`, if its architecture is the reason.
    pub fn obstacle(memory: Memory, address: u64) -> Option<&'static str> {
        let header = memory.array(address).filter(|header: &Identification| header.starts_with(&elf::ELFMAG))?;
        Self::parse(&header).err()
    }
}

impl CLibrary {
    /// Goes by the name under which a module asks for the library. Alpine has a name of its own for musl.
    fn named(name: &str) -> Option<Self> {
        match name {
            "libc.so.6" => Some(Self::Glibc),
            _ => (name == "libc.so" || name.starts_with("libc.musl-")).then_some(Self::Musl),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_c_library_is_known_by_its_name_and_an_unknown_one_may_be_either() {
        let names = ["libc.so.6", "libc.so", "libc.musl-aarch64.so.1", "libcrypt.so.1"];
        let (glibc, musl) = (CLibrary::Glibc, CLibrary::Musl);
        assert_eq!(names.map(CLibrary::named), [Some(glibc), Some(musl), Some(musl), None]);

        let candidates = |c_library| {
            let platform = Platform { architecture: Architecture::Arm64, c_library };
            platform.candidates().map(|candidate| candidate.c_library).collect::<Vec<_>>()
        };
        assert_eq!([glibc, musl, CLibrary::Unknown].map(candidates), [vec![glibc], vec![musl], vec![glibc, musl]]);
    }

    #[test]
    fn only_64_bit_little_endian_programs_for_two_machines_are_read() {
        let parse = |class: u8, data: u8, machine: u8| {
            let mut header = [0; 20];
            (header[EI_CLASS], header[EI_DATA], header[E_MACHINE]) = (class, data, machine);
            Architecture::parse(&header)
        };
        assert_eq!([parse(2, 1, 62), parse(2, 1, 183)], [Ok(Architecture::Amd64), Ok(Architecture::Arm64)]);
        // The first is for x32, which has amd64's machine. The last is for RISC-V.
        assert!(parse(1, 1, 62).unwrap_err().contains("32-bit"));
        for refused in [parse(2, 2, 183), parse(2, 1, 243)] {
            assert!(refused.unwrap_err().contains("another architecture"));
        }
    }
}
