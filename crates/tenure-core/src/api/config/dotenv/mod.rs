//! An `env_file`. Its values may be secrets, so no error quotes one.

mod expand;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ffi::OsString;

use self::expand::{Expander, Mode};
use super::source::{Location, Source};
use crate::model::error::Result;

const MAX_VARIABLES: usize = 4096;

pub(super) type Variables = BTreeMap<String, String>;

/// The lines that were read, but may not mean what their author thinks.
#[derive(Debug, Default)]
pub(super) struct Surprises {
    /// The first that uses a name which is not set.
    pub unset: Option<Location>,
    /// Each variable that is made from `${PORT}`, which a service gets from Tenure instead.
    pub port: Vec<String>,
}

/// Adds the file's variables. `inherited` is the environment, for a `${NAME}` that they don't hold.
pub(super) fn read(
    source: &Source,
    into: &mut Variables,
    inherited: impl Fn(&str) -> Option<OsString>,
) -> Result<Surprises> {
    read_as(Mode::Resolve, source, into, inherited)
}

/// Like [`read`], for comparing two versions of a file. The values are the same for every caller, and differ if any
/// caller could get another result.
pub(super) fn read_for_comparison(source: &Source, into: &mut Variables) -> Result<()> {
    read_as(Mode::Describe, source, into, |_| None).map(drop)
}

fn read_as(
    mode: Mode,
    source: &Source,
    into: &mut Variables,
    inherited: impl Fn(&str) -> Option<OsString>,
) -> Result<Surprises> {
    let mut surprises = Surprises::default();
    let mut rest = source.text.trim_start();
    while !rest.is_empty() {
        let offset = source.text.len() - rest.len();
        let (line, after_line) = rest.split_once('\n').unwrap_or((rest, ""));
        if line.starts_with('#') {
            rest = after_line.trim_start();
            continue;
        }
        let not_a_variable = || source.location(offset, "").error("expected NAME=VALUE");
        let (name, value, after) = if let Some((name, value_at)) = assignment(line) {
            let lookup = |name: &str| into.get(name).cloned().or_else(|| inherited(name)?.into_string().ok());
            let mut expander = Expander::new(mode, &lookup);
            let (value, after) =
                value(&rest[value_at..], &mut expander).map_err(|why| source.location(offset, name).error(why))?;
            if expander.has_used_unset {
                surprises.unset.get_or_insert_with(|| source.location(offset, name));
            }
            if expander.has_used_port && name != "PORT" {
                surprises.port.push(name.into());
            }
            (name, Some(value), after)
        } else {
            // A name alone passes the caller's variable on, as in Compose.
            let name = name_in(without_comment(line)).ok_or_else(not_a_variable)?;
            let value = match mode {
                Mode::Resolve => inherited(name).and_then(|value| value.into_string().ok()),
                Mode::Describe => Some(into.get(name).map_or("\0".into(), |earlier| format!("\0={earlier}"))),
            };
            (name, value, after_line)
        };
        if let Some(value) = value {
            into.insert(name.into(), value);
        }
        if into.len() > MAX_VARIABLES {
            return Err(source.location(offset, name).error(format_args!("the most is {MAX_VARIABLES} variables")));
        }
        rest = after.trim_start();
    }
    Ok(surprises)
}

/// The name, and where its value starts.
fn assignment(line: &str) -> Option<(&str, usize)> {
    let (left, _) = line.split_once('=')?;
    Some((name_in(left)?, left.len() + 1))
}

fn name_in(text: &str) -> Option<&str> {
    let name = text.trim().strip_prefix("export").filter(|name| name.starts_with([' ', '\t'])).unwrap_or(text).trim();
    if is_name(name) { Some(name) } else { None }
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "_.-".contains(c))
}

fn without_comment(line: &str) -> &str {
    let comment = [" #", "\t#"].iter().filter_map(|mark| line.find(mark)).min();
    &line[..comment.unwrap_or(line.len())]
}

/// The value at the start of `text`, and the text after it.
fn value<'a>(text: &'a str, expander: &mut Expander<'_>) -> Result<(String, &'a str), String> {
    let trimmed = text.trim_start_matches(|c: char| c.is_whitespace() && c != '\n');
    match trimmed.chars().next() {
        Some('“' | '‘') => return Err("the value has curly quotes: use straight ones".into()),
        Some('"') => {
            let (body, after) = quoted(trimmed, '"')?;
            return Ok((expander.expand(body, true)?, after));
        }
        Some('\'') => {
            let (body, after) = quoted(trimmed, '\'')?;
            return Ok((body.into(), after));
        }
        // Backticks that don't enclose the whole value are part of it, as in a password.
        Some('`') => {
            if let Ok((body, after)) = quoted(trimmed, '`')
                && !has_only_assignments_after_first_line(body)
            {
                return Ok((body.into(), after));
            }
        }
        _ => {}
    }
    let (line, after) = text.split_once('\n').unwrap_or((text, ""));
    Ok((expander.expand(without_comment(line).trim(), false)?, after))
}

/// Two values that each hold one backtick look like one value of several lines.
fn has_only_assignments_after_first_line(text: &str) -> bool {
    let Some((_, rest)) = text.split_once('\n') else { return false };
    rest.split('\n').map(str::trim).all(|line| line.is_empty() || line.starts_with('#') || assignment(line).is_some())
        && rest.contains('=')
}

/// The text inside the quotes that `text` starts with, and the lines after them.
fn quoted(text: &str, quote: char) -> Result<(&str, &str), String> {
    let (body, mut escaped) = (&text[1..], false);
    let closes = |c: char| {
        let was_escaped = std::mem::take(&mut escaped);
        escaped = quote == '"' && c == '\\' && !was_escaped;
        c == quote && !was_escaped
    };
    let end = body.find(closes).ok_or_else(|| format!("the opening {quote} is never closed"))?;
    let (trailer, after) = body[end + 1..].split_once('\n').unwrap_or((&body[end + 1..], ""));
    if !trailer.trim().is_empty() && !trailer.trim().starts_with('#') {
        return Err(format!("there is text after the closing {quote}: put the whole value in one pair of quotes"));
    }
    Ok((&body[..end], after))
}
