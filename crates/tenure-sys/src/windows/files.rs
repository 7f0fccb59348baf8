//! Files that are private to the user, and what can be asked of an open one.
//!
//! A file has the permissions of its folder. The standard library opens each so that others may
//! still rename and delete it.

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions};
use std::io::{self, Write};
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsRawHandle;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use windows_sys::Win32::Foundation::{ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION, LocalFree};
use windows_sys::Win32::Security::Authorization::{
    ConvertSidToStringSidW, ConvertStringSecurityDescriptorToSecurityDescriptorW, SDDL_REVISION_1,
};
use windows_sys::Win32::Security::{
    DACL_SECURITY_INFORMATION, GetTokenInformation, SetFileSecurityW, TOKEN_QUERY, TOKEN_USER, TokenUser,
};
use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, FILE_FLAG_BACKUP_SEMANTICS, GetFileInformationByHandle,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcessToken};

use super::{checked, is_error, lock, owned, random, wide};

/// A virus scanner or an indexer opens a new file for a moment, and lets nobody rename it meanwhile.
const RENAME_PAUSES: [u64; 6] = [1, 4, 15, 60, 200, 700];

pub trait FileExt {
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
}

/// A disk file is read or written in part only at its end, or at the disk's.
impl FileExt for File {
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let written = std::os::windows::fs::FileExt::seek_write(self, bytes, offset)?;
        if written == bytes.len() { Ok(()) } else { Err(io::ErrorKind::StorageFull.into()) }
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let read = std::os::windows::fs::FileExt::seek_read(self, buffer, offset)?;
        if read == buffer.len() { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
}

/// This does not use `LOCALAPPDATA`, which some agent clients strip from only some of their children.
pub fn default_state_folder() -> Option<PathBuf> {
    std::env::home_dir().filter(|home| home.is_absolute()).map(|home| home.join(r"AppData\Local\tenure"))
}

pub fn spare_state_folder() -> PathBuf {
    std::env::temp_dir().join(format!("tenure-{}", user().unwrap_or_default()))
}

pub fn private() -> OpenOptions {
    File::options()
}

pub fn canonical(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize()
}

/// The names in a folder.
pub fn list(folder: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

pub fn private_folder() -> DirBuilder {
    DirBuilder::new()
}

/// The user's SID.
fn user() -> io::Result<String> {
    let (mut token, mut text, mut answer) = (null_mut(), null_mut(), [0usize; 32]);
    // SAFETY: each call fills in what the next reads. `answer` is aligned for a `TOKEN_USER`, and
    // has room for it and the longest SID. `text` ends with a NUL, and is freed after it is copied.
    unsafe {
        checked(OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &raw mut token))?;
        let (token, room) = (owned(token)?, size_of_val(&answer) as u32);
        checked(GetTokenInformation(token.as_raw_handle(), TokenUser, answer.as_mut_ptr().cast(), room, &mut 0))?;
        checked(ConvertSidToStringSidW((*answer.as_ptr().cast::<TOKEN_USER>()).User.Sid, &raw mut text))?;
        let length = (0..).take_while(|place| *text.add(*place) != 0).count();
        let user = String::from_utf16_lossy(std::slice::from_raw_parts(text, length));
        LocalFree(text.cast());
        Ok(user)
    }
}

/// Gives the user and the system every right to a folder and to what is made in it, and others none.
pub fn make_private(path: &Path) -> io::Result<()> {
    let (rules, mut parsed) = (wide(format!("D:P(A;OICI;FA;;;{})(A;OICI;FA;;;SY)", user()?)), null_mut());
    // SAFETY: both texts end with a NUL, and `parsed` is freed after its one use.
    unsafe {
        checked(ConvertStringSecurityDescriptorToSecurityDescriptorW(
            rules.as_ptr(),
            SDDL_REVISION_1,
            &raw mut parsed,
            null_mut(),
        ))?;
        let set = checked(SetFileSecurityW(wide(path).as_ptr(), DACL_SECURITY_INFORMATION, parsed));
        LocalFree(parsed);
        set
    }
}

/// Owners say little here: what an administrator makes belongs to the group. The permissions of
/// the user's profile, which also holds the temp folder, keep others out.
pub fn is_own(_found: &Metadata) -> bool {
    true
}

pub fn is_private(found: &Metadata) -> bool {
    is_own(found)
}

pub fn is_planted(_folder: &Path, file: &Metadata) -> bool {
    !is_own(file)
}

pub fn surely_has_entries(_folder: &Metadata) -> bool {
    false
}

pub fn create_like(path: &Path, _old: Option<&Metadata>) -> io::Result<File> {
    File::create_new(path)
}

/// A number that tells the files of one folder apart, and survives a rename.
pub fn id(file: &File) -> io::Result<u64> {
    volume_and_index(file).map(|(_, index)| index)
}

/// The volume and the index of the folder at `path`.
pub fn folder_identity(path: &Path) -> io::Result<(u64, u64)> {
    // A folder can be opened only with this flag.
    volume_and_index(&File::options().access_mode(0).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)?)
}

