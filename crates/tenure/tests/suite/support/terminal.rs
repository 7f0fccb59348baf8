//! The keyboard and screen of a real pseudo-terminal. Dropping it hangs up.

use std::ffi::CStr;
use std::os::fd::OwnedFd;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::pty::{grantpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcgetpgrp, tcsetwinsize};

use super::Process;
use super::time::deadline;

pub struct Terminal {
    master: OwnedFd,
    screen: String,
    seen: usize,
}

impl Terminal {
    pub const CTRL_C: &str = "\x03";
    pub const CTRL_Z: &str = "\x1a";

    /// Returns it with the device that a command gets.
    pub(super) fn open() -> (Self, OwnedFd) {
        // Close-on-exec from the start, which `openpt` can't ask for everywhere.
        let open = |path: &CStr| rustix::fs::open(path, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty());
        let master = open(c"/dev/ptmx").expect("a pseudo-terminal");
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let device = open(&ptsname(&master, []).unwrap()).unwrap();
        let terminal = Self { master, screen: String::new(), seen: 0 };
        terminal.resize(24, 200);
        (terminal, device)
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        tcsetwinsize(&self.master, size).unwrap();
    }

    pub fn press(&self, keys: &str) {
        assert_eq!(rustix::io::write(&self.master, keys.as_bytes()), Ok(keys.len()));
    }

    pub fn enter(&self, line: &str) {
        self.press(&format!("{line}\n"));
    }

    pub fn foreground_group(&self) -> i32 {
        tcgetpgrp(&self.master).unwrap().as_raw_pid()
    }

    /// Waits for `text` to appear, and returns what came between the last match and this one.
    /// Mind that the terminal echoes what is typed.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> String {
        let began = Instant::now();
        loop {
            if let Some((before, _)) = self.screen[self.seen..].split_once(text) {
                self.seen += before.len() + text.len();
                return before.to_owned();
            }
            let left = Timespec::try_from(deadline().saturating_sub(began.elapsed())).unwrap();
            let mut buffer = [0; 4096];
            let length = match poll(&mut [PollFd::new(&self.master, PollFlags::IN)], Some(&left)) {
                Ok(1) => rustix::io::read(&self.master, &mut buffer).unwrap_or(0),
                _ => 0,
            };
            assert!(length > 0, "{text:?} never appeared on the terminal:\n{:?}", self.screen);
            self.screen += &String::from_utf8_lossy(&buffer[..length]).replace('\r', "");
        }
    }

    /// Waits for a fixture's `ready PID`, and returns that process.
    #[track_caller]
    pub fn ready(&mut self) -> Process {
        self.expect("ready ");
        Process::open(self.expect("\n").parse().expect("a PID"))
    }
}
