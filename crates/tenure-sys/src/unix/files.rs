//! Files that are private to the user, and what can be asked of an open one.

use std::ffi::{CStr, CString, OsStr};
use std::fs::{self, DirBuilder, File, Metadata, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
pub use std::os::unix::fs::FileExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{Mode, OFlags};

use super::user_id;
use crate::log::LogFailure;

pub fn default_state_folder() -> Option<PathBuf> {
    std::env::home_dir().filter(|home| home.is_absolute()).map(|home| home.join(".local/state/tenure"))
}

pub fn spare_state_folder() -> PathBuf {
    std::env::temp_dir().join(format!("tenure-{}", user_id()))
}

/// Options that make a file which only the user can read. They follow no link at the end of the path: a sandbox that may
/// write to the state folder could otherwise have a hook, which runs outside it, write to any file.
pub fn private() -> OpenOptions {
    let mut options = File::options();
    options.mode(0o600).custom_flags(libc::O_NOFOLLOW);
    options
}

pub fn private_folder() -> DirBuilder {
    let mut builder = DirBuilder::new();
    builder.mode(0o700);
    builder
}

/// The names in a folder. `fs::read_dir` takes its buffer from the C library, and musl maps and unmaps memory for each.
pub fn list(folder: &Path) -> io::Result<Vec<String>> {
    let opened = rustix::fs::open(folder, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    let mut names = Vec::new();
    for entry in rustix::fs::Dir::new(opened)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if name != "." && name != ".." {
            names.push(name);
        }
    }
    Ok(names)
}

/// As `fs::canonicalize`, which would start musl's allocator for this one result, at the cost of four system calls.
pub fn canonical(path: &Path) -> io::Result<PathBuf> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let mut buffer = [0u8; libc::PATH_MAX as usize];
    // SAFETY: `path` ends with a zero, and the buffer has the size that `realpath` asks for.
    if unsafe { libc::realpath(path.as_ptr(), buffer.as_mut_ptr().cast()) }.is_null() {
        return Err(io::Error::last_os_error());
    }
    let resolved = CStr::from_bytes_until_nul(&buffer).map_err(io::Error::other)?;
    Ok(OsStr::from_bytes(resolved.to_bytes()).into())
}

/// Gives the user every right to a folder or a program, and others none.
pub fn make_private(path: &Path) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(0o700))
}

pub fn is_own(found: &Metadata) -> bool {
    found.uid() == user_id()
}

pub fn is_private(found: &Metadata) -> bool {
    is_own(found) && found.mode() & 0o077 == 0
}

/// Whether another user has left this file in a folder that anyone may write to.
pub fn is_planted(folder: &Path, file: &Metadata) -> bool {
    let is_shared = |folder: Metadata| folder.mode() & 0o1002 == 0o1002 && folder.uid() != file.uid();
    !is_own(file) && fs::metadata(folder).is_ok_and(is_shared)
}

/// Whether the count of a folder's links shows that it is not empty. Some file systems, such as btrfs, keep no count.
pub fn surely_has_entries(folder: &Metadata) -> bool {
    folder.nlink() > 2
}

/// Makes a file that is to replace `old`, with its owner and mode.
pub fn create_like(path: &Path, old: Option<&Metadata>) -> io::Result<File> {
    let file = File::options().write(true).create_new(true).mode(old.map_or(0o666, |_| 0o600)).open(path)?;
    if let Some(old) = old {
        std::os::unix::fs::fchown(&file, Some(old.uid()), Some(old.gid())).log_failure();
        file.set_permissions(old.permissions())?;
    }
    Ok(file)
}

/// A number that tells the files of one folder apart, and survives a rename.
pub fn id(file: &File) -> io::Result<u64> {
    Ok(file.metadata()?.ino())
}

/// The device and the inode of the folder at `path`.
pub fn folder_identity(path: &Path) -> io::Result<(u64, u64)> {
    let found = fs::metadata(path)?;
    Ok((found.dev(), found.ino()))
}

/// Whether the folder's change time is sure to move when it gains or loses an entry. Some network and FUSE
/// file systems don't do that.
pub fn folder_times_are_reliable(folder: &Path) -> bool {
    // These are ext4, XFS, Btrfs, F2FS, tmpfs and overlayfs, as Linux's `statfs` numbers them.
    const LOCAL: [i128; 6] = [0xEF53, 0x5846_5342, 0x9123_683E, 0xF2F5_2010, 0x0102_1994, 0x794C_7630];
    cfg!(target_os = "linux") && rustix::fs::statfs(folder).is_ok_and(|found| LOCAL.contains(&found.f_type.into()))
}

/// The change time moves with every write, and unlike the modification time no program can set it back.
pub fn inode_and_change_time(found: &walkdir::Metadata) -> (u64, SystemTime) {
    use walkdir::os::unix::MetadataExt;
    let since_epoch = Duration::new(found.ctime().try_into().unwrap_or(0), found.ctime_nsec().try_into().unwrap_or(0));
    (found.ino(), UNIX_EPOCH.checked_add(since_epoch).unwrap_or(UNIX_EPOCH))
}

/// A path as git prints it.
pub fn path_from(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// Whether an open file, whose last name would be `_path`, has lost it.
pub fn is_removed(_file: &File, found: &Metadata, _path: &Path) -> bool {
    found.nlink() == 0
}

/// Frees the name of a file that may be open.
pub fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
}

/// Renames a file. Both it and the file that it replaces may be open.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)
}

/// Opens a file for [`append`].
pub fn open_to_append(path: &Path) -> io::Result<File> {
    private().append(true).create(true).open(path)
}

/// Appends with a single write, so that the bytes do not mix with another writer's.
pub fn append(mut file: &File, bytes: &[u8]) -> io::Result<usize> {
    file.write(bytes)
}

/// Opens a file of this user's alone for appending. It does not wait for the reader of a FIFO.
pub(crate) fn open_log(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o600).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}

pub fn is_fifo(found: &Metadata) -> bool {
    std::os::unix::fs::FileTypeExt::is_fifo(&found.file_type())
}

/// Opens a FIFO for reading. Neither this nor a read waits for its writer.
pub fn open_without_waiting(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}
