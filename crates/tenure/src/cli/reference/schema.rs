//! A JSON Schema as Markdown: a table for the whole, and one for each definition that has fields or a list of values.

use serde_json::Value;

use super::table;

/// `member` is the word for what an object holds, such as "Field".
pub(super) fn describe(schema: &Value, member: &str) -> String {
    let mut text = members(schema, schema, member);
    for (name, definition) in schema["definitions"].as_object().unwrap() {
        if !has_section(definition) {
            continue;
        }
        text += &format!("\n## `{name}`\n");
        if let Some(description) = definition["description"].as_str() {
            text += &format!("\n{description}\n");
        }
        text += &members(schema, definition, member);
        text += &values(definition);
    }
    text
}

fn has_section(definition: &Value) -> bool {
    definition["properties"].is_object() || definition["oneOf"].is_array()
}

fn members(schema: &Value, object: &Value, member: &str) -> String {
    let mut rows = Vec::new();
    for (name, property) in object["properties"].as_object().into_iter().flatten() {
        let mut kind = kind(schema, property);
        if items(&object["required"]).contains(&name.as_str().into()) {
            kind += "; required";
        }
        let described = referred(schema, property).map_or(property, |(_, definition)| definition);
        rows.push([format!("`{name}`"), kind, described["description"].as_str().unwrap_or_default().to_owned()]);
    }
    table([member, "Type", "Meaning"], &rows)
}

fn values(definition: &Value) -> String {
    let mut rows = Vec::new();
    for choice in items(&definition["oneOf"]) {
        if let (Some(value), Some(meaning)) = (choice["const"].as_str(), choice["description"].as_str()) {
            rows.push([format!("`{value}`"), meaning.to_owned()]);
        }
    }
    table(["Value", "Meaning"], &rows)
}

/// The type of a value in words, with a link to each definition that has a section.
fn kind(schema: &Value, value: &Value) -> String {
    if let Some((name, definition)) = referred(schema, value) {
        if has_section(definition) {
            return format!("[`{name}`](#{})", name.to_lowercase());
        }
        return kind(schema, definition);
    }
    let mut choices = Vec::new();
    for choice in items(&value["allOf"]).iter().chain(items(&value["anyOf"])) {
        choices.push(kind(schema, choice));
    }
    for choice in items(&value["enum"]) {
        choices.push(format!("`{choice}`"));
    }
    if choices.is_empty() {
        for name in items(&value["type"]) {
            choices.push(plain_kind(schema, value, name.as_str().unwrap()));
        }
    }
    choices.join(" or ")
}

fn plain_kind(schema: &Value, value: &Value, name: &str) -> String {
    let (word, inner) = match name {
        "array" => ("array", &value["items"]),
        "object" => ("map", &value["additionalProperties"]),
        _ => return value["format"].as_str().unwrap_or(name).to_owned(),
    };
    if !inner.is_object() {
        return name.to_owned();
    }
    let inner = kind(schema, inner);
    if inner.contains(" or ") { format!("{word} of ({inner})") } else { format!("{word} of {inner}") }
}

/// The name and the definition that `$ref` stands for.
fn referred<'a>(schema: &'a Value, value: &'a Value) -> Option<(&'a str, &'a Value)> {
    let name = value["$ref"].as_str()?.strip_prefix("#/definitions/")?;
    Some((name, &schema["definitions"][name]))
}

/// A schema may give one value in place of a list of one, and may leave a list out.
fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}
