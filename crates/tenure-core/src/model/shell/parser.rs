//! The one way to the Bash parser, which keeps from it the texts that would take it long.

use rable::Node;

use super::backticks;

pub(super) const MAX_TEXT: usize = 256 * 1024;

pub(super) enum Refusal {
    BeyondLimits,
    Invalid,
}

/// The parser's time grows steeply with the depth of brackets. The caller must have enough stack for the text.
pub(super) fn parse(text: &str, max_brackets: usize) -> Result<Vec<Node>, Refusal> {
    if text.len() > MAX_TEXT || brackets_nest_deeper_than(text, max_brackets) {
        return Err(Refusal::BeyondLimits);
    }
    let text = backticks::limit_backtracking(text).ok_or(Refusal::BeyondLimits)?;
    rable::parse(&text, true).map_err(|_| Refusal::Invalid)
}

/// Brackets in quotes and comments count too, since the text has not been parsed yet.
fn brackets_nest_deeper_than(text: &str, limit: usize) -> bool {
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
