//! Parsing a line within limits, and what all readers ask of its tree.

use rable::{Node, NodeKind};

use super::heredocs;

/// A line beyond these limits is not looked into.
pub(super) const MAX_LINE: usize = 256 * 1024;
const MAX_BRACKETS: usize = 12;
const MAX_BACKTICKS_IN_EXPANSIONS: usize = 12;
const MAX_KEYWORDS: usize = 128;
/// The limit on `;`, `&` and `|`, and on the operators of any arithmetic. Each may add a level to the tree.
const MAX_OPERATORS: usize = 1024;
/// The limit on line breaks. Inside a group, a loop or a substitution, each of those adds a level too.
const MAX_LINE_BREAKS: usize = 2048;

/// `None` for a line that is no valid Bash or is beyond the limits. If it is within them only without the
/// bodies of its here-documents, those come apart from the tree.
pub(super) fn parse(line: &str) -> Option<(Vec<Node>, Vec<heredocs::Body>)> {
    if is_within_limits(line) {
        return Some((rable::parse(line, true).ok()?, Vec::new()));
    }
    let (shortened, bodies) = heredocs::take_out(line)?;
    if !is_within_limits(&shortened) {
        return None;
    }
    Some((rable::parse(&shortened, true).ok()?, bodies))
}

/// The parser's time grows steeply with the depth of substitutions, and its stack with any nesting.
fn is_within_limits(line: &str) -> bool {
    let may_nest = ["if", "elif", "while", "until", "for", "select", "case", "function", "coproc", "time", "!"];
    let mut keywords = line.split(|c: char| !c.is_alphanumeric() && c != '!').filter(|word| may_nest.contains(word));
    let chaining: &[u8] = if line.contains("((") { b";&|-+!~=?*" } else { b";&|" };
    let operators = line.bytes().filter(|byte| chaining.contains(byte)).count();
    line.len() <= MAX_LINE
        && operators <= MAX_OPERATORS
        && line.matches('\n').count() <= MAX_LINE_BREAKS
        && !brackets_nest_deeper_than(line, MAX_BRACKETS)
        && !may_backtrack_for_long(line)
        && keywords.nth(MAX_KEYWORDS).is_none()
}

/// Brackets in quotes and comments count too, since the text has not been parsed yet.
pub(super) fn brackets_nest_deeper_than(text: &str, limit: usize) -> bool {
    let mut depth = 0usize;
    for byte in text.bytes() {
        match byte {
            b'(' | b'{' => depth += 1,
            b')' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > limit {
            return true;
        }
    }
    false
}

/// After a backtick, an expansion that is still open at the next one makes the parser try the whole rest of the text,
/// and then go back. Its time is exponential in the number of such places.
pub(super) fn may_backtrack_for_long(text: &str) -> bool {
    text.split('`').skip(1).filter(|piece| leaves_expansion_open(piece)).count() > MAX_BACKTICKS_IN_EXPANSIONS
}

/// An expansion is `${…}`, or a `(…)` after one of `$<>@?*+!`.
fn leaves_expansion_open(text: &str) -> bool {
    let (mut closers, mut quote, mut previous) = (Vec::new(), None, ' ');
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let is_inside = !closers.is_empty();
        match c {
            '\\' if is_inside && quote != Some('\'') => _ = chars.next(),
            _ if quote == Some(c) => quote = None,
            _ if quote.is_some() => {}
            '\'' | '"' if is_inside => quote = Some(c),
            '(' if is_inside || "$<>@?*+!".contains(previous) => closers.push(')'),
            '{' if previous == '$' => closers.push('}'),
            _ if closers.last() == Some(&c) => _ = closers.pop(),
            _ => {}
        }
        previous = c;
    }
    !closers.is_empty()
}

/// `quote` is the quotation mark that is open, which carries over to the word's next part.
pub(super) fn unquote(raw: &str, quote: &mut Option<char>, text: &mut String) {
    let mut chars = raw.chars().peekable();
    while let Some(c) = chars.next() {
        match (c, *quote) {
            ('\'' | '"', None) => *quote = Some(c),
            (_, Some(open)) if c == open => *quote = None,
            ('\\', None) => text.extend(chars.next().filter(|next| *next != '\n')),
            ('\\', Some('"')) => text.push(chars.next_if(|next| "$`\"\\".contains(*next)).unwrap_or(c)),
            _ => text.push(c),
        }
    }
}

/// The redirections of anything but a simple command, as in `while …; done < <(make test)`.
pub(super) fn redirects_of_group(node: &Node) -> &[Node] {
    use NodeKind::*;
    match &node.kind {
        If { redirects, .. }
        | While { redirects, .. }
        | Until { redirects, .. }
        | For { redirects, .. }
        | ForArith { redirects, .. }
        | Select { redirects, .. }
        | Case { redirects, .. }
        | Subshell { redirects, .. }
        | BraceGroup { redirects, .. }
        | ConditionalExpr { redirects, .. }
        | ArithmeticCommand { redirects, .. } => redirects,
        _ => &[],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_would_make_the_parser_backtrack_is_not_parsed() {
        // The closing brackets hide these from the limit on depth.
        for part in ["`$(}", r"`$(\)", "`@(')'", "`${a)"] {
            assert!(!is_within_limits(&format!("echo {}", part.repeat(60))), "{part}");
        }
        for part in [r#""`dirname "$(pwd)"`" ${a} "#, "'(see `this`)' "] {
            assert!(parse(&format!("echo {}", part.repeat(60))).is_some(), "{part}");
        }
    }
}
