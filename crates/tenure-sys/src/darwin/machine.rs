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

/// Whether this process is in a sandbox of macOS.
pub fn has_sandbox_profile() -> bool {
    unsafe extern "C" {
        // libSystem exports it, though no public header declares it.
        fn sandbox_check(pid: libc::pid_t, operation: *const libc::c_char, filter: libc::c_int, ...) -> libc::c_int;
    }
    // SAFETY: with no operation and no filter the call reads no pointer, and only asks whether there is a profile.
    unsafe { sandbox_check(libc::getpid(), std::ptr::null(), 0) == 1 }
}
