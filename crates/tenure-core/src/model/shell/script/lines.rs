//! Line numbers for the parser's positions, which count characters.

use rable::Node;

pub(super) struct Lines {
    first: usize,
    /// The position of each newline.
    newlines: Vec<usize>,
}

impl Lines {
    pub fn new(text: impl Iterator<Item = char>, first: usize) -> Self {
        let mut newlines = Vec::new();
        for (position, c) in text.enumerate() {
            if c == '\n' {
                newlines.push(position);
            }
        }
        Self { first, newlines }
    }

    pub fn at(&self, position: usize) -> usize {
        self.first + self.newlines.partition_point(|newline| *newline < position)
    }

    /// The line on which a node starts. The parser gives some nodes no position, and they get `otherwise`.
    pub fn of(&self, node: &Node, otherwise: usize) -> usize {
        if node.span.is_empty() { otherwise } else { self.at(node.span.start) }
    }
}
