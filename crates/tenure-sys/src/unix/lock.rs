//! Locks on single bytes of a file, held by an open file description and freed when it closes.
//!
//! Unlike with `flock`, anyone can ask whether one is held without taking it.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use super::checked;

fn request(file: &File, command: libc::c_int, byte: u32) -> io::Result<libc::c_short> {
    // SAFETY: all zeroes is a valid `flock`, and the call keeps no pointer to it.
    unsafe {
        let mut lock: libc::flock = std::mem::zeroed();
        lock.l_type = libc::F_WRLCK as _;
        lock.l_start = byte as _;
        lock.l_len = 1;
        checked(libc::fcntl(file.as_raw_fd(), command, &raw mut lock))?;
        Ok(lock.l_type)
    }
}

/// `false` if another holds it.
pub fn try_take(file: &File, byte: u32) -> io::Result<bool> {
    match request(file, libc::F_OFD_SETLK, byte) {
        Ok(_) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
        Err(error) => Err(error),
    }
}

pub fn take(file: &File, byte: u32) -> io::Result<()> {
    loop {
        match request(file, libc::F_OFD_SETLKW, byte) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result.map(drop),
        }
    }
}

/// Whether another open of this file holds it.
pub fn is_held(file: &File, byte: u32) -> io::Result<bool> {
    let free: libc::c_short = libc::F_UNLCK as _;
    Ok(request(file, libc::F_OFD_GETLK, byte)? != free)
}
