//! Questions about the parser's tree that need no state of the shell.

use rable::{ListOperator, Node, NodeKind};

/// A command, and the operator that follows it.
#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    pub node: &'a Node,
    pub operator: Option<ListOperator>,
}

/// The parser nests lists by the precedence of their operators, which the operators alone also give.
pub(super) fn flatten<'a>(node: &'a Node, following: Option<ListOperator>, items: &mut Vec<Item<'a>>) {
    match &node.kind {
        NodeKind::List { items: inner } => {
            for (place, item) in inner.iter().enumerate() {
                let operator = if place + 1 == inner.len() { item.operator.or(following) } else { item.operator };
                flatten(&item.command, operator, items);
            }
        }
        NodeKind::Empty | NodeKind::Comment { .. } => {}
        _ => items.push(Item { node, operator: following }),
    }
}

/// `set -e` acts on the commands inside these, and not on their own status.
pub(super) fn is_group(node: &Node) -> bool {
    use NodeKind::*;
    matches!(node.kind, BraceGroup { .. } | If { .. } | For { .. } | While { .. } | Until { .. } | Case { .. })
}

pub(super) fn is_failure_code(word: Option<&str>) -> bool {
    word.and_then(|code| code.parse::<u8>().ok()).is_some_and(|code| code != 0)
}

/// Whether this right side of `||` is `exit 1`, `exit $?` or `{ echo …; exit 1; }`.
pub(super) fn always_exits_with_failure(node: &Node) -> bool {
    fn words_of(node: &Node) -> Vec<&str> {
        let NodeKind::Command { words, .. } = &node.kind else { return Vec::new() };
        let mut texts = Vec::new();
        for word in words {
            if let NodeKind::Word { value, .. } = &word.kind {
                texts.push(value.as_str());
            }
        }
        texts
    }
    let mut items = Vec::new();
    match &node.kind {
        NodeKind::BraceGroup { body, .. } => flatten(body, None, &mut items),
        _ => items.push(Item { node, operator: None }),
    }
    let Some((last, before)) = items.split_last() else { return false };
    let only_prints = before.iter().all(|Item { node, operator }| {
        matches!(words_of(node)[..], ["echo" | "printf" | "cat" | "tail", ..]) && *operator != Some(ListOperator::Or)
    });
    match words_of(last.node)[..] {
        ["exit"] | ["exit", "$?"] => before.is_empty(),
        ["exit", code] => only_prints && is_failure_code(Some(code)),
        _ => false,
    }
}
