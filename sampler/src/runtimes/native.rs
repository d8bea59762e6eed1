//! Compiled code with no runtime that podspy knows. It is whatever is left over, if the pod has asked for perf events.

use podspy_api::{Code, Problem};
use podspy_procinfo::maps::{MappedFile, mapped_files};

use super::support::{Signature, Support};

pub const SUPPORT: Support = Support { signature: Signature::Remainder, check_engine: |_, _, _| Ok(()) };

/// Programs that start the app, or keep a container running. Nobody means them by "the app".
const HELPERS: &str = "ash bash cat catatonit dash docker-init dumb-init ksh pause runsv runsvdir s6-supervise s6-svscan \
    sh sleep tail tee timeout tini tini-static zsh";

/// The files of interpreters and virtual machines, without `lib`, version or extension, and what runs on each.
const VMS: [(&str, &str); 8] = [
    ("bun deno", "JavaScript"),
    ("dotnet coreclr mono mono-sgen", DOTNET),
    ("beam", "Erlang or Elixir"),
    ("perl", "Perl"),
    ("lua luajit", "Lua"),
    ("pypy", "Python"),
    ("julia", "Julia"),
    ("R", "R"),
];
/// Those whose own code podspy does show, once it may attach.
const ATTACHED_VMS: [(&str, &str); 2] = [("node nodejs", "JavaScript"), ("java jvm", "Java")];
const DOTNET: &str = ".NET";

pub fn is_helper(command: &str) -> bool {
    // A login shell has a dash before its name.
    let program = command.split(' ').next().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    HELPERS.split(' ').any(|helper| helper == program.trim_start_matches('-'))
}

/// Warns if the process runs a language whose functions perf events cannot name.
pub fn note_on_vm(pid: u32) -> Option<Problem> {
    let files = mapped_files(pid).ok()?;
    if let Some((name, language)) = find_vm(&files, &ATTACHED_VMS) {
        let message = format!(
            "perf events show the frames of {name} itself, and none is a function of your {language} code. To see \
             those, at a cost to the app, capture with attach=true or the plugin's --attach."
        );
        return Some(Problem::new(Code::NoAttach, message));
    }
    let (name, language) = find_vm(&files, &VMS)?;
    let message = format!(
        "{name} runs {language}, which podspy has no reader for. Its frames are those of the interpreter or VM itself, \
         and none is a function of your {language} code. To see those, use a profiler for {language}."
    );
    Some(Problem::new(Code::UnsupportedRuntime, message))
}

pub fn runs_dotnet(files: &[MappedFile]) -> bool {
    find_vm(files, &VMS).is_some_and(|(_, language)| language == DOTNET)
}

/// The name of the first file that is one of `vms`, and its language.
fn find_vm<'a>(files: &'a [MappedFile], vms: &[(&str, &'static str)]) -> Option<(&'a str, &'static str)> {
    // The program comes first. Of the other files only libraries count, and not data that happens to have such a name.
    let mut code = files.iter().enumerate().filter(|(index, file)| *index == 0 || file.name().contains(".so"));
    code.find_map(|(_, file)| Some((file.name(), language_of(file.name(), vms)?)))
}

fn language_of(file_name: &str, vms: &[(&str, &'static str)]) -> Option<&'static str> {
    let name = file_name.strip_prefix("lib").unwrap_or(file_name);
    let stem = name.split(|c: char| c == '.' || c.is_ascii_digit()).next()?.trim_end_matches('-');
    vms.iter().find(|(stems, _)| stems.split(' ').any(|known| known == stem)).map(|&(_, language)| language)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vm_is_known_by_its_file_whatever_its_version() {
        let language_of = |name| language_of(name, &VMS).or(language_of(name, &ATTACHED_VMS));
        let names = ["node", "libjvm.so", "libcoreclr.so", "libluajit-5.1.so.2", "beam.smp", "libpypy3.10-c.so"];
        let languages = ["JavaScript", "Java", ".NET", "Lua", "Erlang or Elixir", "Python"];
        assert_eq!(names.map(language_of), languages.map(Some));
        assert_eq!(["node_exporter", "nginx", "libc.so.6", "bundler"].map(language_of), [None; 4]);
    }

    #[test]
    fn a_helper_is_known_by_its_program_and_not_by_its_arguments() {
        assert_eq!(["/bin/sh -c /app/server", "-bash", "/sbin/tini -- nginx"].map(is_helper), [true; 3]);
        assert_eq!(["/app/server --shell /bin/sh", "shop"].map(is_helper), [false; 2]);
    }
}
