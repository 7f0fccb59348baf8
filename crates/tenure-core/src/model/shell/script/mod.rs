//! A whole script as its simple commands, each with its line. Nothing is run.
//!
//! A variable is filled in only where the script surely sets it, so what a word says can be relied on.

mod lines;
#[cfg(test)]
mod tests;
mod tree;
mod variables;
mod word;

use std::thread;

use self::lines::Lines;
use self::variables::Variables;
use super::parser::{self, MAX_TEXT};

/// Stands in a word for text that only running the script would give. It is not [`super::UNKNOWN`], which a file
/// has wherever it is not UTF-8.
pub const UNKNOWN: char = '\0';

/// A script with more brackets open at once is not read.
const MAX_BRACKETS: usize = 24;
/// The limit for texts inside texts that each need a parse of their own.
const MAX_NESTING: usize = 16;

/// The parser's tree gains a level with each command of a list and each operator of an expression, and it has no
/// limit for those. So a script is read on a thread whose stack grows with it. Only the pages that are used
/// take memory.
const MIN_STACK: usize = 16 << 20;
const STACK_PER_BYTE: usize = 2048;

#[derive(Debug, Default)]
pub struct Script {
    /// Each comes after those that are substituted into it.
    pub commands: Vec<Command>,
    /// The whole script, or the parts of it, that are no valid Bash or are beyond the limits.
    pub unread: Vec<Unread>,
}

#[derive(Debug)]
pub struct Command {
    pub line: usize,
    /// They have no quotes, and leave out redirections and the assignments before the program.
    pub words: Vec<String>,
    /// The words are those of an array, which the script may run later.
    pub is_array: bool,
}

#[derive(Debug)]
pub struct Unread {
    pub first_line: usize,
    pub text: String,
}

/// Every command that the script might run, apart from those in here-documents.
pub fn read(text: &str, first_line: usize) -> Script {
    let work = || {
        let mut reader = Reader::default();
        reader.script(text, first_line);
        reader.found
    };
    let builder = thread::Builder::new().stack_size(MIN_STACK + text.len().min(MAX_TEXT) * STACK_PER_BYTE);
    match thread::scope(|scope| builder.spawn_scoped(scope, work).map(|thread| thread.join())) {
        Ok(Ok(script)) => script,
        _ => Script { commands: Vec::new(), unread: vec![Unread { first_line, text: text.into() }] },
    }
}

#[derive(Default)]
struct Reader {
    found: Script,
    variables: Variables,
    nesting: usize,
}

impl Reader {
    fn script(&mut self, text: &str, first_line: usize) {
        self.parse(text, first_line, |reader, nodes| reader.nodes(nodes, &Lines::new(text.chars(), first_line)));
    }

    /// Gives the tree of `text` to `visit`, or notes the text as unread.
    fn parse(&mut self, text: &str, first_line: usize, visit: impl FnOnce(&mut Self, &[rable::Node])) {
        if self.nesting < MAX_NESTING
            && let Ok(nodes) = parser::parse(text, MAX_BRACKETS)
        {
            self.nesting += 1;
            visit(self, &nodes);
            self.nesting -= 1;
        } else {
            self.found.unread.push(Unread { first_line, text: text.into() });
        }
    }
}
