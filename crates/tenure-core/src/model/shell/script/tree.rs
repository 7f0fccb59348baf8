//! Walking the parser's tree for its simple commands and assignments.

use rable::{ListOperator, Node, NodeKind};

use super::lines::Lines;
use super::{Command, Reader};
use crate::model::shell::embedded::Quotes;
use crate::model::shell::syntax::redirects_of_group;

/// The commands whose arguments are assignments.
const DECLARING: [&str; 5] = ["local", "export", "readonly", "declare", "typeset"];

impl Reader {
    pub(super) fn nodes(&mut self, nodes: &[Node], lines: &Lines) {
        for node in nodes {
            self.node(node, lines);
        }
    }

    pub(super) fn node(&mut self, node: &Node, lines: &Lines) {
        let line = lines.at(node.span.start);
        match &node.kind {
            NodeKind::Command { assignments, words, .. } => self.simple(assignments, words, lines, line),
            NodeKind::Pipeline { commands, .. } => self.nodes(commands, lines),
            NodeKind::List { items } => {
                let mut is_conditional = false;
                for item in items {
                    if is_conditional {
                        self.branch(&item.command, lines);
                    } else {
                        self.node(&item.command, lines);
                    }
                    is_conditional = matches!(item.operator, Some(ListOperator::And | ListOperator::Or));
                }
            }
            NodeKind::If { condition, then_body, else_body, .. } => {
                self.branch(condition, lines);
                self.branch(then_body, lines);
                if let Some(else_body) = else_body {
                    self.branch(else_body, lines);
                }
            }
            NodeKind::While { condition, body, .. } | NodeKind::Until { condition, body, .. } => {
                self.branch(condition, lines);
                self.branch(body, lines);
            }
            NodeKind::For { var, words, body, .. } | NodeKind::Select { var, words, body, .. } => {
                for word in words.iter().flatten() {
                    self.fields(word, line);
                }
                self.variables.forget(var);
                self.branch(body, lines);
            }
            NodeKind::ForArith { body, .. } => self.branch(body, lines),
            NodeKind::Case { word, patterns, .. } => {
                self.fields(word, line);
                for body in patterns.iter().flat_map(|pattern| &pattern.body) {
                    self.branch(body, lines);
                }
            }
            NodeKind::Function { body, .. }
            | NodeKind::Subshell { body, .. }
            | NodeKind::BraceGroup { body, .. }
            | NodeKind::Negation { pipeline: body }
            | NodeKind::Time { pipeline: body, .. }
            | NodeKind::Coproc { command: body, .. } => self.node(body, lines),
            NodeKind::ConditionalExpr { body, .. } => self.operands(body, line),
            NodeKind::ArithmeticCommand { raw_content, .. } => self.embedded(raw_content, Quotes::Plain, line),
            _ => {}
        }
        for redirect in redirects(node) {
            if let NodeKind::Redirect { target, .. } = &redirect.kind {
                self.fields(target, lines.of(redirect, line));
            }
        }
    }

    /// Reads a node that may not run.
    fn branch(&mut self, node: &Node, lines: &Lines) {
        self.variables.branches += 1;
        self.node(node, lines);
        self.variables.branches -= 1;
    }

    /// Reads what is inside `[[ ]]`.
    fn operands(&mut self, node: &Node, line: usize) {
        match &node.kind {
            NodeKind::BinaryTest { left, right, .. }
            | NodeKind::CondAnd { left, right }
            | NodeKind::CondOr { left, right } => {
                self.operands(left, line);
                self.operands(right, line);
            }
            NodeKind::UnaryTest { operand, .. }
            | NodeKind::CondNot { operand }
            | NodeKind::CondParen { inner: operand } => self.operands(operand, line),
            NodeKind::CondTerm { value, .. } => self.embedded(value, Quotes::Protect, line),
            _ => _ = self.fields(node, line),
        }
    }

    fn simple(&mut self, assignments: &[Node], words: &[Node], lines: &Lines, line: usize) {
        for assignment in assignments {
            if words.is_empty() {
                self.assignment(assignment, lines.of(assignment, line));
            } else {
                // It holds only for this command, and its own words do not see it.
                self.fields(assignment, lines.of(assignment, line));
            }
        }
        if words.first().is_some_and(|program| DECLARING.contains(&raw_text(program))) {
            for word in &words[1..] {
                self.assignment(word, lines.of(word, line));
            }
            return;
        }
        let mut fields = Vec::new();
        for word in words {
            fields.extend(self.fields(word, lines.of(word, line)));
        }
        if !fields.is_empty() {
            self.found.commands.push(Command { line, words: fields, is_array: false });
        }
    }

    fn assignment(&mut self, word: &Node, line: usize) {
        if let Some((name, value)) = raw_text(word).split_once('=')
            && let Some(elements) = value.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'))
        {
            self.array(elements, line);
            return self.variables.forget(name.trim_end_matches('+'));
        }
        let text = self.unsplit(word, line);
        let Some((name, value)) = text.split_once('=') else { return };
        match name.strip_suffix('+') {
            Some(name) => self.variables.forget(name),
            None => self.variables.assign(name, value),
        }
    }

    /// The parser gives an array as one line of text, so its elements are parsed as the arguments of `:`.
    fn array(&mut self, elements: &str, line: usize) {
        self.parse(&format!(": {elements}"), line, |reader, nodes| {
            let Some(NodeKind::Command { words, .. }) = nodes.first().map(|node| &node.kind) else { return };
            let mut fields = Vec::new();
            for word in words.iter().skip(1) {
                fields.extend(reader.fields(word, line));
            }
            reader.found.commands.push(Command { line, words: fields, is_array: true });
        });
    }
}

fn raw_text(word: &Node) -> &str {
    match &word.kind {
        NodeKind::Word { value, .. } => value,
        _ => "",
    }
}

fn redirects(node: &Node) -> &[Node] {
    match &node.kind {
        NodeKind::Command { redirects, .. } => redirects,
        _ => redirects_of_group(node),
    }
}
