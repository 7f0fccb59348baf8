//! Finding the substitutions in text that the parser has not looked into, such as the default of a variable.

/// What single quotes mean in some text.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Quotes {
    /// Nothing between them is substituted.
    Protect,
    /// They are characters like any other, as in a here-document.
    Plain,
}

/// The script inside each `$(…)` and each pair of backticks.
pub(super) fn scripts(text: &str, quotes: Quotes) -> Vec<&str> {
    let mut scripts = Vec::new();
    let (mut rest, mut in_double_quotes) = (text, false);
    while let Some(start) = rest.find(['\\', '\'', '"', '`', '$']) {
        let (sign, after) = rest[start..].split_at(1);
        rest = after;
        match sign {
            "\\" => rest = after.strip_prefix(|_: char| true).unwrap_or(after),
            "\"" => in_double_quotes = !in_double_quotes,
            "'" if quotes == Quotes::Protect && !in_double_quotes => {
                rest = after.split_once('\'').map_or("", |(_, rest)| rest);
            }
            "`" => {
                let script;
                (script, rest) = after.split_once('`').unwrap_or((after, ""));
                scripts.push(script);
            }
            "$" if after.starts_with('(') && !after.starts_with("((") => {
                let script;
                (script, rest) = split_at_closing_bracket(&after[1..]);
                scripts.push(script);
            }
            _ => {}
        }
    }
    scripts
}

/// The text before the first `)` that nothing in it has opened, and the text after that.
pub(super) fn split_at_closing_bracket(text: &str) -> (&str, &str) {
    let (mut depth, mut quote, mut is_escaped) = (0usize, None, false);
    for (place, c) in text.char_indices() {
        match (c, quote) {
            _ if is_escaped => is_escaped = false,
            ('\\', None | Some('"')) => is_escaped = true,
            ('\'' | '"', None) => quote = Some(c),
            (_, Some(open)) if c == open => quote = None,
            ('(', None) => depth += 1,
            (')', None) if depth == 0 => return (&text[..place], &text[place + 1..]),
            (')', None) => depth -= 1,
            _ => {}
        }
    }
    (text, "")
}
