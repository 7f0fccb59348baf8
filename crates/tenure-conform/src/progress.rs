//! Rows as they are graded, and on a terminal a line that shows what is running.

use std::io::{self, IsTerminal, Write};
use std::time::Instant;

use crate::grade::RowResult;
use crate::text::{printable, say};

const ERASE_LINE: &str = "\r\x1b[K";

pub struct Progress {
    total: usize,
    done: usize,
    began: Instant,
    live: bool,
    shown: String,
}

impl Progress {
    pub fn new(total: usize) -> Self {
        let dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        Self { total, done: 0, began: Instant::now(), live: io::stderr().is_terminal() && !dumb, shown: String::new() }
    }

    pub fn show<'a>(&mut self, running: impl Iterator<Item = &'a str>) {
        if !self.live {
            return;
        }
        let Self { done, total, .. } = self;
        let (seconds, running) = (self.began.elapsed().as_secs(), Vec::from_iter(running));
        let mut line = format!("[{done}/{total} trials, {seconds} s] {}", running.join(" "));
        // A line that wrapped could not be erased. Trial names are ASCII.
        let width = rustix::termios::tcgetwinsize(io::stderr()).map_or(0, |size| size.ws_col);
        line.truncate(usize::from(if width == 0 { 80 } else { width }) - 1);
        if line != self.shown {
            let _ = write!(io::stderr(), "{ERASE_LINE}{line}");
            self.shown = line;
        }
    }

    pub fn clear(&mut self) {
        if !std::mem::take(&mut self.shown).is_empty() {
            let _ = write!(io::stderr(), "{ERASE_LINE}");
        }
    }

    pub fn finish(&mut self, rows: &[RowResult]) {
        self.clear();
        self.done += 1;
        for row in rows {
            let (status, title) = (row.status, row.title());
            if row.matches() {
                say(&format!("ok   {status:<12} {title}"));
            } else {
                say(&format!("MISS {status:<12} {title}, expected {}", row.expected));
                say(format!("     {}", printable(&row.summary())).trim_end());
            }
        }
    }
}
