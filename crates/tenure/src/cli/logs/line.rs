//! A line of a program's output, as it is shown behind a name or a time.

use tenure_core::model::text::{printable_output, without_colours};

pub(super) const RESET: &str = "\x1b[0m";
const ESCAPE: char = '\x1b';
/// Spinners go back to the first column with these, as others do with `\r`.
const TO_FIRST_COLUMN: [&str; 3] = ["\x1b[G", "\x1b[0G", "\x1b[1G"];

/// Nothing in the result can move the cursor. Of a line that was drawn several times, it has the last drawing.
pub(super) fn safe(line: &str, with_colour: bool) -> String {
    let line = with_only_colours(line);
    let last = line.rsplit('\r').find(|part| !without_colours(part).trim().is_empty());
    // This comes last, since the text on both sides of a dropped sequence may form a new one.
    let safe = printable_output(last.or(line.split('\r').next()).unwrap_or_default());
    match (safe.contains(ESCAPE), with_colour) {
        // A colour that was left on could hide the next line's name.
        (true, true) => safe + RESET,
        (true, false) => without_colours(&safe),
        (false, _) => safe,
    }
}

/// Drops each well-formed escape sequence that sets no colour.
fn with_only_colours(mut rest: &str) -> String {
    let mut kept = String::with_capacity(rest.len());
    while let Some(at) = rest.find(ESCAPE) {
        kept += &rest[..at];
        let (sequence, after) = rest[at..].split_at(sequence_length(&rest.as_bytes()[at..]).unwrap_or(1));
        let parameters = sequence.strip_prefix("\x1b[").and_then(|it| it.strip_suffix('m'));
        let is_colour = parameters.is_some_and(|it| it.chars().all(|c| c.is_ascii_digit() || c == ';'));
        if is_colour || sequence.len() == 1 {
            kept += sequence;
        } else if TO_FIRST_COLUMN.contains(&sequence) {
            kept.push('\r');
        }
        rest = after;
    }
    kept + rest
}

/// The length of the sequence at the start of `text`, by the grammar of ECMA-48. `None` if it is malformed.
fn sequence_length(text: &[u8]) -> Option<usize> {
    let (start, last_inner_byte) = match text.get(1)? {
        b'[' => (2, b'?'),
        b']' => {
            let end = 2 + text[2..].iter().position(|byte| matches!(byte, b'\x07' | b'\x1b'))?;
            return match text[end..] {
                [b'\x07', ..] => Some(end + 1),
                [_, b'\\', ..] => Some(end + 2),
                _ => None,
            };
        }
        _ => (1, b'/'),
    };
    let end = start + text[start..].iter().position(|byte| !(b' '..=last_inner_byte).contains(byte))?;
    text[end].is_ascii_graphic().then_some(end + 1)
}
