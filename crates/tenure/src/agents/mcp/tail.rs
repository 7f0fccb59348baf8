//! The end of a stream of output.

use std::io::Read;

use tenure_core::model::text::without_colours;
use tenure_sys::fd::Pipe;

/// The output is kept short, because all of it goes into a model's context.
const MAX_OUTPUT: usize = 16 * 1024;
/// The most that an unprivileged process can make a pipe hold, by default.
const LARGEST_PIPE: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Tail {
    bytes: Vec<u8>,
    pub was_cut: bool,
}

impl Tail {
    pub fn add(&mut self, more: &[u8]) {
        self.bytes.extend(more);
        let excess = self.bytes.len().saturating_sub(MAX_OUTPUT);
        self.bytes.drain(..excess);
        self.was_cut |= excess > 0;
    }

    pub fn text(&self) -> String {
        without_colours(&String::from_utf8_lossy(&self.bytes))
    }

    pub fn latest_line(&self) -> Option<String> {
        self.text().lines().rfind(|line| !line.trim().is_empty()).map(str::to_owned)
    }

    /// Takes what is in the pipe now. `false` once it has no writer.
    pub fn read(&mut self, pipe: &Pipe) -> bool {
        let mut more = Vec::new();
        let is_closed = pipe.take(LARGEST_PIPE).read_to_end(&mut more).is_ok() && more.is_empty();
        self.add(&more);
        !is_closed
    }
}
