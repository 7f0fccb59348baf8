//! The judge of "nothing is left": a FIFO that every fixture process holds open for writing.
//!
//! The kernel reports its end of file exactly when the last holder has died, whatever that process
//! did to its name, parent or session. A pipe would not do: Tenure would inherit it, and so would a
//! child that another test's thread has forked and not yet exec'd.

use std::env;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::event::Timespec;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

/// Holds the FIFO's path. A shell script takes hold with `exec 9>"$TETHER"`.
pub const VARIABLE: &str = "TETHER";

/// The test's end.
pub struct Tether(OwnedFd);

impl Tether {
    pub fn create(path: &Path) -> Self {
        super::sys::make_fifo(path);
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Self(rustix::fs::open(path, flags, Mode::empty()).expect("open the tether"))
    }

    pub fn is_held(&self) -> bool {
        match rustix::io::read(&self.0, &mut [0]) {
            Ok(0) => false,
            Err(Errno::AGAIN) => true,
            other => panic!("reading the tether gave {other:?}"),
        }
    }
}

/// A fixture's end. It passes through fork and exec.
pub struct Hold(OwnedFd);

impl Hold {
    pub fn take() -> Self {
        let path = env::var_os(VARIABLE).expect("a tether");
        let flags = OFlags::WRONLY | OFlags::NONBLOCK;
        Self(rustix::fs::open(path, flags, Mode::empty()).expect("take hold of the tether"))
    }

    /// Whether the test is over, after waiting for that for at most `timeout`.
    pub fn is_cut(&self, timeout: Option<&Timespec>) -> bool {
        super::sys::is_unread(&self.0, timeout)
    }

    /// Does nothing until the test is over.
    pub fn idle(&self) -> ! {
        while !self.is_cut(None) {}
        std::process::exit(0)
    }
}
