//! Interleaved logs as text or JSON. Each line starts with its own log's name, and nothing in it can move the cursor.

use std::io::{self, BufWriter, Write};

use serde::Serialize;
use tenure_core::api::logs::{Interleaved, Lines};
use tenure_core::model::error::Result;
use tenure_core::model::text::printable;
use tenure_core::model::time::Timestamp;
use tenure_sys::fd::{self, AsFd, BorrowedFd};

use super::line::{self, RESET};
use crate::cli::{format, output};

/// Red is left out, since it would read as an error.
const COLOURS: [u8; 10] = [36, 33, 32, 35, 34, 96, 93, 92, 95, 94];
const TIME_WIDTH: usize = "2026-01-01T00:00:00.000Z".len();

#[derive(Clone, Copy)]
pub(crate) enum Printer {
    Text {
        with_names: bool,
        with_times: bool,
        with_colour: bool,
    },
    /// One object on each line.
    Json,
}

#[derive(Serialize)]
pub(super) struct Entry<'a> {
    name: &'a str,
    time: Option<Timestamp>,
    text: String,
}

pub(super) fn entries<'a>(labels: &'a [String], lines: &Lines) -> Vec<Entry<'a>> {
    let entry = |text: &str| Entry { name: &labels[lines.label], time: lines.time, text: text.into() };
    String::from_utf8_lossy(&lines.bytes).lines().map(entry).collect()
}

impl Printer {
    pub fn text(with_names: bool, with_times: bool) -> Self {
        Self::Text { with_names, with_times, with_colour: output::use_colour() }
    }

    /// Prints until the logs end, `stop` is ready, or nobody reads stdout any more.
    pub fn follow(self, logs: &mut Interleaved, stop: Option<BorrowedFd<'_>>) -> Result<()> {
        let stdout = io::stdout();
        // The write end of a pipe polls as ready only once its reader has gone.
        let stop: Vec<_> = stop.into_iter().chain(fd::is_write_end_of_pipe(&stdout).then(|| stdout.as_fd())).collect();
        while let Some(lines) = logs.more(&stop)? {
            if !self.print(logs.labels(), &lines)? {
                break;
            }
        }
        Ok(())
    }

    /// Returns `false` if the reader has closed the pipe.
    pub fn print(self, labels: &[String], all: &[Lines]) -> Result<bool> {
        // Stdout passes on whole lines only, so a line on stderr can't land in the middle of one.
        let mut stdout = BufWriter::with_capacity(64 * 1024, io::stdout().lock());
        let written = all.iter().try_for_each(|lines| self.write(&mut stdout, labels, lines));
        output::is_still_read(written.and_then(|()| stdout.flush()))
    }

    fn write(self, out: &mut impl Write, labels: &[String], lines: &Lines) -> io::Result<()> {
        let Self::Text { with_names, with_times, with_colour } = self else {
            for entry in entries(labels, lines) {
                writeln!(out, "{}", format::escape_remaining_controls(serde_json::to_string(&entry)?))?;
            }
            return Ok(());
        };
        let paint = |code: u8, text: String| if with_colour { format!("\x1b[{code}m{text}{RESET}") } else { text };
        let mut prefix = String::new();
        if with_times {
            let time = lines.time.map_or("-".into(), |time| time.to_string());
            prefix += &(paint(2, format!("{time:TIME_WIDTH$}")) + " ");
        }
        if with_names {
            let width = labels.iter().map(String::len).max().unwrap_or(0);
            let name = format!("{:width$} |", printable(&labels[lines.label]));
            prefix += &(paint(COLOURS[lines.label % COLOURS.len()], name) + " ");
        }
        for line in String::from_utf8_lossy(&lines.bytes).lines() {
            out.write_all((prefix.clone() + &line::safe(line, with_colour) + "\n").as_bytes())?;
        }
        Ok(())
    }
}
