//! Which interpreters the tests run, and where they are installed.
//!
//! By default only each runtime's oldest and newest version run. `cargo xtask test --all-versions` adds the rest.

use std::path::PathBuf;

use podspy_api::Runtime;

pub const OLDEST_RUBY: &str = "ruby-2.7";
pub const NEWEST_RUBY: &str = "ruby-4.0";
pub const OLDEST_PYTHON: &str = "python-3.8";
pub const NEWEST_PYTHON: &str = "python-3.15";
pub const NEWEST_PHP: &str = "php-8.5";
/// Debian's build is stripped, and comes with Apache's module and Excimer.
pub const DEBIANS_PHP: &str = "debian/php-8.2";
pub const NEWEST_FREE_THREADED: &str = "free-threaded/python-3.14";

/// Each list goes from the oldest version to the newest.
const RUBIES: &[&str] = &[OLDEST_RUBY, "ruby-3.1", "ruby-3.2", "ruby-3.3", "ruby-3.4", NEWEST_RUBY];
const PYTHONS: &[&str] = &[
    OLDEST_PYTHON,
    "python-3.9",
    "python-3.10",
    "python-3.11",
    "python-3.12",
    "python-3.13",
    "python-3.14",
    NEWEST_PYTHON,
];
/// Neither conda-forge nor Debian has 8.3.
const PHPS: &[&str] = &["php-7.4", "php-8.0", "php-8.1", DEBIANS_PHP, "debian/php-8.4", NEWEST_PHP];

/// Each of these is named for what sets it apart from amd64 with glibc. Those for arm64 run in QEMU.
const OF_OTHER_PLATFORMS: &[&str] =
    &["musl/ruby-3.1", "arm64/ruby-2.7", "arm64/ruby-3.3", "musl/python-3.11", "arm64/python-3.11", "arm64/php-8.2"];

pub fn rubies() -> Vec<&'static str> {
    chosen(RUBIES)
}

/// The chosen Rubies that are `oldest` or newer. The newest is always among them.
pub fn rubies_from(oldest: &str) -> Vec<&'static str> {
    assert!(RUBIES.contains(&oldest), "{oldest} is not a tested Ruby");
    rubies().into_iter().filter(|&runtime| runtime >= oldest).collect()
}

pub fn pythons() -> Vec<&'static str> {
    chosen(PYTHONS)
}

pub fn phps() -> Vec<&'static str> {
    chosen(PHPS)
}

/// The chosen free-threaded builds. conda-forge has none of 3.15.
pub fn free_threaded_pythons() -> Vec<&'static str> {
    with_all_versions("free-threaded/python-3.13").chain([NEWEST_FREE_THREADED]).collect()
}

/// [`pythons`], the free-threaded builds, and a version that is too old for some of the tests' programs.
pub fn python_builds() -> Vec<&'static str> {
    with_all_versions("legacy/python-3.7").chain(pythons()).chain(free_threaded_pythons()).collect()
}

/// With `--all-versions`, adds the same language's builds for musl and for arm64.
pub fn and_other_platforms(mut runtimes: Vec<&'static str>) -> Vec<&'static str> {
    let wanted = language(runtimes[0]);
    runtimes.extend(OF_OTHER_PLATFORMS.iter().filter(|other| wants_all_versions() && language(other) == wanted));
    runtimes
}

pub fn is_emulated(runtime: &str) -> bool {
    runtime.starts_with("arm64")
}

/// The chosen versions of every runtime that has threads.
pub fn interpreters() -> Vec<&'static str> {
    [rubies(), pythons()].concat()
}

/// For a test that takes seconds for each runtime: `all` with `--all-versions`, and otherwise only these.
pub fn all_or(all: Vec<&'static str>, by_default: &[&'static str]) -> Vec<&'static str> {
    if wants_all_versions() { all } else { by_default.to_vec() }
}

/// The newest version of a runtime that is sampled.
pub fn newest(runtime: Runtime) -> &'static str {
    let newest = interpreters().into_iter().chain(phps()).rfind(|version| language(version) == runtime.to_string());
    newest.unwrap_or_else(|| panic!("the tests have no version of {runtime}"))
}

/// The name of an interpreter's program: `ruby` for `ruby-4.0`.
pub fn language(runtime: &str) -> &str {
    runtime.rsplit('/').next().unwrap().split_once('-').unwrap().0
}

/// The extension of an interpreter's scripts.
pub fn extension(runtime: &str) -> &'static str {
    match language(runtime) {
        "ruby" => "rb",
        "python" => "py",
        "php" => "php",
        other => panic!("the tests have no programs in {other}"),
    }
}

/// The folder that a tool such as `ruby-4.0` is installed in.
pub fn prefix(tool: &str) -> PathBuf {
    let tools = std::env::var_os("PODSPY_TOOLS").expect("PODSPY_TOOLS is not set: run these with `cargo xtask test`");
    PathBuf::from(tools).join(tool)
}

pub fn wants_all_versions() -> bool {
    std::env::var_os("PODSPY_ALL_VERSIONS").is_some_and(|value| value == "1")
}

fn with_all_versions(runtime: &'static str) -> impl Iterator<Item = &'static str> {
    wants_all_versions().then_some(runtime).into_iter()
}

/// The first and the last of these, or with `--all-versions` all of them.
pub fn chosen(versions: &[&'static str]) -> Vec<&'static str> {
    if wants_all_versions() { versions.to_vec() } else { vec![versions[0], versions[versions.len() - 1]] }
}
