//! Settings in JSON. They are edited as a syntax tree, so that all else keeps its order, spelling and comments.

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstNode, CstObject, CstRootNode};
use jsonc_parser::errors::ParseError;

use super::setting::{Applied, Setting};
use crate::agents::client::Client;

/// Accepts what the client itself does: JSON, which for Gemini CLI may have comments.
pub(super) fn parse(client: Client, text: &str) -> Result<CstRootNode, String> {
    // The syntax tree takes comments whatever its options say, and Claude Code would ignore the whole file.
    let strict = ParseOptions { allow_comments: client == Client::Gemini, ..options() };
    jsonc_parser::parse_to_ast(text, &Default::default(), &strict).map_err(not_valid)?;
    parse_with_comments(text)
}

pub(super) fn parse_with_comments(text: &str) -> Result<CstRootNode, String> {
    CstRootNode::parse(text, &options()).map_err(not_valid)
}

fn not_valid(error: ParseError) -> String {
    format!("it is not valid JSON ({error})")
}

fn options() -> ParseOptions {
    ParseOptions {
        allow_comments: true,
        allow_loose_object_property_names: false,
        allow_trailing_commas: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    }
}

/// Clients read the last of two equal keys, and the editor would change the first.
pub(super) fn check_single(object: &CstObject, key: &str) -> Result<(), String> {
    let count = object.properties().iter().filter(|property| property.decoded_name().as_deref() == Some(key)).count();
    if count > 1 { Err(format!("it has the key \"{key}\" twice")) } else { Ok(()) }
}

/// Adds an entry to a list, which is all that `init` does in JSON. `None` if the list has it already.
pub(super) fn apply(root: &CstObject, setting: &Setting) -> Result<Option<Applied>, String> {
    let (parents, name) = setting.split_key();
    let mut object = root.clone();
    let mut existing_parts = 0;
    for part in parents {
        check_single(&object, part)?;
        existing_parts += usize::from(object.get(part).is_some());
        object = object.object_value_or_create(part).ok_or_else(|| format!("its \"{part}\" is not an object"))?;
    }
    check_single(&object, name)?;
    existing_parts += usize::from(object.get(name).is_some());
    let list = object.array_value_or_create(name).ok_or_else(|| format!("its \"{name}\" is not an array"))?;
    if find(&list, &setting.value).is_some() {
        return Ok(None);
    }
    list.append(setting.value.as_str().into());
    Ok(Some(Applied { setting: setting.clone(), was: None, existing_parts }))
}

/// Removes the entry, and each list or object that was made for it and is now empty. False if the entry has gone.
pub(super) fn revert(root: &CstObject, applied: &Applied) -> bool {
    let (parents, name) = applied.setting.split_key();
    let mut properties = Vec::new();
    let mut object = root.clone();
    for part in parents {
        let Some(inner) = object.object_value(part) else { return false };
        properties.extend(object.get(part));
        object = inner;
    }
    let Some(entry) = object.array_value(name).and_then(|list| find(&list, &applied.setting.value)) else {
        return false;
    };
    entry.remove();
    properties.extend(object.get(name));
    for property in properties.into_iter().skip(applied.existing_parts).rev() {
        let is_empty = property.array_value().is_some_and(|list| list.elements().is_empty())
            || property.object_value().is_some_and(|object| object.properties().is_empty());
        if is_empty {
            property.remove();
        }
    }
    true
}

fn find(list: &CstArray, entry: &str) -> Option<CstNode> {
    let text_of = |node: &CstNode| node.as_string_lit()?.decoded_value().ok();
    list.elements().into_iter().find(|node| text_of(node).as_deref() == Some(entry))
}
