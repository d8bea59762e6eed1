//! How to recognise a JVM, and which ones are attached to. Nothing here reads the process's memory.

use std::path::Path;

use podspy_api::text::one_line;
use podspy_api::{Engine, Runtime, Settings, Target};
use podspy_procinfo::maps::{MappedFile, mapped_files};
use podspy_procinfo::{hotspot, processes};

use super::support::{Detected, Signature, Support};

pub const SUPPORT: Support = Support { signature: Signature::Executable(detect), check_engine };

const LAUNCHER: &str = "java";
/// This ends the version of a JVM that is not HotSpot.
const OPENJ9: &str = "(OpenJ9)";
const OLDEST_RELEASE: u32 = 8;
/// Java 8 has its library deepest, in `jre/lib/amd64/server`.
const MAX_DEPTH_IN_HOME: usize = 5;
const VERSION_COUNTER: &str = "java.property.java.version";
/// A JVM starts its own threads before the app's.
const MAX_SEARCHED_THREADS: usize = 256;

fn detect(pid: u32) -> Option<Detected> {
    let Ok(files) = mapped_files(pid) else { return detect_by_names(pid) };
    let file = file_of_jvm(&files)?;
    let version =
        version_in_home(pid, &file.path).or_else(|| parse_version(&hotspot::counter(pid, &files, VERSION_COUNTER)?));
    let is_openj9 = files.iter().any(|file| file.name().starts_with("libj9vm"));
    Some(Detected { version: if is_openj9 { Some(of_openj9(version)) } else { version } })
}

/// The JVM's library, or else a launcher that has yet to load it.
fn file_of_jvm(files: &[MappedFile]) -> Option<&MappedFile> {
    let named = |name| files.iter().find(|file| file.name() == name);
    // An interpreter beside Java, as with JPype or Jep, can be read at no cost to the app.
    named("libjvm.so").or(named(LAUNCHER)).filter(|_| !has_interpreter(files))
}

fn has_interpreter(files: &[MappedFile]) -> bool {
    Runtime::ALL.into_iter().filter_map(super::support).any(|support| match support.signature {
        Signature::Interpreter(it) => it.library(files).or_else(|| it.program(files)).is_some(),
        Signature::Executable(_) | Signature::Remainder => false,
    })
}

/// Another user's maps are closed, but anyone may read the names of its threads.
fn detect_by_names(pid: u32) -> Option<Detected> {
    let threads = processes::thread_ids(pid).into_iter().take(MAX_SEARCHED_THREADS);
    let names: Vec<_> = threads.filter_map(|tid| processes::thread_name(pid, tid)).collect();
    let has = |wanted: &str| names.iter().any(|name| name == wanted);
    if has("Signal Reporter") && has("JIT Sampler") {
        return Some(Detected { version: Some(of_openj9(None)) });
    }
    (has(LAUNCHER) || has("VM Thread")).then_some(Detected { version: None })
}

fn of_openj9(version: Option<String>) -> String {
    format!("{} {OPENJ9}", version.as_deref().unwrap_or("unknown"))
}

/// Nearly every JDK, and every image of jlink, has the file `release` in its home.
fn version_in_home(pid: u32, file: &str) -> Option<String> {
    let mut homes = Path::new(file).ancestors().skip(1).take(MAX_DEPTH_IN_HOME);
    homes.find_map(|home| parse_release_file(&processes::read_text(pid, &format!("root{}/release", home.display()))?))
}

fn parse_release_file(text: &str) -> Option<String> {
    parse_version(text.lines().find_map(|line| line.strip_prefix("JAVA_VERSION="))?.trim().trim_matches('"'))
}

/// Up to Java 8, the release is the second number: `1.8.0_472` is given as `8.0.472`.
fn parse_version(text: &str) -> Option<String> {
    let version = text.strip_prefix("1.").unwrap_or(text).replace('_', ".");
    version.starts_with(|c: char| c.is_ascii_digit()).then(|| one_line(&version, 32))
}

fn check_engine(engine: Engine, target: &Target, _: &Settings) -> Result<(), String> {
    if engine == Engine::Perf {
        return Ok(());
    }
    let version = target.version.as_deref().unwrap_or_default();
    if version.ends_with(OPENJ9) {
        return Err(
            "it is OpenJ9, and podspy speaks only HotSpot's attach protocol. Run the app on a HotSpot JVM such \
                    as Temurin, or use OpenJ9's own jcmd in its container"
                .to_owned(),
        );
    }
    match version.split('.').next().and_then(|release| release.parse::<u32>().ok()) {
        Some(release) if release < OLDEST_RELEASE => Err(format!("podspy needs Java {OLDEST_RELEASE} or later")),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jvm_is_found_in_any_launcher_unless_the_process_has_an_interpreter() {
        let found = |paths: &[&str]| {
            let files: Vec<_> = paths.iter().map(|&path| MappedFile { address: 0, path: path.into() }).collect();
            file_of_jvm(&files).map(|file| file.name().to_owned())
        };
        assert_eq!(found(&["/usr/bin/jsvc", "/jdk/lib/server/libjvm.so"]).unwrap(), "libjvm.so");
        assert_eq!(found(&["/jdk/bin/java", "/lib/libc.so.6"]).unwrap(), "java");
        assert_eq!(found(&["/jdk/bin/java", "/jdk/libjvm.so", "/lib/libpython3.12.so.1.0"]), None);
        assert_eq!(found(&["/usr/bin/python3.12", "/jdk/lib/server/libjvm.so"]), None);
        assert_eq!(found(&["/usr/bin/javascript"]), None);
    }

    #[test]
    fn a_version_begins_with_the_release() {
        assert_eq!(parse_release_file("JAVA_VERSION=\"1.8.0_472\"\nOS_NAME=\"Linux\"").unwrap(), "8.0.472");
        assert_eq!(parse_release_file("JAVA_VERSION_DATE=\"2026\"\nJAVA_VERSION=\"11.0.30\"").unwrap(), "11.0.30");
        assert_eq!(parse_release_file("JAVA_VERSION=\"\""), None);
    }

    #[test]
    fn openj9_and_java_7_are_refused() {
        let check = |version: Option<&str>| {
            let target = Target { version: version.map(str::to_owned), ..Target::default() };
            check_engine(Engine::Hotspot, &target, &Settings::default())
        };
        assert_eq!([None, Some("8.0.472"), Some("26-ea")].map(check), [Ok(()), Ok(()), Ok(())]);
        assert!(check(Some(&of_openj9(Some("17.0.9".into())))).unwrap_err().contains("Run the app on a HotSpot JVM"));
        assert!(check(Some("7.0.80")).unwrap_err().contains("Java 8 or later"));
    }
}
