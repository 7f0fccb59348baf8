//! How an error reaches the caller: as a line for a person, as JSON, or as an event.

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use clap::error::ContextValue;
use tenure_core::api::{self, ErrorJson, EventFile, say};
use tenure_core::model::error::{Error, Result};
use tenure_core::model::text::{printable, printable_output};

use super::format::escape_remaining_controls;

/// The file of `--events`, from the time that the line is parsed until the workload takes it.
static EVENTS: Mutex<Option<EventFile>> = Mutex::new(None);

pub(super) fn open_events(path: &Path) -> Result<()> {
    *EVENTS.lock().unwrap_or_else(PoisonError::into_inner) = Some(EventFile::open(path)?);
    Ok(())
}

/// For a verb that is about to become a front, which tells of its own errors.
pub(super) fn take_events() -> Option<EventFile> {
    EVENTS.lock().unwrap_or_else(PoisonError::into_inner).take()
}

/// Tells of a verb's error, and returns the exit status.
pub(super) fn report(error: Error, wants_json: bool) -> u8 {
    let error = api::sandbox::explain(error);
    if let Some(events) = take_events() {
        events.tell_error(&error);
    }
    if wants_json {
        print_json(&error);
    } else {
        say(&error);
    }
    error.exit_code()
}

/// Tells of a line that can't be parsed, and returns the exit status. The parser has given up on its flags, so those
/// that say where an error goes are looked for here.
pub(super) fn report_misuse(mut usage: clap::Error, words: &[OsString]) -> u8 {
    super::suggestions::add(&mut usage, words);
    let text = describe_misuse(usage);
    let summary = text.split("\n\n").next().unwrap_or_default();
    let error = Error::usage(Vec::from_iter(summary.trim_start_matches("tenure: ").split_whitespace()).join(" "));
    let flags = before_command(super::command(), words);
    if let Some(path) = events_among(flags)
        && let Ok(events) = EventFile::open(path)
    {
        events.tell_error(&error);
    }
    if flags.iter().any(|word| word == "--json") {
        print_json(&error);
    } else {
        print_to_stderr(&text);
    }
    error.exit_code()
}

/// The words that are Tenure's. What follows them is the command's, with or without a `--` between.
pub(super) fn before_command(mut parser: clap::Command, words: &[OsString]) -> &[OsString] {
    parser.build();
    let (mut verb, mut operands, mut is_value) = (&parser, 0, false);
    for (index, word) in words.iter().enumerate().skip(1) {
        let word = word.to_string_lossy();
        if word == "--" {
            return &words[..index];
        }
        if let Some(flag) = word.strip_prefix('-') {
            let is_named = |it: &&clap::Arg| match flag.strip_prefix('-') {
                Some(long) => it.get_long() == Some(long),
                None => it.get_short().is_some_and(|short| flag == short.to_string()),
            };
            // An unknown flag may be a misspelt one that takes a value.
            let known = verb.get_arguments().find(is_named);
            is_value = !flag.contains('=') && known.is_none_or(|it| it.get_action().takes_values());
        } else if is_value {
            is_value = false;
        } else if let Some(inner) = verb.find_subcommand(&*word) {
            verb = inner;
        } else if verb.get_positionals().nth(operands).is_some_and(clap::Arg::is_trailing_var_arg_set) {
            return &words[..index];
        } else {
            operands += 1;
        }
    }
    words
}

pub(super) fn events_among(flags: &[OsString]) -> Option<&Path> {
    for (index, word) in flags.iter().enumerate() {
        if word == "--events" {
            return flags.get(index + 1).filter(|path| !path.as_encoded_bytes().starts_with(b"-")).map(Path::new);
        }
        if let Some(path) = word.to_str().and_then(|word| word.strip_prefix("--events=")) {
            return Some(Path::new(path));
        }
    }
    None
}

fn print_json(error: &Error) {
    let json = serde_json::json!({"error": ErrorJson::from(error)});
    print_to_stderr(&(escape_remaining_controls(json.to_string()) + "\n"));
}

/// If stderr can't be written, there is nowhere to say so.
fn print_to_stderr(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

/// The message quotes arguments, which may hold anything. They are escaped before it is laid out,
/// while their line ends can still be told from its own.
fn describe_misuse(mut usage: clap::Error) -> String {
    let escaped = usage.context().filter_map(|(kind, value)| match value {
        ContextValue::String(text) => Some((kind, printable(text).into_owned())),
        _ => None,
    });
    for (kind, text) in escaped.collect::<Vec<_>>() {
        usage.insert(kind, ContextValue::String(text));
    }
    printable_output(&usage.to_string().replacen("error: ", "tenure: ", 1))
}
