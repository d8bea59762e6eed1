//! One layer: a tar file that keeps nothing of the machine that made it, such as times, owners or its umask.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::thread::CapabilitySet;
use tar::{Builder, EntryType, Header};

pub struct Layer {
    tar: Builder<Vec<u8>>,
}

impl Default for Layer {
    fn default() -> Self {
        Self { tar: Builder::new(Vec::new()) }
    }
}

/// Paths in the image are written without the leading slash.
impl Layer {
    pub fn add_program(&mut self, path: &str, source: &Path) -> Result<()> {
        self.add_file(path.as_ref(), 0o755, &read(source)?)
    }

    pub fn add_data(&mut self, path: &str, source: &Path) -> Result<()> {
        self.add_file(path.as_ref(), 0o644, &read(source)?)
    }

    /// Adds a program that may raise `capability`. It is permitted and not effective (`=p`), because the
    /// kernel refuses to start a program with an effective one where the container lacks it.
    pub fn add_capable_program(&mut self, path: &str, source: &Path, capability: CapabilitySet) -> Result<()> {
        const REVISION_2: u32 = 0x0200_0000;
        let permitted = capability.bits();
        // The kernel's vfs_cap_data: a revision, then (permitted, inheritable) for the low and the high half.
        let words = [REVISION_2, permitted as u32, 0, (permitted >> 32) as u32, 0];
        let value = words.map(u32::to_le_bytes);
        self.tar.append_pax_extensions([("SCHILY.xattr.security.capability", value.as_flattened())])?;
        self.add_program(path, source)
    }

    pub fn add_file(&mut self, path: &Path, mode: u32, content: &[u8]) -> Result<()> {
        Ok(self.tar.append_data(&mut header(EntryType::Regular, mode, content.len()), path, content)?)
    }

    pub fn add_folder(&mut self, path: &Path, mode: u32) -> Result<()> {
        Ok(self.tar.append_data(&mut header(EntryType::Directory, mode, 0), path, io::empty())?)
    }

    pub fn add_symlink(&mut self, path: &Path, target: &Path) -> Result<()> {
        Ok(self.tar.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)?)
    }

    /// Adds the contents of `source` under `path`, except the paths in `omitted`.
    pub fn add_tree(&mut self, path: &Path, source: &Path, omitted: &[&str]) -> Result<()> {
        let entries = fs::read_dir(source).with_context(|| format!("cannot list {}", source.display()))?;
        let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let path = path.join(entry.file_name());
            let source = entry.path();
            let metadata = entry.metadata()?;
            if omitted.iter().any(|omitted| path == Path::new(omitted)) {
                continue;
            }
            if metadata.is_dir() {
                self.add_folder(&path, 0o755)?;
                self.add_tree(&path, &source, omitted)?;
            } else if metadata.is_symlink() {
                self.add_symlink(&path, &fs::read_link(source)?)?;
            } else if metadata.is_file() {
                let is_program = metadata.permissions().mode() & 0o100 != 0;
                self.add_file(&path, if is_program { 0o755 } else { 0o644 }, &read(&source)?)?;
            }
        }
        Ok(())
    }

    pub fn into_tar(self) -> Result<Vec<u8>> {
        Ok(self.tar.into_inner()?)
    }
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_ustar();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

fn read(file: &Path) -> Result<Vec<u8>> {
    fs::read(file).with_context(|| format!("cannot read {}", file.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capability_is_permitted_but_not_effective() {
        let program = tempfile::NamedTempFile::new().unwrap();
        let mut layer = Layer::default();
        layer
            .add_capable_program("sidecar", program.path(), CapabilitySet::SYS_PTRACE | CapabilitySet::PERFMON)
            .unwrap();
        let tar = layer.into_tar().unwrap();

        let mut archive = tar::Archive::new(&tar[..]);
        let mut entry = archive.entries().unwrap().next().unwrap().unwrap();
        assert_eq!(entry.header().mode().unwrap(), 0o755);
        let attribute = entry.pax_extensions().unwrap().unwrap().next().unwrap().unwrap();
        assert_eq!(attribute.key(), Ok("SCHILY.xattr.security.capability"));
        assert_eq!(attribute.value_bytes(), [0, 0, 0, 2, 0, 0, 8, 0, 0, 0, 0, 0, 64, 0, 0, 0, 0, 0, 0, 0]);
    }

    #[test]
    fn a_tree_gives_the_same_bytes_whatever_its_umask_order_and_omitted_files() {
        let layer_of = |names: &[&str], mode| {
            let tree = tempfile::tempdir().unwrap();
            for name in names {
                fs::write(tree.path().join(name), name).unwrap();
                fs::set_permissions(tree.path().join(name), fs::Permissions::from_mode(mode)).unwrap();
            }
            let mut layer = Layer::default();
            layer.add_tree("app".as_ref(), tree.path(), &["app/notes"]).unwrap();
            layer.into_tar().unwrap()
        };
        assert!(layer_of(&["a", "b"], 0o600) == layer_of(&["notes", "b", "a"], 0o664));
        assert!(layer_of(&["a", "b"], 0o600) != layer_of(&["a"], 0o600));
    }
}
