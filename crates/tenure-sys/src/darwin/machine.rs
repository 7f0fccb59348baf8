//! Facts about the machine, for a bug report.

use std::path::Path;

/// That of the kernel, whose number is not the one of macOS.
pub fn release() -> String {
    format!("Darwin {}", rustix::system::uname().release().to_string_lossy())
}

/// The kind of file system that holds a path, such as `apfs`.
pub fn file_system(path: &Path) -> Option<String> {
    let name = rustix::fs::statfs(path).ok()?.f_fstypename;
    Some(name.iter().take_while(|byte| **byte != 0).map(|byte| char::from(byte.cast_unsigned())).collect())
}
