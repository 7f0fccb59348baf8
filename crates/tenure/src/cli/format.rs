//! `--json`, and printing a value in the form that it asks for.

use std::io::{self, IsTerminal, Write};
use std::ops::ControlFlow;
use std::sync::LazyLock;

use clap::Args;
use serde::Serialize;
use tenure_core::model::error::{Cannot, Result};

use super::output::{is_still_read, print};

/// The flag of every verb that does not run a command in the foreground.
#[derive(Args, Clone, Copy)]
pub(crate) struct Format {
    /// Print one JSON value
    #[arg(long)]
    pub json: bool,
}

/// JSON is indented for a terminal.
static IS_INDENTED: LazyLock<bool> = LazyLock::new(|| io::stdout().is_terminal());

impl Format {
    /// Prints `value` as JSON, or else the text for a person.
    pub(crate) fn print(self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        if !self.json {
            return print(text());
        }
        let json = if *IS_INDENTED { serde_json::to_string_pretty(value) } else { serde_json::to_string(value) };
        print(escape_remaining_controls(json.cannot("write JSON")?) + "\n")
    }
}

/// Prints what [`Format::print`] would for a list, but holds only a small part of it. If it is dropped unfinished, the
/// output is nothing, or no JSON.
#[derive(Default)]
pub(super) struct JsonArray {
    unprinted: String,
    is_begun: bool,
    failure: Option<io::Error>,
}

impl JsonArray {
    const CHUNK: usize = 64 * 1024;

    /// Returns `Break` once nothing more can be printed.
    pub fn add(&mut self, value: &impl Serialize) -> ControlFlow<()> {
        self.failure = self.try_add(value).err();
        if self.failure.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn try_add(&mut self, value: &impl Serialize) -> io::Result<()> {
        self.unprinted.push(if std::mem::replace(&mut self.is_begun, true) { ',' } else { '[' });
        let json = if *IS_INDENTED {
            format!("\n{}", serde_json::to_string_pretty(value)?).replace('\n', "\n  ")
        } else {
            serde_json::to_string(value)?
        };
        self.unprinted += &escape_remaining_controls(json);
        if self.unprinted.len() >= Self::CHUNK {
            io::stdout().write_all(std::mem::take(&mut self.unprinted).as_bytes())?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        match self.failure {
            Some(error) => is_still_read(Err(error)).map(drop),
            None if !self.is_begun => print("[]\n"),
            None => print(self.unprinted + if *IS_INDENTED { "\n]\n" } else { "]\n" }),
        }
    }
}

/// JSON may hold DEL and the C1 controls raw, and a terminal acts on them.
pub(super) fn escape_remaining_controls(json: String) -> String {
    let is_raw = |c: char| c.is_control() && c != '\n';
    if !json.contains(is_raw) {
        return json;
    }
    json.chars().map(|c| if is_raw(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}
