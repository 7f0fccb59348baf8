//! `proc_pidinfo` and `sysctl`, with the structures that the `libc` crate lacks.

use std::ffi::{CStr, c_int};
use std::io;
use std::ptr::null_mut;

use crate::checked;
use crate::identity::Pid;

/// A structure of integers that `proc_pidinfo` fills in.
///
/// # Safety
/// Any bytes must be a valid value.
pub(super) unsafe trait Info {
    const FLAVOR: c_int;
}

/// `proc_uniqidentifierinfo` (proc_info_private.h, where its size is fixed as API). Anyone may read it.
#[repr(C)]
pub(super) struct Unique {
    _executable: [u8; 16],
    /// Counts forks since boot, and is kept through an exec (kern_fork.c).
    pub id: u64,
    /// Kept when the process is orphaned, but an exec sets it to the parent of that moment (kern_proc.c).
    pub parent_id: u64,
    /// Changes with each exec.
    pub version: i32,
    /// That of the process that forked it, at the time. Kept for good, but always 0 before XNU 11417.
    pub forker_version: i32,
    _rest: [u64; 2],
}

/// `proc_pidcoalitioninfo`. Anyone may read it.
#[repr(C)]
pub(super) struct Coalitions {
    pub resource: u64,
    _rest: [u64; 4],
}

macro_rules! flavors {
    ($($structure:ty = $flavor:expr),*) => {$(
        // SAFETY: it holds only integers.
        unsafe impl Info for $structure {
            const FLAVOR: c_int = $flavor;
        }
    )*};
}

flavors! {
    Unique = 17,
    Coalitions = 20,
    libc::proc_bsdshortinfo = libc::PROC_PIDT_SHORTBSDINFO,
    libc::proc_bsdinfo = libc::PROC_PIDTBSDINFO,
    libc::proc_taskinfo = libc::PROC_PIDTASKINFO
}

/// Most flavors are refused for another user's process (proc_info.c).
pub(super) fn info<T: Info>(pid: Pid) -> Option<T> {
    const ALSO_ZOMBIES: u64 = 1;
    let size = size_of::<T>() as c_int;
    // SAFETY: the pointer and size describe `value`, for which any bytes are valid.
    unsafe {
        let mut value: T = std::mem::zeroed();
        (libc::proc_pidinfo(pid, T::FLAVOR, ALSO_ZOMBIES, (&raw mut value).cast(), size) == size).then_some(value)
    }
}

/// Calls `fill` with more room until it leaves some over. libproc returns 0 both for none and for
/// a failure, so `errno` tells them apart (libproc.c).
pub(super) fn list<T: Copy>(blank: T, fill: impl Fn(&mut [T], c_int) -> c_int) -> io::Result<Vec<T>> {
    let mut room = 1024;
    loop {
        let mut items = vec![blank; room];
        // SAFETY: `errno` is this thread's own.
        unsafe { *libc::__error() = 0 };
        let bytes = fill(&mut items, (room * size_of::<T>()) as c_int);
        let error = io::Error::last_os_error();
        if bytes <= 0 && error.raw_os_error() != Some(0) {
            return Err(error);
        }
        let count = bytes.max(0) as usize / size_of::<T>();
        if count < room {
            items.truncate(count);
            return Ok(items);
        }
        room *= 4;
    }
}

/// The numbers that name a `sysctl`.
pub(super) fn name(name: &CStr) -> io::Result<Vec<c_int>> {
    let (mut numbers, mut length) = (vec![0; 12], 12);
    // SAFETY: `length` is the room in `numbers`, and both outlive the call.
    checked(unsafe { libc::sysctlnametomib(name.as_ptr(), numbers.as_mut_ptr(), &raw mut length) })?;
    numbers.truncate(length);
    Ok(numbers)
}

pub(super) fn sysctl(name: &mut [c_int]) -> io::Result<Vec<u8>> {
    let (count, name) = (name.len() as libc::c_uint, name.as_mut_ptr());
    let mut length = 0;
    // SAFETY: the first call only writes `length`, and the second at most `length` bytes of `value`.
    unsafe {
        checked(libc::sysctl(name, count, null_mut(), &raw mut length, null_mut(), 0))?;
        // A table can grow between the calls.
        length = length * 2 + 4096;
        let mut value = vec![0u8; length];
        checked(libc::sysctl(name, count, value.as_mut_ptr().cast(), &raw mut length, null_mut(), 0))?;
        value.truncate(length);
        Ok(value)
    }
}

pub(super) fn sysctl_named(text: &CStr) -> io::Result<Vec<u8>> {
    sysctl(&mut name(text)?)
}

pub(super) fn bytes<const N: usize>(from: &[u8], at: usize) -> Option<[u8; N]> {
    from.get(at..)?.first_chunk().copied()
}
