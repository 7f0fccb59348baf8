//! What `grep` and `awk` keep of a listing. Where that is not sure, a filter keeps more lines and never fewer.

use tenure_core::model::shell::Simple;

use super::call::Call;

/// A test that a line must pass.
pub(super) struct Filter {
    /// In the syntax of `regex_lite`.
    pub pattern: String,
    pub is_inverted: bool,
    /// It is that of `grep -o`, which is written for the exact layout of the line.
    pub extracts: bool,
}

pub(super) fn of(command: &Simple) -> Vec<Filter> {
    let call = Call::of(command);
    match call.program.as_str() {
        "grep" | "egrep" | "rg" | "findstr" => Vec::from_iter(of_grep(&call)),
        "awk" => call.operands(&["-F", "-v"]).first().map(|program| of_awk(program)).unwrap_or_default(),
        _ => Vec::new(),
    }
}

fn of_grep(grep: &Call<'_>) -> Option<Filter> {
    let is_basic =
        grep.program == "grep" && !grep.has_flag('E', "--extended-regexp") && !grep.has_flag('P', "--perl-regexp");
    let mut patterns = Vec::new();
    for pattern in patterns_of(grep) {
        patterns.push(if grep.has_flag('F', "--fixed-strings") {
            regex_lite::escape(pattern)
        } else if is_basic {
            from_basic(pattern)
        } else {
            pattern.into()
        });
    }
    if patterns.is_empty() {
        return None;
    }
    let case = if grep.has_flag('i', "--ignore-case") { "(?i)" } else { "" };
    Some(Filter {
        pattern: format!("{case}{}", patterns.join("|")),
        is_inverted: grep.has_flag('v', "--invert-match"),
        extracts: grep.has_flag('o', "--only-matching"),
    })
}

/// A filter reads its input and no file, so with `-e` each operand is a pattern.
fn patterns_of<'a>(grep: &Call<'a>) -> Vec<&'a str> {
    let mut patterns = grep.operands(&["-m", "-A", "-B", "-C"]);
    if !grep.has_flag('e', "--regexp") {
        patterns.truncate(1);
    }
    for word in &grep.words {
        let joined = word.strip_prefix("--regexp=").or(word.strip_prefix("-e"));
        patterns.extend(joined.filter(|pattern| !pattern.is_empty()));
    }
    patterns
}

/// In a basic regular expression, these signs are operators with a backslash and plain text without one.
fn from_basic(pattern: &str) -> String {
    const SIGNS: &str = "(){}|+?";
    let (mut extended, mut chars) = (String::new(), pattern.chars());
    while let Some(c) = chars.next() {
        if c == '\\' {
            let escaped = chars.next().unwrap_or('\\');
            if !SIGNS.contains(escaped) {
                extended.push('\\');
            }
            extended.push(escaped);
        } else {
            if SIGNS.contains(c) {
                extended.push('\\');
            }
            extended.push(c);
        }
    }
    extended
}

fn of_awk(program: &str) -> Vec<Filter> {
    // An action that is a single `if` selects as its condition would.
    let mut program = program.trim();
    if let Some(condition) = program.strip_prefix('{').and_then(|action| action.trim_start().strip_prefix("if"))
        && !condition.contains("else")
    {
        program = condition.split("print").next().unwrap_or_default();
    }
    if program.contains("!(") {
        return Vec::new();
    }
    let mut alternatives = alternatives_of(program);
    if alternatives.len() == 1 {
        return alternatives.remove(0);
    }
    let mut patterns = Vec::new();
    for tests in alternatives {
        let Some(test) = tests.into_iter().find(|test| !test.is_inverted) else { return Vec::new() };
        patterns.push(test.pattern);
    }
    vec![Filter { pattern: patterns.join("|"), is_inverted: false, extracts: false }]
}

/// The patterns of each rule of an awk program, and of each side of a `||`. All other tests are taken to pass.
fn alternatives_of(program: &str) -> Vec<Vec<Filter>> {
    let (mut alternatives, mut tests, mut depth) = (Vec::new(), Vec::new(), 0usize);
    let mut chars = program.char_indices();
    while let Some((place, c)) = chars.next() {
        match c {
            '{' => depth += 1,
            '}' => {
                depth = depth.saturating_sub(1);
                if depth == 0 && place + 1 < program.len() {
                    alternatives.push(std::mem::take(&mut tests));
                }
            }
            '|' if depth == 0 && program[..place].ends_with('|') => alternatives.push(std::mem::take(&mut tests)),
            '"' => drop(read_until(&mut chars, '"')),
            '/' if depth == 0 => {
                let is_inverted = program[..place].trim_end().trim_end_matches('~').ends_with('!');
                tests.push(Filter { pattern: read_until(&mut chars, '/'), is_inverted, extracts: false });
            }
            _ => {}
        }
    }
    alternatives.push(tests);
    alternatives
}

/// Reads past the next `end` that has no backslash before it, and returns what came before that.
fn read_until(chars: &mut std::str::CharIndices<'_>, end: char) -> String {
    let mut text = String::new();
    while let Some((_, c)) = chars.next().filter(|(_, c)| *c != end) {
        if c != '\\' {
            text.push(c);
        } else if let Some((_, escaped)) = chars.next() {
            if escaped != end {
                text.push('\\');
            }
            text.push(escaped);
        }
    }
    text
}
