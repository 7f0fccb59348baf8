//! One line on a terminal, which is rewritten while a start takes long and erased afterwards.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use tenure_core::api::{erase_progress, show_progress};
use tenure_core::model::text::{printable, without_colours};
use tenure_core::model::time::format_duration;
use tenure_sys::fd;
use tenure_sys::log::LogFailure;

use super::table;

pub(crate) struct Progress {
    is_enabled: bool,
    is_shown: bool,
}

impl Progress {
    pub fn new(quiet: bool) -> Self {
        Self { is_enabled: !quiet && io::stderr().is_terminal(), is_shown: false }
    }

    /// Shows the line while `wait` blocks, as it does on another caller's start or on a restart.
    pub fn during<T>(mut self, what: &str, wait: impl FnOnce() -> T) -> T {
        if !self.is_enabled {
            return wait();
        }
        let began = Instant::now();
        let (waiting, done) = mpsc::channel::<()>();
        thread::scope(|scope| {
            // The thread ends when this is dropped, which is when `wait` has returned.
            let _waiting = waiting;
            thread::Builder::new()
                .spawn_scoped(scope, move || {
                    while done.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
                        self.show(what, began.elapsed(), "");
                    }
                })
                .log_failure();
            wait()
        })
    }

    /// `latest` is the last line that the service has printed.
    pub fn show(&mut self, what: &str, waited: Duration, latest: &str) {
        if !self.is_enabled || waited < Duration::from_secs(1) {
            return;
        }
        let waited = format_duration(Duration::from_secs(waited.as_secs()));
        let line = format!("waiting for {what} ({waited})  {}", printable(without_colours(latest).trim()));
        let columns = fd::terminal_columns(io::stderr()).unwrap_or(80);
        show_progress(&table::fit(&line, columns - 1));
        self.is_shown = true;
    }

    pub fn erase(&mut self) {
        if std::mem::take(&mut self.is_shown) {
            erase_progress();
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.erase();
    }
}
