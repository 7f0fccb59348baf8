//! A YAML file as a tree that knows its lines, with aliases and merge keys resolved.

use std::collections::HashMap;
use std::fmt::Display;
use std::path::Path;
use std::rc::Rc;

use saphyr_parser::{Event, Parser, ScanError};
use tenure_core::model::error::{Error, Result};

/// An alias shares its node, so only a merge can make the tree larger than its file.
const MAX_MERGED: usize = 100_000;
/// Dropping a tree takes stack for each level.
const MAX_DEPTH: usize = 128;

#[derive(Debug, Default)]
pub(super) struct Node {
    pub line: usize,
    pub value: Value,
    depth: usize,
}

#[derive(Debug, Default)]
pub(super) enum Value {
    #[default]
    Empty,
    Text(String),
    List(Vec<Rc<Node>>),
    /// Keys and values. Those of a merge come last, and of two equal keys the first counts.
    Map(Vec<(Rc<Node>, Rc<Node>)>),
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    pub fn list(&self) -> &[Rc<Node>] {
        if let Value::List(items) = &self.value { items } else { &[] }
    }

    pub fn entries(&self) -> &[(Rc<Node>, Rc<Node>)] {
        if let Value::Map(entries) = &self.value { entries } else { &[] }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|(name, _)| name.text() == Some(key)).map(|(_, value)| &**value)
    }

    /// It is empty if the key is missing or has no list.
    pub fn list_at(&self, key: &str) -> &[Rc<Node>] {
        self.get(key).map(Node::list).unwrap_or_default()
    }
}

pub(super) fn error_at(path: &Path, line: usize, why: impl Display) -> Error {
    Error::usage(format!("{}:{line}: {why}", path.display()))
}

fn syntax_error(path: &Path, text: &str, why: &ScanError) -> Error {
    let line = why.marker().line();
    // Such a space is text in YAML, so the parser may only fail some lines later.
    let hint = match text.lines().take(line).position(|line| line.contains('\u{a0}')) {
        Some(index) => format!("; line {} has a no-break space: use a plain one", index + 1),
        None => String::new(),
    };
    error_at(path, line, format_args!("this is not valid YAML: {}{hint}", why.info()))
}

/// A list or a map whose end has not been read yet.
struct Open {
    line: usize,
    anchor: usize,
    children: Vec<Rc<Node>>,
}

/// The first document that is not empty.
pub(super) fn parse(path: &Path, text: &str) -> Result<Rc<Node>> {
    let (mut open, mut anchors, mut merged) = (Vec::<Open>::new(), HashMap::<usize, Rc<Node>>::new(), 0);
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|why| syntax_error(path, text, &why))?;
        let line = span.start.line();
        let (node, anchor) = match event {
            Event::Scalar(text, _, anchor, _) => {
                let is_null = ["", "~", "null"].contains(&&*text);
                let value = if is_null { Value::Empty } else { Value::Text(text.into_owned()) };
                (Rc::new(Node { line, value, depth: 0 }), anchor)
            }
            Event::Alias(anchor) => match anchors.get(&anchor) {
                Some(node) => (node.clone(), 0),
                None => return Err(error_at(path, line, "this alias is inside the value that it names")),
            },
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                open.push(Open { line, anchor, children: Vec::new() });
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(Open { line, anchor, children }) = open.pop() else { continue };
                let depth = 1 + children.iter().map(|child| child.depth).max().unwrap_or(0);
                if depth > MAX_DEPTH {
                    return Err(error_at(path, line, format_args!("the values nest more than {MAX_DEPTH} deep")));
                }
                let value = if event == Event::SequenceEnd {
                    Value::List(children)
                } else {
                    let too_many = || error_at(path, line, format_args!("`<<` merges more than {MAX_MERGED} keys"));
                    map_of(&children, &mut merged).ok_or_else(too_many)?
                };
                (Rc::new(Node { line, value, depth }), anchor)
            }
            _ => continue,
        };
        if anchor != 0 {
            anchors.insert(anchor, node.clone());
        }
        match open.last_mut() {
            Some(parent) => parent.children.push(node),
            None if matches!(node.value, Value::Empty) => {}
            None => return Ok(node),
        }
    }
    Ok(Rc::default())
}

/// `children` are keys and values in turn. `None` once the file has merged too many keys.
fn map_of(children: &[Rc<Node>], merged: &mut usize) -> Option<Value> {
    let (mut own, mut inherited) = (Vec::new(), Vec::new());
    for [key, value] in children.as_chunks().0 {
        if key.text() != Some("<<") {
            own.push((key.clone(), value.clone()));
            continue;
        }
        for map in value.list().iter().chain([value]) {
            *merged += map.entries().len().max(1);
            if *merged > MAX_MERGED {
                return None;
            }
            inherited.extend_from_slice(map.entries());
        }
    }
    own.extend(inherited);
    Some(Value::Map(own))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(text: &str) -> String {
        parse(Path::new("f"), text).unwrap_err().to_string()
    }

    #[test]
    fn own_keys_win_over_merged_ones() {
        let root = parse(Path::new("f"), "a: &a {x: 1, y: 2}\nb:\n  <<: [*a]\n  x: 3\n").unwrap();
        let value = |key| root.get("b").unwrap().get(key).unwrap().text();
        assert_eq!((value("x"), value("y")), (Some("3"), Some("2")));
    }

    #[test]
    fn a_mistake_names_its_line() {
        assert!(error("a: 1\nb: c: d\n").starts_with("f:2: this is not valid YAML"));
        assert!(error("a: 1\nb: &b [*b]\n").starts_with("f:2: "));
    }

    #[test]
    fn a_small_file_cannot_grow_without_limit() {
        let chain = |form: &str| {
            let line = |n: usize| format!("a{n}: &a{n} {}\n", form.replace('N', &(n - 1).to_string()));
            format!("a0: &a0 {{x: 1}}\n{}", (1..1000).map(line).collect::<String>())
        };
        assert!(error(&chain("{<<: [*aN, *aN]}")).contains("merges more than"));
        assert!(error(&chain("[*aN, *aN]")).contains("nest more than"));
    }
}
