//! The terminal of a full-screen verb.

use std::io;

use rustix::stdio::{stdin, stdout};
use rustix::termios::{self, OptionalActions, Termios};

use crate::log::LogFailure;

/// Whether the terminal on stdout takes escape sequences.
pub fn takes_escapes() -> bool {
    true
}

/// While it lives, keys arrive one by one and are not echoed. Ctrl-C is a key like any other.
pub struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> io::Result<Self> {
        let before = termios::tcgetattr(stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }

    /// Reads the keys with no buffer, so that none waits where `poll` can't see it. The result is empty after a hangup.
    pub fn typed(&self) -> Vec<u8> {
        let mut keys = [0; 1024];
        let length = rustix::io::read(stdin(), &mut keys).unwrap_or(0);
        keys[..length].to_vec()
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        termios::tcsetattr(stdin(), OptionalActions::Now, &self.0).log_failure();
    }
}

/// The terminal's columns and rows. A serial line reports neither, and is taken for 80 by 24.
pub fn size() -> (u16, u16) {
    let known = termios::tcgetwinsize(stdout()).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0);
    known.map_or((80, 24), |size| (size.ws_col, size.ws_row))
}
