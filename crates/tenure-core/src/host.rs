//! Whether this program is the `tenure` executable, or a library user's.
//!
//! The proxy and the source watcher are hidden verbs of the executable. A user's program that was run again with such a
//! verb would go on to its own `main`, so there an installed `tenure` has to stand in.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tenure_sys::startup;

static IS_LIBRARY: AtomicBool = AtomicBool::new(false);

/// For the program that uses the library, and for each new run of it that takes a role.
pub(crate) fn mark_as_library() {
    IS_LIBRARY.store(true, Relaxed);
}

pub(crate) fn is_library() -> bool {
    IS_LIBRARY.load(Relaxed)
}

/// A program that has the hidden verbs.
pub(crate) fn executable() -> io::Result<PathBuf> {
    if !is_library() {
        return Ok(startup::own_program());
    }
    let name = format!("tenure{}", std::env::consts::EXE_SUFFIX);
    for folder in std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()) {
        let program = folder.join(&name);
        // It is started in another folder, where a relative path would mean something else.
        if program.is_absolute() && program.is_file() {
            return Ok(program);
        }
    }
    Err(io::Error::new(io::ErrorKind::NotFound, "it is no part of the library: install `tenure`, and put it on PATH"))
}
