//! What a Go program's file says: whether Delve can debug it, and where its source was.

use std::fs::File;
use std::path::Path;

use object::elf::{EM_AARCH64, EM_X86_64, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, ReadCache, ReadRef};
use podspy_api::debug::{Plan, Ready};
use podspy_api::json::{items, text};
use podspy_api::text::one_line;
use podspy_api::{Code, Problem};
use podspy_procinfo::go::BuildInfo;
use serde_json::json;

use crate::delve::{Delve, Rpc};
use crate::plugin::Plugin;

const MAX_BUILD_INFO_BYTES: u64 = 1 << 20;
/// Delve supports the three newest releases of Go.
const SUPPORTED_OLDER_GO_RELEASES: u32 = 2;

pub struct Program {
    pub bytes: u64,
    /// The path of the dynamic loader, if the program needs one.
    pub loader: Option<String>,
    is_for_this_machine: bool,
    has_debug_info: bool,
    build: BuildInfo,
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
        let build = BuildInfo::read(&file, &sections, endian, MAX_BUILD_INFO_BYTES)?;
        let loader = header
            .program_headers(endian, &file)
            .ok()?
            .iter()
            .find_map(|segment| segment.interpreter(endian, &file).ok()?);
        Some(Self {
            bytes: file.len().ok()?,
            loader: loader.map(|path| String::from_utf8_lossy(path).into_owned()),
            is_for_this_machine: header.e_machine(endian)
                == if cfg!(target_arch = "aarch64") { EM_AARCH64 } else { EM_X86_64 },
            has_debug_info: section(".debug_info").or(section(".zdebug_info")).is_some(),
            build,
        })
    }

    /// Fails if Delve cannot debug the program. Call this before Delve touches it.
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
        let version = self.build.version.as_deref().unwrap_or_default();
        let minor = version.split(|c: char| !c.is_ascii_digit()).nth(1).and_then(|minor| minor.parse::<u32>().ok());
        match minor.zip(Delve::newest_go().await) {
            Some((minor, newest)) if minor > newest && !plan.takes_any_go => {
                let message = format!(
                    "the program is built with Go {version}, and this Delve knows Go up to 1.{newest}. Name a newer \
                     podspy-delve with --image, or take the risk in a copy, with --copy --any-go."
                );
                return Err(Problem::new(Code::UnsupportedRuntime, message));
            }
            Some((minor, newest)) if minor > newest || minor + SUPPORTED_OLDER_GO_RELEASES < newest => {
                plugin.notice(format!("Delve 1.{newest} does not support Go {version}, so some values may be wrong."));
            }
            _ => {}
        }
        Ok(())
    }

    /// Asks Delve what the plugin needs to know. The target must be stopped.
    pub async fn describe(&self, rpc: &mut Rpc, pid: u32, command: &str) -> Ready {
        // A package's folder is found from one of its functions. Delve's own list of packages would give the folder of
        // whichever function was inlined first.
        let mut functions = vec!["main.main".to_owned()];
        if let Some(module) = &self.build.main_module {
            let listed = rpc.call("ListFunctions", json!({"Filter": format!(r"^\Q{module}\E/[^.\[]+\.\w+$")})).await;
            functions
                .extend(items(&listed.unwrap_or_default()["Funcs"]).iter().take(4).map(|name| text(name).to_owned()));
        }
        let mut packages = Vec::new();
        for function in &functions {
            let arguments = json!({"Scope": {"GoroutineID": -1}, "Loc": function});
            let found = rpc.call("FindLocation", arguments).await.unwrap_or_default();
            if let Some((package, _)) = function.rsplit_once('.')
                && let Some((folder, _)) = text(&found["Locations"][0]["file"]).rsplit_once('/')
            {
                packages.push((package, folder.to_owned()));
            }
        }
        let packages: Vec<_> = packages.iter().map(|(package, folder)| (*package, folder.as_str())).collect();
        let source_root = source_root(&self.build, &packages).map(str::to_owned);
        Ready { pid, command: one_line(command, 120), go_version: self.build.version.clone(), source_root }
    }
}

/// The folder that the main module was built in. `packages` are import paths, each with its folder.
fn source_root<'a>(build: &BuildInfo, packages: &[(&str, &'a str)]) -> Option<&'a str> {
    let module = build.main_module.as_deref();
    // Whatever a package's import path has after the module's, its folder has after the root.
    let root_of = |&(path, folder): &(&str, &'a str)| {
        let path = if path == "main" { build.main_package.as_deref()? } else { path };
        let rest = path.strip_prefix(module?).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
        folder.strip_suffix(rest)
    };
    if let Some(root) = packages.iter().find_map(root_of) {
        return Some(root);
    }
    let &(_, main_folder) = packages.iter().find(|(path, _)| *path == "main")?;
    // With -trimpath, a package's folder is its import path.
    if let Some(module) = module.filter(|module| main_folder.starts_with(module)) {
        return Some(&main_folder[..module.len()]);
    }
    Some(main_folder.rfind("/cmd").map_or(main_folder, |at| &main_folder[..at]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_source_root_is_found_however_the_program_was_built() {
        let mut build = BuildInfo { main_module: Some("example.test/op".into()), ..BuildInfo::default() };
        let dependency = ("example.test/operand", "/go/pkg/mod/example.test/operand@v1");
        let cases: [(&[_], _); 4] = [
            (&[dependency, ("main", "/workspace/cmd"), ("example.test/op/api/v1", "/workspace/api/v1")], "/workspace"),
            (&[("main", "example.test/op/tools/x")], "example.test/op"),
            (&[dependency, ("main", "/src/cmd/manager")], "/src"),
            (&[("main", "/app")], "/app"),
        ];
        for (packages, root) in cases {
            assert_eq!(source_root(&build, packages), Some(root));
        }
        build.main_package = Some("example.test/op/services/api".into());
        assert_eq!(source_root(&build, &[("main", "/src/services/api")]), Some("/src"));
    }
}
