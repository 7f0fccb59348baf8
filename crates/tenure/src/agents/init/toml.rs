//! Settings in TOML. They are edited as a syntax tree, so that all else keeps its spelling and comments.

use toml_edit::{Array, DocumentMut, Item, Table, TableLike, Value};

use super::setting::{Applied, Kind, Setting};

pub(super) fn parse(text: &str) -> Result<DocumentMut, String> {
    text.parse().map_err(|error: toml_edit::TomlError| {
        // The error's own text quotes the line, which may hold a secret.
        let offset = error.span().map_or(0, |span| span.start);
        let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
        format!("it is not valid TOML ({} on line {line})", error.message().trim())
    })
}

/// The editor ends every line with `\n`, so a file that had `\r\n` gets that back.
pub(super) fn print(document: &DocumentMut, original: &str) -> String {
    let text = document.to_string();
    if original.contains("\r\n") { text.replace("\r\n", "\n").replace('\n', "\r\n") } else { text }
}

pub(super) fn get<'a>(document: &'a DocumentMut, key: &str) -> Option<&'a Item> {
    key.split('.').try_fold(document.as_item(), |item, part| item.get(part))
}

/// `None` if the document needs no change.
pub(super) fn apply(document: &mut DocumentMut, setting: &Setting) -> Result<Option<Applied>, String> {
    let (parents, name) = setting.split_key();
    let mut table: &mut dyn TableLike = document.as_table_mut();
    let mut existing_parts = 0;
    for part in parents {
        if table.contains_key(part) {
            existing_parts += 1;
        } else {
            let mut new = Table::new();
            new.set_implicit(true);
            table.insert(part, Item::Table(new));
        }
        let inner = table.get_mut(part).and_then(Item::as_table_like_mut);
        table = inner.ok_or_else(|| format!("its \"{part}\" is not a table"))?;
    }
    let mut was = None;
    match (table.get_mut(name), setting.kind) {
        (None, _) => drop(table.insert(name, new_item(setting)?)),
        (Some(_), Kind::Default) => return Ok(None),
        (Some(item), Kind::Entry) => {
            let list = item.as_array_mut().ok_or_else(|| format!("its \"{name}\" is not an array"))?;
            if list.iter().any(|entry| entry.as_str() == Some(&setting.value)) {
                return Ok(None);
            }
            list.push(&setting.value);
            existing_parts += 1;
        }
        (Some(item), Kind::Value) => {
            let new = parse_value(&setting.value)?;
            let old = item.as_value_mut().filter(|old| old.type_name() == new.type_name());
            let old = old.ok_or_else(|| format!("its \"{name}\" is not a {}", new.type_name()))?;
            if bare(old) == setting.value {
                return Ok(None);
            }
            was = Some(bare(old));
            replace(old, new);
            existing_parts += 1;
        }
    }
    Ok(Some(Applied { setting: setting.clone(), was, existing_parts }))
}

/// False if the user has changed or removed the setting since.
pub(super) fn revert(document: &mut DocumentMut, applied: &Applied) -> bool {
    let parts: Vec<&str> = applied.setting.key.split('.').collect();
    revert_in(document.as_table_mut(), &parts, 0, applied)
}

fn revert_in(table: &mut dyn TableLike, parts: &[&str], depth: usize, applied: &Applied) -> bool {
    let setting = &applied.setting;
    let Some(name) = parts.get(depth) else { return false };
    let Some(item) = table.get_mut(name) else { return false };
    let is_unused = if depth + 1 < parts.len() {
        let Some(inner) = item.as_table_like_mut() else { return false };
        if !revert_in(inner, parts, depth + 1, applied) {
            return false;
        }
        inner.is_empty()
    } else if setting.kind == Kind::Entry {
        let Some(list) = item.as_array_mut() else { return false };
        let Some(index) = list.iter().position(|entry| entry.as_str() == Some(&setting.value)) else { return false };
        list.remove(index);
        list.is_empty()
    } else if let Some(current) = item.as_table_like() {
        // A table that has been edited stays whole, since the client would refuse a part of one.
        let Ok(Value::InlineTable(written)) = parse_value(&setting.value) else { return false };
        let is_as_written = |(key, item): (&str, &Item)| {
            item.as_value().zip(written.get(key)).is_some_and(|(now, then)| is_same(now, then))
        };
        let has_comment = item.to_string().matches('#').count() > setting.value.matches('#').count();
        if has_comment || current.len() != written.len() || !current.iter().all(is_as_written) {
            return false;
        }
        true
    } else {
        let Ok(written) = parse_value(&setting.value) else { return false };
        let Some(value) = item.as_value_mut().filter(|value| is_same(value, &written)) else { return false };
        if let Some(Ok(old)) = applied.was.as_deref().map(parse_value) {
            replace(value, old);
        }
        true
    };
    if is_unused && depth >= applied.existing_parts {
        table.remove(name);
    }
    true
}

fn new_item(setting: &Setting) -> Result<Item, String> {
    if setting.kind == Kind::Entry {
        return Ok(toml_edit::value(Array::from_iter([&setting.value])));
    }
    Ok(match parse_value(&setting.value)? {
        Value::InlineTable(table) => Item::Table(table.into_table()),
        value => Item::Value(value),
    })
}

fn parse_value(text: &str) -> Result<Value, String> {
    text.parse().map_err(|_| format!("{text} is not a TOML value"))
}

/// A formatter may have changed the quotes, the spaces or the way a number is written.
fn is_same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::String(one), Value::String(other)) => one.value() == other.value(),
        (Value::Integer(one), Value::Integer(other)) => one.value() == other.value(),
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| is_same(one, other))
        }
        _ => bare(one) == bare(other),
    }
}

/// A value's text, without the spaces and the comment around it.
fn bare(value: &Value) -> String {
    value.clone().decorated("", "").to_string()
}

/// Keeps the spaces and the comment around the old value.
fn replace(old: &mut Value, mut new: Value) {
    *new.decor_mut() = old.decor().clone();
    *old = new;
}
