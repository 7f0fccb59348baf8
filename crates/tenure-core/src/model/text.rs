//! Text from users and processes, made safe for a terminal or a shell.

use std::borrow::Cow;

/// Characters that move the cursor, start an escape sequence or reorder the line.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{200e}' | '\u{200f}')
}

/// One line with every control character spelled out.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_unsafe(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe.into()
}

/// A program's output for a terminal: lines, tabs and colours stay, other controls are spelled out.
pub fn printable_output(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(at) = rest.find(|c| is_unsafe(c) && !matches!(c, '\n' | '\t')) {
        safe.push_str(&rest[..at]);
        rest = &rest[at..];
        let colour = rest.strip_prefix("\x1b[").and_then(|sequence| {
            sequence.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').strip_prefix('m')
        });
        if let Some(after) = colour.or_else(|| rest.strip_prefix("\r\n")) {
            safe.push_str(&rest[..rest.len() - after.len()]);
            rest = after;
        } else {
            let mut chars = rest.chars();
            if let Some(control) = chars.next() {
                safe.extend(control.escape_default());
            }
            rest = chars.as_str();
        }
    }
    safe + rest
}

/// A line without its escape sequences.
pub fn without_colours(line: &str) -> String {
    let mut parts = line.split("\x1b[");
    let first = parts.next().unwrap_or_default();
    let mut plain = first.to_owned();
    for part in parts {
        if let Some((_, rest)) = part.split_once(|c: char| c.is_ascii_alphabetic()) {
            plain += rest;
        }
    }
    plain
}

/// What follows the last `/`.
pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// One word of a POSIX shell line.
pub fn shell_word(word: &str) -> Cow<'_, str> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-./:=@%+,".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''")).into()
    }
}

/// A command as one would type it.
pub fn shell_line(words: &[impl AsRef<str>]) -> String {
    words.iter().map(|word| shell_word(word.as_ref())).collect::<Vec<_>>().join(" ")
}

/// At most `limit` characters, the last of them an ellipsis if any were dropped.
pub fn clip(text: &str, limit: usize) -> Cow<'_, str> {
    if text.chars().nth(limit).is_none() {
        return text.into();
    }
    text.chars().take(limit.saturating_sub(1)).chain(['…']).collect()
}

/// "1 process", "2 processes".
pub fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// A file's text without a byte order mark and with LF as its line end, and whether it had no flaw.
pub fn decode(bytes: &[u8]) -> (String, bool) {
    // UTF-16 is what Windows PowerShell writes with `>`.
    let from_utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        (String::from_utf16_lossy(&units), bytes.len().is_multiple_of(2) && String::from_utf16(&units).is_ok())
    };
    let (text, is_whole) = match bytes {
        [0xff, 0xfe, rest @ ..] => from_utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => from_utf16(rest, u16::from_be_bytes),
        _ => (String::from_utf8_lossy(bytes).into_owned(), std::str::from_utf8(bytes).is_ok()),
    };
    (text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"), is_whole)
}

/// Replaces `{port}`. `${port}` is a variable of the shell or of JavaScript, and stays.
pub(crate) fn fill_port(text: &str, port: &str) -> String {
    text.split("${port}").map(|part| part.replace("{port}", port)).collect::<Vec<_>>().join("${port}")
}

/// Whether [`fill_port`] would change it.
pub(crate) fn has_port(text: &str) -> bool {
    text.split("${port}").any(|part| part.contains("{port}"))
}

/// Puts the port in for `{port}` in each word of a command. Without a port, the words stay as they are.
pub(crate) fn with_port(command: &[std::ffi::OsString], port: Option<u16>) -> Vec<std::ffi::OsString> {
    let mut words = command.to_vec();
    let Some(port) = port else { return words };
    for word in &mut words {
        if let Some(text) = word.to_str() {
            *word = fill_port(text, &port.to_string()).into();
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_variable_named_port_is_not_filled_in() {
        assert_eq!(fill_port("port={port}; echo ${port}:{port}", "80"), "port=80; echo ${port}:80");
    }

    #[test]
    fn output_keeps_colours_and_loses_other_sequences() {
        assert_eq!(
            printable_output("\x1b[1;31mred\x1b[0m\r\n\x1b]0;t\x07\x1b[2J"),
            "\x1b[1;31mred\x1b[0m\r\n\\u{1b}]0;t\\u{7}\\u{1b}[2J"
        );
    }

    #[test]
    fn colours_can_be_dropped() {
        assert_eq!(without_colours("\x1b[1;32mready\x1b[0m in 3 ms"), "ready in 3 ms");
    }

    #[test]
    fn shell_words_are_quoted_only_when_needed() {
        assert_eq!(shell_line(&["npm", "", "it's $HOME", "--port=3"]), r"npm '' 'it'\''s $HOME' --port=3");
    }

    proptest! {
        #![proptest_config(tenure_sys::testing::seeded(256))]

        #[test]
        fn no_control_character_survives(chars: Vec<char>, limit in 1usize..20) {
            let text: String = chars.into_iter().collect();
            prop_assert!(!printable(&text).contains(is_unsafe));
            prop_assert!(clip(&text, limit).chars().count() <= limit);
        }
    }
}
