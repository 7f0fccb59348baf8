//! Expanding a word, and reading the commands that are substituted into it.

use rable::{Node, NodeKind};

use super::lines::Lines;
use super::{Reader, UNKNOWN};
use crate::model::shell::embedded::{self, Quotes};
use crate::model::shell::syntax::unquote;

/// The expansion of one part of a word.
struct Piece {
    text: String,
    /// It is the value of a variable outside quotes, which the shell splits at white space.
    may_split: bool,
}

impl Reader {
    /// The arguments that a word becomes. A variable outside quotes can make it several, or none.
    pub(super) fn fields(&mut self, word: &Node, line: usize) -> Vec<String> {
        let mut fields = Vec::new();
        let mut current: Option<String> = None;
        for piece in self.pieces(word, line) {
            if !piece.may_split {
                current.get_or_insert_default().push_str(&piece.text);
                continue;
            }
            for c in piece.text.chars() {
                if c.is_ascii_whitespace() {
                    fields.extend(current.take());
                } else {
                    current.get_or_insert_default().push(c);
                }
            }
        }
        fields.extend(current);
        fields
    }

    /// The text of a word that the shell does not split, such as an assignment.
    pub(super) fn unsplit(&mut self, word: &Node, line: usize) -> String {
        self.pieces(word, line).into_iter().map(|piece| piece.text).collect()
    }

    /// Reads the substitutions in text that the parser has not looked into.
    pub(super) fn embedded(&mut self, text: &str, quotes: Quotes, line: usize) {
        for script in embedded::scripts(text, quotes) {
            self.script(script, line);
        }
    }

    fn pieces(&mut self, word: &Node, line: usize) -> Vec<Piece> {
        let NodeKind::Word { value, parts, .. } = &word.kind else { return Vec::new() };
        let mut pieces = Vec::new();
        let mut quote = None;
        let mut cursor = Cursor { rest: value, line };
        for part in parts {
            let mut piece = Piece { text: String::new(), may_split: false };
            match &part.kind {
                NodeKind::WordLiteral { value } => match unparsed_substitution(value, quote) {
                    Some(script) => {
                        let length = script.chars().count();
                        self.script(script, cursor.next_substitution(length).at(0));
                        piece.text.push(UNKNOWN);
                    }
                    None => {
                        cursor.pass(value);
                        unquote(value, &mut quote, &mut piece.text);
                    }
                },
                NodeKind::AnsiCQuote { decoded, .. } => piece.text.push_str(decoded),
                NodeKind::ParamExpansion { param, op, arg } => {
                    let argument = arg.as_deref().unwrap_or_default();
                    self.unparsed_part(param, &mut cursor);
                    self.unparsed_part(argument, &mut cursor);
                    piece.text = self.variables.expand(param, op.as_deref(), argument);
                    piece.may_split = quote.is_none();
                }
                NodeKind::CommandSubstitution { command, .. } | NodeKind::ProcessSubstitution { command, .. } => {
                    self.node(command, &cursor.next_substitution(end_of(command)));
                    piece.text.push(UNKNOWN);
                }
                NodeKind::BraceExpansion { content } | NodeKind::LocaleString { inner: content, .. } => {
                    self.unparsed_part(content, &mut cursor);
                    piece.text.push_str(content);
                }
                NodeKind::ParamIndirect { arg: Some(content), .. } | NodeKind::ParamLength { param: content } => {
                    self.unparsed_part(content, &mut cursor);
                    piece.text.push(UNKNOWN);
                }
                NodeKind::ArithmeticExpansion { .. } => {
                    self.unparsed_part(cursor.next_arithmetic(), &mut cursor);
                    piece.text.push(UNKNOWN);
                }
                _ => piece.text.push(UNKNOWN),
            }
            pieces.push(piece);
        }
        pieces
    }

    /// Reads the substitutions in the next part of a word, which the parser has left as text.
    fn unparsed_part(&mut self, text: &str, cursor: &mut Cursor<'_>) {
        self.embedded(text, Quotes::Plain, cursor.line);
        cursor.pass(text);
    }
}

/// The parser hands back a substitution as text if it is inside two others, or if it is no valid Bash.
fn unparsed_substitution(literal: &str, quote: Option<char>) -> Option<&str> {
    let script = match (literal.get(..2)?, quote) {
        ("$(", None | Some('"')) | ("<(" | ">(", None) => &literal[2..],
        _ => return None,
    };
    script.strip_suffix(')')
}

/// Positions inside a substitution count from its own start, and the parser does not say where in the word that is.
/// So this follows the text of the word from one part to the next.
struct Cursor<'a> {
    rest: &'a str,
    line: usize,
}

impl<'a> Cursor<'a> {
    /// Moves to the end of the next occurrence of `text`.
    fn pass(&mut self, text: &str) {
        if let Some(start) = self.rest.find(text) {
            self.advance(start + text.len());
        }
    }

    fn advance(&mut self, bytes: usize) {
        let (passed, rest) = self.rest.split_at(bytes);
        self.line += passed.matches('\n').count();
        self.rest = rest;
    }

    /// The text inside the next `$((…))`, which the parser does not keep.
    fn next_arithmetic(&self) -> &'a str {
        let (_, after) = self.rest.split_once("$((").unwrap_or_default();
        embedded::split_at_closing_bracket(after).0
    }

    /// The lines of the next substitution, whose script has at least `length` characters.
    fn next_substitution(&mut self, length: usize) -> Lines {
        self.advance(self.rest.find(['(', '`']).map_or(0, |opener| opener + 1));
        let lines = Lines::new(self.rest.chars().take(length), self.line);
        // One more character is passed, so that a closing backtick is not taken for an opening one.
        self.advance(self.rest.char_indices().nth(length + 1).map_or(self.rest.len(), |(end, _)| end));
        lines
    }
}

/// A list that the parser has made of several lines has no position of its own.
fn end_of(command: &Node) -> usize {
    match &command.kind {
        NodeKind::List { items } => items.last().map_or(0, |item| item.command.span.end),
        _ => command.span.end,
    }
}
