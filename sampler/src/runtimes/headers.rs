//! For tests: asks a cross compiler what a runtime's real headers say on each platform, and compares our offsets.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use crate::os::platform::{Architecture, CLibrary, Platform};

#[path = "../../tests/runtimes/versions.rs"]
#[expect(dead_code, reason = "only the lists of interpreters are needed here")]
pub mod versions;

pub const PLATFORMS: [Platform; 4] = [
    Platform { architecture: Architecture::Amd64, c_library: CLibrary::Glibc },
    Platform { architecture: Architecture::Amd64, c_library: CLibrary::Musl },
    Platform { architecture: Architecture::Arm64, c_library: CLibrary::Glibc },
    Platform { architecture: Architecture::Arm64, c_library: CLibrary::Musl },
];
/// A compiler writes this before each value, in a line of assembly that is never assembled.
pub const MARK: &str = "@value ";

/// A constant expression in C, and the value that podspy takes it to have.
pub type Claim = (String, usize);

pub fn offset(structure: &str, field: &str, value: usize) -> Claim {
    (format!("offsetof({structure}, {field})"), value)
}

pub fn size(structure: &str, value: usize) -> Claim {
    (format!("sizeof({structure})"), value)
}

pub struct Headers {
    /// The lines that include them.
    pub preamble: String,
    pub folders: Vec<PathBuf>,
}

impl Headers {
    pub fn evaluate(&self, platform: Platform, expressions: &[&str]) -> Vec<usize> {
        let work = tempfile::tempdir().unwrap();
        let lines: Vec<_> =
            expressions.iter().map(|it| format!(r#"__asm__("{MARK}%0" : : "i"((long)({it})));"#)).collect();
        let source =
            format!("{}\n#include <stddef.h>\nvoid values(void) {{\n{}\n}}\n", self.preamble, lines.join("\n"));
        std::fs::write(work.path().join("values.c"), source).unwrap();
        // An old Python includes this header and uses nothing of it, and Debian's musl lacks it.
        std::fs::write(work.path().join("crypt.h"), "").unwrap();
        let mut command = compiler(platform);
        command.args(["-w", "-O1", "-S", "-o", "-", "-I.", "values.c"]).current_dir(&work);
        command.args(self.folders.iter().flat_map(|folder| [OsString::from("-I"), folder.into()]));
        marked_values(&mut command, expressions.len())
    }

    /// A line for each claim that is false.
    pub fn refute(&self, platform: Platform, claims: &[Claim]) -> Vec<String> {
        let expressions: Vec<_> = claims.iter().map(|(expression, _)| expression.as_str()).collect();
        mismatches(platform, claims, &self.evaluate(platform, &expressions))
    }

    /// Claims that each expression is everywhere what it is on amd64 with glibc, where real interpreters are tested.
    pub fn same_everywhere(&self, expressions: &[&str]) -> Vec<Claim> {
        expressions.iter().map(|&it| it.to_owned()).zip(self.evaluate(PLATFORMS[0], expressions)).collect()
    }
}

pub fn mismatches(platform: Platform, claims: &[Claim], values: &[usize]) -> Vec<String> {
    let Platform { architecture, c_library } = platform;
    let wrong = claims.iter().zip(values).filter(|((_, ours), value)| ours != *value);
    wrong.map(|((it, ours), value)| format!("{architecture:?} {c_library:?}: {it} is {value}, not {ours}")).collect()
}

/// Runs a compiler, and takes the `count` values out of what it prints.
pub fn marked_values(compiler: &mut Command, count: usize) -> Vec<usize> {
    let output = compiler.output().unwrap_or_else(|error| panic!("{compiler:?}: {error}"));
    assert!(output.status.success(), "{compiler:?}: {}", String::from_utf8_lossy(&output.stderr));
    let printed = String::from_utf8(output.stdout).unwrap();
    let number = |rest: &str| {
        rest.trim_start_matches(['$', '#']).split(|c: char| !c.is_ascii_digit()).next().unwrap().parse().unwrap()
    };
    let values: Vec<_> = printed.split(MARK).skip(1).map(number).collect();
    assert_eq!(values.len(), count, "{printed}");
    values
}

pub fn compiler(platform: Platform) -> Command {
    let (program, musl) = match platform.architecture {
        Architecture::Amd64 => ("x86_64-linux-gnu-gcc", "musl-amd64"),
        Architecture::Arm64 => ("aarch64-linux-gnu-gcc", "musl-arm64"),
    };
    let mut command = Command::new(program);
    if platform.c_library == CLibrary::Musl {
        command.arg("-specs").arg(versions::prefix(musl).join("gcc.specs"));
    }
    command
}

#[test]
fn each_compiler_is_for_its_platform_and_the_c_librarys_types_have_the_sizes_that_we_take() {
    let preamble = "#include <pthread.h>\n#include <setjmp.h>\n\
                    #ifdef __GLIBC__\n#define IS_GLIBC 1\n#else\n#define IS_GLIBC 0\n#endif\n\
                    #ifdef __aarch64__\n#define IS_ARM64 1\n#else\n#define IS_ARM64 0\n#endif";
    let headers = Headers { preamble: preamble.into(), folders: Vec::new() };
    for platform in PLATFORMS {
        let claims = [
            ("IS_GLIBC".into(), usize::from(platform.c_library == CLibrary::Glibc)),
            ("IS_ARM64".into(), usize::from(platform.architecture == Architecture::Arm64)),
            size("pthread_mutex_t", platform.mutex_bytes()),
            size("pthread_cond_t", Platform::CONDITION_BYTES),
            size("sigjmp_buf", platform.jump_buffer_bytes()),
        ];
        assert_eq!(headers.refute(platform, &claims), [""; 0]);
    }
}
