//! Taking the bodies of here-documents out of a line, so that they don't count against the parser's limits.
//!
//! The search does not know about quotes or comments, and can take commands for a body. So the parser is
//! given only the shortened line, and the caller checks that each marker comes back as a here-document.

use super::UNKNOWN;
use super::parser::MAX_TEXT;
use crate::model::names::stable_hash;

#[derive(Debug)]
pub(super) struct Body {
    /// The line that stands in its place. It differs for different texts.
    pub marker: String,
    pub text: String,
}

/// The line with a marker in place of each body, and the bodies. `None` if that is still too long.
pub(super) fn take_out(line: &str) -> Option<(String, Vec<Body>)> {
    let (mut shortened, mut bodies) = (String::new(), Vec::new());
    let mut rows = line.split_inclusive('\n');
    while let Some(row) = rows.next() {
        shortened += row;
        for (delimiter, strips_tabs) in delimiters(row) {
            let (mut text, mut last_row) = (String::new(), "");
            for row in rows.by_ref() {
                let content = if strips_tabs { row.trim_start_matches('\t') } else { row };
                if content.trim_end() == delimiter {
                    last_row = row;
                    break;
                }
                text += content;
            }
            let marker = format!("{UNKNOWN}{:x}\n", stable_hash(text.bytes()));
            shortened += &marker;
            shortened += last_row;
            bodies.push(Body { marker, text });
            if shortened.len() > MAX_TEXT {
                return None;
            }
        }
    }
    Some((shortened, bodies))
}

/// The word after each `<<` in a row, and whether it is a `<<-`.
fn delimiters(row: &str) -> Vec<(String, bool)> {
    let mut found = Vec::new();
    for rest in row.split("<<").skip(1) {
        let word = rest.strip_prefix('-').unwrap_or(rest).trim_start();
        let end = word.find(|c: char| c.is_whitespace() || ";&|<>()".contains(c)).unwrap_or(word.len());
        let delimiter = word[..end].replace(['\'', '"', '\\'], "");
        // It is empty after `<<<`, and a number in `$((1 << 2))`.
        if delimiter.starts_with(|c: char| !c.is_ascii_digit()) {
            found.push((delimiter, rest.starts_with('-')));
        }
    }
    found
}
