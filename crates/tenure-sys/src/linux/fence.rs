//! Landlock signal scoping (Linux 6.12): a tree can signal only itself.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use super::checked;

const SCOPE_SIGNAL: u64 = 1 << 1;

#[repr(C)]
struct RulesetAttr {
    handled_access_fs: u64,
    handled_access_net: u64,
    scoped: u64,
}

/// A rule set, made before the fork so that a kernel without it is known before anything runs.
pub struct Fence(OwnedFd);

impl Fence {
    pub fn new() -> io::Result<Self> {
        let rules = RulesetAttr { handled_access_fs: 0, handled_access_net: 0, scoped: SCOPE_SIGNAL };
        // SAFETY: the pointer and size describe `rules`, and the result is a new descriptor.
        unsafe {
            let fd = checked(libc::syscall(
                libc::SYS_landlock_create_ruleset,
                &raw const rules,
                size_of::<RulesetAttr>(),
                0,
            ))
            // An older Landlock does not know the last field.
            .map_err(|error| match error.raw_os_error() {
                Some(libc::E2BIG) => io::Error::other("this kernel's Landlock can't scope signals"),
                _ => error,
            })?;
            Ok(Self(OwnedFd::from_raw_fd(fd as RawFd)))
        }
    }

    /// Fences this process and all that it starts, for good.
    pub(crate) fn enter(&self) -> io::Result<()> {
        rustix::thread::set_no_new_privs(true)?;
        // SAFETY: the call takes a descriptor and flags, and touches no memory.
        checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, self.0.as_raw_fd(), 0) }).map(drop)
    }
}
