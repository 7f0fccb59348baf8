//! Reading and replacing one file of settings.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use tenure_sys::log::LogFailure;
use tenure_sys::{fd, files};

const MAX_FILE: u64 = 4 << 20;
/// Some editors on Windows start a file with this. It is no part of the settings, and is kept.
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// `None` if there is no such file.
pub(super) fn read(path: &Path) -> io::Result<Option<String>> {
    match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Ok(found) if !found.is_file() => Err(io::Error::other("it is not a regular file")),
        Ok(found) if found.len() > MAX_FILE => Err(io::Error::other("it is larger than 4 MiB")),
        _ => {
            let mut text = String::new();
            File::open(path)?.read_to_string(&mut text)?;
            Ok(Some(text))
        }
    }
}

/// The byte order mark, if any, and the rest.
pub(super) fn split_mark(text: &str) -> (&str, &str) {
    text.split_at(if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 })
}

/// The path with no links in it, also if its last parts do not exist yet.
pub(super) fn resolve(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    for ancestor in path.ancestors() {
        if let (Ok(mut resolved), Ok(rest)) = (files::canonical(ancestor), path.strip_prefix(ancestor)) {
            resolved.extend(rest);
            return resolved;
        }
    }
    path
}

/// Finds the usual reasons why [`write`] would fail, so that no other file is changed first.
pub(super) fn check_writable(path: &Path) -> io::Result<()> {
    let target = target_of(path)?;
    let folder = target.ancestors().skip(1).find(|folder| folder.exists());
    if (target.exists() && !fd::may_write(&target)) || folder.is_some_and(|folder| !fd::may_write(folder)) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    Ok(())
}

/// Replaces the file atomically, through any link, and keeps its owner and mode.
pub(super) fn write(path: &Path, text: &str) -> io::Result<()> {
    let target = target_of(path)?;
    let folder = target.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let draft = folder.join(format!(".tenure-{:016x}", tenure_sys::random()));
    let written = files::create_like(&draft, fs::metadata(&target).ok().as_ref()).and_then(|mut file| {
        file.write_all(text.as_bytes())?;
        file.sync_data().and_then(|()| files::rename(&draft, &target))
    });
    if written.is_err() {
        fs::remove_file(&draft).log_failure();
    }
    written
}

/// Removes the file, and the folders up to `top` that this leaves empty.
pub(super) fn remove(path: &Path, top: &Path) -> io::Result<()> {
    fs::remove_file(path)?;
    for folder in path.ancestors().skip(1).take_while(|folder| folder.starts_with(top)) {
        // A folder usually holds other files, so a failure is expected.
        fs::remove_dir(folder).ok();
    }
    Ok(())
}

fn target_of(path: &Path) -> io::Result<PathBuf> {
    if path.is_symlink() { fs::canonicalize(path) } else { Ok(path.into()) }
}
