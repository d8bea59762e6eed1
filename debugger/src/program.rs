//! What a Go program's file says: whether Delve can debug it, and where its source was.

use std::fs::File;
use std::path::Path;

use object::elf::{EM_AARCH64, EM_X86_64, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{Endianness, ReadCache, ReadRef};
use podspy_api::debug::{Plan, Ready};
use podspy_api::text::one_line;
use podspy_api::{Code, Problem};
use serde_json::json;

use crate::delve::Delve;
use crate::rpc::Rpc;
use crate::session::Plugin;
use crate::{items, text};

const BUILD_INFO_HEADER_BYTES: usize = 32;
const MOST_BUILD_INFO_BYTES: u64 = 1 << 20;
/// Delve supports the three newest releases of Go.
const OLDER_GOS: u32 = 2;

pub struct Program {
    pub bytes: u64,
    /// The dynamic loader, of one that needs it.
    pub loader: Option<String>,
    is_for_this_machine: bool,
    has_debug_info: bool,
    go_version: Option<String>,
    main_module: Option<String>,
}

impl Program {
    pub fn open(path: &Path) -> Result<Self, Problem> {
        Self::read(path).ok_or_else(|| {
            let message = "the program is not a 64-bit Go program for Linux, or it is packed. Build it with GOOS=linux, and no UPX.";
            Problem::new(Code::UnsupportedRuntime, message)
        })
    }

    fn read(path: &Path) -> Option<Self> {
        let file = ReadCache::new(File::open(path).ok()?);
        let header = FileHeader64::<Endianness>::parse(&file).ok()?;
        let endian = header.endian().ok()?;
        let sections = header.sections(endian, &file).ok()?;
        let section = |name: &str| sections.section_by_name(endian, name.as_bytes()).map(|(_, section)| section);
        let (offset, size) = section(".go.buildinfo")?.file_range(endian)?;
        let (go_version, main_module) =
            parse_build_info(file.read_bytes_at(offset, size.min(MOST_BUILD_INFO_BYTES)).ok()?);
        let loader =
            header.program_headers(endian, &file).ok()?.iter().find_map(|it| it.interpreter(endian, &file).ok()?);
        Some(Self {
            bytes: file.len().ok()?,
            loader: loader.map(|path| String::from_utf8_lossy(path).into_owned()),
            is_for_this_machine: header.e_machine(endian)
                == if cfg!(target_arch = "aarch64") { EM_AARCH64 } else { EM_X86_64 },
            has_debug_info: section(".debug_info").or(section(".zdebug_info")).is_some(),
            go_version,
            main_module,
        })
    }

    /// Before Delve touches it.
    pub async fn check(&self, plan: &Plan, plugin: &Plugin) -> Result<(), Problem> {
        if !self.is_for_this_machine {
            let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
            let message =
                format!("the program is for another processor than the node's. Build it with GOARCH={architecture}.");
            return Err(Problem::new(Code::UnsupportedRuntime, message));
        }
        if !self.has_debug_info {
            let message = "the program is stripped, so Delve cannot tell its lines or variables. Build it without \
                           -ldflags='-s -w', and run that build with --copy --binary FILE.";
            return Err(Problem::new(Code::NoDebugInfo, message));
        }
        let version = self.go_version.as_deref().unwrap_or_default();
        let minor = version.split(|c: char| !c.is_ascii_digit()).nth(1).and_then(|minor| minor.parse::<u32>().ok());
        match minor.zip(Delve::newest_go().await) {
            Some((minor, newest)) if minor > newest && !plan.takes_any_go => {
                let message = format!(
                    "the program is built with Go {version}, and this Delve knows Go up to 1.{newest}. Name a newer \
                     podspy-delve with --image, or take the risk in a copy, with --copy --any-go."
                );
                return Err(Problem::new(Code::UnsupportedRuntime, message));
            }
            Some((minor, newest)) if minor > newest || minor + OLDER_GOS < newest => {
                plugin.notice(format!("Delve 1.{newest} does not support Go {version}, so some values may be wrong."));
            }
            _ => {}
        }
        Ok(())
    }

    /// While the target stands still.
    pub async fn describe(&self, rpc: &mut Rpc, pid: u32, command: &str) -> Ready {
        // Delve's own list of packages gives the folder of whichever function was inlined first.
        let mut functions = vec!["main.main".to_owned()];
        if let Some(module) = &self.main_module {
            let listed = rpc.call("ListFunctions", json!({"Filter": format!(r"^\Q{module}\E/[^.\[]+\.\w+$")})).await;
            functions
                .extend(items(&listed.unwrap_or_default()["Funcs"]).iter().take(4).map(|name| text(name).to_owned()));
        }
        let mut packages = Vec::new();
        for function in &functions {
            let found = rpc
                .call("FindLocation", json!({"Scope": {"GoroutineID": -1}, "Loc": function}))
                .await
                .unwrap_or_default();
            let folder = text(&found["Locations"][0]["file"]).rsplit_once('/').map(|(folder, _)| folder.to_owned());
            packages.extend(function.rsplit_once('.').map(|(package, _)| package).zip(folder));
        }
        let packages: Vec<_> = packages.iter().map(|(package, folder)| (*package, folder.as_str())).collect();
        let source_root = source_root(self.main_module.as_deref(), &packages).map(str::to_owned);
        Ready { pid, command: one_line(command, 120), go_version: self.go_version.clone(), source_root }
    }
}

/// Go's version and the main module. Since Go 1.18 the section holds two strings, each after its length.
fn parse_build_info(section: &[u8]) -> (Option<String>, Option<String>) {
    let Some((&length, rest)) = section.get(BUILD_INFO_HEADER_BYTES..).and_then(<[u8]>::split_first) else {
        return (None, None);
    };
    let (version, modules) = rest.split_at(usize::from(length).min(rest.len()));
    let version = String::from_utf8_lossy(version);
    let modules = String::from_utf8_lossy(modules);
    // Built from a list of files, a program has its own module among its dependencies.
    let main_module = modules.lines().find_map(|line| match line.split('\t').collect::<Vec<_>>()[..] {
        ["mod", module, ..] | ["dep", module, "(devel)", ..] => Some(module.to_owned()),
        _ => None,
    });
    (version.strip_prefix("go").and_then(|it| it.split(' ').next()).map(|it| one_line(it, 32)), main_module)
}

/// `packages` are import paths with their folders. Whatever a path has after the module's, its folder has after the root.
fn source_root<'a>(module: Option<&str>, packages: &[(&str, &'a str)]) -> Option<&'a str> {
    let root_of = |&(path, folder): &(&str, &'a str)| {
        folder.strip_suffix(path.strip_prefix(module?).filter(|rest| rest.is_empty() || rest.starts_with('/'))?)
    };
    let main = packages.iter().find(|(path, _)| *path == "main").map(|&(_, folder)| folder);
    packages.iter().find_map(root_of).or_else(|| {
        let folder = main?;
        // With -trimpath a folder is its import path.
        let trimmed = module.and_then(|module| folder.get(..module.len()).filter(|start| *start == module));
        trimmed.or_else(|| Some(folder.rfind("/cmd").map_or(folder, |at| &folder[..at])))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_source_root_is_found_however_the_program_was_built() {
        let module = Some("example.test/op");
        let dependency = ("example.test/operand", "/go/pkg/mod/example.test/operand@v1");
        let cases: [(&[_], _); 4] = [
            (&[dependency, ("main", "/workspace/cmd"), ("example.test/op/api/v1", "/workspace/api/v1")], "/workspace"),
            (&[("main", "example.test/op/tools/x")], "example.test/op"),
            (&[dependency, ("main", "/src/cmd/manager")], "/src"),
            (&[("main", "/app")], "/app"),
        ];
        for (packages, root) in cases {
            assert_eq!(source_root(module, packages), Some(root));
        }
    }

    #[test]
    fn a_program_built_from_a_list_of_files_still_names_its_module() {
        let section = [
            &[0; 32][..],
            b"\x08go1.26.1\x7fpath\tcommand-line-arguments\ndep\ta/b\tv1.0.0\th1:\ndep\tmy/op\t(devel)\t\n",
        ];
        assert_eq!(parse_build_info(&section.concat()), (Some("1.26.1".into()), Some("my/op".into())));
        assert_eq!(parse_build_info(&[0xff; 33]), (None, None));
    }
}
