//! For tests: the pages of `docs/reference` that are generated, and holding them to their sources.
//!
//! Windows lacks some verbs, so the pages are those of Unix.

mod schema;
mod verbs;

use std::path::{Path, PathBuf};
use std::{env, fs};

const UPDATE: &str = "TENURE_TEST_UPDATE=1 cargo test -p tenure --lib cli::reference";

fn in_docs(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(name)
}

/// With `TENURE_TEST_UPDATE` set, it writes the page instead.
fn assert_current(name: &str, text: &str) {
    let generated = format!("<!-- Generated. To write it again: {UPDATE} -->\n\n{text}");
    if env::var_os("TENURE_TEST_UPDATE").is_some() {
        return fs::write(in_docs(name), generated).unwrap();
    }
    let committed = fs::read_to_string(in_docs(name)).unwrap_or_default();
    assert!(committed == generated, "docs/{name} is out of date. Run: {UPDATE}");
}

fn read_schema(name: &str) -> serde_json::Value {
    serde_json::from_str(&fs::read_to_string(in_docs(name)).unwrap()).unwrap()
}

/// A Markdown table with a blank line before it, or nothing if there are no rows.
fn table<const N: usize>(headings: [&str; N], rows: &[[String; N]]) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let mut text = format!("\n| {} |\n|{}\n", headings.join(" | "), "---|".repeat(N));
    for row in rows {
        text += &format!("| {} |\n", row.each_ref().map(|cell| escape(cell)).join(" | "));
    }
    text
}

/// A bar ends a cell even inside backticks. Other markup counts only outside them.
fn escape(cell: &str) -> String {
    let (mut escaped, mut is_code) = (String::new(), false);
    for character in cell.chars() {
        if character == '`' {
            is_code = !is_code;
        } else if character == '|' || (!is_code && "<*$".contains(character)) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

#[test]
fn the_page_of_the_command_line_is_current() {
    let introduction = "# The command line\n\n\
        This page has every verb and option, as `tenure --help` gives them. [Running and stopping](commands.md) has\n\
        the exit statuses and the forms of durations and names.\n";
    assert_current("reference/cli.md", &(introduction.to_owned() + &verbs::describe(super::command())));
}

#[test]
fn the_page_of_the_records_fields_is_current() {
    let introduction = "# The fields of a record\n\n\
        This page is made from [`record.schema.json`](../record.schema.json). [The record](record.md) has an example,\n\
        and the rules that a schema can't state. A field that is not required may be absent.\n";
    let tables = schema::describe(&read_schema("record.schema.json"), "Field");
    assert_current("reference/record-fields.md", &(introduction.to_owned() + &tables));
}

#[test]
fn the_page_of_the_configs_keys_is_current() {
    let introduction = "# The keys of `tenure.toml`\n\n\
        This page is made from [`tenure.schema.json`](../tenure.schema.json). [Configuration](config.md) has an\n\
        example, the defaults, and how the keys work together.\n";
    let tables = schema::describe(&read_schema("tenure.schema.json"), "Key");
    assert_current("reference/config-keys.md", &(introduction.to_owned() + &tables));
}
