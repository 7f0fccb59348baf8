//! Parsing a line within limits, and what all readers ask of its tree.

use rable::{Node, NodeKind};

use super::heredocs;
use super::parser::{self, Refusal};

/// A line beyond these limits is not looked into.
const MAX_BRACKETS: usize = 12;
const MAX_KEYWORDS: usize = 128;
/// The limit on `;`, `&` and `|`, and on the operators of any arithmetic. Each may add a level to the tree.
const MAX_OPERATORS: usize = 1024;
/// The limit on line breaks. Inside a group, a loop or a substitution, each of those adds a level too.
const MAX_LINE_BREAKS: usize = 2048;

/// `None` for a line that is no valid Bash or is beyond the limits. If it is within them only without the
/// bodies of its here-documents, those come apart from the tree.
pub(super) fn parse(line: &str) -> Option<(Vec<Node>, Vec<heredocs::Body>)> {
    if fits_the_stack(line) {
        match parser::parse(line, MAX_BRACKETS) {
            Ok(nodes) => return Some((nodes, Vec::new())),
            Err(Refusal::Invalid) => return None,
            Err(Refusal::BeyondLimits) => {}
        }
    }
    let (shortened, bodies) = heredocs::take_out(line)?;
    if !fits_the_stack(&shortened) {
        return None;
    }
    Some((parser::parse(&shortened, MAX_BRACKETS).ok()?, bodies))
}

/// The parser's stack grows with any nesting.
fn fits_the_stack(line: &str) -> bool {
    let may_nest = ["if", "elif", "while", "until", "for", "select", "case", "function", "coproc", "time", "!"];
    let mut keywords = line.split(|c: char| !c.is_alphanumeric() && c != '!').filter(|word| may_nest.contains(word));
    let chaining: &[u8] = if line.contains("((") { b";&|-+!~=?*" } else { b";&|" };
    let operators = line.bytes().filter(|byte| chaining.contains(byte)).count();
    operators <= MAX_OPERATORS && line.matches('\n').count() <= MAX_LINE_BREAKS && keywords.nth(MAX_KEYWORDS).is_none()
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
