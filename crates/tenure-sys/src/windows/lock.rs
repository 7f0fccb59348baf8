//! Locks on single bytes of a file, held by one handle of one process and freed when it closes.
//!
//! A lock keeps others from reading and writing its range, so the bytes are far beyond any data.

use std::fs::File;
use std::io;
use std::os::windows::io::AsRawHandle;

use windows_sys::Win32::Foundation::ERROR_LOCK_VIOLATION;
use windows_sys::Win32::Storage::FileSystem::{
    LOCKFILE_EXCLUSIVE_LOCK, LOCKFILE_FAIL_IMMEDIATELY, LockFileEx, UnlockFile,
};
use windows_sys::Win32::System::IO::{OVERLAPPED, OVERLAPPED_0, OVERLAPPED_0_0};

use super::{checked, is_error};

/// The upper half of a byte's offset.
const OWN_REGION: u32 = 1 << 30;
/// A lock can't be handed to another process, so that process locks the same byte in this region instead.
const HANDED_OVER_REGION: u32 = OWN_REGION + 1;

/// `false` if another holds it.
fn request(file: &File, region: u32, byte: u32, flags: u32) -> io::Result<bool> {
    let offset = OVERLAPPED_0 { Anonymous: OVERLAPPED_0_0 { Offset: byte, OffsetHigh: region } };
    let mut place = OVERLAPPED { Anonymous: offset, ..Default::default() };
    // SAFETY: the handle is open and synchronous, so the call is done with `place` when it returns.
    match checked(unsafe { LockFileEx(file.as_raw_handle(), flags, 0, 1, 0, &raw mut place) }) {
        Err(error) if is_error(&error, ERROR_LOCK_VIOLATION) => Ok(false),
        result => result.map(|()| true),
    }
}

fn unlock(file: &File, region: u32, byte: u32) {
    // SAFETY: the handle is open.
    unsafe { UnlockFile(file.as_raw_handle(), byte, region, 1, 0) };
}

/// This tries a shared lock, so that two processes that only ask never see each other.
fn is_taken(file: &File, region: u32, byte: u32) -> io::Result<bool> {
    let is_free = request(file, region, byte, LOCKFILE_FAIL_IMMEDIATELY)?;
    if is_free {
        unlock(file, region, byte);
    }
    Ok(!is_free)
}

/// `false` if another holds it, or is asking at this moment.
pub fn try_take(file: &File, byte: u32) -> io::Result<bool> {
    let taken = request(file, OWN_REGION, byte, LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY)?;
    if taken && is_taken(file, HANDED_OVER_REGION, byte)? {
        release(file, byte);
        return Ok(false);
    }
    Ok(taken)
}

pub fn take(file: &File, byte: u32) -> io::Result<()> {
    request(file, OWN_REGION, byte, LOCKFILE_EXCLUSIVE_LOCK).map(drop)
}

/// Keeps [`try_take`] from a byte that another process still holds, and will let go of.
pub(super) fn take_over(file: &File, byte: u32) -> io::Result<()> {
    request(file, HANDED_OVER_REGION, byte, LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY).map(drop)
}

pub(super) fn release(file: &File, byte: u32) {
    unlock(file, OWN_REGION, byte);
}

/// Whether another open of this file holds it.
pub fn is_held(file: &File, byte: u32) -> io::Result<bool> {
    is_taken(file, OWN_REGION, byte)
}
