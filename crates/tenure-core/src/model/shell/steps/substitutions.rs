//! The commands that a line runs inside its words, conditions and here-documents.

use rable::{Node, NodeKind};

use super::{Reader, Status};
use crate::model::shell::MAX_COMMANDS;
use crate::model::shell::embedded::{self, Quotes};
use crate::model::shell::syntax::unquote;

impl Reader<'_> {
    /// The word without its quotes. The commands that it substitutes become steps.
    pub(super) fn word(&mut self, node: &Node, status: Status) -> String {
        let mut text = String::new();
        let NodeKind::Word { value, parts, .. } = &node.kind else { return text };
        unquote(value, &mut None, &mut text);
        let mut has_unread_part = parts.is_empty();
        for (place, part) in parts.iter().enumerate() {
            let status = if place + 1 == parts.len() { status } else { status.dropped() };
            match &part.kind {
                NodeKind::CommandSubstitution { command, .. } => self.subshell(status, |reader| {
                    // Bash does not pass `set -e` on to a substitution.
                    reader.shell.errexit = false;
                    reader.body(command, status);
                }),
                NodeKind::ProcessSubstitution { command, .. } => {
                    self.subshell(Status::MASKED, |reader| reader.body(command, Status::MASKED));
                }
                // The parser hands back a substitution as text once it is inside two others.
                NodeKind::WordLiteral { value } if value.starts_with("$(") => {
                    self.masked_script(value[2..].strip_suffix(')').unwrap_or(value));
                }
                NodeKind::ParamExpansion { param, arg, .. } | NodeKind::ParamIndirect { param, arg, .. } => {
                    self.substitutions(param, Quotes::Plain);
                    self.substitutions(arg.as_deref().unwrap_or_default(), Quotes::Plain);
                }
                NodeKind::WordLiteral { .. } | NodeKind::AnsiCQuote { .. } => {}
                _ => has_unread_part = true,
            }
        }
        if has_unread_part {
            self.substitutions(value, Quotes::Protect);
        }
        text
    }

    /// Reads the redirections of a command, and returns what they give it as input.
    pub(super) fn redirects(&mut self, redirects: &[Node]) -> Option<String> {
        let mut input = None;
        for redirect in redirects {
            match &redirect.kind {
                NodeKind::HereDoc { content, quoted, .. } => {
                    let body = self.bodies.iter().position(|body| body.marker == *content);
                    let text = body.map_or_else(|| content.clone(), |place| self.bodies.remove(place).text);
                    if !quoted {
                        self.substitutions(&text, Quotes::Plain);
                    }
                    input = Some(text);
                }
                NodeKind::Redirect { op, target, .. } => {
                    let target = self.word(target, Status::MASKED);
                    if op.starts_with('<') && target != "/dev/null" {
                        input = Some(if op == "<<<" { target } else { format!(". {target}") });
                    }
                }
                _ => {}
            }
        }
        input
    }

    /// What is inside `[[ ]]`.
    pub(super) fn operands(&mut self, node: &Node) {
        use NodeKind::*;
        match &node.kind {
            BinaryTest { left, right, .. } | CondAnd { left, right } | CondOr { left, right } => {
                self.operands(left);
                self.operands(right);
            }
            UnaryTest { operand, .. } | CondNot { operand } | CondParen { inner: operand } => self.operands(operand),
            CondTerm { value, .. } => self.substitutions(value, Quotes::Protect),
            _ => drop(self.word(node, Status::MASKED)),
        }
    }

    /// Reads each `$(…)` and each pair of backticks in text that the parser has not looked into.
    pub(super) fn substitutions(&mut self, text: &str, quotes: Quotes) {
        for script in embedded::scripts(text, quotes) {
            if self.steps.len() > MAX_COMMANDS {
                return;
            }
            self.masked_script(script);
        }
    }

    fn masked_script(&mut self, script: &str) {
        self.subshell(Status::MASKED, |reader| reader.script(script, Status::MASKED));
    }
}
