//! Compiled code with no runtime that podspy knows. It is whatever is left over, if the pod has asked for perf events.

use podspy_api::{Code, Problem};
use podspy_procinfo::maps::mapped_files;

use super::support::{Signature, Support};

pub const SUPPORT: Support = Support { signature: Signature::Remainder, check_engine: |_, _, _| Ok(()) };

/// Programs that start the app, or keep a container running. Nobody means them by "the app".
const HELPERS: &str = "ash bash cat catatonit dash docker-init dumb-init ksh pause runsv runsvdir s6-supervise s6-svscan \
    sh sleep tail tee timeout tini tini-static zsh";

/// The files of interpreters and virtual machines, without `lib`, version or extension, and what runs on each.
const VMS: [(&str, &str); 10] = [
    ("node nodejs bun deno", "JavaScript"),
    ("java jvm", "Java"),
    ("php php-fpm php-cgi", "PHP"),
    ("dotnet coreclr mono mono-sgen", ".NET"),
    ("beam", "Erlang or Elixir"),
    ("perl", "Perl"),
    ("lua luajit", "Lua"),
    ("pypy", "Python"),
    ("julia", "Julia"),
    ("R", "R"),
];

pub fn is_helper(command: &str) -> bool {
    // A login shell has a dash before its name.
    let program = command.split(' ').next().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    HELPERS.split(' ').any(|helper| helper == program.trim_start_matches('-'))
}

/// Warns if the process runs a language that podspy has no reader for.
pub fn note_on_vm(pid: u32) -> Option<Problem> {
    let files = mapped_files(pid).ok()?;
    // The program comes first. Of the other files only libraries count, and not data that happens to have such a name.
    let mut code = files.iter().enumerate().filter(|(index, file)| *index == 0 || file.name().contains(".so"));
    let (name, language) = code.find_map(|(_, file)| Some((file.name(), language_of(file.name())?)))?;
    let message = format!(
        "{name} runs {language}, which podspy has no reader for. Its frames are those of the interpreter or VM itself, \
         and none is a function of your {language} code. To see those, use a profiler for {language}."
    );
    Some(Problem::new(Code::UnsupportedRuntime, message))
}

fn language_of(file_name: &str) -> Option<&'static str> {
    let name = file_name.strip_prefix("lib").unwrap_or(file_name);
    let stem = name.split(|c: char| c == '.' || c.is_ascii_digit()).next()?.trim_end_matches('-');
    VMS.iter().find(|(stems, _)| stems.split(' ').any(|known| known == stem)).map(|&(_, language)| language)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vm_is_known_by_its_file_whatever_its_version() {
        let names = ["node", "libjvm.so", "php-fpm8.2", "libluajit-5.1.so.2", "beam.smp", "libpypy3.10-c.so"];
        let languages = ["JavaScript", "Java", "PHP", "Lua", "Erlang or Elixir", "Python"];
        assert_eq!(names.map(language_of), languages.map(Some));
        assert_eq!(["node_exporter", "nginx", "libc.so.6", "bundler"].map(language_of), [None; 4]);
    }

    #[test]
    fn a_helper_is_known_by_its_program_and_not_by_its_arguments() {
        assert_eq!(["/bin/sh -c /app/server", "-bash", "/sbin/tini -- nginx"].map(is_helper), [true; 3]);
        assert_eq!(["/app/server --shell /bin/sh", "shop"].map(is_helper), [false; 2]);
    }
}
