//! Windows 10 and later. The modules have the names that they have on Unix, so `fd` is about
//! handles, and `procfs` about what the system tells of a process.

pub mod clock;
mod command_line;
mod create;
mod event;
pub mod fd;
mod fifo;
pub mod files;
pub mod handover;
pub mod helper;
pub mod interrupts;
pub mod job;
pub mod lock;
pub mod machine;
mod pipe;
pub mod process;
pub mod procfs;
pub mod removal;
pub mod shell;
pub mod signals;
pub mod sockets;
pub mod spawn;
pub mod startup;
pub mod terminal;

use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::{FromRawHandle, OwnedHandle};
use std::sync::{Mutex, MutexGuard, PoisonError};

use windows_sys::Win32::Foundation::{HANDLE, INVALID_HANDLE_VALUE};
use windows_sys::core::BOOL;

/// The Win32 convention: `FALSE` and the thread's last error.
fn checked(result: BOOL) -> io::Result<()> {
    if result == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn is_error(error: &io::Error, code: u32) -> bool {
    error.raw_os_error() == Some(code.cast_signed())
}

/// # Safety
///
/// `handle` is what a call has just returned: a new handle, or one of the two marks of failure.
unsafe fn owned(handle: HANDLE) -> io::Result<OwnedHandle> {
    if handle.is_null() || handle == INVALID_HANDLE_VALUE {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: it is open, and nothing else owns it.
    Ok(unsafe { OwnedHandle::from_raw_handle(handle) })
}

/// With the NUL at its end.
fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}

/// Makes or opens a kernel object under a name that every logon session sees. A sandbox may have
/// only names of its own.
fn by_name<T>(name: &str, call: impl Fn(*const u16) -> io::Result<T>) -> io::Result<T> {
    let within = |namespace: &str| call(wide(format!("{namespace}\\tenure-{name}")).as_ptr());
    within("Global").or_else(|error| match error.kind() {
        io::ErrorKind::PermissionDenied | io::ErrorKind::NotFound => within("Local").map_err(|_| error),
        _ => Err(error),
    })
}

/// No lock here guards anything that a panic could leave half made.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The standard library keys each `RandomState` differently, from the system's generator.
pub fn random() -> u64 {
    RandomState::new().hash_one(())
}
