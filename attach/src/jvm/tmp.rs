//! The app's `/tmp`. HotSpot looks there whatever `java.io.tmpdir` says.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::sys::statfs;
use podspy_api::{Code, Problem};
use podspy_procinfo::processes;
use podspy_sampler::survey::Process;
use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags, StatVfsMountFlags};
use rustix::io::Errno;

use crate::process::exited;

/// jcmd and jattach make trigger files too, and those are writable.
const OWN_MODE: Mode = Mode::RUSR;

/// A file that is there only because of podspy.
#[derive(Clone, Copy)]
pub enum OwnFile {
    /// While this is there, SIGQUIT starts the attach listener.
    Trigger,
    /// JFR's settings, which before Java 17 it takes only from a file.
    Settings,
    Recording,
}

pub struct Tmp {
    folder: OwnedFd,
    /// The PID that the JVM knows itself by.
    pid: u32,
}

impl Tmp {
    pub fn of(process: &Process) -> Result<Self, Problem> {
        let target = &process.target;
        let opened = open_folder(target.pid, "/tmp".as_ref());
        if !process.identity.is_current() {
            return Err(exited(process));
        }
        let folder = opened.map_err(|error| match error {
            Errno::ACCESS | Errno::PERM => Problem::new(
                Code::NoPrivilege,
                format!(
                    "cannot reach the /tmp of {target}: {error}. A JVM that holds capabilities is closed to a sidecar \
                     without SYS_PTRACE. Drop the container's capabilities, or allow the sidecar that one."
                ),
            ),
            _ => unwritable(process, error),
        })?;
        let innermost_pid = processes::status(target.pid).and_then(|status| status.nspid?.pop());
        Ok(Self { folder, pid: innermost_pid.map_or(target.pid, i32::cast_unsigned) })
    }

    /// The attach socket, by a path that is short enough for an address.
    pub fn socket(&self) -> PathBuf {
        format!("/proc/self/fd/{}/.java_pid{}", self.folder.as_raw_fd(), self.pid).into()
    }

    pub fn path_in_app(&self, file: OwnFile) -> String {
        format!("/tmp/{}", self.name(file))
    }

    pub fn is_read_only(&self) -> bool {
        rustix::fs::fstatvfs(&self.folder).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::RDONLY))
    }

    pub fn is_in_memory(&self) -> bool {
        statfs::fstatfs(&self.folder).is_ok_and(|it| it.filesystem_type() == statfs::TMPFS_MAGIC)
    }

    pub fn free_bytes(&self) -> u64 {
        free_bytes(&self.folder)
    }

    /// Makes the file, which is removed when the guard is dropped. Another tool's trigger file serves as well.
    pub fn create(&self, file: OwnFile, content: &str) -> io::Result<Removal<'_>> {
        self.remove(file);
        let removal = self.removal(file);
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        match rustix::fs::openat(&self.folder, self.name(file), flags, OWN_MODE) {
            Err(Errno::EXIST) if matches!(file, OwnFile::Trigger) && self.has_usable_trigger() => {}
            created => File::from(created?).write_all(content.as_bytes())?,
        }
        Ok(removal)
    }

    /// A guard that removes a file which the JVM makes for us.
    pub fn removal(&self, file: OwnFile) -> Removal<'_> {
        Removal { tmp: self, file }
    }

    /// The app may have put a link or a pipe in the file's place.
    pub fn open(&self, file: OwnFile) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.folder, self.name(file), flags, Mode::empty())?.into())
    }

    pub fn has(&self, file: OwnFile) -> bool {
        let is_ours = |mode| !matches!(file, OwnFile::Trigger) || Mode::from_raw_mode(mode) == OWN_MODE;
        rustix::fs::statat(&self.folder, self.name(file), AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|it| is_ours(it.st_mode))
    }

    pub fn has_own_files(&self) -> bool {
        OwnFile::ALL.into_iter().any(|file| self.has(file))
    }

    pub fn remove_own_files(&self) {
        OwnFile::ALL.into_iter().for_each(|file| self.remove(file));
    }

    fn remove(&self, file: OwnFile) {
        if self.has(file) {
            // Nothing more can be done about a file that will not go.
            let _ = rustix::fs::unlinkat(&self.folder, self.name(file), AtFlags::empty());
        }
    }

    /// The JVM ignores a trigger file of another user.
    fn has_usable_trigger(&self) -> bool {
        let found = rustix::fs::statat(&self.folder, self.name(OwnFile::Trigger), AtFlags::empty());
        found.is_ok_and(|it| it.st_uid == rustix::process::geteuid().as_raw())
    }

    fn name(&self, file: OwnFile) -> String {
        match file {
            OwnFile::Trigger => format!(".attach_pid{}", self.pid),
            OwnFile::Settings => format!(".podspy-{}.jfc", self.pid),
            OwnFile::Recording => format!(".podspy-{}.jfr", self.pid),
        }
    }
}

impl OwnFile {
    const ALL: [Self; 3] = [Self::Trigger, Self::Settings, Self::Recording];
}

pub struct Removal<'a> {
    tmp: &'a Tmp,
    file: OwnFile,
}

impl Drop for Removal<'_> {
    fn drop(&mut self) {
        self.tmp.remove(self.file);
    }
}

/// Opens a folder as the app sees it, so that an absolute link on the way does not lead into the sidecar's own files.
pub fn open_folder(pid: u32, path: &Path) -> Result<OwnedFd, Errno> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let root = rustix::fs::open(format!("/proc/{pid}/root"), flags, Mode::empty())?;
    match rustix::fs::openat2(&root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT) {
        // Linux before 5.6 lacks the call, and older seccomp profiles forbid it.
        Err(Errno::NOSYS | Errno::PERM | Errno::AGAIN) => {
            rustix::fs::openat(&root, Path::new(".").join(path.strip_prefix("/").unwrap_or(path)), flags, Mode::empty())
        }
        opened => opened,
    }
}

/// A file system with no inode left counts as full.
pub fn free_bytes(folder: &OwnedFd) -> u64 {
    let usable = rustix::fs::fstatvfs(folder).ok().filter(|it| it.f_files == 0 || it.f_favail > 0);
    usable.map_or(0, |it| it.f_bavail.saturating_mul(it.f_frsize))
}

pub fn unwritable(process: &Process, cause: impl std::fmt::Display) -> Problem {
    let message = format!(
        "cannot write to the /tmp of {}: {cause}. A JVM can be attached to only through that folder, whatever \
         java.io.tmpdir says. Mount an emptyDir at /tmp in its container.",
        process.target
    );
    Problem::new(Code::NoAttach, message)
}
