//! JavaScript and Python as strings, names and punctuation.

use self::Token::{Mark, Name, Text};
use super::{Language, UNKNOWN};

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Token<'a> {
    Text(String),
    Name(&'a str),
    Mark(char),
}

/// Comments are left out. Each token comes with its line.
pub(super) fn tokens(mut rest: &str, language: Language) -> (Vec<Token<'_>>, Vec<usize>) {
    let (mut tokens, mut lines, mut line) = (Vec::<Token<'_>>::new(), Vec::new(), 1);
    let is_python = language == Language::Python;
    let is_name_char = |c: char| c.is_alphanumeric() || "_$".contains(c);
    while let Some(first) = rest.chars().next() {
        let up_to = |end: &str| rest.find(end).map_or(rest.len(), |at| at + end.len());
        let (token, length) = match first {
            '#' if is_python => (None, up_to("\n")),
            '/' if !is_python && rest.starts_with("//") => (None, up_to("\n")),
            '/' if !is_python && rest.starts_with("/*") => (None, up_to("*/")),
            '"' | '\'' | '`' => {
                let is_prefix = |name: &str| name.len() <= 2 && name.chars().all(|c| "fFrRbB".contains(c));
                let prefix = tokens.pop_if(|last| is_python && matches!(last, Name(name) if is_prefix(name)));
                lines.truncate(tokens.len());
                let is_formatted = matches!(prefix, Some(Name(name)) if name.contains(['f', 'F']));
                let (text, length) = string(rest, is_python, is_formatted);
                (Some(Text(text)), length)
            }
            _ if first.is_whitespace() => (None, first.len_utf8()),
            _ if is_name_char(first) => {
                let length = rest.find(|c| !is_name_char(c)).unwrap_or(rest.len());
                (Some(Name(&rest[..length])), length)
            }
            _ => (Some(Mark(first)), first.len_utf8()),
        };
        if let Some(token) = token {
            lines.push(line);
            tokens.push(token);
        }
        line += rest[..length].matches('\n').count();
        rest = &rest[length..];
    }
    (tokens, lines)
}

/// The text of the literal that `source` starts with, and its length there.
fn string(source: &str, is_python: bool, is_formatted: bool) -> (String, usize) {
    let is_triple = is_python && (source.starts_with("\"\"\"") || source.starts_with("'''"));
    let (quote, mut rest) = source.split_at(if is_triple { 3 } else { 1 });
    let mut text = String::new();
    while let Some(c) = rest.chars().next() {
        // A quote within a regular expression opens no string, and must not swallow the file.
        if rest.starts_with(quote) || (c == '\n' && !is_triple && quote != "`") {
            rest = rest.strip_prefix(quote).unwrap_or(rest);
            break;
        }
        let is_field = if is_python { is_formatted && c == '{' } else { quote == "`" && rest.starts_with("${") };
        rest = &rest[c.len_utf8()..];
        if is_field {
            let field;
            (field, rest) = rest.split_once('}').unwrap_or((rest, ""));
            // Between two of these marks stands an expression, to be looked up later.
            text.extend([UNKNOWN.to_string(), field.trim_start_matches('{').replace(UNKNOWN, ""), UNKNOWN.into()]);
        } else if c == '\\'
            && let Some(escaped) = rest.chars().next()
        {
            text.push(if escaped == '\n' { ' ' } else { escaped });
            rest = &rest[escaped.len_utf8()..];
        } else {
            text.push(c);
        }
    }
    (text, source.len() - rest.len())
}
