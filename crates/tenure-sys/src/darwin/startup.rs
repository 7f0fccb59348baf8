//! The parts of [`crate::startup`] that are macOS's own.

use std::path::PathBuf;

/// A program that contains this crate: the running one, unless the crate was loaded as a shared
/// library, where another run of the host would not reach it.
pub fn own_program() -> PathBuf {
    // From mach-o/loader.h: `filetype` is the fourth word of the header.
    const MH_EXECUTE: u32 = 2;
    // SAFETY: zeroes are valid for the description, and on success its base is the image's mapped header.
    let linked_in = unsafe {
        let mut image: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(own_program as *const libc::c_void, &raw mut image) != 0
            && *image.dli_fbase.cast::<u32>().add(3) == MH_EXECUTE
    };
    match super::procfs::executable(crate::process::own_pid()) {
        Some(own) if linked_in => own.into(),
        _ => "tenure".into(),
    }
}

/// Whether this program was started with raised privileges, and so must not obey its environment.
pub fn is_privileged_exec() -> bool {
    // SAFETY: the call takes nothing and returns an integer.
    unsafe { libc::issetugid() != 0 }
}

/// The list is empty, because a Linux container could load none of this program's libraries.
pub fn shared_objects() -> Vec<(PathBuf, bool)> {
    Vec::new()
}

/// This process's arguments, also before `main`.
pub fn own_arguments() -> std::io::Result<Vec<std::ffi::OsString>> {
    Ok(std::env::args_os().collect())
}