/// FAT does not stamp a folder when it gains an entry.
pub fn folder_times_are_reliable(_: &Path) -> bool {
    false
}

fn volume_and_index(file: &File) -> io::Result<(u64, u64)> {
    let mut found = BY_HANDLE_FILE_INFORMATION::default();
    // SAFETY: the handle is open, and `found` outlives the call.
    checked(unsafe { GetFileInformationByHandle(file.as_raw_handle(), &raw mut found) })?;
    Ok((found.dwVolumeSerialNumber.into(), u64::from(found.nFileIndexHigh) << 32 | u64::from(found.nFileIndexLow)))
}

/// Neither is to be had here without opening the file, so the modification time stands in.
pub fn inode_and_change_time(found: &walkdir::Metadata) -> (u64, SystemTime) {
    (0, found.modified().unwrap_or(UNIX_EPOCH))
}

/// A path as git prints it, which here is UTF-8.
pub fn path_from(bytes: &[u8]) -> PathBuf {
    String::from_utf8_lossy(bytes).into_owned().into()
}

/// Whether an open file, whose last name would be `path`, has lost it.
pub fn is_removed(file: &File, _found: &Metadata, path: &Path) -> bool {
    match File::open(path) {
        Ok(there) => id(&there).ok() != id(file).ok(),
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    }
}

/// Frees the name of a file that may be open. On some file systems a deleted file keeps its name
/// until its last handle is closed, so it gets another first.
pub fn remove(path: &Path) -> io::Result<()> {
    let aside = path.with_file_name(format!("{:016x}.draft", random()));
    fs::remove_file(if fs::rename(path, &aside).is_ok() { &aside } else { path })
}

/// Renames a file. Both it and the file that it replaces may be open.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    for pause in RENAME_PAUSES {
        match fs::rename(from, to) {
            Err(error) if is_error(&error, ERROR_ACCESS_DENIED) || is_error(&error, ERROR_SHARING_VIOLATION) => {}
            result => return result,
        }
        std::thread::sleep(Duration::from_millis(pause));
    }
    fs::rename(from, to)
}

/// Opens a file for [`append`]. It is opened for reading too, because a lock needs that right.
pub fn open_to_append(path: &Path) -> io::Result<File> {
    File::options().read(true).append(true).create(true).open(path)
}

/// Appends under a lock, so that the bytes do not mix with another writer's. Not every file system sees to that by
/// itself.
pub fn append(mut file: &File, bytes: &[u8]) -> io::Result<usize> {
    lock::take(file, 0)?;
    let written = file.write(bytes);
    lock::release(file, 0);
    written
}

/// Opens a file for appending.
pub(crate) fn open_log(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).open(path)
}

/// No file in a folder is a pipe here.
pub fn is_fifo(_found: &std::fs::Metadata) -> bool {
    false
}

pub fn open_without_waiting(path: &Path) -> io::Result<File> {
    File::open(path)
}
